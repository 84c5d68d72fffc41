//! Where a log serves the parts of its tree. The defaults are those of c2sp.org/tlog-tiles.

use std::ops::Range;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use onlooker_tlog::tile::Tile;
use onlooker_tlog::{Hash, VerifierKey, note};

use super::{Remote, Unreadable};

pub type Fetching<'a, T> = BoxFuture<'a, Result<T, Unreadable>>;

pub trait Layout: Send + Sync {
    /// The log's latest note. `witnesses` are for a log whose cosignatures are not lines yet.
    fn note<'a>(
        &'a self,
        server: &'a Remote,
        _witnesses: &'a [VerifierKey],
    ) -> Fetching<'a, Bytes> {
        Box::pin(server.get("checkpoint", note::MAX_BYTES))
    }

    fn hashes_path(&self, tile: Tile) -> String {
        tile.path()
    }

    fn entries_path(&self, tile: Tile) -> String {
        tile.entries_path()
    }

    /// For a log that serves no tiles, what it is asked in their place.
    fn tileless(&self) -> Option<&dyn Tileless> {
        None
    }
}

/// The size and the root of a tree that its log signed.
pub type SignedTree = (u64, Hash);

pub trait Tileless: Send + Sync {
    /// The entries of `tile` as one bundle. Nothing binds them to a root yet.
    fn bundle<'a>(&'a self, server: &'a Remote, tile: Tile) -> Fetching<'a, Vec<u8>>;

    /// The hashes of `nodes`, bound to the tree's root.
    fn prove<'a>(
        &'a self,
        server: &'a Remote,
        tree: SignedTree,
        nodes: &'a [Range<u64>],
    ) -> Fetching<'a, Vec<Hash>>;

    /// The hashes that `tile` would hold, bound to the tree's root.
    fn tile<'a>(
        &'a self,
        server: &'a Remote,
        tree: SignedTree,
        tile: Tile,
    ) -> Fetching<'a, Vec<Hash>>;
}

pub struct TlogTiles;

impl Layout for TlogTiles {}
