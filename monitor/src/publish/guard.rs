//! The guard against going back. The monitor's own signed statements are memory too: one that was restored from a backup,
//! or that lost its disk, takes back what they hold before it signs anything.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use onlooker_evidence::documents::statement::{self, Statement, Tree};
use onlooker_tlog::tile::{ProvedTiles, Tile, WIDTH};
use onlooker_tlog::{Checkpoint, Hash, Leaves, VerifierKey};

use super::target::Target;
use crate::poll::{Transaction, Writer};
use crate::tree::pending;
use crate::tree::stored::{self, StoredTree};

const SOURCE: &str = "this monitor's own statement";

/// Opens a statement under the monitor's key or one that it had before.
pub fn open_own(document: &[u8], keys: &[VerifierKey]) -> Result<Statement> {
    let mut attempts = keys
        .iter()
        .map(|key| Statement::open_without_details(document, key));
    let first = attempts.next().context("the monitor has no key")?;
    Ok(first.or_else(|error| attempts.flatten().next().ok_or(error))?)
}

/// Whether `signed` is the statement of a monitor that had read and found nothing.
pub fn is_blank(signed: &Statement) -> bool {
    signed.checked_at.is_none()
        && signed
            .findings
            .iter()
            .all(|finding| finding.conflict_at.is_none() && !finding.lasting)
}

/// Takes back the findings of `signed`, and has its note compared with our history. Gives how many the store lacked.
pub fn take_back_findings(tx: &Transaction<'_>, origin: &str, signed: &Statement) -> Result<usize> {
    if let Some(note) = signed.trees.first().and_then(|tree| tree.note.as_ref()) {
        let noted = Checkpoint::unverified(note.as_bytes())?;
        if StoredTree::find(tx, origin)?
            .is_none_or(|ours| (ours.head.size, ours.head.root) != (noted.size, noted.root))
        {
            pending::keep_unverified(tx, origin, note, SOURCE)?;
        }
    }
    let mut taken = 0;
    for finding in &signed.findings {
        taken += usize::from(tx.findings.take_back(finding)?);
    }
    Ok(taken)
}

/// Takes back the history that `signed` vouches for, from the tiles at `place`, so that no later statement vouches for
/// less. The entries themselves are read again from the log. Says whether the store lacked any of it.
pub async fn take_back_trees(
    writer: &Writer,
    origin: &str,
    signed: &Statement,
    place: &Target,
) -> Result<bool> {
    let ours = writer.write(stored::vouched_sizes)?;
    let mut outcome = Ok(false);
    for tree in signed
        .trees
        .iter()
        .filter(|tree| ours.get(&tree.path).is_none_or(|&size| size < tree.size))
    {
        let origin = if tree.path.is_empty() {
            origin.into()
        } else {
            format!("{origin}/{}", tree.path.trim_end_matches('/'))
        };
        let taken = PublishedTree { tree, place }
            .take_back(writer, &origin)
            .await;
        outcome = outcome.and(
            taken
                .map(|()| true)
                .with_context(|| format!("cannot take back the tiles of {origin}")),
        );
    }
    outcome
}

struct PublishedTree<'a> {
    tree: &'a Tree,
    place: &'a Target,
}

impl PublishedTree<'_> {
    async fn take_back(&self, writer: &Writer, origin: &str) -> Result<()> {
        let tree = self.tree;
        let note = match &tree.note {
            Some(note) => note.clone(),
            // A registry has no note in the folder while its leaves wait for their records.
            None if tree.size == 0 => return Ok(()),
            None => String::from_utf8(self.read("checkpoint").await?.into())?,
        };
        writer.write(|tx| pending::keep_unverified(tx, origin, &note, SOURCE))?;
        let head = Checkpoint::unverified(note.as_bytes())?;
        let mut tiles = ProvedTiles::new(tree.size, tree.root);
        // A statement that has the note says that it extends the tree.
        let is_of_tree = tree.note.is_some()
            || head.size <= tree.size && self.root_at(&mut tiles, head.size).await? == head.root;
        ensure!(
            is_of_tree,
            "its checkpoint is not of the tree in the statement"
        );

        let size = head.size.min(tree.size);
        let stored = match writer.write(|tx| StoredTree::find(tx, origin))? {
            Some(stored) if stored.tiles_size >= size => {
                let ours = writer.write(|tx| stored.root_at(tx, size))?;
                ensure!(
                    ours == self.root_at(&mut tiles, size).await?,
                    "the store follows another history"
                );
                return writer.write(|tx| stored.vouch_for(tx, size.max(stored.vouched_size)));
            }
            Some(mut stored) => {
                let is_shared = match stored.head.size {
                    ours if ours == head.size => stored.head.root == head.root,
                    ours => {
                        ours <= size && self.root_at(&mut tiles, ours).await? == stored.head.root
                    }
                };
                ensure!(
                    is_shared && stored.start >= tree.from,
                    "the store follows another history"
                );
                writer.write(|tx| stored.set_head(tx, &head, note))?;
                stored
            }
            None => {
                self.root_at(&mut tiles, tree.from).await?;
                let frontier = stored::frontier_of(&tiles, tree.from)?;
                writer.write(|tx| {
                    StoredTree::create(tx, origin, Some(&tree.path), &head, &note, &frontier)
                })?
            }
        };
        self.copy_hashes(writer, stored, &mut tiles, size).await
    }

    async fn copy_hashes(
        &self,
        writer: &Writer,
        mut stored: StoredTree,
        tiles: &mut ProvedTiles,
        size: u64,
    ) -> Result<()> {
        let mut frontier = writer.write(|tx| stored.frontier(tx))?;
        while stored.tiles_size < size {
            let next = stored.tiles_size;
            self.prove(tiles, next..next + 1).await?;
            let hashes = tiles
                .tile(0, next / WIDTH)
                .context("a proved tile is missing")?;
            let new = hashes
                .iter()
                .skip((next % WIDTH) as usize)
                .take((size - next).min(WIDTH) as usize)
                .copied();
            writer.write(|tx| stored.keep_hashes(tx, &mut frontier, Leaves::new(new.collect())))?;
            tiles.forget_before(stored.tiles_size);
        }
        writer.write(|tx| stored.vouch_for(tx, size))
    }

    async fn root_at(&self, tiles: &mut ProvedTiles, size: u64) -> Result<Hash> {
        self.prove(tiles, 0..size).await
    }

    async fn prove(&self, tiles: &mut ProvedTiles, node: std::ops::Range<u64>) -> Result<Hash> {
        let mut read = Vec::new();
        for tile in tiles.missing(std::slice::from_ref(&node)) {
            let mut content = tile
                .fetch(
                    |stored: Tile| async move { self.read(&stored.path()).await },
                    |_| true,
                )
                .await?;
            content.truncate(tile.byte_len());
            read.push((tile, content));
        }
        tiles.insert(read)?;
        Ok(tiles.hash(node)?)
    }

    async fn read(&self, name: &str) -> Result<Bytes> {
        let name = format!("{}{name}", self.tree.path);
        self.place
            .read(&name)
            .await?
            .0
            .with_context(|| format!("{name} is missing"))
    }
}

/// The statement at `place`, if there is one.
pub async fn statement_at(place: &Target) -> Result<Option<Bytes>> {
    Ok(place.read(statement::FILE_NAME).await?.0)
}
