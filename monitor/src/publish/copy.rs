//! Copying `DIR/public/` to a folder or a bucket.
//!
//! The statement that is there says which tiles are there too, so a copy needs no state of its own. Tiles go first, then
//! notes, the statement and the report, each of the last two only over the version that was read at the start.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use crate::threads::blocking;
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use onlooker_evidence::documents::report;
use onlooker_evidence::documents::statement::{self, Standing, Statement, Tree};
use onlooker_host::cross_host_lock::CrossHostLock;
use onlooker_tlog::tile::Tile;
use onlooker_tlog::{Checkpoint, VerifierKey};

use super::folder::Outgrown;
use super::options::Destination;
use super::target::{Condition, Target};
use super::{PublishConfig, Signed, folder, guard};
use crate::store::files;

const PARALLEL_WRITES: usize = 16;

pub struct Copier {
    source: PathBuf,
    destination: Destination,
    target: Target,
    honours_conditions: AtomicBool,
    /// Until this process has made a copy, the key at the destination may be an earlier one.
    has_copied: AtomicBool,
}

/// The destination as it was read at the start of a copy.
pub struct Visit {
    pub statement: Option<Statement>,
    statement_unchanged: Condition,
    report_unchanged: Condition,
    _sole_writer: Option<CrossHostLock>,
}

/// What the destination lacks, and what it no longer needs.
#[derive(Default)]
struct Plan<'a> {
    tiles: Vec<(&'a Tree, Tile)>,
    notes: Vec<&'a Tree>,
    outgrown: Vec<Outgrown>,
}

