//! Notes that the log signed and that we have not yet placed in its history: those of witnesses, peers and the
//! operator, and the log's own when its tiles fail. Each waits in the store until the head reaches its size.

use std::time::Duration;

use anyhow::Result;
use onlooker_tlog::{Fork, Note, SignedCheckpoint};
use serde_json::json;

use super::compare::Relation;
use super::sql::{self, PendingRow};
use super::stored::StoredTree;
use super::{Stop, Tree};
use crate::findings::{AVAILABILITY, Fault, Topic};
use crate::poll::Poll;
use crate::poll::Transaction;

/// The topics of findings about a signed note that the log does not let us place.
pub const OF_THE_LOG: Topic = Topic("unplaced/log");
pub const OF_REGISTRIES: Topic = Topic("unplaced/registry");
/// For each tree. The oldest are kept, since theirs are the clocks that run out first.
const MAX_WAITING: usize = 100;
const MAX_WAITING_BYTES: usize = 4 << 20;

struct PendingNote {
    checkpoint: SignedCheckpoint,
    source: String,
}

/// The notes that could not be placed, oldest first.
#[derive(Default)]
pub struct Waiting {
    head_size: u64,
    ahead: Vec<PendingNote>,
    /// Before the first entry that we hold, where the log's tiles cannot be read.
    behind: Vec<PendingNote>,
    bytes: usize,
}

/// Keeps a note that is verified only when its turn comes.
pub fn keep_unverified(tx: &Transaction<'_>, origin: &str, note: &str, source: &str) -> Result<()> {
    let text = Note::parse(note.as_bytes())?.text;
    if sql::pending_note(tx.db, origin, text)?.is_some() {
        return Ok(());
    }
    sql::put_pending(
        tx.db,
        origin,
        text,
        &PendingRow {
            note: note.into(),
            source: source.into(),
        },
    )
}

pub use sql::origins_with_pending_notes as origins;

impl Tree {
    /// `source` says who brought it.
    pub fn keep_pending(
        &self,
        tx: &Transaction<'_>,
        checkpoint: &SignedCheckpoint,
        source: &str,
    ) -> Result<()> {
        let note = match sql::pending_note(tx.db, &self.origin, checkpoint.text())? {
            Some(earlier) => self.with_cosignatures(earlier, checkpoint),
            None => checkpoint.note(),
        };
        sql::put_pending(
            tx.db,
            &self.origin,
            checkpoint.text(),
            &PendingRow {
                note,
                source: source.into(),
            },
        )
    }

    pub fn submit(&self, tx: &Transaction<'_>, note: &str) -> Result<()> {
        self.keep_pending(tx, &self.open(note.as_bytes())?, "the operator")
    }

    /// Takes the cosignatures on a note of our history that the log did not serve.
    pub(super) fn add_cosignatures(
        &self,
        tx: &Transaction<'_>,
        stored: &mut StoredTree,
        checkpoint: &SignedCheckpoint,
    ) -> Result<()> {
        // A registry's note is kept as it is served, so that it is known at a glance not to have changed.
        if self.is_main() {
            let note = self.with_cosignatures(stored.note.clone(), checkpoint);
            stored.set_head(tx, &stored.head.clone(), note)?;
        }
        self.credit_witnesses(tx, checkpoint, false)
    }

