//! Sigsum logs. They serve no notes and no tiles, but lines of `key=value` in hex. Their tree heads
//! are signed and cosigned as checkpoints, so each can be written as a note.

mod lines;
mod nodes;
mod proof;

use onlooker_tlog::{Checkpoint, Hash, KeyType, VerifierKey, cosignature, ed25519, note};

use self::lines::Lines;
pub use self::lines::Malformed;
pub use self::nodes::ProvedNodes;
pub use self::proof::Proof;

const LEAF_NAMESPACE: &[u8] = b"sigsum.org/v1/tree-leaf\0";

/// A submitter's signed checksum.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Leaf {
    /// The hash of the message, which is by custom the hash of a file.
    pub checksum: Hash,
    /// The submitter's signature.
    pub signature: [u8; 64],
    /// The hash of the submitter's public key.
    pub key_hash: Hash,
}

impl Leaf {
    /// The size of a leaf in the tree.
    pub const BYTES: usize = 128;

    /// Reads an answer to `get-leaves`, which has one at least, and appends each as the tree holds it.
    pub fn append_all(text: &[u8], leaves: &mut Vec<u8>) -> Result<(), Malformed> {
        let mut lines = Lines::new(text);
        loop {
            let [checksum, signature, key_hash] = lines.take("leaf")?;
            leaves.extend(checksum.bytes::<32>()?);
            leaves.extend(signature.bytes::<64>()?);
            leaves.extend(key_hash.bytes::<32>()?);
            if !lines.has("leaf") {
                return lines.end();
            }
        }
    }

    /// The inverse of [`Self::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (checksum, rest) = bytes.split_first_chunk()?;
        let (signature, key_hash) = rest.split_first_chunk()?;
        Some(Self {
            checksum: Hash(*checksum),
            signature: *signature,
            key_hash: Hash::from_slice(key_hash)?,
        })
    }

    /// The leaf as the tree holds it.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&self.checksum.0[..], &self.signature, &self.key_hash.0].concat()
    }

    /// Whether the leaf names `key`, and that signed its checksum.
    pub fn is_signed_by(&self, key: &ed25519::PublicKey) -> bool {
        self.key_hash == Hash::of(key.as_bytes())
            && key.verify(
                &[LEAF_NAMESPACE, &self.checksum.0].concat(),
                &self.signature,
            )
    }
}

/// An answer to `get-tree-head`, of which nothing is verified yet.
#[derive(Debug, Clone)]
pub struct TreeHead {
    size: u64,
    root: Hash,
    signature: [u8; 64],
    cosignatures: Vec<Cosignature>,
}

#[derive(Debug, Clone)]
struct Cosignature {
    key_hash: Hash,
    time: u64,
    signature: [u8; 64],
}

impl TreeHead {
    /// Reads a whole answer.
    pub fn parse(text: &[u8]) -> Result<Self, Malformed> {
        let mut lines = Lines::new(text);
        let head = Self::read(&mut lines)?;
        lines.end().map(|()| head)
    }

    fn read(lines: &mut Lines<'_>) -> Result<Self, Malformed> {
        let mut head = Self {
            size: lines.one("size")?.number()?,
            root: lines.one("root_hash")?.hash()?,
            signature: lines.one("signature")?.bytes()?,
            cosignatures: Vec::new(),
        };
        while lines.has("cosignature") {
            let [key_hash, time, signature] = lines.take("cosignature")?;
            head.cosignatures.push(Cosignature {
                key_hash: key_hash.hash()?,
                time: time.number()?,
                signature: signature.bytes()?,
            });
        }
        Ok(head)
    }

    /// The signed note that this stands for if `log` signed it. It has the cosignatures of
    /// `witnesses` only, because a line needs its witness's key. Nothing is verified.
    pub fn to_note<'k>(
        &self,
        log: &VerifierKey,
        witnesses: impl IntoIterator<Item = &'k VerifierKey>,
    ) -> String {
        let checkpoint = Checkpoint {
            origin: log.name().into(),
            size: self.size,
            root: self.root,
        };
        let lines = witnesses
            .into_iter()
            .filter(|witness| witness.kind() == KeyType::Cosignature)
            .filter_map(|witness| {
                let key_hash = Hash::of(witness.public());
                let own = self
                    .cosignatures
                    .iter()
                    .find(|own| own.key_hash == key_hash)?;
                Some((
                    key_hash,
                    cosignature::line(witness, own.time, &own.signature),
                ))
            });
        // One key that is pinned under two names must not seem to have signed twice.
        let lines: std::collections::BTreeMap<_, _> = lines.collect();
        let lines: String = lines.into_values().take(note::MAX_SIGNATURES - 1).collect();
        format!(
            "{}\n{}{lines}",
            checkpoint.text(),
            log.line(&self.signature)
        )
    }
}

/// Reads an answer to `get-consistency-proof`.
pub fn parse_consistency_proof(text: &[u8]) -> Result<Vec<Hash>, Malformed> {
    Lines::new(text).node_hashes()
}
