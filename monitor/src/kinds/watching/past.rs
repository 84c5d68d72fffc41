//! `--watch-from`: holding entries against watches that were added after those were read.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use onlooker_tlog::tile::ProvedTiles;
use tokio::time::Instant;

use super::reader::{EntryFormat, MatchReader};
use super::sql;
use crate::poll::{Poll, Transaction};
use crate::tree::stored::StoredTree;
use crate::tree::{ProvedEntries, Reader, Tree};

/// The fact that holds the entries that have been looked through, while more are left.
const LOOKED_THROUGH: &str = "past entries watched";
/// In one poll, so that the log's new entries do not wait.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// A new watch was not there for what has been looked through so far.
pub fn start_over(tx: &Transaction<'_>) -> Result<()> {
    tx.db.forget_fact(LOOKED_THROUGH)
}

/// Goes on until every watch counts from the entry `from`.
pub async fn look_through(
    poll: &Poll<'_>,
    tree: &Tree,
    reader: &mut MatchReader<impl EntryFormat>,
    from: u64,
) -> Result<()> {
    let stored = poll.write(|tx| StoredTree::find(tx, &tree.origin))?;
    let counts_from: HashMap<String, u64> = poll
        .write(|tx| sql::watches(tx.db))?
        .into_iter()
        .filter_map(|(watch, since)| Some((watch, since?)))
        .collect();
    let end = counts_from.values().copied().max();
    let end = end.filter(|end| from < *end);
    let (Some(stored), Some(end)) = (stored, end) else {
        return Ok(());
    };
    let next = match poll.write(|tx| tx.db.fact::<(u64, u64)>(LOOKED_THROUGH))? {
        Some((first, next)) if first == from => next,
        _ => from,
    };
    let mut tiles = ProvedTiles::new(stored.head.size, stored.head.root);
    let mut entries = ProvedEntries::new(tree, reader.format(), next..end, &mut tiles);
    let deadline = Instant::now() + TIME_LIMIT;
    while let Some(mut batch) = entries.next().await.context("--watch-from")? {
        let next = batch.end();
        // What an older watch let pass as known stays so, even if `--known` no longer names it.
        for (index, found) in (batch.first..).zip(&mut batch.items) {
            if let Ok(matches) = found {
                matches.retain(|found| {
                    counts_from
                        .get(&found.watch)
                        .is_none_or(|&since| index < since)
                });
            }
        }
        poll.write(|tx| {
            reader.apply(tx, batch.first, batch.items)?;
            tx.db.set_fact(LOOKED_THROUGH, &(from, next))
        })?;
        poll.advanced();
        if next < end && Instant::now() > deadline {
            poll.unfinished(format!(
                "--watch-from has got to entry {next} of {end}; the next poll goes on"
            ));
            return Ok(());
        }
    }
    poll.write(|tx| {
        sql::extend_watches_back(tx.db, from)?;
        tx.db.forget_fact(LOOKED_THROUGH)
    })
}
