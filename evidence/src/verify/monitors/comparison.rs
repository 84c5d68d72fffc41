//! Comparing an auditor's checkpoints with the trees that a monitor checked.

use std::collections::HashSet;
use std::error::Error;
use std::ops::Range;

use onlooker_tlog::tile::{ProvedTiles, Tile, WIDTH};
use onlooker_tlog::{Checkpoint, Hash};

use super::advice::Obstacle;
use crate::documents::statement::Tree;

/// How a checkpoint stands to a tree that a monitor checked.
pub(super) enum Relation {
    Prefix,
    /// Holds the monitor's root at the checkpoint's size.
    Fork(Hash),
    Unproved(Obstacle, String),
}

pub(super) fn compare(root: Hash, checkpoint: &Checkpoint) -> Relation {
    if root == checkpoint.root {
        Relation::Prefix
    } else {
        Relation::Fork(root)
    }
}

pub(super) fn behind(size: u64, checkpoint: &Checkpoint) -> Relation {
    let why = format!(
        "checked to size {size}, the checkpoint is of size {}",
        checkpoint.size
    );
    Relation::Unproved(Obstacle::Behind, why)
}

/// Reads the tile of a tree from a monitor's public folder.
pub type ReadTile<'a> = dyn FnMut(&Tree, Tile) -> Result<Vec<u8>, String> + 'a;

/// A lost tree proves nothing, since nobody can tell what was added to it later. Another root in it is still a fork.
pub(super) fn relate(
    checkpoint: &Checkpoint,
    tree: &Tree,
    read_tile: &mut ReadTile<'_>,
) -> Relation {
    match relate_by_hashes(checkpoint, tree, read_tile) {
        Relation::Prefix | Relation::Unproved(..) if tree.lost => {
            Relation::Unproved(Obstacle::Lost, "the log no longer serves this tree".into())
        }
        relation => relation,
    }
}

fn relate_by_hashes(
    checkpoint: &Checkpoint,
    tree: &Tree,
    read_tile: &mut ReadTile<'_>,
) -> Relation {
    if tree.size == checkpoint.size {
        return compare(tree.root, checkpoint);
    }
    if tree.size < checkpoint.size {
        // The monitor may hold a note of this very size whose entries it has yet to read.
        let noted = tree
            .note
            .as_ref()
            .and_then(|note| Checkpoint::unverified(note.as_bytes()).ok());
        return match noted
            .filter(|noted| noted.size == checkpoint.size && noted.root != checkpoint.root)
        {
            Some(noted) => Relation::Fork(noted.root),
            None => behind(tree.size, checkpoint),
        };
    }
    let mut tiles = ProvedTiles::new(tree.size, tree.root);
    let prefix = 0..checkpoint.size;
    let read = |tile| read_tile(tree, tile).map_err(Box::<dyn Error>::from);
    match tiles
        .load(std::slice::from_ref(&prefix), read)
        .and_then(|_| Ok(tiles.hash(prefix)?))
    {
        Ok(root) => compare(root, checkpoint),
        Err(error) => Relation::Unproved(
            Obstacle::BadTiles,
            format!("its tiles give no proof: {error}"),
        ),
    }
}

/// The positions in `ranges`, which are sorted, that hold one of the `wanted` leaf hashes. It takes those out of
/// `wanted`, and stops when none is left or a tile cannot be proved.
pub(super) fn find_leaves(
    tree: &Tree,
    ranges: &[Range<u64>],
    wanted: &mut HashSet<Hash>,
    read_tile: &mut ReadTile<'_>,
) -> Vec<u64> {
    let mut tiles = ProvedTiles::new(tree.size, tree.root);
    let mut found = Vec::new();
    let positions = ranges.iter().cloned().flatten();
    for position in positions.take_while(|position| *position < tree.size) {
        if wanted.is_empty() {
            break;
        }
        let leaf = position..position + 1;
        if tiles.tile(0, position / WIDTH).is_none() {
            tiles.forget_before(position);
            let read = |tile| read_tile(tree, tile).map_err(Box::<dyn Error>::from);
            if tiles.load(std::slice::from_ref(&leaf), read).is_err() {
                break;
            }
        }
        if tiles.hash(leaf).is_ok_and(|hash| wanted.remove(&hash)) {
            found.push(position);
        }
    }
    found
}

/// How the evidence stands to what one monitor checked.
#[derive(Default)]
pub(crate) struct Comparison {
    pub contradictions: Vec<String>,
    /// The first reason why something is not proved.
    pub unproved: Option<Unproved>,
    /// How much the monitor checked, such as `to size 7`.
    pub extent: String,
}

/// Why a monitor proves nothing: the kind of cause, and the cause in words.
pub(crate) struct Unproved {
    pub(super) obstacle: Obstacle,
    pub(super) why: String,
}

impl Comparison {
    /// For a monitor that checked the log's own tree up to `size`.
    pub(super) fn to_size(size: u64) -> Self {
        Self {
            extent: format!("to size {size}"),
            ..Self::default()
        }
    }

    /// Takes in how one checkpoint stands. Any but the log's own is named by its origin.
    pub(super) fn add(&mut self, checkpoint: &Checkpoint, log_origin: &str, relation: Relation) {
        let tree = if checkpoint.origin == log_origin {
            String::new()
        } else {
            format!("{}: ", checkpoint.origin)
        };
        match relation {
            Relation::Prefix => {}
            Relation::Fork(root) => self.contradictions.push(format!(
                "{tree}another root at tree size {}: the monitor saw {root}, and the log signed {} for this evidence",
                checkpoint.size, checkpoint.root
            )),
            Relation::Unproved(obstacle, why) => self.obstruct(obstacle, format!("{tree}{why}")),
        }
    }

    /// Records that the monitor has not seen all that the evidence holds.
    pub fn cannot_prove(&mut self, why: String) {
        self.obstruct(Obstacle::Behind, why);
    }

    /// Records that the monitor has seen a run go on past where the evidence stops.
    pub fn has_seen_more(&mut self, why: String) {
        self.obstruct(Obstacle::OldEvidence, why);
    }

    pub(super) fn obstruct(&mut self, obstacle: Obstacle, why: String) {
        self.unproved.get_or_insert(Unproved { obstacle, why });
    }
}
