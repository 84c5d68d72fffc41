//! A Sigsum proof, as `sigsum-submit` writes it: a leaf without its checksum, a tree head, and the
//! leaf's inclusion proof.

use onlooker_tlog::Hash;

use super::lines::Lines;
use super::{Leaf, Malformed, TreeHead};

/// A well-formed proof, of which nothing is verified yet.
#[derive(Debug, Clone)]
pub struct Proof {
    /// The hash of the log's public key.
    pub log_key_hash: Hash,
    /// The tree that is said to hold the leaf.
    pub head: TreeHead,
    /// The leaf's place in that tree.
    pub index: u64,
    /// The inclusion proof.
    pub hashes: Vec<Hash>,
    key_hash: Hash,
    signature: [u8; 64],
}

impl Proof {
    /// What a proof starts with, without and with an editor's byte order mark.
    pub const STARTS: [&str; 2] = ["version=", "\u{feff}version="];

    /// Reads a proof of version 1 or 2.
    pub fn parse(text: &str) -> Result<Self, Malformed> {
        let mut lines = Lines::new(text.trim_start_matches('\u{feff}').as_bytes());
        let version = lines.one("version")?.number()?;
        if !matches!(version, 1 | 2) {
            return Err(Malformed::Version);
        }
        let log_key_hash = lines.one("log")?.hash()?;
        let [key_hash, signature] = if version == 1 {
            let [_short_checksum, rest @ ..] = lines.take::<3>("leaf")?;
            rest
        } else {
            lines.take("leaf")?
        };
        let head = TreeHead::read(&mut lines)?;
        // A tree of one leaf needs no proof.
        let index = if head.size > 1 {
            lines.one("leaf_index")?.number()?
        } else {
            0
        };
        Ok(Self {
            log_key_hash,
            head,
            index,
            hashes: lines.node_hashes()?,
            key_hash: key_hash.hash()?,
            signature: signature.bytes()?,
        })
    }

    /// The leaf that the proof claims for the file whose SHA-256 is `message`.
    pub fn leaf(&self, message: &Hash) -> Leaf {
        Leaf {
            checksum: Hash::of(message),
            signature: self.signature,
            key_hash: self.key_hash,
        }
    }
}