    /// Compares every pending note that the head has reached.
    pub async fn compare_pending(&self, poll: &Poll<'_>) -> Result<Waiting> {
        let mut waiting = Waiting::default();
        for id in poll.write(|tx| sql::pending_ids(tx.db, &self.origin))? {
            let Some(PendingRow { note, source }) = poll.write(|tx| sql::pending(tx.db, id))?
            else {
                continue;
            };
            let Ok(checkpoint) = self.open(note.as_bytes()) else {
                // It is under a key that the log no longer has.
                poll.write(|tx| sql::forget_pending(tx.db, id))?;
                continue;
            };
            let stored = poll.write(|tx| StoredTree::find(tx, &self.origin))?;
            waiting.head_size = stored.as_ref().map_or(0, |stored| stored.head.size);
            let has_room = waiting.ahead.len() + waiting.behind.len() < MAX_WAITING
                && waiting.bytes < MAX_WAITING_BYTES;
            let queue = match stored.filter(|stored| checkpoint.size <= stored.head.size) {
                Some(stored) => {
                    (!self.place(poll, stored, &checkpoint).await?).then_some(&mut waiting.behind)
                }
                None => {
                    let rival = |other: &PendingNote| {
                        Fork::new(&other.checkpoint, &checkpoint, checkpoint.root, Vec::new())
                    };
                    if let Some(fork) = waiting.ahead.iter().find_map(rival) {
                        poll.write(|tx| self.report_fork(tx, fork))?;
                    }
                    Some(&mut waiting.ahead)
                }
            };
            match queue.filter(|_| has_room) {
                Some(queue) => {
                    waiting.bytes += note.len();
                    queue.push(PendingNote { checkpoint, source });
                }
                None => poll.write(|tx| sql::forget_pending(tx.db, id))?,
            }
        }
        Ok(waiting)
    }

    /// Says whether `checkpoint`, which is no larger than the head, is done with. A fork is only once it has its proof.
    async fn place(
        &self,
        poll: &Poll<'_>,
        mut stored: StoredTree,
        checkpoint: &SignedCheckpoint,
    ) -> Result<bool> {
        match self.compare(poll, &stored, checkpoint).await {
            Ok(Relation::Fork { is_proved }) => return Ok(is_proved),
            Ok(Relation::Prefix) => {
                poll.write(|tx| self.add_cosignatures(tx, &mut stored, checkpoint))?
            }
            Err(Stop::Failed(error)) => return Err(error),
            Err(_) => return Ok(false),
        }
        Ok(true)
    }

    /// For a poll in which the log served the head; the caller then ends what is unseen. It runs the availability window
    /// of each note that is ahead, and reports the oldest, unless one `is_reported` for another tree. A log that `has_grown` in this poll gets until the next,
    /// since a busy one shows each checkpoint to its witnesses before it serves it.
    pub async fn report_waiting(
        &self,
        poll: &Poll<'_>,
        waiting: Waiting,
        has_grown: bool,
        is_reported: &mut bool,
    ) -> Result<()> {
        let Waiting {
            head_size,
            ahead,
            behind,
            ..
        } = waiting;
        let served_now = match ahead.is_empty() {
            true => head_size,
            false => self
                .fetch_note()
                .await
                .map_or(head_size, |served| served.checkpoint.size),
        };
        let key = |size: u64| match self.path.as_deref().and_then(|path| path.split_once('/')) {
            Some((_, folder)) => OF_REGISTRIES.key(format!("{folder}{size}")),
            None => OF_THE_LOG.key(size),
        };
        let fault = |PendingNote { checkpoint, source }: &PendingNote, trouble: &str| {
            let origin = &self.origin;
            let size = checkpoint.size;
            let detail = format!(
                "{origin} {trouble}, but we have its signed note of size {size} from {source}"
            );
            Fault::new(AVAILABILITY, key(size), detail)
                .with_evidence(json!({ "note": checkpoint.note() }))
        };
        poll.write(|tx| {
            for note in &ahead {
                let fault = fault(note, &format!("serves us size {head_size}"));
                let since = tx.findings.since(&fault.key)?;
                let is_stale = note.checkpoint.size > served_now
                    && (!has_grown || tx.clock.has_outlasted(since, Duration::ZERO));
                let is_due = is_stale || tx.clock.has_outlasted(since, self.availability_window);
                let is_acknowledged = tx.findings.is_acknowledged(&fault)?;
                if is_acknowledged || is_due && !*is_reported {
                    *is_reported |= !is_acknowledged;
                    tx.findings
                        .lapse_since(fault, since, self.availability_window)?;
                }
            }
            // Never a conflict: a log may prune its oldest tiles, and anyone can bring an old note.
            behind.first().map_or(Ok(()), |old| {
                tx.findings
                    .warning(fault(old, "does not serve its older hash tiles"), None)
            })
        })
    }
}
