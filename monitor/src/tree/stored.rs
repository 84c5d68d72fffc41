//! What the store holds of a tree.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::documents::statement;
use onlooker_host::time::now;
use onlooker_tlog::tile::{self, ProvedTiles, Tile};
use onlooker_tlog::{Checkpoint, Frontier, Hash, Leaves};
use rusqlite::{Row, params};

use crate::ledger::Ledger;

/// `start <= read <= held_size <= head.size`.
#[derive(Debug, Clone)]
pub(crate) struct StoredTree {
    pub id: i64,
    /// The largest checkpoint proved to extend all earlier ones, its note, and when it was first seen.
    pub head: Checkpoint,
    pub note: String,
    pub head_seen: u64,
    /// The entries `start..read` have been through the rules.
    pub start: u64,
    pub read: u64,
    /// We hold the hash tiles up to here. It is past `read` only while entries are read a second time.
    pub held_size: u64,
    pub held_root: Hash,
}

const COLUMNS: &str =
    "id, origin, head_size, head_root, note, head_seen, start, read, held_size, held_root";

impl StoredTree {
    pub fn find(ledger: &Ledger<'_>, origin: &str) -> Result<Option<Self>> {
        ledger.row(
            &format!("SELECT {COLUMNS} FROM trees WHERE origin = ?"),
            [origin],
            Self::from_row,
        )
    }

    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            head: Checkpoint {
                origin: row.get(1)?,
                size: row.get(2)?,
                root: Hash(row.get(3)?),
            },
            note: row.get(4)?,
            head_seen: row.get(5)?,
            start: row.get(6)?,
            read: row.get(7)?,
            held_size: row.get(8)?,
            held_root: Hash(row.get(9)?),
        })
    }

    /// A tree that is read from the end of `frontier`.
    pub fn create(
        ledger: &Ledger<'_>,
        path: Option<&str>,
        head: &Checkpoint,
        note: &str,
        frontier: &Frontier,
    ) -> Result<Self> {
        ledger.execute(
            "INSERT INTO trees (origin, path, note, head_size, head_root, head_seen, start, read, held_size, held_root,
             vouched_size, vouched_root) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?7, ?7, ?8, ?7, ?8)",
            params![head.origin, path, note, head.size, head.root.0, now(), frontier.size(), frontier.root().0],
        )?;
        let created = Self::find(ledger, &head.origin)?.context("the new tree was not stored")?;
        frontier
            .partial_tiles()
            .try_for_each(|(tile, hashes)| created.put_tile(ledger, tile, hashes))?;
        Ok(created)
    }

    pub fn set_head(&mut self, ledger: &Ledger<'_>, head: &Checkpoint, note: String) -> Result<()> {
        if note == self.note {
            return Ok(());
        }
        if head.size > self.head.size {
            self.head_seen = now();
        }
        (self.head, self.note) = (head.clone(), note);
        let sql = "UPDATE trees SET note = ?, head_size = ?, head_root = ?, head_seen = ?, note_published = 0 WHERE id = ?";
        ledger
            .execute(
                sql,
                params![self.note, head.size, head.root.0, self.head_seen, self.id],
            )
            .map(drop)
    }

    /// The right edge of what we hold, checked against the stored root.
    pub fn frontier(&self, ledger: &Ledger<'_>) -> Result<Frontier> {
        let frontier = Frontier::load(self.held_size, |tile| read_tile(ledger, self.id, tile))?;
        ensure!(
            frontier.root() == self.held_root,
            "the store is damaged: the tiles of {} changed",
            self.head.origin
        );
        Ok(frontier)
    }

    /// Moves the cursor past `leaves`, the hashes of the next entries, and keeps those that are new.
    pub fn append(
        &mut self,
        ledger: &Ledger<'_>,
        frontier: &mut Frontier,
        leaves: Leaves,
    ) -> Result<()> {
        let (known, count) = (self.held_size - self.read, leaves.hashes().len());
        self.read += count as u64;
        self.hold(ledger, frontier, leaves.part(known.try_into()?..count))
    }

    pub fn hold(
        &mut self,
        ledger: &Ledger<'_>,
        frontier: &mut Frontier,
        leaves: Leaves,
    ) -> Result<()> {
        for (tile, hashes) in frontier.extend(leaves) {
            self.put_tile(ledger, tile, &hashes)?;
        }
        let grown: Vec<_> = Tile::added(self.held_size, frontier.size()).collect();
        for (tile, hashes) in frontier
            .partial_tiles()
            .filter(|(tile, _)| grown.contains(tile))
        {
            self.put_tile(ledger, tile, hashes)?;
        }
        (self.held_size, self.held_root) = (frontier.size(), frontier.root());
        let sql = "UPDATE trees SET read = ?, held_size = ?, held_root = ? WHERE id = ?";
        ledger
            .execute(
                sql,
                params![self.read, self.held_size, self.held_root.0, self.id],
            )
            .map(drop)
    }

    fn put_tile(&self, ledger: &Ledger<'_>, tile: Tile, hashes: &[Hash]) -> Result<()> {
        let sql = "INSERT INTO tiles VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET hashes = ?4";
        ledger
            .execute(
                sql,
                params![self.id, tile.level, tile.index, tile::to_bytes(hashes)],
            )
            .map(drop)
    }

    pub fn holds(&self, size: u64) -> bool {
        (self.start..=self.held_size).contains(&size)
    }

    /// The hashes of `nodes`, from our own tiles.
    pub fn hashes(&self, ledger: &Ledger<'_>, nodes: &[Range<u64>]) -> Result<Vec<Hash>> {
        let mut tiles = ProvedTiles::new(self.held_size, self.held_root);
        let hashes = tiles.load(nodes, |tile| read_tile(ledger, self.id, tile));
        hashes.with_context(|| format!("the store's tiles of {} are damaged", self.head.origin))
    }

    /// Our root at a size that we [hold](Self::holds).
    pub fn root_at(&self, ledger: &Ledger<'_>, size: u64) -> Result<Hash> {
        if size == self.held_size {
            return Ok(self.held_root);
        }
        self.hashes(ledger, std::slice::from_ref(&(0..size)))?
            .pop()
            .context("no root was computed")
    }
}

