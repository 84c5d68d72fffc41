//! Writing `DIR/public/`. Tiles come first and the statement last, so a reader finds all that a statement names.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use onlooker_evidence::documents::{report, statement};
use onlooker_host::files;
use onlooker_tlog::Hash;
use onlooker_tlog::tile::{ProvedTiles, Tile};
use rayon::prelude::*;

use crate::poll::Transaction;
use crate::store::files::VKEY;
use crate::tree::stored::{self, Unpublished, read_tile};

/// Up to this many files are synced one by one. After a catch-up, syncing the file system once is far quicker.
const FEW_FILES: usize = 16;
/// At most 16 MiB, and two folders of tiles, so that two cores do not wait for one folder's lock.
const BATCH_FILES: usize = 2000;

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

/// The partial tiles that may go, in every width: readers fall back on the full tile, as c2sp.org/tlog-tiles has them do.
pub fn tiles_filled(old_size: u64, size: u64) -> impl Iterator<Item = Tile> {
    Tile::edge(old_size)
        .filter(move |old| Tile::in_tree(old.level, old.index, size).is_some_and(Tile::is_full))
}

/// Writes the tiles and notes that the folder lacks. If it was `emptied`, that is all of them.
pub fn write_trees(tx: &Transaction<'_>, folder: &Path, emptied: bool) -> Result<()> {
    if emptied {
        stored::mark_unpublished(tx)?;
    }
    let mut writer = Writer {
        folder,
        waiting: Vec::new(),
        is_bulk: false,
    };
    let mut notes = Vec::new();
    let mut outgrown = Vec::new();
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
        outgrown.extend(
            tiles_filled(published.unwrap_or(start), size)
                .map(|tile| folder.join(&path).join(tile.path())),
        );
    }
    writer.flush()?;
    notes
        .into_iter()
        .try_for_each(|(name, note)| writer.add(&name, note.into()))?;
    writer.finish()?;
    for partial in outgrown {
        let _ = fs::remove_dir_all(files::parent(&partial));
    }
    Ok(())
}

struct Writer<'a> {
    folder: &'a Path,
    waiting: Vec<(PathBuf, Vec<u8>)>,
    /// Some files were written without a sync of their own.
    is_bulk: bool,
}

impl Writer<'_> {
    fn add(&mut self, name: &str, content: Vec<u8>) -> Result<()> {
        self.waiting.push((self.folder.join(name), content));
        if self.waiting.len() < BATCH_FILES {
            Ok(())
        } else {
            self.flush()
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.is_bulk |= self.waiting.len() > FEW_FILES;
        let waiting = std::mem::take(&mut self.waiting);
        if self.is_bulk {
            let write = |(path, content): (PathBuf, Vec<u8>)| {
                replace(&path, &content).with_context(|| format!("cannot write {}", path.display()))
            };
            return waiting.into_par_iter().try_for_each(write);
        }
        waiting.iter().try_for_each(|(path, content)| {
            files::create_dir(files::parent(path)).and_then(|()| files::write_atomic(path, content))
        })
    }

    fn finish(mut self) -> Result<()> {
        self.flush()?;
        if self.is_bulk {
            sync_file_system(&File::open(self.folder)?)
                .with_context(|| format!("cannot sync {}", self.folder.display()))?;
        }
        Ok(())
    }
}

/// Atomic for readers, but not yet durable.
fn replace(path: &Path, content: &[u8]) -> std::io::Result<()> {
    // After a crash the store may not know of a tile that a statement already rests on. A power cut could empty a copy.
    if fs::read(path).is_ok_and(|held| held == content) {
        return Ok(());
    }
    let staged = path.with_extension("staged");
    fs::create_dir_all(files::parent(path))?;
    fs::write(&staged, content)?;
    fs::rename(&staged, path)
}

#[cfg(target_os = "linux")]
fn sync_file_system(folder: &File) -> rustix::io::Result<()> {
    rustix::fs::syncfs(folder)
}

#[cfg(not(target_os = "linux"))]
fn sync_file_system(_: &File) -> rustix::io::Result<()> {
    rustix::fs::sync();
    Ok(())
}
