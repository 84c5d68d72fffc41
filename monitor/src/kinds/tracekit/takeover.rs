//! Taking over the folder of `tracekit monitor`: its checkpoints, hash tiles and conflicts. Its view of the records is
//! not taken over, since it checked no signature: they are all read again.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::tracekit::is_registry_origin;
use onlooker_host::files;
use onlooker_tlog::tile::{self, Tile};
use onlooker_tlog::{Frontier, Hash, Leaves};
use serde::Deserialize;

use super::Tracekit;
use super::registries::registry;
use crate::findings::{Fault, Topic};
use crate::kinds::interface::{Kind, TreeKind};
use crate::poll::Transaction;
use crate::tree::Tree;
use crate::tree::stored::StoredTree;

const STATE_FILE: &str = "state.json";
/// A name that no later start takes for state, should our own store go missing.
const IMPORTED_FILE: &str = "state.json.imported";
const INHERITED: &str = "inherited conflicts";

#[derive(Deserialize)]
struct OldState {
    logs: BTreeMap<String, OldLog>,
    conflicts: Vec<OldConflict>,
}

#[derive(Deserialize)]
struct OldLog {
    note: String,
}

#[derive(Deserialize)]
struct OldConflict {
    rule: String,
    detail: String,
    #[serde(default)]
    notes: Vec<Option<String>>,
}

pub(super) fn is_possible(dir: &Path) -> bool {
    dir.join(STATE_FILE).exists()
}

pub(super) fn import(tx: &Transaction<'_>, dir: &Path, source: &Tracekit) -> Result<()> {
    let path = dir.join(STATE_FILE);
    let import = || {
        let old: OldState = serde_json::from_reader(BufReader::new(File::open(&path)?))?;
        for (origin, log) in old
            .logs
            .iter()
            .filter(|(name, _)| !name.starts_with("rekor "))
        {
            let is_ours = origin == source.origin() || is_registry_origin(origin, source.origin());
            ensure!(is_ours, "it follows another log, {origin:?}");
            let tree = if origin == source.origin() {
                source.log.tree.clone()
            } else {
                registry(&source.log.tree, origin).context("it names no registry")?
            };
            import_tree(tx, dir, &tree, &log.note)?;
        }
        old.conflicts
            .iter()
            .enumerate()
            .try_for_each(|(index, conflict)| import_conflict(tx, source, index, conflict))
    };
    import().with_context(|| format!("cannot take over {}", path.display()))
}

pub(super) fn finish(dir: &Path) -> Result<()> {
    fs::rename(dir.join(STATE_FILE), dir.join(IMPORTED_FILE))
        .with_context(|| format!("cannot rename {STATE_FILE}"))?;
    files::sync_dir(dir)
}

fn import_tree(tx: &Transaction<'_>, dir: &Path, tree: &Tree, note: &str) -> Result<()> {
    let head = &tree.open(note.as_bytes())?;
    if StoredTree::find(tx, &tree.origin)?.is_some() {
        // Tracekit's monitor has run here again since an earlier takeover.
        return tree.keep_pending(tx, head, "tracekit monitor");
    }
    let mut frontier = Frontier::default();
    let mut stored = StoredTree::create(
        tx,
        &tree.origin,
        tree.path.as_deref(),
        head,
        note,
        &frontier,
    )?;
    let folder = dir
        .join("tiles")
        .join(hex::encode(&Hash::of(&tree.origin).0[..16]))
        .join("0");
    for tile in Tile::added(0, head.size).take_while(|tile| tile.level == 0) {
        let hashes = files::read(
            &folder.join(format!("{}.{}", tile.index, tile.width)),
            tile.byte_len() as u64,
        )?;
        stored.keep_hashes(tx, &mut frontier, Leaves::new(tile::to_hashes(&hashes)))?;
    }
    ensure!(
        (frontier.size(), frontier.root()) == (head.size, head.root),
        "the tiles in {} are damaged",
        folder.display()
    );
    Ok(())
}

/// The old text names tenants and runs, so only its seq is kept. If the fault is real, reading the log again or
/// comparing the notes gives a proof of its own; this one may be a false alarm, so it can be acknowledged.
fn import_conflict(
    tx: &Transaction<'_>,
    source: &Tracekit,
    index: usize,
    conflict: &OldConflict,
) -> Result<()> {
    for note in conflict.notes.iter().flatten() {
        if let Err(error) = source.submit(tx, note) {
            tracing::warn!("a note of an inherited conflict does not open: {error:#}");
        }
    }
    let known = source
        .rules()
        .into_iter()
        .chain([super::rekor::ANCHORS])
        .find(|rule| *rule == conflict.rule);
    let seq = conflict
        .detail
        .strip_prefix("seq ")
        .and_then(|rest| rest.split_once(':')?.0.parse::<u64>().ok());
    let place = seq.map(|seq| format!("seq {seq}: ")).unwrap_or_default();
    let detail = format!(
        "{place}reported by tracekit monitor, as conflict {} of its state",
        index + 1
    );
    tx.findings.conflict(Fault::new(
        known.unwrap_or(INHERITED),
        Topic("inherited").key(format!("{index}/{place}")),
        detail,
    ))
}