pub(crate) fn read_tile(ledger: &Ledger<'_>, tree: i64, tile: Tile) -> Result<Vec<u8>> {
    let sql =
        "SELECT substr(hashes, 1, ?) FROM tiles WHERE tree = ? AND level = ? AND position = ?";
    let hashes = ledger.row(
        sql,
        params![tile.byte_len(), tree, tile.level, tile.index],
        |row| row.get(0),
    )?;
    hashes.with_context(|| format!("the store lacks {}", tile.path()))
}

/// From now on, statements speak for every entry that has been read.
pub(crate) fn vouch(ledger: &Ledger<'_>) -> Result<()> {
    let moved = format!("SELECT {COLUMNS} FROM trees WHERE read > vouched_size");
    for tree in ledger.rows(&moved, [], StoredTree::from_row)? {
        let sql = "UPDATE trees SET vouched_size = ?, vouched_root = ? WHERE id = ?";
        ledger.execute(
            sql,
            params![tree.read, tree.root_at(ledger, tree.read)?.0, tree.id],
        )?;
    }
    Ok(())
}

/// Has every entry read again. Heads and tiles stay, so no history is forgotten.
pub(crate) fn rewind(ledger: &Ledger<'_>) -> Result<()> {
    for tree in ledger.rows(
        &format!("SELECT {COLUMNS} FROM trees WHERE path IS NOT NULL"),
        [],
        StoredTree::from_row,
    )? {
        let sql = "UPDATE trees SET read = start, vouched_size = start, vouched_root = ?, published = NULL WHERE id = ?";
        ledger.execute(sql, params![tree.root_at(ledger, tree.start)?.0, tree.id])?;
    }
    Ok(())
}

/// The published trees, the log's own first. A registry's note is left to its `checkpoint` file.
pub(crate) fn describe(ledger: &Ledger<'_>) -> Result<Vec<statement::Tree>> {
    let sql = "SELECT origin, path, start, vouched_size, vouched_root, iif(path = '', note, NULL) FROM trees
               WHERE path IS NOT NULL ORDER BY path";
    ledger.rows(sql, [], |row| {
        let (origin, path, from, size, root, note) = row.try_into()?;
        Ok(statement::Tree {
            origin,
            path,
            from,
            size,
            root: Hash(root),
            note,
        })
    })
}
