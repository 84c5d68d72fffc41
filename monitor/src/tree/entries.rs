//! Catching up: fetch ahead, decode on all cores, bind to the root, apply in order. Memory does not depend on the backlog.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use onlooker_tlog::tile::{ProvedTiles, Tile, WIDTH};
use onlooker_tlog::{Leaves, merkle};
use tokio::sync::{Semaphore, SemaphorePermit};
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

/// Consecutive entries that are bound to the root.
pub struct Batch<T> {
    /// The position of the first.
    pub first: u64,
    /// It starts with their hashes.
    pub leaves: Leaves,
    pub items: Vec<T>,
}

impl<T> Batch<T> {
    /// The position after the last.
    pub fn end(&self) -> u64 {
        self.first + self.items.len() as u64
    }
}

/// Some of a tree's entries, in order, a bundle at a time.
pub struct ProvedEntries<'a, F: Format> {
    tree: &'a Tree,
    format: Arc<F>,
    tiles: &'a mut ProvedTiles,
    /// The entries that have yet to be given.
    left: Range<u64>,
    /// The first entry that no download is under way for.
    requested: u64,
    under_way: VecDeque<Download<F::Item>>,
    /// Why the last batch was the last.
    problem: Option<Unreadable>,
}

struct Download<T> {
    tile: Tile,
    task: AbortOnDropHandle<Bundle<T>>,
    _permit: Option<SemaphorePermit<'static>>,
}

impl<'a, F: Format> ProvedEntries<'a, F> {
    /// `range` lies in the tree of `tiles`.
    pub fn new(
        tree: &'a Tree,
        format: Arc<F>,
        range: Range<u64>,
        tiles: &'a mut ProvedTiles,
    ) -> Self {
        Self {
            tree,
            format,
            tiles,
            requested: range.start,
            left: range,
            under_way: VecDeque::new(),
            problem: None,
        }
    }

    pub async fn next(&mut self) -> Result<Option<Batch<F::Item>>, Unreadable> {
        let first = self.left.start;
        if self.left.is_empty() {
            return Ok(None);
        } else if let Some(problem) = self.problem.take() {
            return Err(problem);
        }
        self.tiles.forget_before(first);
        self.read_ahead();
        let cut_short = || Unreadable::Wrong("a download was cut short".into());
        let Download {
            tile,
            task,
            _permit,
        } = self.under_way.pop_front().ok_or_else(cut_short)?;
        let Bundle {
            leaves,
            mut items,
            problem,
        } = task.await.map_err(|_| cut_short())?;
        let (bound, unbound) = self.tree.bind(self.tiles, tile, first, &leaves).await;
        items.truncate(bound.min(usize::try_from(self.left.end - first).unwrap_or(usize::MAX)));
        let batch = Batch {
            first,
            leaves,
            items,
        };
        self.left.start = batch.end();
        self.problem = unbound.or(problem);
        if self.problem.is_none() && self.left.start < tile.span().end.min(self.left.end) {
            // The bundle held more than we keep at once.
            self.under_way
                .push_front(self.start(tile, self.left.start, None, false));
        }
        Ok(Some(batch))
    }

    fn read_ahead(&mut self) {
        let remote = &self.tree.remote;
        // Under a rate limit, reading ahead would use up the requests that the proofs need.
        let room = if remote.is_slow() {
            1
        } else {
            remote.width() * AHEAD_PER_CONNECTION
        };
        while self.requested < self.left.end
            && let Some(tile) = Tile::in_tree(0, self.requested / WIDTH, self.tiles.size())
        {
            let permit = READ_AHEAD.try_acquire().ok();
            let is_ahead = !self.under_way.is_empty();
            if is_ahead && (permit.is_none() || self.under_way.len() >= room) {
                break;
            }
            self.under_way
                .push_back(self.start(tile, self.requested, permit, is_ahead));
            self.requested = tile.span().end;
        }
    }

    fn start(
        &self,
        tile: Tile,
        first: u64,
        permit: Option<SemaphorePermit<'static>>,
        is_ahead: bool,
    ) -> Download<F::Item> {
        let wanted = Wanted {
            tile,
            skip: (first % WIDTH) as usize,
            is_ahead,
        };
        let fetch = bundle::fetch(self.tree.remote.clone(), Arc::clone(&self.format), wanted);
        Download {
            tile,
            task: AbortOnDropHandle::new(tokio::spawn(fetch)),
            _permit: permit,
        }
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
        let mut entries = ProvedEntries::new(self, reader.format(), stored.read..size, tiles);
        while let Some(Batch {
            first,
            leaves,
            items,
        }) = entries.next().await?
        {
            let proved = items.len();
            let applied = poll.write(|tx| {
                let applied = reader.apply(tx, first, items)?;
                stored.append(tx, &mut frontier, leaves.part(0..applied))?;
                Ok(applied)
            })?;
            show(stored.read);
            if applied > 0 {
                poll.advanced();
            }
            if applied < proved {
                break;
            }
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
        let signed = match self.remote.prove_tile(tiles, tile).await {
            Ok(signed) => signed,
            Err(problem) => return (0, Some(problem)),
        };
        let signed = signed.iter().skip((first % WIDTH) as usize);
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
