//! Offline proofs (c2sp.org/tlog-proof): a header, optional extra data, an index, an inclusion proof and a note.

use crate::encoding::{decimal, excerpt, from_base64};
use crate::merkle::{ProofError, verify_inclusion};
use crate::{Checkpoint, Hash, NoteError, Policy, SignedCheckpoint};

/// The first line of every proof.
pub const HEADER: &str = "c2sp.org/tlog-proof@v1\n";

/// Why a proof does not hold.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TlogProofError {
    /// It breaks the format in the way that is named.
    #[error("malformed tlog-proof: {0}")]
    Malformed(&'static str),
    /// Its note is malformed, or the log did not sign it.
    #[error(transparent)]
    Note(#[from] NoteError),
    /// The policy has no key for this origin, so it can say nothing of the proof.
    #[error("the policy names no log with the origin {0}")]
    UnknownLog(String),
    /// Too few of the policy's witnesses cosigned its checkpoint.
    #[error("the cosignatures do not make the policy's quorum")]
    Quorum,
    /// The inclusion proof does not lead from the entry to the checkpoint's root.
    #[error("the entry is not in the tree: {0}")]
    Inclusion(#[from] ProofError),
}

/// A well-formed proof, of which nothing is verified yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TlogProof<'a> {
    /// Data for the application, which nothing authenticates.
    pub extra: Option<Vec<u8>>,
    /// The entry's position in the log.
    pub index: u64,
    /// The inclusion proof, from the leaf up.
    pub proof: Vec<Hash>,
    /// The signed checkpoint.
    pub note: &'a str,
}

impl<'a> TlogProof<'a> {
    /// Splits a proof into its parts.
    pub fn parse(text: &'a str) -> Result<Self, TlogProofError> {
        use TlogProofError::Malformed;
        let rest = text
            .strip_prefix(HEADER)
            .ok_or(Malformed("its first line is not c2sp.org/tlog-proof@v1"))?;
        let (head, note) = rest
            .split_once("\n\n")
            .ok_or(Malformed("no empty line comes before the checkpoint"))?;
        let mut lines = head.split('\n').peekable();
        let extra = lines
            .next_if(|line| line.starts_with("extra "))
            .map(|line| from_base64(&line["extra ".len()..]));
        let extra = extra
            .map(|data| data.ok_or(Malformed("the extra data is not base64")))
            .transpose()?;
        let index = lines
            .next()
            .and_then(|line| decimal(line.strip_prefix("index ")?));
        let index = index.ok_or(Malformed("it has no line `index <decimal>`"))?;
        let proof: Option<_> = lines.map(Hash::from_base64).collect();
        Ok(Self {
            extra,
            index,
            proof: proof.ok_or(Malformed("a proof line is not a hash in base64"))?,
            note,
        })
    }

    /// Checks that a log of `policy`, and a quorum of its witnesses, signed a tree that holds the leaf hash `leaf`.
    pub fn verify(&self, leaf: &Hash, policy: &Policy) -> Result<SignedCheckpoint, TlogProofError> {
        self.verify_as(None, leaf, policy)
    }

    /// As [`verify`](Self::verify), and if `expected` is given, for a log of that origin whose key may have any name.
    ///
    /// The caller has to name such an origin. Otherwise a log could sign a second tree that no monitor knows of.
    pub fn verify_as(
        &self,
        expected: Option<&str>,
        leaf: &Hash,
        policy: &Policy,
    ) -> Result<SignedCheckpoint, TlogProofError> {
        let claimed = Checkpoint::unverified(self.note.as_bytes())?.origin;
        let origin = expected.map_or(claimed, String::from);
        let pinned = policy.logs().iter().map(|log| &log.key);
        let takes_any_name = expected.is_some() && pinned.clone().all(|key| key.name() != origin);
        let log_keys = pinned.filter(|key| takes_any_name || key.name() == origin);
        if log_keys.clone().next().is_none() {
            return Err(TlogProofError::UnknownLog(excerpt(&origin)));
        }
        let checkpoint = SignedCheckpoint::open(
            self.note.as_bytes(),
            &origin,
            log_keys,
            policy.witness_keys(),
        )?;
        if !policy.is_met_by(&checkpoint) {
            return Err(TlogProofError::Quorum);
        }
        verify_inclusion(
            self.index,
            leaf,
            checkpoint.size,
            &checkpoint.root,
            &self.proof,
        )?;
        Ok(checkpoint)
    }
}
