//! What the store holds of a tree.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::documents::statement;
use onlooker_tlog::tile::{self, ProvedTiles, Tile, TileError};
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
    /// While the head is past our tiles: the last note that they reach.
    pub earlier_note: Option<String>,
    /// The entries `start..read` have been through the rules.
    pub start: u64,
    pub read: u64,
    /// We hold the hash tiles up to here. It is past `read` only while entries are read a second time.
    pub tiles_size: u64,
    pub tiles_root: Hash,
    /// The size that statements speak for. It is past `read` while entries are judged again.
    pub vouched_size: u64,
}

const READS_RECORDS: &str = "reads records";
const FORMER_ORIGINS: &str = "former origins";
const MAX_FORMER_ORIGINS: usize = 100;
const COLUMNS: &str = "id, origin, head_size, head_root, note, head_seen, start, read, tiles_size, tiles_root, earlier_note, vouched_size";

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
            earlier_note: row.get(10)?,
            vouched_size: row.get(11)?,
        })
    }

    /// A tree that is read from the end of `frontier`.
    pub fn create(
        tx: &Transaction<'_>,
        origin: &str,
        path: Option<&str>,
        head: &Checkpoint,
        note: &str,
        frontier: &Frontier,
    ) -> Result<Self> {
        tx.db.execute(
            "INSERT INTO trees (origin, path, note, head_size, head_root, head_seen, start, read, tiles_size, tiles_root,
             vouched_size, vouched_root) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?7, ?7, ?8, ?7, ?8)",
            params![origin, path, note, head.size, head.root.0, tx.now, frontier.size(), frontier.root().0],
        )?;
        let created = Self::find(tx, origin)?.context("the new tree was not stored")?;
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
            if self.tiles_size == self.head.size {
                self.earlier_note = Some(self.note.clone());
            }
        }
        self.head.size = head.size;
        self.head.root = head.root;
        self.note = note;
        let sql = "UPDATE trees SET note = ?, head_size = ?, head_root = ?, head_seen = ?, earlier_note = ?, note_published = 0 WHERE id = ?";
        tx.db
            .execute(
                sql,
                params![
                    self.note,
                    head.size,
                    head.root.0,
                    self.head_seen,
                    self.earlier_note,
                    self.id
                ],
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

    /// The right edge at an earlier size.
    pub fn frontier_at(&self, tx: &Transaction<'_>, size: u64) -> Result<Frontier> {
        Frontier::load(size, |tile| read_tile(tx, self.id, tile))
    }

    /// From now on, statements speak for the entries up to `size`.
    pub fn vouch_for(&self, tx: &Transaction<'_>, size: u64) -> Result<()> {
        let sql = "UPDATE trees SET vouched_size = ?, vouched_root = ? WHERE id = ?";
        tx.db
            .change(sql, params![size, self.root_at(tx, size)?.0, self.id])
    }

    /// A head that was first seen by a clock that was ahead would never be late, and by one that was behind, always.
    /// `now` may be better than the clock, and `is_new` says that this poll was the first to see the head.
    pub fn correct_head_seen(
        &mut self,
        tx: &Transaction<'_>,
        now: u64,
        is_new: bool,
    ) -> Result<()> {
        self.head_seen = if is_new { now } else { self.head_seen.min(now) };
        tx.db.change(
            "UPDATE trees SET head_seen = ?1 WHERE id = ?2 AND head_seen <> ?1",
            params![self.head_seen, self.id],
        )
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
        let sql = "UPDATE trees SET read = ?1, tiles_size = ?2, tiles_root = ?3, earlier_note = iif(head_size > ?2, earlier_note, NULL) WHERE id = ?4";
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

/// The right edge at `size` of a tree whose `tiles` prove that size.
pub fn frontier_of(tiles: &ProvedTiles, size: u64) -> Result<Frontier, TileError> {
    Frontier::load(size, |edge| {
        tiles
            .tile(edge.level, edge.index)
            .map(tile::to_bytes)
            .ok_or(TileError::Length(edge))
    })
}

/// From now on, statements speak for every entry that has been read.
pub fn vouch(tx: &Transaction<'_>) -> Result<()> {
    let moved = format!("SELECT {COLUMNS} FROM trees WHERE read > vouched_size");
    tx.db
        .rows(&moved, [], StoredTree::from_row)?
        .iter()
        .try_for_each(|tree| tree.vouch_for(tx, tree.read))
}

/// From now on, statements speak for no entry. That is for entries that were never read, only their hashes.
pub fn vouch_for_nothing(tx: &Transaction<'_>) -> Result<()> {
    let published = format!("SELECT {COLUMNS} FROM trees WHERE path IS NOT NULL");
    tx.db
        .rows(&published, [], StoredTree::from_row)?
        .iter()
        .try_for_each(|tree| tree.vouch_for(tx, tree.start))?;
    mark_unpublished(tx)
}

/// Has every entry read again. Heads and tiles stay, so no history is forgotten.
pub fn rewind(tx: &Transaction<'_>) -> Result<()> {
    tx.db
        .change("UPDATE trees SET read = start WHERE path IS NOT NULL", [])
}

/// Whether what the trees vouch for was read as entries, and not as hashes alone. `None` before the first poll.
pub fn were_entries_read(tx: &Transaction<'_>) -> Result<Option<bool>> {
    tx.db.fact(READS_RECORDS)
}

pub fn set_entries_read(tx: &Transaction<'_>, were_read: bool) -> Result<()> {
    tx.db.set_fact(READS_RECORDS, &were_read)
}

pub fn former_origins(tx: &Transaction<'_>) -> Result<Vec<String>> {
    Ok(tx.db.fact(FORMER_ORIGINS)?.unwrap_or_default())
}

pub fn add_former_origin(tx: &Transaction<'_>, origin: &str) -> Result<()> {
    let mut origins = former_origins(tx)?;
    if origins.len() < MAX_FORMER_ORIGINS && !origins.iter().any(|known| known == origin) {
        origins.push(origin.into());
    }
    tx.db.set_fact(FORMER_ORIGINS, &origins)
}

/// Of each published tree, by its path.
pub fn vouched_sizes(tx: &Transaction<'_>) -> Result<HashMap<String, u64>> {
    let sizes = tx.db.rows(
        "SELECT path, vouched_size FROM trees WHERE path IS NOT NULL",
        [],
        |row| row.try_into(),
    )?;
    Ok(sizes.into_iter().collect::<HashMap<String, u64>>())
}

pub fn has_any_entry(tx: &Transaction<'_>) -> Result<bool> {
    tx.db
        .exists("SELECT 1 FROM trees WHERE tiles_size > start", [])
}

/// The origins of the published trees that have not been read to their heads.
pub fn not_read_whole(tx: &Transaction<'_>) -> Result<Vec<String>> {
    let sql = "SELECT origin FROM trees WHERE path IS NOT NULL AND read < head_size";
    tx.db.rows(sql, [], |row| row.get(0))
}

/// Gives the log's tree, and with it each registry, the log's new origin.
pub fn rename(tx: &Transaction<'_>, old: &str, new: &str) -> Result<()> {
    for (table, condition) in [
        ("trees", "path IS NOT NULL"),
        ("pending_notes", "substr(origin, 1, length(?1)) = ?1"),
    ] {
        let sql = format!(
            "UPDATE OR REPLACE {table} SET origin = ?2 || substr(origin, length(?1) + 1) WHERE {condition}"
        );
        tx.db.change(&sql, [old, new])?;
    }
    Ok(())
}

/// The next `count` of [`side_origins`] after `cursor`, going round from the last to the first.
pub fn side_origins_after(tx: &Transaction<'_>, cursor: &str, count: usize) -> Result<Vec<String>> {
    let mut origins = Vec::new();
    for side in ["origin > ?", "origin <= ?"] {
        let sql =
            format!("SELECT origin FROM trees WHERE {side} AND path <> '' ORDER BY origin LIMIT ?");
        origins.extend(
            tx.db
                .rows(&sql, params![cursor, count - origins.len()], |row| {
                    row.get::<_, String>(0)
                })?,
        );
    }
    Ok(origins)
}

/// The origins of the published trees besides the log's own.
pub fn side_origins(tx: &Transaction<'_>) -> Result<Vec<String>> {
    tx.db
        .rows("SELECT origin FROM trees WHERE path <> ''", [], |row| {
            row.get(0)
        })
}

pub fn count_side_trees(tx: &Transaction<'_>) -> Result<u64> {
    let sql = "SELECT count(*) FROM trees WHERE path > ''";
    Ok(tx.db.row(sql, [], |row| row.get(0))?.unwrap_or(0))
}

/// Those of [`side_origins`] that are empty, or not read to their head.
pub fn unread_side_origins(tx: &Transaction<'_>) -> Result<Vec<String>> {
    let sql = "SELECT origin FROM trees WHERE +path <> '' AND (read < head_size OR head_size = 0)";
    tx.db.rows(sql, [], |row| row.get(0))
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

/// A tree as the public folder should have it.
pub struct Published {
    pub id: i64,
    pub path: String,
    pub start: u64,
    pub size: u64,
    /// `None` while the folder keeps an earlier one.
    pub note: Option<String>,
}

impl Published {
    /// The first whose path does not sort before `path`. The log's own tree has the empty path.
    pub fn first_from(tx: &Transaction<'_>, path: &str) -> Result<Option<Self>> {
        let sql = "SELECT id, path, start, published, iif(note_published, note, NULL) FROM trees
                   WHERE path >= ? AND published IS NOT NULL ORDER BY path LIMIT 1";
        tx.db.row(sql, [path], |row| {
            let (id, path, start, size, note) = row.try_into()?;
            Ok(Self {
                id,
                path,
                start,
                size,
                note,
            })
        })
    }
}

/// Has every tile and note written to the public folder again.
fn mark_unpublished(tx: &Transaction<'_>) -> Result<()> {
    tx.db
        .change("UPDATE trees SET published = NULL, note_published = 0", [])
}

/// The published trees, the log's own first. A registry's note is left to its `checkpoint` file, which cannot have one
/// that is past the published tiles.
pub fn describe(tx: &Transaction<'_>) -> Result<Vec<statement::Tree>> {
    let sql = "SELECT origin, path, start, vouched_size, vouched_root,
               iif(path = '' OR vouched_size BETWEEN 1 AND head_size - 1, note, NULL) FROM trees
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
