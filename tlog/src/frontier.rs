//! The right edge of a growing tree: enough to append leaves and to know the root, in a few KiB.

use crate::tile::{HEIGHT, Tile, TileError, WIDTH, to_hashes};
use crate::{Hash, merkle};

/// The right edge of one tree. The default is the empty tree.
#[derive(Debug, Clone, Default)]
pub struct Frontier {
    size: u64,
    /// The partial tile of each level.
    levels: [Vec<Hash>; 8],
    /// The roots of the full subtrees that make up the tree, largest first.
    peaks: Vec<Hash>,
}

/// Leaf hashes with their root, which can be worked out ahead of time and on another thread.
#[derive(Debug, Clone)]
pub struct Leaves {
    hashes: Vec<Hash>,
    tile_root: Option<Hash>,
}

impl Leaves {
    /// Takes leaf hashes, and works out their root if they fill a tile.
    pub fn new(hashes: Vec<Hash>) -> Self {
        Self {
            tile_root: (hashes.len() as u64 == WIDTH).then(|| merkle::root(&hashes)),
            hashes,
        }
    }

    /// The leaf hashes, in order.
    pub fn hashes(&self) -> &[Hash] {
        &self.hashes
    }

    /// Their root, if they are as many as a full tile holds.
    pub fn tile_root(&self) -> Option<Hash> {
        self.tile_root
    }

    /// Those in `range`, or none if it is out of bounds.
    pub fn part(self, range: std::ops::Range<usize>) -> Self {
        if range == (0..self.hashes.len()) {
            self
        } else {
            Self::new(self.hashes.get(range).unwrap_or_default().into())
        }
    }
}

impl Frontier {
    /// The edge of a tree of `size` leaves. `read` gives at least the content of each tile of [`Tile::edge`].
    pub fn load<E: From<TileError>>(
        size: u64,
        mut read: impl FnMut(Tile) -> Result<Vec<u8>, E>,
    ) -> Result<Self, E> {
        let mut frontier = Self::default();
        for tile in Tile::edge(size) {
            for hash in read(tile)?
                .get(..tile.byte_len())
                .map(to_hashes)
                .ok_or(TileError::Length(tile))?
            {
                frontier.push(tile.level, hash, &mut Vec::new());
            }
        }
        Ok(frontier)
    }

    /// How many leaves the tree has.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Appends leaves, and gives the tiles that they fill.
    pub fn extend(&mut self, leaves: Leaves) -> Vec<(Tile, Vec<Hash>)> {
        let mut filled = Vec::new();
        match leaves.tile_root.filter(|_| self.size.is_multiple_of(WIDTH)) {
            Some(root) => {
                filled.push((
                    Tile {
                        level: 0,
                        index: self.size / WIDTH,
                        width: WIDTH as u16,
                    },
                    leaves.hashes,
                ));
                self.push(1, root, &mut filled);
            }
            None => leaves
                .hashes
                .into_iter()
                .for_each(|leaf| self.push(0, leaf, &mut filled)),
        }
        filled
    }

    /// Appends the root of a full subtree at a tile level. The size is a multiple of that subtree's.
    fn push(&mut self, level: u8, mut hash: Hash, filled: &mut Vec<(Tile, Vec<Hash>)>) {
        let old_size = self.size;
        let lowest = HEIGHT * u32::from(level);
        self.size = old_size.saturating_add(1 << lowest);
        for height in lowest..u64::BITS {
            let level = (height / HEIGHT) as u8;
            if height.is_multiple_of(HEIGHT) {
                let hashes = &mut self.levels[usize::from(level)];
                hashes.push(hash);
                if hashes.len() as u64 == WIDTH {
                    let tile = Tile {
                        level,
                        index: (old_size >> height) / WIDTH,
                        width: WIDTH as u16,
                    };
                    filled.push((tile, std::mem::take(hashes)));
                }
            }
            let Some(left) = self.peaks.pop_if(|_| old_size >> height & 1 == 1) else {
                break;
            };
            hash = merkle::node_hash(&left, &hash);
        }
        self.peaks.push(hash);
    }

    /// Each tile that is not yet full, with its hashes, from the top level down.
    pub fn partial_tiles(&self) -> impl Iterator<Item = (Tile, &[Hash])> {
        Tile::edge(self.size).map(|tile| (tile, self.levels[usize::from(tile.level)].as_slice()))
    }

    /// The tree's root hash.
    pub fn root(&self) -> Hash {
        merkle::join(self.peaks.iter().copied())
    }
}
