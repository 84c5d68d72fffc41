//! What the store holds of a tree.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::documents::statement;
use onlooker_tlog::tile::{self, ProvedTiles, Tile};
use onlooker_tlog::{Checkpoint, Frontier, Hash, Leaves};
use rusqlite::{Row, params};

use crate::poll::Transaction;

/// `start <= read <= tiles_size <= head.size`.
#[derive(Debug, Clone)]
pub struct StoredTree {
    pub id: i64,
    /// The largest checkpoint proved to extend all earlier ones, its note, and when it was first seen.
    pub head: Checkpoint,
    pub note: String,
    pub head_seen: u64,
    /// The entries `start..read` have been through the rules.
    pub start: u64,
    pub read: u64,
    /// We hold the hash tiles up to here. It is past `read` only while entries are read a second time.
    pub tiles_size: u64,
    pub tiles_root: Hash,
}

const COLUMNS: &str =
    "id, origin, head_size, head_root, note, head_seen, start, read, tiles_size, tiles_root";

impl StoredTree {
    pub fn find(tx: &Transaction<'_>, origin: &str) -> Result<Option<Self>> {
        tx.db.row(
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
            tiles_size: row.get(8)?,
            tiles_root: Hash(row.get(9)?),
        })
    }

    /// A tree that is read from the end of `frontier`.
    pub fn create(
        tx: &Transaction<'_>,
        path: Option<&str>,
        head: &Checkpoint,
        note: &str,
        frontier: &Frontier,
    ) -> Result<Self> {
        tx.db.execute(
            "INSERT INTO trees (origin, path, note, head_size, head_root, head_seen, start, read, tiles_size, tiles_root,
             vouched_size, vouched_root) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?7, ?7, ?8, ?7, ?8)",
            params![head.origin, path, note, head.size, head.root.0, tx.now, frontier.size(), frontier.root().0],
        )?;
        let created = Self::find(tx, &head.origin)?.context("the new tree was not stored")?;
        frontier
            .partial_tiles()
            .try_for_each(|(tile, hashes)| created.put_tile(tx, tile, hashes))?;
        Ok(created)
    }

    pub fn set_head(
        &mut self,
        tx: &Transaction<'_>,
        head: &Checkpoint,
        note: String,
    ) -> Result<()> {
        if note == self.note {
            return Ok(());
        }
        if head.size > self.head.size {
            self.head_seen = tx.now;
        }
        self.head = head.clone();
        self.note = note;
        let sql = "UPDATE trees SET note = ?, head_size = ?, head_root = ?, head_seen = ?, note_published = 0 WHERE id = ?";
        tx.db
            .execute(
                sql,
                params![self.note, head.size, head.root.0, self.head_seen, self.id],
            )
            .map(drop)
    }

    /// The right edge of what we hold, checked against the stored root.
    pub fn frontier(&self, tx: &Transaction<'_>) -> Result<Frontier> {
        let frontier = Frontier::load(self.tiles_size, |tile| read_tile(tx, self.id, tile))?;
        ensure!(
            frontier.root() == self.tiles_root,
            "the store is damaged: the tiles of {} changed",
            self.head.origin
        );
        Ok(frontier)
    }

    /// Moves the cursor past `leaves`, the hashes of the next entries, and keeps those that are new.
    pub fn append(
        &mut self,
        tx: &Transaction<'_>,
        frontier: &mut Frontier,
        leaves: Leaves,
    ) -> Result<()> {
        let known = self.tiles_size - self.read;
        let count = leaves.hashes().len();
        self.read += count as u64;
        self.keep_hashes(tx, frontier, leaves.part(known.try_into()?..count))
    }

    pub fn keep_hashes(
        &mut self,
        tx: &Transaction<'_>,
        frontier: &mut Frontier,
        leaves: Leaves,
    ) -> Result<()> {
        for (tile, hashes) in frontier.extend(leaves) {
            self.put_tile(tx, tile, &hashes)?;
        }
        let grown: Vec<_> = Tile::added(self.tiles_size, frontier.size()).collect();
        for (tile, hashes) in frontier
            .partial_tiles()
            .filter(|(tile, _)| grown.contains(tile))
        {
            self.put_tile(tx, tile, hashes)?;
        }
        self.tiles_size = frontier.size();
        self.tiles_root = frontier.root();
        let sql = "UPDATE trees SET read = ?, tiles_size = ?, tiles_root = ? WHERE id = ?";
        tx.db
            .execute(
                sql,
                params![self.read, self.tiles_size, self.tiles_root.0, self.id],
            )
            .map(drop)
    }

    fn put_tile(&self, tx: &Transaction<'_>, tile: Tile, hashes: &[Hash]) -> Result<()> {
        let sql = "INSERT INTO tiles VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET hashes = ?4";
        tx.db
            .execute(
                sql,
                params![self.id, tile.level, tile.index, tile::to_bytes(hashes)],
            )
            .map(drop)
    }

    pub fn has_tiles_for(&self, size: u64) -> bool {
        (self.start..=self.tiles_size).contains(&size)
    }

    /// The hashes of `nodes`, from our own tiles.
    pub fn hashes(&self, tx: &Transaction<'_>, nodes: &[Range<u64>]) -> Result<Vec<Hash>> {
        let mut tiles = ProvedTiles::new(self.tiles_size, self.tiles_root);
        let hashes = tiles.load(nodes, |tile| read_tile(tx, self.id, tile));
        hashes.with_context(|| format!("the store's tiles of {} are damaged", self.head.origin))
    }

    /// Our root at a size that we [hold](Self::has_tiles_for).
    pub fn root_at(&self, tx: &Transaction<'_>, size: u64) -> Result<Hash> {
        if size == self.tiles_size {
            return Ok(self.tiles_root);
        }
        self.hashes(tx, std::slice::from_ref(&(0..size)))?
            .pop()
            .context("no root was computed")
    }
}

