//! The hashes of a tree's nodes, taken from consistency proofs where other logs have tiles.
//!
//! The consistency proof from an odd size is the hash of that size's last leaf, and then the leaf's
//! inclusion proof. Those hashes cover the whole tree, and are finest around that leaf. So one such
//! proof gives every node that ends there, the root at that size, and the consistency proof from it.

use std::collections::HashMap;
use std::ops::Range;

use onlooker_tlog::Hash;
use onlooker_tlog::merkle::{self, Path, ProofError};

/// Nodes that are bound to one root.
#[derive(Debug, Clone)]
pub struct ProvedNodes {
    size: u64,
    root: Hash,
    nodes: HashMap<Range<u64>, Hash>,
}

impl ProvedNodes {
    /// A tree of which only the root is known.
    pub fn new(size: u64, root: Hash) -> Self {
        let nodes = [(0..size, root), (0..0, merkle::empty_root())].into();
        Self { size, root, nodes }
    }

    /// The odd size from which to ask for the consistency proof that gives `node`.
    pub fn old_size_for(&self, node: &Range<u64>) -> u64 {
        node.end.min(self.size.saturating_sub(1)).saturating_sub(1) | 1
    }

    /// Takes the consistency proof from the odd `old_size`, if the root commits to it. A proof from
    /// size 1 lacks the hash of the first leaf, which the caller puts before it.
    pub fn insert(&mut self, old_size: u64, proof: &[Hash]) -> Result<(), ProofError> {
        let index = old_size.saturating_sub(1);
        let (leaf, siblings) = proof.split_first().ok_or(ProofError::Root)?;
        merkle::verify_inclusion(index, leaf, self.size, &self.root, siblings)?;
        let nodes = Path::inclusion(index, self.size)?.nodes();
        self.nodes
            .extend(nodes.into_iter().zip(siblings.iter().copied()));
        self.nodes.insert(index..old_size, *leaf);
        Ok(())
    }

    /// The hash of a subtree, if the proofs so far give it. That of `0..n` is the root at size n.
    pub fn hash(&self, node: &Range<u64>) -> Option<Hash> {
        hash_from_parts(node, &mut |part| self.nodes.get(part).copied())
    }

    /// Saves a proof: takes the `claimed` hashes of the parts of the proved node around `node`, if
    /// none is missing and they add up to it.
    pub fn split(&mut self, node: &Range<u64>, claimed: &[(Range<u64>, Hash)]) {
        let around = self
            .nodes
            .iter()
            .filter(|(around, _)| around.start <= node.start && node.end <= around.end);
        let Some((around, proved)) = around.min_by_key(|(around, _)| around.end - around.start)
        else {
            return;
        };
        let mut parts = Vec::new();
        let hash = hash_from_parts(around, &mut |wanted| {
            let (part, hash) = claimed.iter().find(|(part, _)| part == wanted)?;
            parts.push((part.clone(), *hash));
            Some(*hash)
        });
        if hash == Some(*proved) {
            self.nodes.extend(parts);
        }
    }
}

fn hash_from_parts(
    node: &Range<u64>,
    part: &mut impl FnMut(&Range<u64>) -> Option<Hash>,
) -> Option<Hash> {
    if let Some(hash) = part(node) {
        return Some(hash);
    }
    let middle = node.start + (1 << node.end.checked_sub(node.start + 1)?.checked_ilog2()?);
    Some(merkle::node_hash(
        &hash_from_parts(&(node.start..middle), part)?,
        &hash_from_parts(&(middle..node.end), part)?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claimed_hashes_count_only_if_they_add_up_to_a_proved_one() {
        let leaves = [0u8, 1, 2, 3, 4, 5].map(|index| Hash::of([index]));
        let honest = [0..2, 2..4, 4..6].map(|part: Range<u64>| {
            let hash = merkle::root(&leaves[part.start as usize..part.end as usize]);
            (part, hash)
        });
        let split = |claimed: &[(Range<u64>, Hash)]| {
            let mut nodes = ProvedNodes::new(6, merkle::root(&leaves));
            nodes.split(&(0..2), claimed);
            nodes.hash(&(0..2))
        };
        assert_eq!(split(&honest), Some(honest[0].1));
        assert_eq!(split(&honest[..2]), None);
        for index in 0..honest.len() {
            let mut changed = honest.clone();
            changed[index].1.0[0] ^= 1;
            assert_eq!(split(&changed), None);
        }
    }

    #[test]
    fn one_proof_gives_any_subtree_and_a_changed_proof_gives_none() {
        for size in 2..34u64 {
            let leaves: Vec<_> = (0..size)
                .map(|index| Hash::of(index.to_be_bytes()))
                .collect();
            let hash =
                |node: &Range<u64>| merkle::root(&leaves[node.start as usize..node.end as usize]);
            let ranges = (0..size).flat_map(|start| (start + 1..=size).map(move |end| start..end));
            for node in ranges.filter(merkle::is_subtree) {
                let mut nodes = ProvedNodes::new(size, hash(&(0..size)));
                let old_size = nodes.old_size_for(&node);
                assert!(old_size < size);
                let mut proof: Vec<_> = Path::consistency(old_size, size)
                    .unwrap()
                    .nodes()
                    .iter()
                    .map(hash)
                    .collect();
                if old_size == 1 {
                    proof.insert(0, leaves[0]);
                }
                let mut changed = proof.clone();
                changed[node.start as usize % proof.len()].0[0] ^= 1;
                assert!(nodes.insert(old_size, &changed).is_err());
                nodes.insert(old_size, &proof).unwrap();
                assert_eq!(nodes.hash(&node), Some(hash(&node)), "{node:?} of {size}");
            }
        }
    }
}
