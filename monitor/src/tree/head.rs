//! Taking the note that the log serves as the tree's new head.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::Result;
use bytes::Bytes;
use onlooker_tlog::merkle::Path;
use onlooker_tlog::tile::{self, ProvedTiles, Tile};
use onlooker_tlog::{Fork, Frontier, SignedCheckpoint};

use super::compare::Relation;
use super::notes::{Served, claim_the_same_tree};
use super::stored::StoredTree;
use super::{Stop, Tree, witnessing};
use crate::fetch::Unreadable;
use crate::poll::{Poll, Transaction};

/// Reports are strict JSON, whose numbers end here.
const MAX_SIZE: u64 = (1 << 53) - 1;
const THE_LOG: &str = "the log";

/// Where to begin reading a tree that is new to the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Entry(u64),
    Latest,
}

impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().eq_ignore_ascii_case("latest") {
            return Ok(Self::Latest);
        }
        text.trim()
            .parse()
            .map(Self::Entry)
            .map_err(|_| "expected an entry's index, or latest")
    }
}

/// A tree whose head is the served note.
pub struct View {
    pub stored: StoredTree,
    pub tiles: ProvedTiles,
    /// Whether there was a head before, and a smaller one.
    pub has_grown: bool,
}

impl Tree {
    pub async fn get_note(&self) -> Result<Bytes, Unreadable> {
        self.remote.layout.note(&self.remote, &self.witnesses).await
    }

    pub async fn fetch_note(&self) -> Result<Served, Unreadable> {
        self.open_as_served(&self.get_note().await?)
    }

    /// Opens a note that the log serves. One that does not open is not followed, but if the log did sign it, it is
    /// still held against the history that we follow.
    pub async fn examine(&self, poll: &Poll<'_>, bytes: &[u8]) -> Result<Served, Stop> {
        let problem = match self.open_as_served(bytes) {
            Ok(served) => return Ok(served),
            Err(problem) => problem,
        };
        if let Ok(checkpoint) = self.open(bytes) {
            self.hold_against_history(poll, &checkpoint).await?;
        }
        Err(problem.into())
    }

    /// Reports a fork if `checkpoint` is of another history. It does not become the head.
    pub async fn hold_against_history(
        &self,
        poll: &Poll<'_>,
        checkpoint: &SignedCheckpoint,
    ) -> Result<(), Stop> {
        if self.path.is_none() || checkpoint.size > MAX_SIZE {
            return Ok(());
        }
        if let Some(stored) = poll.write(|tx| StoredTree::find(tx, &self.origin))? {
            let mut tiles = ProvedTiles::new(checkpoint.size, checkpoint.root);
            match self
                .check_consistency(poll, &stored, checkpoint, &mut tiles)
                .await
            {
                Ok(()) if checkpoint.size <= stored.head.size => return Ok(()),
                Ok(()) | Err(Stop::Unreadable(_)) => {}
                Err(stop) => return Err(stop),
            }
        }
        Ok(poll.write(|tx| self.keep_pending(tx, checkpoint, THE_LOG))?)
    }

    /// [`examine`](Self::examine) and [`advance`](Self::advance), for one of many trees that seldom change.
    pub async fn refresh(
        &self,
        poll: &Poll<'_>,
        bytes: &[u8],
        stored: Option<StoredTree>,
    ) -> Result<View, Stop> {
        // The note of an idle tree is not signed anew when the log changes its key.
        let is_unchanged = |stored: &StoredTree| {
            let note = stored.note.as_bytes();
            note == bytes || claim_the_same_tree(note, bytes) && self.open(bytes).is_err()
        };
        let Some(stored) = stored.filter(is_unchanged) else {
            return self
                .advance(poll, self.examine(poll, bytes).await?, Start::Entry(0))
                .await;
        };
        poll.advanced();
        Ok(View {
            tiles: ProvedTiles::new(stored.head.size, stored.head.root),
            stored,
            has_grown: false,
        })
    }

    /// Makes `served` the head, if it is proved to extend the one before.
    pub async fn advance(
        &self,
        poll: &Poll<'_>,
        served: Served,
        start: Start,
    ) -> Result<View, Stop> {
        let mut tiles = ProvedTiles::new(served.checkpoint.size, served.checkpoint.root);
        let proved = self.prove_head(poll, &served, &mut tiles, start).await;
        let Served { checkpoint, note } = served;
        if matches!(proved, Err(Stop::Unreadable(_))) && self.path.is_some() {
            poll.write(|tx| self.keep_pending(tx, &checkpoint, THE_LOG))?;
        }
        let mut stored = proved?;
        poll.advanced();
        let has_grown = checkpoint.size > stored.head.size;
        if !self.is_main() && note == stored.note {
            return Ok(View {
                stored,
                tiles,
                has_grown,
            });
        }
        poll.write(|tx| {
            let may_have_more_lines = self.is_main() && !has_grown && note != stored.note;
            let earlier = may_have_more_lines
                .then(|| self.open(stored.note.as_bytes()).ok())
                .flatten();
            let kept = match earlier {
                Some(earlier) => self.with_cosignatures(note, &earlier),
                None => note,
            };
            stored.set_head(tx, &checkpoint, kept)?;
            self.credit_witnesses(tx, &checkpoint, true)
        })?;
        Ok(View {
            stored,
            tiles,
            has_grown,
        })
    }

