//! Finding and reading the tenants' registries.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use onlooker_evidence::tracekit::{Leaf, is_registry_origin, registry_keys};
use onlooker_tlog::log_list;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Tracekit;
use super::rules::leaves::{self, OVERDUE, leaf_fault};
use super::rules::leaves_by_hash;
use super::rules::log_chain::LogChain;
use crate::fetch::Unreadable;
use crate::findings::{AVAILABILITY, Fault};
use crate::kinds::tiled::Reading;
use crate::poll::{Poll, Transaction};
use crate::tree::stored::{self, StoredTree};
use crate::tree::{Entry, Format, Framing, Reader, STUCK, Start, Stop, Tree, pending};

const MAX_REGISTRIES: usize = 50_000;
const MAX_LIST_BYTES: usize = 24 << 20;
/// The time that one poll gives to registries that fail, or is asked to wait, all added up. Without a limit, a list of
/// registries that hang would keep the monitor from the record log for days.
const MAX_WASTED: Duration = Duration::from_secs(120);
const LIST: &str = "logs/v0";

impl Tracekit {
    pub(super) fn registry(&self, origin: &str) -> Result<Tree> {
        let main = &self.log.tree;
        let folder = origin
            .strip_prefix(&main.origin)
            .context("not a registry of this log")?
            .trim_start_matches('/');
        Ok(Tree {
            origin: origin.into(),
            // An idle registry keeps a note from before the signer had its SLH-DSA key.
            keys: registry_keys(&main.keys[..1], &main.origin, origin)?,
            remote: main.remote.under(folder),
            path: Some(format!("{folder}/")),
            ..main.clone()
        })
    }

    /// The list is unsigned, so a registry whose note ever opened is followed whether or not it is still listed.
    pub(super) async fn read_registries(&self, poll: &Poll<'_>, reading: &Reading) -> Result<()> {
        let known: BTreeSet<String> = poll.write(stored::side_origins)?.into_iter().collect();
        let mut new = BTreeSet::new();
        match self.listed(&known).await {
            Ok(listed) => new = listed,
            Err(problem) => {
                let fault = Fault::new(
                    AVAILABILITY,
                    STUCK.key(LIST),
                    format!("the list of registries: {}", problem.public()),
                );
                self.log.tree.give_up(poll, problem.into(), false)?;
                if reading.serves_entries {
                    poll.write(|tx| tx.findings.lapse(fault, self.log.tree.availability_window))?;
                }
            }
        }
        let mut origins = known.into_iter().chain(new);
        let wasted = Mutex::new(Duration::ZERO);
        let next = std::iter::from_fn(|| (*wasted.lock() < MAX_WASTED).then(|| origins.next())?);
        let reads =
            stream::iter(next).map(|origin| self.read_registry(poll, origin, reading, &wasted));
        let ahead: Vec<_> = reads
            .buffer_unordered(2 * self.log.tree.remote.width())
            .try_filter_map(async |ahead| Ok(ahead))
            .try_collect()
            .await?;
        match origins.count() {
            0 => poll.write(|tx| tx.findings.end_unseen(STUCK))?,
            left => poll.unfinished(format!(
                "so many registries fail that {left} more are left to the next poll"
            )),
        }
        if !poll.has_read_everything() {
            return Ok(());
        }
        poll.write(|tx| {
            ahead.iter().try_for_each(|(origin, index)| {
                leaves::past_the_log(tx, origin, *index, self.leaf_window)
            })?;
            let report_missing = if self.log.reads_records {
                leaves::report_missing
            } else {
                leaves_by_hash::report_missing
            };
            report_missing(tx, self.leaf_window)?;
            tx.findings.end_unseen(OVERDUE)
        })
    }

    /// The registries that the log lists, but for the `known` ones.
    async fn listed(&self, known: &BTreeSet<String>) -> Result<BTreeSet<String>, Unreadable> {
        let list = self.log.tree.remote.get(LIST, MAX_LIST_BYTES).await?;
        let malformed =
            |line: usize| Unreadable::Wrong(format!("{LIST} is not a list of logs at line {line}"));
        let mut new = BTreeSet::new();
        for log in log_list::entries(str::from_utf8(&list).map_err(|_| malformed(1))?)
            .map_err(|error| malformed(error.line))?
        {
            let origin = log.map_err(|error| malformed(error.line))?.origin;
            if is_registry_origin(&origin, &self.log.tree.origin) && !known.contains(&origin) {
                new.insert(origin);
            }
            if known.len() + new.len() > MAX_REGISTRIES {
                return Err(Unreadable::Wrong(format!(
                    "{LIST} names more than {MAX_REGISTRIES} registries"
                )));
            }
        }
        Ok(new)
    }

