//! The right edge of a growing tree: enough to append leaves and to know the root, in a few KiB.

use crate::tile::{Tile, TileError, WIDTH, to_hashes};
use crate::{Hash, merkle};

#[derive(Debug, Clone, Default)]
pub struct Frontier {
    size: u64,
    /// The partial tile of each level.
    levels: [Vec<Hash>; 8],
}

impl Frontier {
    /// `read` gives at least the content of each tile of [`Tile::edge`].
    pub fn load<E: From<TileError>>(size: u64, mut read: impl FnMut(Tile) -> Result<Vec<u8>, E>) -> Result<Self, E> {
        let mut frontier = Self { size, ..Self::default() };
        for tile in Tile::edge(size) {
            let hashes = read(tile)?.get(..tile.byte_len()).map(to_hashes).ok_or(TileError::Length(tile))?;
            frontier.levels[usize::from(tile.level)] = hashes;
        }
        Ok(frontier)
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Appends a leaf hash, and gives the tiles that it fills.
    pub fn push(&mut self, leaf: Hash) -> Vec<(Tile, Vec<Hash>)> {
        let (mut filled, mut hash, mut position) = (Vec::new(), leaf, self.size);
        self.size = self.size.saturating_add(1);
        for (level, hashes) in (0..).zip(&mut self.levels) {
            hashes.push(hash);
            if hashes.len() < WIDTH as usize {
                break;
            }
            (hash, position) = (merkle::root(hashes), position / WIDTH);
            filled.push((Tile { level, index: position, width: WIDTH as u16 }, std::mem::take(hashes)));
        }
        filled
    }

    pub fn partial_tiles(&self) -> impl Iterator<Item = (Tile, &[Hash])> {
        Tile::edge(self.size).map(|tile| (tile, self.levels[usize::from(tile.level)].as_slice()))
    }

    pub fn root(&self) -> Hash {
        let mut subtrees = Vec::new();
        for (_, mut rest) in self.partial_tiles() {
            while let Some(height) = rest.len().checked_ilog2() {
                let (subtree, later) = rest.split_at(1 << height);
                subtrees.push(merkle::root(subtree));
                rest = later;
            }
        }
        merkle::join(subtrees.into_iter())
    }
}
