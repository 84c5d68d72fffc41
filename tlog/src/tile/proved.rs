//! Tiles that are bound to one root. Hashes and proofs come only from here, so a wrong tile can never prove anything.
//!
//! The caller does the reading: ask [`ProvedTiles::missing`] what some nodes need, hand that to
//! [`ProvedTiles::insert`], then read the nodes' hashes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::{HEIGHT, Tile, WIDTH, to_hashes};
use crate::{Hash, merkle};

/// Why tiles prove nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TileError {
    /// This tile has the wrong length, or is not one of the tree's.
    #[error("{} has the wrong length", .0.path())]
    Length(Tile),
    /// This full tile does not hash to what the tile above it holds.
    #[error("{} is not what the signed root commits to", .0.path())]
    Unproved(Tile),
    /// The partial tiles do not hash to the root.
    #[error("the hash tiles do not give the signed root")]
    Root,
    /// A hash was asked for before the tiles that it needs were inserted.
    #[error("the tiles at hand do not cover the leaves {0:?}")]
    Missing(Range<u64>),
}

/// The tiles of one tree that have been proved against its root so far.
#[derive(Debug, Clone)]
pub struct ProvedTiles {
    size: u64,
    root: Hash,
    tiles: BTreeMap<Tile, Vec<Hash>>,
}

type Tiles = BTreeMap<Tile, Vec<Hash>>;

/// The full subtrees that make up `node`, each as a tile level and a run of hashes within one tile.
fn runs(node: &Range<u64>) -> impl Iterator<Item = (u8, Range<u64>)> {
    let mut start = node.start;
    let width = node.end.saturating_sub(node.start);
    (0..u64::BITS)
        .rev()
        .filter(move |height| width >> height & 1 == 1)
        .map(move |height| {
            let first = start >> (height - height % HEIGHT);
            start += 1 << height;
            (
                (height / HEIGHT) as u8,
                first..first + (1 << (height % HEIGHT)),
            )
        })
}

fn node_hash(tiles: &Tiles, size: u64, node: &Range<u64>) -> Option<Hash> {
    let subtree = |(level, run): (u8, Range<u64>)| {
        let hashes = tiles.get(&Tile::in_tree(level, run.start / WIDTH, size)?)?;
        hashes
            .get((run.start % WIDTH) as usize..)?
            .get(..(run.end - run.start) as usize)
            .map(merkle::root)
    };
    Some(merkle::join(
        runs(node)
            .map(subtree)
            .collect::<Option<Vec<_>>>()?
            .into_iter(),
    ))
}

impl ProvedTiles {
    /// Starts with no tiles, from a size and a root that the caller has reason to trust.
    pub fn new(size: u64, root: Hash) -> Self {
        Self {
            size,
            root,
            tiles: Tiles::new(),
        }
    }

    /// How many leaves the tree has.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The root that the tiles are bound to.
    pub fn root(&self) -> Hash {
        self.root
    }

    /// The tiles still needed to prove the root and the hashes of `nodes`.
    pub fn missing(&self, nodes: &[Range<u64>]) -> Vec<Tile> {
        let mut needed: BTreeSet<Tile> = Tile::edge(self.size).collect();
        for (level, run) in nodes.iter().flat_map(runs) {
            let first = Tile::in_tree(level, run.start / WIDTH, self.size);
            needed.extend(std::iter::successors(first, |&tile| self.parent(tile)));
        }
        needed
            .into_iter()
            .filter(|tile| !self.tiles.contains_key(tile))
            .collect()
    }

    /// Only a full tile has a hash in the level above.
    fn parent(&self, tile: Tile) -> Option<Tile> {
        Tile::in_tree(tile.level + 1, tile.index / WIDTH, self.size).filter(|_| tile.is_full())
    }

    /// Takes the content of the [`missing`](Self::missing) tiles, if the root commits to it.
    pub fn insert<B: AsRef<[u8]>>(
        &mut self,
        read: impl IntoIterator<Item = (Tile, B)>,
    ) -> Result<(), TileError> {
        let mut edge = Tiles::new();
        let mut full = Tiles::new();
        for (tile, bytes) in read {
            if bytes.as_ref().len() != tile.byte_len()
                || Tile::in_tree(tile.level, tile.index, self.size) != Some(tile)
            {
                return Err(TileError::Length(tile));
            }
            if tile.is_full() { &mut full } else { &mut edge }
                .insert(tile, to_hashes(bytes.as_ref()));
        }
        if self.tiles.is_empty() {
            if node_hash(&edge, self.size, &(0..self.size)) != Some(self.root) {
                return Err(TileError::Root);
            }
            self.tiles = edge;
        }
        for (tile, hashes) in full.into_iter().rev() {
            let above = self
                .parent(tile)
                .and_then(|parent| self.tiles.get(&parent)?.get((tile.index % WIDTH) as usize));
            if above != Some(&merkle::root(&hashes)) {
                return Err(TileError::Unproved(tile));
            }
            self.tiles.insert(tile, hashes);
        }
        Ok(())
    }

    /// Reads what `nodes` need through `read`, and gives their hashes.
    pub fn load<E: From<TileError>>(
        &mut self,
        nodes: &[Range<u64>],
        mut read: impl FnMut(Tile) -> Result<Vec<u8>, E>,
    ) -> Result<Vec<Hash>, E> {
        let tiles = self
            .missing(nodes)
            .into_iter()
            .map(|tile| Ok((tile, read(tile)?)));
        self.insert(tiles.collect::<Result<Vec<_>, E>>()?)?;
        Ok(self.hashes(nodes)?)
    }

    /// The hash of a subtree. That of `0..n` is the root at size n.
    pub fn hash(&self, node: Range<u64>) -> Result<Hash, TileError> {
        let hash = node_hash(&self.tiles, self.size, &node);
        hash.filter(|_| node == (0..0) || merkle::is_subtree(&node))
            .ok_or(TileError::Missing(node))
    }

    /// For the nodes of a [`merkle::Path`], its proof.
    pub fn hashes(&self, nodes: &[Range<u64>]) -> Result<Vec<Hash>, TileError> {
        nodes.iter().map(|node| self.hash(node.clone())).collect()
    }

    /// The hashes of a tile that has been proved.
    pub fn tile(&self, level: u8, index: u64) -> Option<&[Hash]> {
        self.tiles
            .get(&Tile::in_tree(level, index, self.size)?)
            .map(Vec::as_slice)
    }

    /// Drops the full tiles that end at or before leaf `position`, so that reading a whole log takes flat memory.
    pub fn forget_before(&mut self, position: u64) {
        self.tiles.retain(|tile, _| {
            !tile.is_full() || tile.span().end << (HEIGHT * u32::from(tile.level)) > position
        });
    }
}
