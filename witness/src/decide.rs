//! The rules of `add-checkpoint`, with no I/O and no clock.

use std::time::Duration;

use onlooker_tlog::merkle::{ProofError, empty_root, verify_consistency};
use onlooker_tlog::{Checkpoint, Fork, KeyType, SignedCheckpoint};

use crate::log::{Head, Log};
use crate::quota::{Bucket, Rate};
use crate::refusal::Refusal;
use crate::request::AddCheckpoint;

/// Anyone can replay a public checkpoint, so a replay is stored only when the stored cosignature is this old.
pub const REPLAY_STORE_SECONDS: u64 = 60;

/// A checkpoint that its log signed and that extends the log's head. Only [`decide`] makes one.
pub struct Consistent<'a> {
    log: &'a Log,
    checkpoint: &'a SignedCheckpoint,
    quota: Bucket,
}

pub fn decide<'a>(
    log: &'a Log,
    request: &AddCheckpoint<'_>,
    checkpoint: &'a SignedCheckpoint,
    now: Duration,
) -> Result<Consistent<'a>, Refusal> {
    if !is_wholly_signed(log, checkpoint) {
        return Err(Refusal::UnsignedText);
    }
    let (size, root) = log
        .head
        .as_ref()
        .map_or_else(|| (0, empty_root()), |head| (head.size, head.root));
    if request.old_size > checkpoint.size {
        return Err(Refusal::OldSizeTooLarge);
    }
    if request.old_size != size {
        return Err(Refusal::Conflict(size));
    }
    verify_consistency(
        size,
        &root,
        checkpoint.size,
        &checkpoint.root,
        &request.proof,
    )?;
    if log.paused {
        return Err(Refusal::Paused);
    }
    let quota = match log.qpd {
        Some(qpd) if checkpoint.size > size => log
            .quota
            .charged(Rate::of_log(qpd), now)
            .map_err(Refusal::OverQuota)?,
        _ => log.quota,
    };
    Ok(Consistent {
        log,
        checkpoint,
        quota,
    })
}

/// An ML-DSA-44 signature covers the origin, size and root alone, so anyone could have added other lines below them.
fn is_wholly_signed(log: &Log, checkpoint: &SignedCheckpoint) -> bool {
    let mut covering = log.keys.iter().filter(|key| key.kind() != KeyType::MlDsa44);
    covering.any(|key| checkpoint.is_signed_by(key))
        || checkpoint.text() == Checkpoint::text(checkpoint)
}

/// The log's note without any line that the log did not sign.
fn signed_part(log: &Log, checkpoint: &SignedCheckpoint) -> String {
    let note = checkpoint.log_note();
    if is_wholly_signed(log, checkpoint) {
        note
    } else {
        note.replacen(checkpoint.text(), &Checkpoint::text(checkpoint), 1)
    }
}

impl Consistent<'_> {
    /// Whether the witness holds this very tree already.
    pub fn is_replay(&self) -> bool {
        self.log
            .head
            .as_ref()
            .is_some_and(|head| head.size == self.checkpoint.size)
    }

    pub fn checkpoint(&self) -> &SignedCheckpoint {
        self.checkpoint
    }

    /// Whether this is a replay of a tree that is stored already, with a cosignature recent enough to stand for one
    /// at `time`. A new time that is ahead of the clock, or follows one that was, needs storing.
    pub fn is_stored(&self, time: u64, now: Duration) -> bool {
        let is_recent = |head: &Head| time < head.time.saturating_add(REPLAY_STORE_SECONDS);
        self.log.head.as_ref().is_some_and(|head| {
            head.size == self.checkpoint.size
                && head.note.is_some()
                && (time == head.time || is_recent(head) && !head.ahead && time <= now.as_secs())
        })
    }

    /// The log with this checkpoint as its head.
    pub fn advanced(&self, time: u64, now: Duration, cosignatures: &str) -> Log {
        let log = self.log;
        let size = self.checkpoint.size;
        // Field by field, since cloning the whole would copy the old head's note.
        Log {
            origin: log.origin.clone(),
            keys: log.keys.clone(),
            removed_keys: log.removed_keys.clone(),
            contact: log.contact.clone(),
            bastions: log.bastions.clone(),
            head: Some(Head {
                size,
                root: self.checkpoint.root,
                time,
                ahead: time > now.as_secs(),
                note: Some(self.checkpoint.log_note() + cosignatures),
            }),
            expires: log.expires.filter(|_| size == 0),
            quota: self.quota,
            ..*log
        }
    }
}

/// What a refused request proves against its log. Anyone can send a proof that merely fails, so that is not enough:
/// it takes two signed roots at one size, or a path that rebuilds the new root from another old one.
pub fn fork(log: &Log, request: &AddCheckpoint<'_>, checkpoint: &SignedCheckpoint) -> Option<Fork> {
    let head = log.head.as_ref().filter(|head| head.size > 0)?;
    let (prefix_root, proof) = if checkpoint.size == head.size {
        (checkpoint.root, Vec::new())
    } else {
        match verify_consistency(
            head.size,
            &head.root,
            checkpoint.size,
            &checkpoint.root,
            &request.proof,
        ) {
            Err(ProofError::OtherSubtree(root)) => (root, request.proof.clone()),
            _ => return None,
        }
    };
    let notes = [head.note.clone()?, signed_part(log, checkpoint)];
    (prefix_root != head.root).then_some(Fork {
        notes,
        prefix_root,
        proof,
    })
}
