//! What a signer serves of the sample log, and sends to a witness.

use onlooker_tlog::merkle::{self, Path};
use onlooker_tlog::tile::Tile;
use onlooker_tlog::{Hash, KeyError, Signer};

use super::Log;

/// The record log or one registry. Its note always covers all of it.
#[derive(Clone, Debug)]
pub struct Tree {
    /// Signs the tree's notes.
    pub signer: Signer,
    /// The Merkle tree.
    pub hashes: merkle::Tree,
    /// Each as it is in an entry bundle, with its newline or its length.
    pub entries: Vec<Vec<u8>>,
    /// Lines to serve with the note, until the tree changes.
    pub cosignatures: String,
}

impl Tree {
    /// All trees of a log share one key, under each one's origin.
    pub fn new(log_origin: &str, origin: &str) -> Result<Self, KeyError> {
        let signer = Signer::new(
            origin,
            &Hash::of_parts(&[b"sample log key ", log_origin.as_bytes()]).0,
        )?;
        Ok(Self {
            signer,
            hashes: merkle::Tree::default(),
            entries: Vec::new(),
            cosignatures: String::new(),
        })
    }

    pub(super) fn push(&mut self, leaf_data: &[u8], entry: Vec<u8>) {
        self.hashes.push(leaf_data);
        self.entries.push(entry);
        self.cosignatures.clear();
    }

    /// Adds an entry as a registry, or any other tlog-tiles log, holds it.
    pub fn add_entry(&mut self, entry: &[u8]) {
        let length = u16::try_from(entry.len()).unwrap_or(u16::MAX);
        self.push(entry, [&length.to_be_bytes(), entry].concat());
    }

    pub(super) fn pop(&mut self) -> Option<Vec<u8>> {
        self.hashes.leaves.pop();
        self.cosignatures.clear();
        self.entries.pop()
    }

    /// The number of entries.
    pub fn size(&self) -> u64 {
        self.hashes.size()
    }

    /// What the log and its witnesses sign.
    pub fn text(&self) -> String {
        self.hashes.checkpoint(self.signer.vkey().name()).text()
    }

    /// The signed note, with the cosignatures so far.
    pub fn note(&self) -> String {
        self.signer.sign_note(&self.text()) + &self.cosignatures
    }

    /// Cosigns in place of a witness.
    pub fn cosign(&mut self, witness: &Signer, time: u64) {
        self.cosignatures += &witness.cosign(&self.text(), time);
    }

    /// The body of a request to a witness that holds `old_size`.
    pub fn add_checkpoint(&self, old_size: u64) -> Option<String> {
        let proof = self
            .hashes
            .proof(&Path::consistency(old_size, self.size()).ok()?)?;
        let proof: String = proof.iter().map(|hash| format!("{hash}\n")).collect();
        Some(format!(
            "old {old_size}\n{proof}\n{}",
            self.signer.sign_note(&self.text())
        ))
    }

    /// The body for `path`, which has no first slash.
    pub fn get(&self, path: &str) -> Option<Vec<u8>> {
        if path == "checkpoint" {
            return Some(self.note().into());
        }
        let Some(index) = path.strip_prefix("tile/entries/") else {
            return self.hashes.tile(Tile::from_path(path)?);
        };
        let span = Tile::from_path(&format!("tile/0/{index}"))?.span();
        Some(
            self.entries
                .get(span.start.try_into().ok()?..span.end.try_into().ok()?)?
                .concat(),
        )
    }
}

impl Log {
    /// The body that a signer gives for `path`, or `None` for a 404. The first slash may be left out.
    pub fn get(&self, path: &str) -> Option<Vec<u8>> {
        let path = path.trim_start_matches('/');
        if path == "logs/v0" {
            let trees = [&self.records].into_iter().chain(self.registries.values());
            let entry =
                |tree: &Tree| format!("vkey {}\nqpd 86400\ncontact sample\n\n", tree.signer.vkey());
            return Some(format!("logs/v0\n\n{}", trees.map(entry).collect::<String>()).into());
        }
        let full = format!("{}/{path}", self.origin());
        for registry in self.registries.values() {
            if let Some(rest) = full.strip_prefix(registry.signer.vkey().name()) {
                return registry.get(rest.strip_prefix('/')?);
            }
        }
        self.records
            .get(path)
            .filter(|_| self.serves_records || !path.starts_with("tile/entries/"))
    }
}