    async fn prove_head(
        &self,
        poll: &Poll<'_>,
        served: &Served,
        tiles: &mut ProvedTiles,
        start: Start,
    ) -> Result<StoredTree, Stop> {
        let size = served.checkpoint.size;
        if size > MAX_SIZE {
            return Err(Unreadable::Wrong("it claims 2^53 entries or more".into()).into());
        }
        let Some(stored) = poll.write(|tx| StoredTree::find(tx, &self.origin))? else {
            return self.begin(poll, served, tiles, start).await;
        };
        self.check_consistency(poll, &stored, &served.checkpoint, tiles)
            .await?;
        let ours = stored.head.size;
        if size < ours {
            return Err(Unreadable::Wrong(format!(
                "it serves a checkpoint of size {size} after one of size {ours}"
            ))
            .into());
        }
        Ok(stored)
    }

    async fn begin(
        &self,
        poll: &Poll<'_>,
        Served { checkpoint, note }: &Served,
        tiles: &mut ProvedTiles,
        start: Start,
    ) -> Result<StoredTree, Stop> {
        let size = checkpoint.size;
        let start = match start {
            Start::Entry(entry) if entry > size => {
                return Err(Stop::Reported(format!(
                    "it has {size} entries, so it cannot be read from {entry}"
                )));
            }
            Start::Entry(entry) => entry,
            Start::Latest => size,
        };
        if start > 0 || !self.is_bound_by_entries(size) {
            self.remote
                .prove(tiles, std::slice::from_ref(&(0..start)))
                .await?;
        }
        let mut edge = HashMap::new();
        for tile in Tile::edge(start) {
            edge.insert(
                tile,
                tile::to_bytes(&self.remote.prove_tile(tiles, tile).await?),
            );
        }
        let frontier = Frontier::load(start, |tile| {
            Ok::<_, Unreadable>(edge.remove(&tile).unwrap_or_default())
        })?;
        Ok(poll.write(|tx| {
            StoredTree::create(
                tx,
                &self.origin,
                self.path.as_deref(),
                checkpoint,
                note,
                &frontier,
            )
        })?)
    }

    /// Stops with a fork, reported, unless the head and the served `checkpoint` are of one history.
    async fn check_consistency(
        &self,
        poll: &Poll<'_>,
        stored: &StoredTree,
        checkpoint: &SignedCheckpoint,
        tiles: &mut ProvedTiles,
    ) -> Result<(), Stop> {
        if checkpoint.size > stored.head.size {
            let mut nodes = Path::consistency(stored.head.size, checkpoint.size)
                .unwrap_or_default()
                .nodes();
            nodes.push(0..stored.head.size);
            let mut proof = self.remote.prove(tiles, &nodes).await?;
            let Some(prefix_root) = proof.pop().filter(|&root| root != stored.head.root) else {
                return Ok(());
            };
            let fork = Fork {
                notes: [self.trimmed(&stored.note), checkpoint.note()],
                prefix_root,
                proof,
            };
            poll.write(|tx| self.report_fork(tx, fork))?;
        } else if let Relation::Prefix = self.compare(poll, stored, checkpoint).await? {
            return Ok(());
        }
        self.report_parting(poll, stored, tiles).await?;
        Err(Stop::Forked)
    }

    /// The served note, if it is of the history in `stored` and no smaller. Nothing is stored or reported.
    pub async fn fetch_continuation(&self, stored: &StoredTree) -> Result<Served, Unreadable> {
        let served = self.fetch_note().await?;
        let ours = &stored.head;
        let is_continuation = match served.checkpoint.size {
            size if size < ours.size || size > MAX_SIZE => false,
            size if size == ours.size => served.checkpoint.root == ours.root,
            size => {
                let mut tiles = ProvedTiles::new(size, served.checkpoint.root);
                self.remote
                    .prove(&mut tiles, std::slice::from_ref(&(0..ours.size)))
                    .await?
                    == [ours.root]
            }
        };
        if is_continuation {
            Ok(served)
        } else {
            Err(Unreadable::Wrong(format!(
                "its note does not extend the {} entries that were seen",
                ours.size
            )))
        }
    }

    /// Remembers the pinned cosignatures on a note of our history.
    pub(super) fn credit_witnesses(
        &self,
        tx: &Transaction<'_>,
        checkpoint: &SignedCheckpoint,
        served: bool,
    ) -> Result<()> {
        if self.is_main() {
            witnessing::remember(tx, checkpoint, served)
        } else {
            Ok(())
        }
    }
}
