//! Writing `DIR/public/`. Tiles come first and the statement last, so a reader finds all that a statement names.

use std::fs;
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use onlooker_evidence::documents::{report, statement};
use onlooker_host::files;
use onlooker_tlog::Hash;
use onlooker_tlog::tile::{ProvedTiles, Tile};

use super::mend;
use super::writing::Writer;
use crate::poll::Transaction;
use crate::store::files::VKEY;
use crate::tree::stored::{Unpublished, read_tile};

/// Of a tile that is still filling, this many widths stay, for readers who have fetched an earlier statement.
const WIDTHS_KEPT: usize = 4;

/// The content type and the cache rule of the file `name`, if the folder can have one of that name.
pub fn headers(name: &str) -> Option<(&'static str, &'static str)> {
    const TEXT: &str = "text/plain; charset=utf-8";
    let is_id = |id: &str| id.len() == 32 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    let in_registry = name
        .strip_prefix("registry/")
        .and_then(|rest| rest.split_once('/'))
        .filter(|(id, _)| is_id(id));
    match (name, in_registry.map_or(name, |(_, rest)| rest)) {
        (report::FILE_NAME | statement::FILE_NAME, _) => Some(("application/json", "no-cache")),
        (VKEY, _) | (_, "checkpoint") => Some((TEXT, "no-cache")),
        (_, tile) => Tile::from_path(tile).map(|_| {
            (
                "application/octet-stream",
                "public, max-age=31536000, immutable",
            )
        }),
    }
}

/// `None` if there is no such file.
pub fn read(folder: &Path, name: &str) -> Result<Option<Vec<u8>>> {
    match files::read(&folder.join(name), statement::MAX_BYTES as u64) {
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|cause: &io::Error| cause.kind() == io::ErrorKind::NotFound) =>
        {
            Ok(None)
        }
        content => content.map(Some),
    }
}

pub fn read_published_tile(folder: &Path, tile: Tile) -> Result<Vec<u8>> {
    tile.read(|stored| files::read(&folder.join(stored.path()), stored.byte_len() as u64))
}

/// The root that `tree` had at `size`, from its published tiles.
pub fn root_at(folder: &Path, tree: &statement::Tree, size: u64) -> Result<Hash> {
    let folder = folder.join(&tree.path);
    let mut tiles = ProvedTiles::new(tree.size, tree.root);
    let roots = tiles.load(std::slice::from_ref(&(0..size)), |tile| {
        read_published_tile(&folder, tile)
    });
    Ok(roots
        .with_context(|| format!("the tiles in {} are damaged", folder.display()))?
        .pop()
        .unwrap_or_default())
}

/// What a folder lacks of a tree that is read from `start`, when it has the tiles up to `published` or none at all.
pub fn tiles_added(published: Option<u64>, start: u64, size: u64) -> impl Iterator<Item = Tile> {
    let added = Tile::added(published.unwrap_or(start), size)
        .filter(move |tile| published.is_some() || tile.is_full());
    // A tree that is read from the middle also needs the upper tiles that have not changed since.
    added.chain(Tile::edge(size).filter(move |_| published.is_none()))
}

/// A folder of the widths of one partial tile, of which some are no longer needed.
pub struct Outgrown {
    /// Within the public folder.
    pub folder: String,
    /// The tile as it is now.
    now: Tile,
}

impl Outgrown {
    /// Those of the tree at `path` that has grown from `old_size` to `size`.
    pub fn all(path: &str, old_size: u64, size: u64) -> impl Iterator<Item = Self> {
        Tile::edge(old_size).filter_map(move |old| {
            let now =
                Tile::in_tree(old.level, old.index, size).filter(|now| now.width > old.width)?;
            let has_too_many = now.is_full() || usize::from(now.width) > WIDTHS_KEPT;
            has_too_many.then(|| Self {
                folder: format!("{path}{}.p", now.full().path()),
                now,
            })
        })
    }

    /// Which of the folder's files may go. Once the tile is full that is all: readers fall back on the full tile, as
    /// c2sp.org/tlog-tiles has them do.
    pub fn unneeded(&self, mut names: Vec<String>) -> Vec<String> {
        if self.now.is_full() {
            return names;
        }
        let width = |name: &String| name.parse::<u16>().ok();
        names.retain(|name| width(name) <= Some(self.now.width));
        names.sort_by_key(width);
        let widths = names.iter().filter_map(width).count();
        names.truncate(names.len() - widths.min(WIDTHS_KEPT));
        names
    }

    pub fn remove_from(&self, public: &Path) -> io::Result<()> {
        let folder = public.join(&self.folder);
        let names = fs::read_dir(&folder).into_iter().flatten().flatten();
        for name in self.unneeded(
            names
                .filter_map(|entry| entry.file_name().into_string().ok())
                .collect(),
        ) {
            fs::remove_file(folder.join(name))?;
        }
        // It stays if anything is left in it.
        let _ = fs::remove_dir(folder);
        Ok(())
    }
}

/// Writes the tiles and notes that the folder lacks.
pub fn write_trees(tx: &Transaction<'_>, folder: &Path) -> Result<()> {
    let mut writer = Writer::new(folder);
    let mut notes = Vec::new();
    let mut outgrown = Vec::new();
    let published_before = mend::published_size(tx)?;
    for tree in Unpublished::all(tx)? {
        tree.mark_published(tx)?;
        let Unpublished {
            id,
            path,
            start,
            published,
            size,
            note,
        } = tree;
        for tile in tiles_added(published, start, size) {
            writer.add(&format!("{path}{}", tile.path()), read_tile(tx, id, tile)?)?;
        }
        notes.extend(note.map(|note| (format!("{path}checkpoint"), note)));
        outgrown.extend(Outgrown::all(&path, published.unwrap_or(start), size));
    }
    writer.flush()?;
    notes
        .into_iter()
        .try_for_each(|(name, note)| writer.add(&name, note.into()))?;
    writer.flush()?;
    if writer.has_unsynced {
        mend::note_unsynced(tx, published_before)?;
    }
    for tile in outgrown {
        tile.remove_from(folder)
            .unwrap_or_else(|error| tracing::warn!("cannot remove old partial tiles: {error}"));
    }
    Ok(())
}