    /// Gives the origin and index of a leaf that has to wait for its record.
    async fn read_registry(
        &self,
        poll: &Poll<'_>,
        origin: String,
        reading: &Reading,
        wasted: &Mutex<Duration>,
    ) -> Result<Option<(String, u64)>> {
        let tree = self.registry(&origin)?;
        let started = Instant::now();
        let outcome: Result<_, Stop> = async {
            let served = match tree.fetch_note().await {
                // A new registry is listed before its first note.
                Err(problem)
                    if problem.is_not_found()
                        && poll.write(|tx| StoredTree::find(tx, &origin))?.is_none() =>
                {
                    return Ok(None);
                }
                served => served?,
            };
            let mut view = tree.advance(poll, served, Start::Entry(0)).await?;
            let mut reader = Leaves {
                source: self,
                origin: &origin,
                tree: view.stored.id,
                records_read: reading.read,
            };
            tree.read(poll, &mut view, &mut reader).await?;
            Ok((view.stored.read < view.stored.head.size).then_some(view.stored.read))
        }
        .await;
        match outcome {
            Ok(waiting) => Ok(waiting.map(|index| (origin, index))),
            Err(stop) => {
                tree.give_up(poll, stop, reading.serves_entries)?;
                *wasted.lock() += started.elapsed().max(poll.retry_after());
                Ok(None)
            }
        }
    }

    pub(super) async fn compare_registry_notes(&self, poll: &Poll<'_>) -> Result<()> {
        let heads_are_current = poll.has_read_everything();
        for origin in poll.write(|tx| pending::origins(tx.db))? {
            if is_registry_origin(&origin, &self.log.tree.origin) {
                let registry = self.registry(&origin)?;
                let waiting = registry.compare_pending(poll).await?;
                if heads_are_current {
                    registry.report_waiting(poll, waiting, false).await?;
                }
            }
        }
        if heads_are_current {
            poll.write(|tx| tx.findings.end_unseen(pending::OF_REGISTRIES))
        } else {
            Ok(())
        }
    }
}

struct LeafFormat;

impl Format for LeafFormat {
    type Item = Option<Leaf>;
    const FRAMING: Framing = Framing::LengthPrefixed;

    fn decode(&self, entries: &[&[u8]]) -> (Vec<Entry<Self::Item>>, Option<String>) {
        (Entry::of_leaves(entries, Leaf::parse), None)
    }
}

struct Leaves<'a> {
    source: &'a Tracekit,
    origin: &'a str,
    tree: i64,
    records_read: u64,
}

impl Reader for Leaves<'_> {
    type Format = LeafFormat;

    fn format(&self) -> Arc<LeafFormat> {
        Arc::new(LeafFormat)
    }

    fn apply(
        &mut self,
        tx: &Transaction<'_>,
        first: u64,
        mut items: Vec<Option<Leaf>>,
    ) -> Result<usize> {
        items.truncate(
            items
                .iter()
                .take_while(|leaf| leaf.is_none_or(|leaf| leaf.seq < self.records_read))
                .count(),
        );
        let mut leaves = Vec::new();
        for (index, leaf) in (first..).zip(&items) {
            match leaf {
                Some(leaf) => leaves.push((index, leaf)),
                None => tx.findings.proof(leaf_fault(
                    self.origin,
                    index,
                    "is not 89 bytes of a known type",
                ))?,
            }
        }
        if self.source.log.reads_records {
            let mut registry = leaves::Registry::load(tx, self.origin, LogChain::load(tx)?.log_id)?;
            leaves
                .into_iter()
                .try_for_each(|(index, leaf)| registry.step(tx, index, leaf))?;
            registry.save(tx)?;
        } else if let Some(records) = StoredTree::find(tx, &self.source.log.tree.origin)? {
            let in_tree = records.hashes(
                tx,
                &leaves
                    .iter()
                    .map(|(_, leaf)| leaf.seq..leaf.seq + 1)
                    .collect::<Vec<_>>(),
            )?;
            let mut registry = leaves_by_hash::Registry::load(tx, self.origin, self.tree)?;
            leaves
                .into_iter()
                .zip(in_tree)
                .try_for_each(|((index, leaf), hash)| registry.step(tx, index, leaf, hash))?;
            registry.save(tx)?;
        }
        Ok(items.len())
    }
}
