//! Proof that a log signed two checkpoints that cannot both be true. Checking it takes only the log's key.

use serde::{Deserialize, Serialize};

use crate::merkle::{ProofError, verify_consistency};
use crate::{Checkpoint, Hash, NoteError, SignedCheckpoint, VerifierKey};

/// The evidence of a fork, as it is published. Nothing in it is verified until [`verify`](Self::verify) is called.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fork {
    /// The two signed notes, the smaller tree first.
    pub notes: [String; 2],
    /// The second tree's root at the size of the first. It differs from the first note's root.
    pub prefix_root: Hash,
    /// The consistency proof from `prefix_root` to the second note. Empty when the sizes are equal.
    pub proof: Vec<Hash>,
}

/// Why some evidence proves no fork.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ForkError {
    /// A note is malformed, or the log did not sign it.
    #[error(transparent)]
    Note(#[from] NoteError),
    /// The consistency proof does not hold.
    #[error(transparent)]
    Proof(#[from] ProofError),
    /// The larger tree extends the smaller one.
    #[error("the two notes agree")]
    Consistent,
}

impl Fork {
    /// The evidence, if these parts prove a fork.
    pub fn new(
        smaller: &SignedCheckpoint,
        larger: &SignedCheckpoint,
        prefix_root: Hash,
        proof: Vec<Hash>,
    ) -> Option<Self> {
        let fork = Self {
            notes: [smaller.note(), larger.note()],
            prefix_root,
            proof,
        };
        (smaller.origin == larger.origin && fork.contradicts(smaller, larger).is_ok())
            .then_some(fork)
    }

    /// The origin that the evidence accuses, not yet verified.
    pub fn origin(&self) -> Result<String, NoteError> {
        Ok(Checkpoint::unverified(self.notes[0].as_bytes())?.origin)
    }

    /// Gives the two checkpoints, with the cosignatures of `witnesses`, if they prove that this log forked.
    pub fn verify(
        &self,
        origin: &str,
        log_keys: &[VerifierKey],
        witnesses: &[VerifierKey],
    ) -> Result<[SignedCheckpoint; 2], ForkError> {
        let open =
            |note: &String| SignedCheckpoint::open(note.as_bytes(), origin, log_keys, witnesses);
        let smaller = open(&self.notes[0])?;
        let larger = open(&self.notes[1])?;
        self.contradicts(&smaller, &larger)?;
        Ok([smaller, larger])
    }

    fn contradicts(&self, smaller: &Checkpoint, larger: &Checkpoint) -> Result<(), ForkError> {
        verify_consistency(
            smaller.size,
            &self.prefix_root,
            larger.size,
            &larger.root,
            &self.proof,
        )?;
        if self.prefix_root == smaller.root {
            Err(ForkError::Consistent)
        } else {
            Ok(())
        }
    }
}
