//! Catching up: fetch ahead, decode on all cores, bind to the root, apply in order. Memory does not depend on the backlog.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Context, Result};
use onlooker_tlog::tile::{ProvedTiles, Tile, WIDTH};
use onlooker_tlog::{Leaves, merkle};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::bundle::{self, Bundle, Wanted};
use super::decode::Format;
use super::{Stop, Tree, View};
use crate::fetch::Unreadable;
use crate::poll::Poll;
use crate::poll::Transaction;

/// How many bundles one tree has under way for each of its connections.
const AHEAD_PER_CONNECTION: usize = 2;
/// Across all logs of the process. Every tree gets its next bundle regardless, so no log can starve another.
static READ_AHEAD: Semaphore = Semaphore::const_new(64);

/// The rules' side of a tree.
pub trait Reader {
    type Format: Format;

    fn format(&self) -> Arc<Self::Format>;

    /// Takes entries that are bound to the root, with the position of the first, and says how many it got through.
    /// Reading stops there for this poll if that is not all of them.
    fn apply(
        &mut self,
        _tx: &Transaction<'_>,
        _first: u64,
        items: Vec<<Self::Format as Format>::Item>,
    ) -> Result<usize> {
        Ok(items.len())
    }

    /// Takes entries that were applied before and have been fetched again, with the same leaf hashes. Gives the first
    /// that is damaged in a part that its hash does not cover, and how.
    fn check_again(
        &mut self,
        _tx: &Transaction<'_>,
        _first: u64,
        _items: Vec<<Self::Format as Format>::Item>,
    ) -> Result<Option<(u64, String)>> {
        Ok(None)
    }
}

impl Reader for super::HashesOnly {
    type Format = Self;

    fn format(&self) -> Arc<Self> {
        Arc::new(Self)
    }
}

impl Tree {
    /// Reads up to the head, or to where `reader` stops.
    pub async fn read(
        &self,
        poll: &Poll<'_>,
        view: &mut View,
        reader: &mut (impl Reader + Send),
    ) -> Result<(), Stop> {
        let View { stored, tiles, .. } = view;
        let size = stored.head.size;
        let show = |read| self.is_main().then(|| poll.progress.set(read, size));
        show(stored.read);
        if stored.read == size {
            return Ok(());
        }
        let mut frontier = poll.write(|tx| stored.frontier(tx))?;
        let format = reader.format();
        let mut under_way = VecDeque::new();
        let mut requested = stored.read;
        let start = |tile, first: u64, is_ahead| {
            let wanted = Wanted {
                tile,
                skip: (first % WIDTH) as usize,
                is_ahead,
            };
            AbortOnDropHandle::new(tokio::spawn(bundle::fetch(
                self.remote.clone(),
                Arc::clone(&format),
                wanted,
            )))
        };
        while stored.read < size {
            while let Some(tile) =
                Tile::in_tree(0, requested / WIDTH, size).filter(|_| requested < size)
            {
                let permit = READ_AHEAD.try_acquire().ok();
                // Under a rate limit, reading ahead would use up the requests that the proofs need.
                let room = if self.remote.is_slow() {
                    1
                } else {
                    self.remote.width() * AHEAD_PER_CONNECTION
                };
                if !under_way.is_empty() && (permit.is_none() || under_way.len() >= room) {
                    break;
                }
                under_way.push_back((tile, start(tile, requested, !under_way.is_empty()), permit));
                requested = tile.span().end;
            }
            let (tile, download, _permit) =
                under_way.pop_front().context("no bundle is under way")?;
            let Bundle {
                leaves,
                mut items,
                problem,
            } = download.await.context("a download failed")?;
            let (bound, unbound) = self.bind(tiles, tile, stored.read, &leaves).await;
            items.truncate(bound);
            let applied = poll.write(|tx| {
                let applied = reader.apply(tx, stored.read, items)?;
                stored.append(tx, &mut frontier, leaves.part(0..applied))?;
                Ok(applied)
            })?;
            show(stored.read);
            if applied > 0 {
                poll.advanced();
            }
            if applied < bound {
                return Ok(());
            }
            if let Some(problem) = unbound.or(problem) {
                return Err(problem.into());
            }
            if stored.read < tile.span().end {
                // The bundle held more than we keep at once.
                under_way.push_front((tile, start(tile, stored.read, false), None));
            }
            tiles.forget_before(stored.read);
        }
        Ok(())
    }

    /// Most registries fit in one bundle, which gives their root with no request for a tile.
    pub(super) fn is_bound_by_entries(&self, size: u64) -> bool {
        !self.is_main() && size <= WIDTH
    }

    /// How many of `leaves`, from position `first` of `tile`, the root commits to, and why the next one is not.
    async fn bind(
        &self,
        tiles: &mut ProvedTiles,
        tile: Tile,
        first: u64,
        leaves: &Leaves,
    ) -> (usize, Option<Unreadable>) {
        let tile_root = leaves.tile_root();
        let leaves = leaves.hashes();
        if leaves.is_empty() {
            return (0, None);
        }
        if self.is_bound_by_entries(tiles.size())
            && leaves.len() as u64 == tiles.size()
            && merkle::root(leaves) == tiles.root()
        {
            return (leaves.len(), None);
        }
        // A whole bundle has one hash in the level above, which saves fetching level 0.
        if let Some(root) = tile_root {
            match self.remote.prove(tiles, &[tile.span()]).await {
                Ok(hash) if hash == [root] => return (leaves.len(), None),
                Ok(_) => {}
                Err(problem) => return (0, Some(problem)),
            }
        }
        if let Err(problem) = self
            .remote
            .prove(tiles, std::slice::from_ref(&(first..first + 1)))
            .await
        {
            return (0, Some(problem));
        }
        let signed = tiles
            .tile(0, tile.index)
            .unwrap_or_default()
            .iter()
            .skip((first % WIDTH) as usize);
        let bound = signed
            .zip(leaves)
            .take_while(|(signed, leaf)| signed == leaf)
            .count();
        let wrong = || {
            Unreadable::Wrong(format!(
                "entry {} is not the one that the tree holds",
                first + bound as u64
            ))
        };
        (bound, (bound < leaves.len()).then(wrong))
    }
}
