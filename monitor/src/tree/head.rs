//! Taking the note that the log serves as the tree's new head.

use std::str::FromStr;

use anyhow::Result;
use onlooker_tlog::merkle::Path;
use onlooker_tlog::note::SignatureLine;
use onlooker_tlog::tile::{self, ProvedTiles, TileError};
use onlooker_tlog::{Fork, Frontier, Note, SignedCheckpoint, note};

use super::compare::Relation;
use super::stored::StoredTree;
use super::{Stop, Tree, pending, witnessing};
use crate::fetch::Unreadable;
use crate::poll::Poll;
use crate::poll::Transaction;

/// Reports are strict JSON, whose numbers end here.
const MAX_SIZE: u64 = (1 << 53) - 1;
/// Of a larger note, only the lines that we verified are kept.
const MAX_KEPT_LINES: usize = 48;
const MAX_KEPT_BYTES: usize = 256 << 10;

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

/// A note as the log served it.
pub struct Served {
    pub checkpoint: SignedCheckpoint,
    /// What we keep. Of the log's own tree that includes the lines of witnesses that only our readers pin.
    note: String,
}

/// A tree whose head is the served note.
pub struct View {
    pub stored: StoredTree,
    pub tiles: ProvedTiles,
    /// Whether there was a head before, and a smaller one.
    pub has_grown: bool,
}

