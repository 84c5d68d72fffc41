//! Inclusion and consistency proofs (RFC 6962, section 2.1) and subtree consistency proofs
//! (draft-ietf-plants-merkle-tree-certs, section 4.4). The first two are special cases of the third.

use std::ops::Range;

use super::{empty_root, left_width, node_hash};
use crate::Hash;

/// Why a proof does not hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ProofError {
    /// No such proof exists for these positions and sizes.
    #[error("the proved range is not a subtree of the tree")]
    Range,
    /// The proof has the wrong number of hashes.
    #[error("the proof has {found} hashes where it needs {needed}")]
    Length {
        /// How many it has.
        found: usize,
        /// How many the sizes call for.
        needed: usize,
    },
    /// The hashes give another root.
    #[error("the proof does not lead to the root")]
    Root,
    /// The proof reaches the root, so it shows what the proved range really hashes to.
    #[error("the proof leads to the root from another earlier tree")]
    OtherSubtree(Hash),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The subtree's last node, when the subtree is not a node itself.
    Start,
    /// A left sibling that is part of the subtree.
    Inside,
    Left,
    Right,
}

/// The nodes whose hashes make up one proof, from the leaves up.
#[derive(Debug, Clone, Default)]
pub struct Path(Vec<(Role, Range<u64>)>);

/// Whether a tree's leaves in `range` have a hash of their own: it starts at a multiple of its rounded-up width.
pub fn is_subtree(range: &Range<u64>) -> bool {
    let aligned = |width: u64| {
        width
            .checked_next_power_of_two()
            .is_some_and(|step| range.start.is_multiple_of(step))
    };
    !range.is_empty() && (range.start == 0 || aligned(range.end - range.start))
}

impl Path {
    /// The proof that leaf `index` is in a tree of `size` leaves.
    pub fn inclusion(index: u64, size: u64) -> Result<Self, ProofError> {
        Self::subtree(index..index.saturating_add(1), size)
    }

    /// The proof that a tree of `size` leaves extends one of `old_size`.
    pub fn consistency(old_size: u64, size: u64) -> Result<Self, ProofError> {
        if old_size == 0 {
            Ok(Self::default())
        } else {
            Self::subtree(0..old_size, size)
        }
    }

    /// The proof that the leaves in `rest` are a subtree of a tree of `size` leaves.
    pub fn subtree(mut rest: Range<u64>, size: u64) -> Result<Self, ProofError> {
        if !is_subtree(&rest) || rest.end > size {
            return Err(ProofError::Range);
        }
        let start = rest.start;
        let mut node = 0..size;
        let mut steps = Vec::new();
        while node != rest {
            let middle = node.start + left_width(node.end - node.start);
            if rest.end <= middle {
                steps.push((Role::Right, middle..node.end));
                node.end = middle;
            } else {
                steps.push((
                    if rest.start < middle {
                        Role::Inside
                    } else {
                        Role::Left
                    },
                    node.start..middle,
                ));
                node.start = middle;
                rest.start = rest.start.max(middle);
            }
        }
        if rest.start != start {
            steps.push((Role::Start, rest));
        }
        steps.reverse();
        Ok(Self(steps))
    }

    /// The leaves under each hash of the proof.
    pub fn nodes(&self) -> Vec<Range<u64>> {
        self.0.iter().map(|(_, node)| node.clone()).collect()
    }

    fn verify(&self, subtree: &Hash, proof: &[Hash], root: &Hash) -> Result<(), ProofError> {
        if proof.len() != self.0.len() {
            return Err(ProofError::Length {
                found: proof.len(),
                needed: self.0.len(),
            });
        }
        let mut part = *subtree;
        let mut whole = *subtree;
        for ((role, _), hash) in self.0.iter().zip(proof) {
            (part, whole) = match role {
                Role::Start => (*hash, *hash),
                Role::Inside => (node_hash(hash, &part), node_hash(hash, &whole)),
                Role::Left => (part, node_hash(hash, &whole)),
                Role::Right => (part, node_hash(&whole, hash)),
            };
        }
        if whole != *root {
            Err(ProofError::Root)
        } else if part != *subtree {
            Err(ProofError::OtherSubtree(part))
        } else {
            Ok(())
        }
    }
}

/// Checks that the leaf hash `leaf` is at `index` in the tree with this `size` and `root`.
pub fn verify_inclusion(
    index: u64,
    leaf: &Hash,
    size: u64,
    root: &Hash,
    proof: &[Hash],
) -> Result<(), ProofError> {
    Path::inclusion(index, size)?.verify(leaf, proof, root)
}

/// Checks that the second tree extends the first. The empty tree is consistent with every tree, by an empty proof.
pub fn verify_consistency(
    old_size: u64,
    old_root: &Hash,
    size: u64,
    root: &Hash,
    proof: &[Hash],
) -> Result<(), ProofError> {
    let path = Path::consistency(old_size, size)?;
    if old_size > 0 {
        return path.verify(old_root, proof, root);
    }
    let empty = empty_root();
    if size == 0 && *root != empty {
        return Err(ProofError::Root);
    }
    path.verify(old_root, proof, &empty)
}

/// Checks that the leaves in `range` hash to `hash` in the tree with this `size` and `root`.
pub fn verify_subtree(
    range: Range<u64>,
    hash: &Hash,
    size: u64,
    root: &Hash,
    proof: &[Hash],
) -> Result<(), ProofError> {
    Path::subtree(range, size)?.verify(hash, proof, root)
}
