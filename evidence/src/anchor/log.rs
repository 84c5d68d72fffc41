//! A Rekor log's key, and the inclusion proof that both versions of Rekor give.

use onlooker_tlog::{Checkpoint, Hash, Note, merkle};

use super::{Error, PublicKey, Validity, ensure};

/// A pinned Rekor log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Log {
    /// Where the log is served. It is empty if only the key is known.
    pub base_url: String,
    /// The ID by which receipts name the log.
    pub id: Hash,
    /// The key that signs its checkpoints.
    pub key: PublicKey,
    /// When that key may be relied on.
    pub validity: Validity,
}

/// An entry's place in a tree, as a receipt claims it.
pub(super) struct Inclusion<'a> {
    pub index: u64,
    pub size: u64,
    pub root: Hash,
    pub hashes: Vec<Hash>,
    pub checkpoint: &'a str,
}

impl Log {
    /// A Rekor v1 log, known by its key alone.
    pub fn from_key(key: PublicKey, validity: Validity) -> Self {
        Self {
            base_url: String::new(),
            id: key.fingerprint(),
            key,
            validity,
        }
    }

    /// Rekor marks its lines with the start of its log ID, which need not be the signed-note key ID.
    pub(super) fn key_id(&self) -> [u8; 4] {
        let Hash([a, b, c, d, ..]) = self.id;
        [a, b, c, d]
    }

    /// Checks that `body` is in a tree that this log signed. Gives the log's origin and the name on its line.
    pub(super) fn verify_inclusion<'a>(
        &self,
        body: &[u8],
        proof: &Inclusion<'a>,
    ) -> Result<(String, &'a str), Error> {
        merkle::verify_inclusion(
            proof.index,
            &merkle::leaf_hash(body),
            proof.size,
            &proof.root,
            &proof.hashes,
        )
        .map_err(|_| Error::Invalid("the Rekor inclusion proof does not verify"))?;
        let malformed = |_| Error::Malformed("the Rekor checkpoint");
        let note = Note::parse(proof.checkpoint.as_bytes()).map_err(malformed)?;
        let checkpoint = Checkpoint::parse(note.text).map_err(malformed)?;
        let line = (note.signatures.iter())
            .find(|line| {
                line.key_id == self.key_id()
                    && self.key.verify(note.text.as_bytes(), &line.signature)
            })
            .ok_or(Error::Invalid(
                "the Rekor checkpoint is not signed by the log's pinned key",
            ))?;
        ensure(
            (checkpoint.size, checkpoint.root) == (proof.size, proof.root),
            "the Rekor checkpoint is not of the proof's tree",
        )?;
        Ok((checkpoint.origin, line.name))
    }
}