impl Tree {
    pub async fn fetch_note(&self) -> Result<Served, Unreadable> {
        let bytes = self.remote.get("checkpoint", note::MAX_BYTES).await?;
        let mut checkpoint = (self.open_served)(&bytes, self)
            .map_err(|error| Unreadable::Wrong(format!("its checkpoint does not open: {error}")))?;
        if !self.is_main() {
            return Ok(Served {
                note: checkpoint.note(),
                checkpoint,
            });
        }
        if self.witnesses.len() > self.policy.witnesses().len()
            && let Ok(cosigned) = self.open(&bytes)
        {
            checkpoint.merge(&cosigned);
        }
        // Other lines must not crowd out those that we add, nor pose as those of a witness that we know.
        let is_false = |line: &SignatureLine<'_>| {
            self.witnesses.iter().any(|key| key.matches(line))
                && !checkpoint
                    .cosignatures()
                    .iter()
                    .any(|cosignature| cosignature.line == line.line)
        };
        let is_fit = |note: Note<'_>| {
            note.signatures.len() <= MAX_KEPT_LINES && !note.signatures.iter().any(is_false)
        };
        let keeps_all = bytes.len() <= MAX_KEPT_BYTES && Note::parse(&bytes).is_ok_and(is_fit);
        let note = if keeps_all {
            String::from_utf8_lossy(&bytes).into()
        } else {
            checkpoint.note()
        };
        Ok(Served { checkpoint, note })
    }

    /// Makes `served` the head, if it is proved to extend the one before.
    pub async fn advance(
        &self,
        poll: &Poll<'_>,
        served: Served,
        start: Start,
    ) -> Result<View, Stop> {
        let Served { checkpoint, note } = served;
        let mut tiles = ProvedTiles::new(checkpoint.size, checkpoint.root);
        let stored = poll.write(|tx| StoredTree::find(tx, &self.origin))?;
        let proved = match stored {
            _ if checkpoint.size > MAX_SIZE => {
                Err(Unreadable::Wrong("it claims 2^53 entries or more".into()).into())
            }
            Some(stored) if checkpoint.size > stored.head.size => {
                self.extend(poll, stored, &checkpoint, &mut tiles).await
            }
            Some(stored) => self.repeat(poll, stored, &checkpoint).await,
            None => {
                self.begin(poll, &checkpoint, &note, &mut tiles, start)
                    .await
            }
        };
        if matches!(proved, Err(Stop::Unreadable(_))) && self.path.is_some() {
            poll.write(|tx| pending::add(tx, &checkpoint, "the log"))?;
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
            let earlier = self
                .open(stored.note.as_bytes())
                .ok()
                .filter(|_| self.is_main());
            let kept = earlier.map_or(note.clone(), |earlier| with_cosignatures(note, &earlier));
            stored.set_head(tx, &checkpoint, kept)?;
            self.credit_witnesses(tx, &checkpoint, true)
        })?;
        Ok(View {
            stored,
            tiles,
            has_grown,
        })
    }

    async fn begin(
        &self,
        poll: &Poll<'_>,
        checkpoint: &SignedCheckpoint,
        note: &str,
        tiles: &mut ProvedTiles,
        start: Start,
    ) -> Result<StoredTree, Stop> {
        let start = match start {
            Start::Entry(entry) if entry > checkpoint.size => {
                return Err(Stop::Reported(format!(
                    "it has {} entries, so it cannot be read from {entry}",
                    checkpoint.size
                )));
            }
            Start::Entry(entry) => entry,
            Start::Latest => checkpoint.size,
        };
        if start > 0 || !self.is_bound_by_entries(checkpoint.size) {
            self.remote
                .prove(tiles, std::slice::from_ref(&(0..start)))
                .await?;
        }
        let edge_tile = |edge: tile::Tile| {
            tiles
                .tile(edge.level, edge.index)
                .map(tile::to_bytes)
                .ok_or(TileError::Length(edge))
        };
        let frontier = Frontier::load(start, edge_tile).map_err(Unreadable::from)?;
        Ok(poll.write(|tx| {
            StoredTree::create(tx, self.path.as_deref(), checkpoint, note, &frontier)
        })?)
    }

    async fn extend(
        &self,
        poll: &Poll<'_>,
        stored: StoredTree,
        checkpoint: &SignedCheckpoint,
        tiles: &mut ProvedTiles,
    ) -> Result<StoredTree, Stop> {
        let mut nodes = Path::consistency(stored.head.size, checkpoint.size)
            .unwrap_or_default()
            .nodes();
        nodes.push(0..stored.head.size);
        let mut proof = self.remote.prove(tiles, &nodes).await?;
        match proof.pop().filter(|&root| root != stored.head.root) {
            None => Ok(stored),
            Some(prefix_root) => {
                let fork = Fork {
                    notes: [self.trimmed(&stored.note), checkpoint.note()],
                    prefix_root,
                    proof,
                };
                poll.write(|tx| self.report_fork(tx, fork))?;
                Err(forked())
            }
        }
    }

    /// A note no larger than the head.
    async fn repeat(
        &self,
        poll: &Poll<'_>,
        stored: StoredTree,
        checkpoint: &SignedCheckpoint,
    ) -> Result<StoredTree, Stop> {
        match self.compare(poll, &stored, checkpoint).await? {
            Relation::Fork { .. } => Err(forked()),
            Relation::Prefix if checkpoint.size == stored.head.size => Ok(stored),
            Relation::Prefix => {
                let size = checkpoint.size;
                let ours = stored.head.size;
                Err(Unreadable::Wrong(format!(
                    "it serves a checkpoint of size {size} after one of size {ours}"
                ))
                .into())
            }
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

    /// A stored note without the lines that nobody verified.
    pub(super) fn trimmed(&self, note: &str) -> String {
        self.open(note.as_bytes())
            .map_or_else(|_| note.into(), |opened| opened.note())
    }
}

fn forked() -> Stop {
    Stop::Reported("it serves another history than the one that we follow".into())
}

/// `note`, plus the cosignatures of `other` by witnesses that are not on it yet, if the two have one text.
pub(super) fn with_cosignatures(note: String, other: &SignedCheckpoint) -> String {
    let Some(parsed) = Note::parse(note.as_bytes())
        .ok()
        .filter(|parsed| parsed.text == other.text())
    else {
        return note;
    };
    let absent = other
        .cosignatures()
        .iter()
        .filter(|new| !parsed.signatures.iter().any(|line| new.key.matches(line)));
    let added: String = absent
        .map(|cosignature| cosignature.line.as_str())
        .collect();
    let longer = format!("{note}{added}");
    // Past the limits of a note, it would be no evidence any more.
    if Note::parse(longer.as_bytes()).is_ok() {
        longer
    } else {
        note
    }
}