impl Copier {
    /// `None` without `--publish`. It writes nothing and asks nobody.
    pub fn new(config: &PublishConfig<'_>) -> Result<Option<Self>> {
        let Some(destination) = config.options.publish.clone() else {
            return Ok(None);
        };
        let target = Target::new(&destination, config)
            .with_context(|| format!("--publish {destination}"))?;
        Ok(Some(Self {
            source: config.state.join(files::PUBLIC),
            destination,
            target,
            honours_conditions: false.into(),
            has_copied: false.into(),
        }))
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// For the start of an error.
    pub fn cannot_publish(&self) -> String {
        format!("cannot publish to {}", self.destination)
    }

    /// Reads what is at the destination. `keys` are the monitor's, today's first.
    pub async fn visit(&self, keys: &[VerifierKey]) -> Result<Visit> {
        let target = &self.target;
        let sole_writer = target.lock()?;
        // In this order, a rival's report can never be overwritten without its statement having been seen.
        let (_, report_unchanged) = target.read(report::FILE_NAME).await?;
        let (document, statement_unchanged) = target.read(statement::FILE_NAME).await?;
        let statement = blocking(|| {
            document
                .map(|document| guard::open_own(&document, keys))
                .transpose()
        });
        let statement = statement.context("the statement that is there is not this monitor's")?;
        if let (Target::Bucket(bucket), Some(key)) = (target, keys.first())
            && !self.honours_conditions.load(Ordering::Relaxed)
        {
            bucket
                .check_conditions(files::VKEY, format!("{key}\n").into())
                .await?;
            self.honours_conditions.store(true, Ordering::Relaxed);
        }
        Ok(Visit {
            statement,
            statement_unchanged,
            report_unchanged,
            _sole_writer: sole_writer,
        })
    }

    /// Replaces what the `visit` found with `ours`, which `key` signed.
    pub async fn copy(&self, visit: Visit, ours: &Signed, key: &VerifierKey) -> Result<()> {
        let target = &self.target;
        let theirs = visit
            .statement
            .as_ref()
            .filter(|theirs| !guard::is_blank(theirs));
        let plan = blocking(|| self.plan(theirs, &ours.statement))?;
        in_parallel(
            plan.tiles
                .iter()
                .map(|&(tree, tile)| self.copy_tile(tree, tile)),
        )
        .await?;
        in_parallel(plan.notes.iter().map(|tree| self.copy_note(tree))).await?;
        let vkey = Bytes::from(format!("{key}\n"));
        if (visit.statement.is_none() || !self.has_copied.load(Ordering::Relaxed))
            && target.read(files::VKEY).await?.0.as_ref() != Some(&vkey)
        {
            target.write(files::VKEY, vkey, Condition::Always).await?;
        }
        target
            .write(
                statement::FILE_NAME,
                ours.statement_json.clone(),
                visit.statement_unchanged,
            )
            .await?;
        if let Some(report) = &ours.report_json {
            target
                .write(report::FILE_NAME, report.clone(), visit.report_unchanged)
                .await?;
        }
        self.has_copied.store(true, Ordering::Relaxed);
        if let Err(error) =
            in_parallel(plan.outgrown.iter().map(|outgrown| target.remove(outgrown))).await
        {
            tracing::warn!(
                "cannot remove old partial tiles from {}: {error:#}",
                self.destination
            );
        }
        Ok(())
    }

    fn plan<'a>(&self, theirs: Option<&Statement>, ours: &'a Statement) -> Result<Plan<'a>> {
        let mut earlier: HashMap<_, _> = theirs
            .iter()
            .flat_map(|theirs| &theirs.trees)
            .map(|tree| (tree.path.as_str(), tree))
            .collect();
        let copied_at =
            UNIX_EPOCH.checked_add(Duration::from_secs(theirs.map_or(0, |theirs| theirs.time)));
        let mut plan = Plan::default();
        let mut goes_back = false;
        for tree in &ours.trees {
            let mut old = earlier.remove(tree.path.as_str());
            if !old.map_or(Ok(true), |old| self.extends(tree, old))? {
                old = None;
                // What was known of a lost registry by its hashes alone can never be read again.
                goes_back |= !tree.lost || theirs.is_some_and(|theirs| theirs.records_checked);
            }
            let old_size = old.map(|old| old.size);
            plan.tiles.extend(
                folder::tiles_added(old_size, tree.from, tree.size).map(|tile| (tree, tile)),
            );
            plan.outgrown
                .extend(Outgrown::all(&tree.path, old_size.unwrap_or(0), tree.size));
            // A note also changes by gaining cosignatures.
            let note_written = || {
                self.source
                    .join(note_name(tree))
                    .metadata()
                    .and_then(|file| file.modified())
                    .ok()
            };
            if old != Some(tree) || note_written() >= copied_at {
                plan.notes.push(tree);
            }
        }
        // Nothing may keep a conflict from its readers.
        ensure!(
            !goes_back && earlier.values().all(|tree| tree.size == 0)
                || ours.findings_that_are(Standing::Conflict).next().is_some(),
            "the statement that is there vouches for entries that this monitor has not seen. This ends once it has caught up, \
             unless the log has forked"
        );
        Ok(plan)
    }

    fn extends(&self, tree: &Tree, old: &Tree) -> Result<bool> {
        if !(old.from..=old.size).contains(&tree.from) || old.size > tree.size {
            return Ok(false);
        }
        Ok(old.root
            == if old.size == tree.size {
                tree.root
            } else {
                folder::root_at(&self.source, tree, old.size)?
            })
    }

    async fn copy_tile(&self, tree: &Tree, tile: Tile) -> Result<()> {
        let content =
            blocking(|| folder::read_published_tile(&self.source.join(&tree.path), tile))?;
        self.target
            .write(&tile_name(tree, tile), content.into(), Condition::Always)
            .await
    }

    /// A poll may since have written a note that is past the copied tiles. The next copy takes that one.
    async fn copy_note(&self, tree: &Tree) -> Result<()> {
        let note = blocking(|| folder::read(&self.source, &note_name(tree)))?;
        let covered =
            |note: &Vec<u8>| Checkpoint::unverified(note).is_ok_and(|head| head.size <= tree.size);
        let Some(note) = note.filter(covered) else {
            return Ok(());
        };
        self.target
            .write(&note_name(tree), note.into(), Condition::Always)
            .await
    }
}

fn tile_name(tree: &Tree, tile: Tile) -> String {
    format!("{}{}", tree.path, tile.path())
}

fn note_name(tree: &Tree) -> String {
    format!("{}checkpoint", tree.path)
}

fn in_parallel<'a, F: Future<Output = Result<()>> + Send + 'a>(
    jobs: impl Iterator<Item = F> + Send + 'a,
) -> futures_util::future::BoxFuture<'a, Result<()>> {
    Box::pin(
        stream::iter(jobs)
            .buffer_unordered(PARALLEL_WRITES)
            .try_collect(),
    )
}
