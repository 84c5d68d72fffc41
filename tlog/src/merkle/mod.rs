//! RFC 6962 Merkle trees.

mod proof;
mod tree;

pub use proof::{
    Path, ProofError, is_subtree, verify_consistency, verify_inclusion, verify_subtree,
};
pub use tree::Tree;

use crate::Hash;

/// The root of the tree with no leaves.
pub fn empty_root() -> Hash {
    Hash::of([])
}

/// The hash of the leaf that holds the entry `data`.
pub fn leaf_hash(data: &[u8]) -> Hash {
    Hash::of_parts(&[&[0], data])
}

/// The hash of the node with these two children.
pub fn node_hash(left: &Hash, right: &Hash) -> Hash {
    let mut node = [1; 65];
    node[1..33].copy_from_slice(&left.0);
    node[33..].copy_from_slice(&right.0);
    Hash::of(node)
}

/// The root over hashes of one level.
pub fn root(hashes: &[Hash]) -> Hash {
    match hashes {
        [] => empty_root(),
        [only] => *only,
        _ => {
            let (left, right) = hashes.split_at(left_width(hashes.len() as u64) as usize);
            node_hash(&root(left), &root(right))
        }
    }
}

/// The root over full subtrees that get smaller from left to right.
pub(crate) fn join(subtrees: impl DoubleEndedIterator<Item = Hash>) -> Hash {
    subtrees
        .rev()
        .reduce(|right, left| node_hash(&left, &right))
        .unwrap_or_else(empty_root)
}

/// How many of `width` leaves, at least two, are under the left child.
fn left_width(width: u64) -> u64 {
    1 << (width - 1).ilog2()
}
