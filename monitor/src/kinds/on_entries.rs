//! `--on-entries`: handing proved entries to the operator's program, at least once each.
//!
//! The program has a cursor of its own, and the entries are fetched again for it. So a program that
//! is slow or broken never holds up the watch of the log.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use onlooker_host::shell;
use onlooker_tlog::encoding::to_base64;
use onlooker_tlog::tile::ProvedTiles;
use serde_json::json;
use tokio::time::Instant;

use crate::poll::Poll;
use crate::tree::stored::StoredTree;
use crate::tree::{Entry, Format, Framing, ProvedEntries, Tree};

/// The fact that holds the index of the first entry that the program has not taken.
const CURSOR: &str = "on-entries cursor";
/// The program is run once for about this much input.
const BATCH_BYTES: usize = 4 << 20;
/// In one poll, so that the log's new entries do not wait.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// Checks entries as `F` does, and keeps their bytes.
struct Verbatim<F>(Arc<F>);

impl<F: Format> Format for Verbatim<F> {
    type Item = Vec<u8>;
    const FRAMING: Framing = F::FRAMING;

    fn decode(&self, entries: &[&[u8]]) -> (Vec<Entry<Vec<u8>>>, Option<String>) {
        let (decoded, problem) = self.0.decode(entries);
        let keep = |(entry, bytes): (Entry<F::Item>, &&[u8])| Entry {
            leaf: entry.leaf,
            item: bytes.to_vec(),
            kept_bytes: bytes.len(),
        };
        (
            decoded.into_iter().zip(entries).map(keep).collect(),
            problem,
        )
    }
}

/// Runs `command` on the entries that the monitor has read and the program has not taken.
pub async fn hand_over<F: Format>(
    poll: &Poll<'_>,
    tree: &Tree,
    format: Arc<F>,
    command: &str,
) -> Result<()> {
    let Some(stored) = poll.write(|tx| StoredTree::find(tx, &tree.origin))? else {
        return Ok(());
    };
    let cursor = poll.write(|tx| tx.db.fact(CURSOR))?.unwrap_or(stored.start);
    let mut tiles = ProvedTiles::new(stored.head.size, stored.head.root);
    let mut entries = ProvedEntries::new(
        tree,
        Arc::new(Verbatim(format)),
        cursor..stored.read,
        &mut tiles,
    );
    let deadline = Instant::now() + TIME_LIMIT;
    let mut lines = Vec::new();
    while let Some(batch) = entries.next().await.context("--on-entries")? {
        for (index, (leaf, entry)) in
            (batch.first..).zip(batch.leaves.hashes().iter().zip(&batch.items))
        {
            let line = json!({ "origin": tree.origin, "index": index, "leaf_hash": leaf, "entry": to_base64(entry) });
            writeln!(lines, "{line}")?;
        }
        poll.advanced();
        let end = batch.end();
        if lines.len() >= BATCH_BYTES || end == stored.read {
            shell::run(command, [], &lines)
                .await
                .context("the --on-entries command failed, and is tried again")?;
            poll.write(|tx| tx.db.set_fact(CURSOR, &end))?;
            lines.clear();
            if end < stored.read && Instant::now() > deadline {
                poll.unfinished(format!(
                    "the --on-entries command has taken {end} entries; the next poll goes on"
                ));
                break;
            }
        }
    }
    Ok(())
}
