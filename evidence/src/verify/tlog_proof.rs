//! The verdict on a C2SP tlog-proof: one entry, in a checkpoint that a policy accepts.

use onlooker_tlog::tlog_proof::{TlogProof, TlogProofError};
use onlooker_tlog::{Checkpoint, Hash, NoteError, note};

use super::assurance::{Assurance, quorum_check};
use super::monitors::{Examined, Subject};
use super::verdict::{Check, Integrity, Verdict};
use crate::trust::Trust;

/// The size of the largest proof that is read: a note, and as much again for the rest.
pub const MAX_BYTES: usize = 2 * note::MAX_BYTES;

/// Why a file cannot be read as a tlog-proof. None of these says that it was forged.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// It is not text.
    #[error("the tlog-proof is not UTF-8")]
    NotText,
    /// It shows the named mark of an editor or a shell.
    #[error("the tlog-proof has {0}; it is signed, so it must be kept byte for byte")]
    Edited(&'static str),
    /// It breaks the format, or its note does.
    #[error(transparent)]
    Malformed(#[from] TlogProofError),
}

/// Reads a proof whose note is well formed. No signature is checked.
pub fn parse(file: &[u8]) -> Result<TlogProof<'_>, Unreadable> {
    let text = str::from_utf8(file).map_err(|_| Unreadable::NotText)?;
    let marks = [
        (text.contains('\r'), "CRLF line ends"),
        (text.starts_with('\u{feff}'), "a byte order mark"),
        (text.ends_with("\n\n"), "a blank line at its end"),
        (
            !text.is_empty() && !text.ends_with('\n'),
            "no newline at its end",
        ),
    ];
    if let Some((_, mark)) = marks.into_iter().find(|(found, _)| *found) {
        return Err(Unreadable::Edited(mark));
    }
    let proof = TlogProof::parse(text)?;
    Checkpoint::unverified(proof.note.as_bytes()).map_err(TlogProofError::Note)?;
    Ok(proof)
}

/// Checks everything but the monitors: that `file` proves the leaf hash `leaf` under the policy in `trust`.
///
/// `origin` is that of a log whose key has another name.
pub fn examine(file: &[u8], leaf: &Hash, origin: Option<&str>, trust: &Trust) -> Examined {
    match parse(file) {
        Ok(proof) => examine_parsed(&proof, leaf, origin, trust),
        Err(error) => Verdict::unusable("bundle readable", error).into(),
    }
}

pub(super) fn examine_parsed(
    proof: &TlogProof<'_>,
    leaf: &Hash,
    origin: Option<&str>,
    trust: &Trust,
) -> Examined {
    let checkpoint = match proof.verify_as(origin, leaf, &trust.witnesses) {
        Ok(checkpoint) => checkpoint,
        Err(error) => return refuse(error).into(),
    };
    let origin = &checkpoint.origin;
    let checks = vec![
        Check::pass(
            "checkpoint",
            format!(
                "{origin} at tree size {}, signed by its pinned log key",
                checkpoint.size
            ),
        ),
        quorum_check(&checkpoint, trust),
        Check::pass(
            "inclusion",
            format!(
                "the entry with leaf hash {leaf} is at index {}",
                proof.index
            ),
        ),
    ];
    let unread = proof
        .extra
        .iter()
        .map(|_| "the proof's extra data is not authenticated, and was not read".into());
    Examined {
        monitor_line: checks.len(),
        verdict: Verdict {
            checks,
            integrity: Integrity::Verified(String::new()),
            notes: unread.collect(),
            ..Verdict::default()
        },
        assurance: Some(Assurance::new(
            format!("checkpoint of {origin}"),
            &checkpoint,
            proof.note,
            None,
            trust,
        )),
        subject: Some(Subject {
            checkpoint: (*checkpoint).clone(),
            registries: Vec::new(),
            kind: None,
            first_entry: proof.index,
        }),
        ..Examined::default()
    }
}

fn refuse(error: TlogProofError) -> Verdict {
    let check = match error {
        TlogProofError::UnknownLog(_) => {
            let problem =
                format!("{error}; if the key of that log has another name, give --origin");
            return Verdict::unusable("trust config", problem);
        }
        TlogProofError::Malformed(_) | TlogProofError::Note(NoteError::Malformed(_)) => {
            return Verdict::unusable("bundle readable", error);
        }
        TlogProofError::Note(_) => "checkpoint",
        TlogProofError::Quorum => "witness quorum",
        TlogProofError::Inclusion(_) => "inclusion",
    };
    Verdict {
        checks: vec![Check::fail(check, error)],
        ..Verdict::default()
    }
}
