//! Tracekit's rules for a checkpoint note, which are narrower than C2SP's.

use std::collections::HashSet;

use onlooker_tlog::{
    Checkpoint, KeyError, KeyType, Note, NoteError, Policy, SignedCheckpoint, VerifierKey,
};

const MAX_SIGNATURES: usize = 64;
const MAX_NAME: usize = 255;

/// Why a note does not count.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    /// It is malformed, or a pinned key's signature on it is wrong.
    #[error(transparent)]
    Note(#[from] NoteError),
    /// No pinned Ed25519 key of its origin signed it.
    #[error("no signature from a pinned log key for the note's origin")]
    Unsigned,
    /// A pinned SLH-DSA key of its origin did not sign it.
    #[error("no SLH-DSA signature from the pinned hybrid key for the note's origin")]
    NoHybridLine,
}

/// Opens a note of any origin that one of `log_keys` is named after; a caller that wants one origin passes its keys
/// alone. The note needs an Ed25519 line, and a line from each SLH-DSA key of its origin. The quorum is not checked.
pub fn open_note(
    note: &[u8],
    log_keys: &[VerifierKey],
    witnesses: &Policy,
) -> Result<SignedCheckpoint, OpenError> {
    let note = Note::parse(note)?;
    let origin = Checkpoint::parse(note.text)?.origin;
    let mut signers = HashSet::new();
    for (broken, rule) in [
        (
            note.text.matches('\n').count() != 3,
            "a checkpoint is origin, size and root, with no other line",
        ),
        (
            note.signatures.len() > MAX_SIGNATURES,
            "it has more than 64 signature lines",
        ),
        (
            note.signatures
                .iter()
                .any(|line| line.name.len() > MAX_NAME),
            "a key name is longer than 255 bytes",
        ),
        (
            !note
                .signatures
                .iter()
                .all(|line| signers.insert((line.name, line.key_id))),
            "one key signs twice",
        ),
    ] {
        if broken {
            return Err(NoteError::Malformed(rule).into());
        }
    }
    let keys_of = |kind| {
        log_keys
            .iter()
            .filter(move |key| key.kind() == kind)
            .filter(|key| key.name() == origin)
    };
    if !keys_of(KeyType::Ed25519).any(|key| note.signatures.iter().any(|line| key.matches(line))) {
        return Err(OpenError::Unsigned);
    }
    let checkpoint = SignedCheckpoint::verify(&note, log_keys, witnesses.witness_keys())?;
    if keys_of(KeyType::SlhDsa).all(|key| checkpoint.is_signed_by(key)) {
        Ok(checkpoint)
    } else {
        Err(OpenError::NoHybridLine)
    }
}

/// A log signs each registry's notes with its own keys, under the registry's origin as their name.
pub fn registry_keys(
    log_keys: &[VerifierKey],
    log_origin: &str,
    origin: &str,
) -> Result<Vec<VerifierKey>, KeyError> {
    log_keys
        .iter()
        .filter(|key| key.name() == log_origin)
        .map(|key| key.renamed(origin))
        .collect()
}
