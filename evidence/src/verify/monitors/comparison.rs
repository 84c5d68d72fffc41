//! Comparing an auditor's checkpoints with the trees that a monitor checked.

use onlooker_tlog::tile::{ProvedTiles, Tile};
use onlooker_tlog::{Checkpoint, Hash};

use crate::documents::statement::Tree;

/// How a checkpoint stands to a tree that a monitor checked.
pub(super) enum Relation {
    Prefix,
    /// Holds the monitor's root at the checkpoint's size.
    Fork(Hash),
    Unproved(String),
}

pub(super) fn compare(root: Hash, checkpoint: &Checkpoint) -> Relation {
    if root == checkpoint.root {
        Relation::Prefix
    } else {
        Relation::Fork(root)
    }
}

pub(super) fn behind(size: u64, checkpoint: &Checkpoint) -> Relation {
    Relation::Unproved(format!(
        "checked to size {size}, the checkpoint is of size {}",
        checkpoint.size
    ))
}

/// Reads the tile of a tree from a monitor's public folder.
pub type ReadTile<'a> = dyn FnMut(&Tree, Tile) -> Result<Vec<u8>, String> + 'a;

pub(super) fn relate(
    checkpoint: &Checkpoint,
    tree: &Tree,
    read_tile: &mut ReadTile<'_>,
) -> Relation {
    if tree.size <= checkpoint.size {
        let noted = tree
            .note
            .as_ref()
            .and_then(|note| Checkpoint::unverified(note.as_bytes()).ok());
        return match noted
            .filter(|noted| noted.size == checkpoint.size && noted.root != checkpoint.root)
        {
            _ if tree.size == checkpoint.size => compare(tree.root, checkpoint),
            Some(noted) => Relation::Fork(noted.root),
            None => behind(tree.size, checkpoint),
        };
    }
    let (mut tiles, prefix) = (ProvedTiles::new(tree.size, tree.root), 0..checkpoint.size);
    let read = |tile| read_tile(tree, tile).map_err(Box::<dyn std::error::Error>::from);
    match tiles
        .load(std::slice::from_ref(&prefix), read)
        .and_then(|_| Ok(tiles.hash(prefix)?))
    {
        Ok(root) => compare(root, checkpoint),
        Err(error) => Relation::Unproved(format!("its tiles give no proof: {error}")),
    }
}

/// How the evidence stands to what one monitor checked.
#[derive(Default)]
pub(crate) struct Comparison {
    pub contradictions: Vec<String>,
    /// The first reason why something is not proved.
    pub unproved: Option<String>,
    /// How much the monitor checked, such as `to size 7`.
    pub extent: String,
}

impl Comparison {
    /// `relations` are of the subject's checkpoints, and `size` is that of the monitor's tree of `origin`.
    pub(super) fn of_trees<'a>(
        origin: &str,
        size: u64,
        relations: impl IntoIterator<Item = (&'a Checkpoint, Relation)>,
    ) -> Self {
        let mut comparison = Self {
            extent: format!("to size {size}"),
            ..Self::default()
        };
        for (checkpoint, relation) in relations {
            let tree = if checkpoint.origin == origin {
                String::new()
            } else {
                format!("{}: ", checkpoint.origin)
            };
            match relation {
                Relation::Prefix => {}
                Relation::Fork(root) => comparison.contradictions.push(format!(
                    "{tree}another root at tree size {}: the monitor saw {root}, and the log signed {} for this evidence",
                    checkpoint.size, checkpoint.root
                )),
                Relation::Unproved(why) => comparison.cannot_prove(format!("{tree}{why}")),
            }
        }
        comparison
    }

    pub fn cannot_prove(&mut self, why: String) {
        self.unproved.get_or_insert(why);
    }
}
