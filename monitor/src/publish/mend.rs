//! Holding the public folder against the store, a few files in each poll, and writing again what is missing or wrong.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use onlooker_host::files;
use onlooker_tlog::tile::{Tile, WIDTH};
use serde::{Deserialize, Serialize};

use super::writing::{Writer, remove_leftovers};
use crate::poll::Transaction;
use crate::tree::stored::{Published, read_tile};

const CURSOR: &str = "mending";
const UNSYNCED: &str = "unsynced files";
/// Once one file is found wrong, all are looked at.
const FILES_PER_POLL: usize = 128;
const ENTRIES_PER_STEP: u64 = 32 * WIDTH;

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Cursor {
    /// Of a tree.
    path: String,
    entry: u64,
}

struct Mender<'a> {
    tx: &'a Transaction<'a>,
    public: &'a Path,
    writer: Writer<'a>,
    checked: usize,
    mended: usize,
    /// Those of the files that were checked.
    folders: BTreeSet<PathBuf>,
}

/// Files that were written and not synced, which only a restart of the machine can lose.
#[derive(Serialize, Deserialize)]
struct Unsynced {
    boot_id: Option<String>,
    /// They are of any registry, and of the log's own tree from this entry on.
    entry: u64,
}

fn boot_id() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// How much of the log's own tree the folder has.
pub(super) fn published_size(tx: &Transaction<'_>) -> Result<u64> {
    let tree = Published::first_from(tx, "")?.filter(|tree| tree.path.is_empty());
    Ok(tree.map_or(0, |tree| tree.size))
}

pub(super) fn note_unsynced(tx: &Transaction<'_>, entry: u64) -> Result<()> {
    let earlier: Option<Unsynced> = tx.db.fact(UNSYNCED)?;
    let unsynced = match earlier {
        Some(earlier) => Unsynced {
            entry: entry.min(earlier.entry),
            ..earlier
        },
        None => Unsynced {
            boot_id: boot_id(),
            entry,
        },
    };
    tx.db.set_fact(UNSYNCED, &unsynced)
}

/// Checks every file that a power cut may have lost, if the machine has restarted since it was written.
pub fn mend_after_restart(tx: &Transaction<'_>, public: &Path) -> Result<()> {
    let unsynced: Option<Unsynced> = tx.db.fact(UNSYNCED)?;
    let Some(Unsynced { entry, .. }) = unsynced.filter(|files| files.boot_id != boot_id()) else {
        return Ok(());
    };
    tx.db.forget_fact(UNSYNCED)?;
    let mut mender = Mender::new(tx, public);
    mender.check_all_from(entry)?;
    mender.finish()
}

pub fn mend(tx: &Transaction<'_>, public: &Path) -> Result<()> {
    let mut mender = Mender::new(tx, public);
    // Every proof needs the edge of the log's own tree, and a folder that was emptied or put back lacks it.
    if let Some(tree) = Published::first_from(tx, "")? {
        mender.check_edge(&tree)?;
    }
    let mut cursor: Cursor = tx.db.fact(CURSOR)?.unwrap_or_default();
    while mender.mended == 0 && mender.checked < FILES_PER_POLL {
        cursor = mender.step(&cursor)?;
        if cursor == Cursor::default() {
            break;
        }
    }
    if mender.mended > 0 {
        mender.check_all_from(0)?;
        cursor = Cursor::default();
    }
    mender.finish()?;
    tx.db.set_fact(CURSOR, &cursor)
}

impl<'a> Mender<'a> {
    fn new(tx: &'a Transaction<'a>, public: &'a Path) -> Self {
        Self {
            tx,
            public,
            writer: Writer::new(public),
            checked: 0,
            mended: 0,
            folders: BTreeSet::new(),
        }
    }

    /// Checks the log's own tree from `entry` on, and every registry.
    fn check_all_from(&mut self, entry: u64) -> Result<()> {
        let path = String::new();
        let mut cursor = self.step(&Cursor { path, entry })?;
        while cursor != Cursor::default() {
            cursor = self.step(&cursor)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        if self.mended > 0 {
            tracing::warn!(
                "{} file(s) in {} were missing or wrong, and are written again",
                self.mended,
                self.public.display()
            );
        }
        self.writer.flush()?;
        self.folders
            .iter()
            .for_each(|folder| remove_leftovers(folder));
        if self.writer.has_unsynced {
            note_unsynced(self.tx, 0)?;
        }
        Ok(())
    }

    /// Checks the next few files from `cursor`, and gives where to go on. After the last file that is the start.
    fn step(&mut self, cursor: &Cursor) -> Result<Cursor> {
        let Some(tree) = Published::first_from(self.tx, &cursor.path)? else {
            return Ok(Cursor::default());
        };
        let from = cursor.entry.max(tree.start).min(tree.size);
        let to = tree.size.min(from + ENTRIES_PER_STEP);
        for tile in Tile::added(from, to).filter(|tile| tile.is_full()) {
            self.check_tile(&tree, tile)?;
        }
        if to < tree.size {
            return Ok(Cursor {
                path: tree.path,
                entry: to,
            });
        }
        self.check_edge(&tree)?;
        // No path has a space, so this sorts just after the tree's.
        Ok(Cursor {
            path: tree.path + " ",
            entry: 0,
        })
    }

    fn check_edge(&mut self, tree: &Published) -> Result<()> {
        Tile::edge(tree.size).try_for_each(|tile| self.check_tile(tree, tile))?;
        tree.note.iter().try_for_each(|note| {
            self.check(format!("{}checkpoint", tree.path), note.clone().into())
        })
    }

    fn check_tile(&mut self, tree: &Published, tile: Tile) -> Result<()> {
        self.check(
            format!("{}{}", tree.path, tile.path()),
            read_tile(self.tx, tree.id, tile)?,
        )
    }

    fn check(&mut self, name: String, content: Vec<u8>) -> Result<()> {
        let path = self.public.join(&name);
        self.checked += 1;
        self.folders.insert(files::parent(&path).into());
        if fs::read(path).is_ok_and(|written| written == content) {
            return Ok(());
        }
        self.mended += 1;
        self.writer.add(&name, content)
    }
}