pub fn read_tile(tx: &Transaction<'_>, tree: i64, tile: Tile) -> Result<Vec<u8>> {
    let sql =
        "SELECT substr(hashes, 1, ?) FROM tiles WHERE tree = ? AND level = ? AND position = ?";
    let hashes = tx.db.row(
        sql,
        params![tile.byte_len(), tree, tile.level, tile.index],
        |row| row.get(0),
    )?;
    hashes.with_context(|| format!("the store lacks {}", tile.path()))
}

/// From now on, statements speak for every entry that has been read.
pub fn vouch(tx: &Transaction<'_>) -> Result<()> {
    let moved = format!("SELECT {COLUMNS} FROM trees WHERE read > vouched_size");
    for tree in tx.db.rows(&moved, [], StoredTree::from_row)? {
        let sql = "UPDATE trees SET vouched_size = ?, vouched_root = ? WHERE id = ?";
        tx.db.execute(
            sql,
            params![tree.read, tree.root_at(tx, tree.read)?.0, tree.id],
        )?;
    }
    Ok(())
}

/// Has every entry read again. Heads and tiles stay, so no history is forgotten.
pub fn rewind(tx: &Transaction<'_>) -> Result<()> {
    for tree in tx.db.rows(
        &format!("SELECT {COLUMNS} FROM trees WHERE path IS NOT NULL"),
        [],
        StoredTree::from_row,
    )? {
        let sql = "UPDATE trees SET read = start, vouched_size = start, vouched_root = ?, published = NULL WHERE id = ?";
        tx.db
            .execute(sql, params![tree.root_at(tx, tree.start)?.0, tree.id])?;
    }
    Ok(())
}

/// The origins of the published trees besides the log's own.
pub fn side_origins(tx: &Transaction<'_>) -> Result<Vec<String>> {
    tx.db
        .rows("SELECT origin FROM trees WHERE path <> ''", [], |row| {
            row.get(0)
        })
}

/// A tree of which the public folder lacks tiles, or the note.
pub struct Unpublished {
    pub id: i64,
    pub path: String,
    pub start: u64,
    /// The size up to which the folder has its tiles.
    pub published: Option<u64>,
    pub size: u64,
    /// Given only once the tiles reach its size.
    pub note: Option<String>,
}

impl Unpublished {
    pub fn all(tx: &Transaction<'_>) -> Result<Vec<Self>> {
        let sql = "SELECT id, path, start, published, vouched_size,
                   iif(vouched_size = head_size AND NOT note_published, note, NULL) AS due
                   FROM trees WHERE path IS NOT NULL AND (published IS NOT vouched_size OR due IS NOT NULL)";
        tx.db.rows(sql, [], |row| {
            let (id, path, start, published, size, note) = row.try_into()?;
            Ok(Self {
                id,
                path,
                start,
                published,
                size,
                note,
            })
        })
    }

    pub fn mark_published(&self, tx: &Transaction<'_>) -> Result<()> {
        let sql =
            "UPDATE trees SET published = ?, note_published = note_published OR ? WHERE id = ?";
        tx.db.change(sql, (self.size, self.note.is_some(), self.id))
    }
}

/// Has every tile and note written to the public folder again.
pub fn mark_unpublished(tx: &Transaction<'_>) -> Result<()> {
    tx.db
        .change("UPDATE trees SET published = NULL, note_published = 0", [])
}

/// The published trees, the log's own first. A registry's note is left to its `checkpoint` file.
pub fn describe(tx: &Transaction<'_>) -> Result<Vec<statement::Tree>> {
    let sql = "SELECT origin, path, start, vouched_size, vouched_root, iif(path = '', note, NULL) FROM trees
               WHERE path IS NOT NULL ORDER BY path";
    tx.db.rows(sql, [], |row| {
        let (origin, path, from, size, root, note) = row.try_into()?;
        Ok(statement::Tree {
            origin,
            path,
            from,
            size,
            root: Hash(root),
            note,
            lost: false,
        })
    })
}
