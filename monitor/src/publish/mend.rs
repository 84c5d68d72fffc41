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

pub fn mend(tx: &Transaction<'_>, public: &Path) -> Result<()> {
    let mut mender = Mender {
        tx,
        public,
        writer: Writer::new(public),
        checked: 0,
        mended: 0,
        folders: BTreeSet::new(),
    };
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
        cursor = mender.step(&Cursor::default())?;
        while cursor != Cursor::default() {
            cursor = mender.step(&cursor)?;
        }
        tracing::warn!(
            "{} file(s) in {} were missing or wrong, and are written again",
            mender.mended,
            public.display()
        );
    }
    mender.writer.flush()?;
    mender
        .folders
        .iter()
        .for_each(|folder| remove_leftovers(folder));
    tx.db.set_fact(CURSOR, &cursor)
}

impl Mender<'_> {
    /// Checks the next few files from `cursor`, and gives where to go on. After the last file that is the start.
    fn step(&mut self, cursor: &Cursor) -> Result<Cursor> {
        let Some(tree) = Published::first_from(self.tx, &cursor.path)? else {
            return Ok(Cursor::default());
        };
        let from = cursor.entry.max(tree.start);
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
