//! A whole tree in memory, for small logs such as the demo's.

use std::ops::Range;

use super::{Path, leaf_hash, root};
use crate::{Checkpoint, Hash};

/// A tree that keeps every leaf hash, and works out the rest when asked.
#[derive(Debug, Clone, Default)]
pub struct Tree {
    /// The leaf hashes, in order.
    pub leaves: Vec<Hash>,
}

impl Tree {
    /// Appends the entry `data`.
    pub fn push(&mut self, data: &[u8]) {
        self.leaves.push(leaf_hash(data));
    }

    /// How many leaves the tree has.
    pub fn size(&self) -> u64 {
        self.leaves.len() as u64
    }

    /// The tree's root hash.
    pub fn root(&self) -> Hash {
        root(&self.leaves)
    }

    /// The tree's checkpoint under the name `origin`.
    pub fn checkpoint(&self, origin: &str) -> Checkpoint {
        Checkpoint {
            origin: origin.into(),
            size: self.size(),
            root: self.root(),
        }
    }

    /// The root over the leaves in `range`, or `None` if that goes past the last leaf.
    pub fn hash(&self, range: Range<u64>) -> Option<Hash> {
        self.leaves
            .get(range.start.try_into().ok()?..range.end.try_into().ok()?)
            .map(root)
    }

    /// The hashes of a proof, or `None` if it is for a larger tree.
    pub fn proof(&self, path: &Path) -> Option<Vec<Hash>> {
        path.nodes()
            .into_iter()
            .map(|node| self.hash(node))
            .collect()
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Tree {
    fn from_iter<I: IntoIterator<Item = T>>(entries: I) -> Self {
        Self {
            leaves: entries
                .into_iter()
                .map(|entry| leaf_hash(entry.as_ref()))
                .collect(),
        }
    }
}
