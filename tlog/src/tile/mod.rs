//! Tiles and entry bundles (c2sp.org/tlog-tiles). A tile holds up to 256 hashes at tree height 8 * level.

mod proved;

use std::ops::Range;

pub use proved::{ProvedTiles, TileError};

use crate::Hash;
use crate::encoding::decimal;
use crate::merkle::Tree;

/// How many hashes a full tile holds, and how many entries a full bundle.
pub const WIDTH: u64 = 256;
pub(crate) const HEIGHT: u32 = 8;
/// Enough for any 64-bit size.
const LEVELS: u8 = 8;

/// The coordinates of a tile.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, std::hash::Hash)]
pub struct Tile {
    /// Level 0 holds leaf hashes, and each level above holds the roots of the full tiles below it.
    pub level: u8,
    /// Its position within the level, from 0.
    pub index: u64,
    /// How many hashes it holds, from 1 to 256.
    pub width: u16,
}

/// How many hashes a tree of `size` leaves has at a tile level.
fn hashes_at(level: u8, size: u64) -> u64 {
    size.checked_shr(HEIGHT * u32::from(level)).unwrap_or(0)
}

impl Tile {
    /// That tile as a tree of `size` leaves has it, if it does.
    pub fn in_tree(level: u8, index: u64, size: u64) -> Option<Self> {
        let width = hashes_at(level, size)
            .checked_sub(index.checked_mul(WIDTH)?)?
            .min(WIDTH) as u16;
        (width > 0).then_some(Self {
            level,
            index,
            width,
        })
    }

    /// The partial tiles of a tree, from the top. They alone give its root.
    pub fn edge(size: u64) -> impl Iterator<Item = Self> {
        (0..LEVELS)
            .rev()
            .filter_map(move |level| Self::in_tree(level, hashes_at(level, size) / WIDTH, size))
    }

    /// The tiles that a tree of `size` has and one of `old_size` lacks, from level 0 up.
    pub fn added(old_size: u64, size: u64) -> impl Iterator<Item = Self> {
        (0..LEVELS)
            .filter(move |&level| hashes_at(level, old_size) < hashes_at(level, size))
            .flat_map(move |level| {
                (hashes_at(level, old_size) / WIDTH..)
                    .map_while(move |index| Self::in_tree(level, index, size))
            })
    }

    /// Whether it holds 256 hashes, and so will never grow.
    pub fn is_full(self) -> bool {
        u64::from(self.width) == WIDTH
    }

    /// The tile that this one becomes when it fills.
    pub fn full(self) -> Self {
        Self {
            width: WIDTH as u16,
            ..self
        }
    }

    /// What to read when this tile or its bundle is not there: a log may delete a partial one once it has filled.
    pub fn fallback(self) -> Option<Self> {
        (!self.is_full()).then(|| self.full())
    }

    /// Its content, from itself or else from the start of its [`fallback`](Self::fallback). An error is about itself.
    pub fn read<E>(self, mut read: impl FnMut(Self) -> Result<Vec<u8>, E>) -> Result<Vec<u8>, E> {
        let mut bytes = read(self)
            .or_else(|gone| self.fallback().and_then(|full| read(full).ok()).ok_or(gone))?;
        bytes.truncate(self.byte_len());
        Ok(bytes)
    }

    /// What a server gives for this tile or its bundle or, if that error `is_gone`, for its
    /// [`fallback`](Self::fallback), which is longer. An error is about the tile itself.
    pub async fn fetch<T, E, F: Future<Output = Result<T, E>>>(
        self,
        get: impl Fn(Self) -> F,
        is_gone: impl Fn(&E) -> bool,
    ) -> Result<T, E> {
        match (get(self).await, self.fallback()) {
            (Err(error), Some(full)) if is_gone(&error) => get(full).await.or(Err(error)),
            (result, _) => result,
        }
    }

    /// The positions of its hashes within its level: at level 0, its entries.
    pub fn span(self) -> Range<u64> {
        let start = self.index.saturating_mul(WIDTH);
        start..start.saturating_add(self.width.into())
    }

    /// The size of its content.
    pub fn byte_len(self) -> usize {
        usize::from(self.width) * size_of::<Hash>()
    }

    /// Where it is served, such as `tile/0/x001/234.p/5`.
    pub fn path(self) -> String {
        self.path_under(self.level)
    }

    /// The entry bundle of a level-0 tile.
    pub fn entries_path(self) -> String {
        self.path_under("entries")
    }

    /// The leaves under each of its hashes.
    pub fn subtrees(self) -> impl Iterator<Item = Range<u64>> {
        let height = HEIGHT * u32::from(self.level);
        self.span()
            .map(move |position| position << height..(position + 1) << height)
    }

    /// Its path in `tile/<folder>`, for the logs that name those folders otherwise.
    pub fn path_under(self, folder: impl std::fmt::Display) -> String {
        let mut digits = format!("{:03}", self.index % 1000);
        let mut rest = self.index / 1000;
        while rest > 0 {
            digits = format!("x{:03}/{digits}", rest % 1000);
            rest /= 1000;
        }
        let partial = if self.is_full() {
            String::new()
        } else {
            format!(".p/{}", self.width)
        };
        format!("tile/{folder}/{digits}{partial}")
    }

    /// The inverse of [`path`](Self::path).
    pub fn from_path(path: &str) -> Option<Self> {
        let (level, rest) = path.strip_prefix("tile/")?.split_once('/')?;
        let (digits, width) = rest.split_once(".p/").unwrap_or((rest, "256"));
        let tile = Self {
            level: decimal(level)?
                .try_into()
                .ok()
                .filter(|&level| level < LEVELS)?,
            index: digits.replace(['x', '/'], "").parse().ok()?,
            width: decimal(width).filter(|width| (1..=WIDTH).contains(width))? as u16,
        };
        (tile.path() == path).then_some(tile)
    }
}

/// The content of a tile with these hashes.
pub fn to_bytes(hashes: &[Hash]) -> Vec<u8> {
    hashes
        .iter()
        .map(|hash| hash.0)
        .collect::<Vec<_>>()
        .into_flattened()
}

/// The whole hashes in `bytes`.
pub fn to_hashes(bytes: &[u8]) -> Vec<Hash> {
    bytes.as_chunks().0.iter().copied().map(Hash).collect()
}

/// The first entry of a bundle and what follows it, unless the bundle ends before it does.
pub fn split_entry(bundle: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bundle.split_first_chunk()?;
    rest.split_at_checked(u16::from_be_bytes(*length).into())
}

impl Tree {
    /// The content of a tile, or `None` if the tree does not have it.
    pub fn tile(&self, tile: Tile) -> Option<Vec<u8>> {
        let step = WIDTH.checked_pow(tile.level.into())?;
        let hash =
            |at: u64| self.hash(at.checked_mul(step)?..at.checked_add(1)?.checked_mul(step)?);
        Some(to_bytes(
            &tile.span().map(hash).collect::<Option<Vec<_>>>()?,
        ))
    }
}
