//! Reading the tenants' registries.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use onlooker_evidence::tracekit::{Leaf, parse_registry_origin, registry_keys};
use onlooker_tlog::Checkpoint;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::rules::leaves::{self, leaf_fault};
use super::rules::log_chain::LogChain;
use super::rules::{leaves_by_hash, lost_registries};
use super::turns::Turn;
use super::{Tracekit, sql};
use crate::kinds::tiled::Reading;
use crate::poll::{Poll, Transaction};
use crate::tree::stored::{self, StoredTree};
use crate::tree::{Entry, Format, Framing, Reader, STUCK, Stop, Tree, pending};

/// The time that one poll gives to registries that fail, all added up. Without a limit, a list of registries that hang
/// would keep the monitor from the record log for days.
const MAX_WASTED: Duration = Duration::from_secs(120);

/// The registry that `origin` names, under the origin that `log` has today. `None` if it names no registry.
pub fn registry(log: &Tree, origin: &str) -> Option<Tree> {
    let (_, id) = parse_registry_origin(origin)?;
    let folder = format!("registry/{id}");
    let origin = format!("{}/{folder}", log.origin);
    Some(Tree {
        // An idle registry keeps a note from before the signer had its SLH-DSA key.
        keys: registry_keys(&log.keys[..1], &log.origin, &origin).ok()?,
        origin,
        remote: log.remote.under(&folder),
        path: Some(format!("{folder}/")),
        ..log.clone()
    })
}

/// What a poll found that concerns more than one registry.
#[derive(Default)]
struct Tally {
    /// Leaves that have to wait for their records, each as its registry and its index.
    ahead: Vec<(String, u64)>,
    failing: Vec<lost_registries::Failing>,
    /// Those that had a conflict standing for them, and can be read again.
    back: Vec<String>,
    /// Those that were not read to their end, for whatever cause.
    unsettled: Vec<String>,
    wasted: Duration,
}

impl Tracekit {
    pub(super) async fn read_registries(&self, poll: &Poll<'_>, reading: &Reading) -> Result<()> {
        let new = self.new_registries(poll, reading).await?;
        let (known, turn) =
            poll.write(|tx| Turn::next(tx, self.may_any_registry_have_grown(tx)?))?;
        poll.write(|tx| tx.findings.end_unseen(STUCK))?;
        // Otherwise the failure of a registry most likely has the cause that has been reported already.
        let is_rest_served = poll.has_read_everything() && reading.serves_entries;

        let standing = poll.write(lost_registries::Standing::load)?;
        let (lost, others): (Vec<_>, Vec<_>) = known
            .into_iter()
            .chain(new)
            .partition(|origin| standing.is_lost(origin));
        let mut origins = others.into_iter().chain(lost);
        let tally = Mutex::new(Tally::default());
        let next =
            std::iter::from_fn(|| (tally.lock().wasted < MAX_WASTED).then(|| origins.next())?);
        let reads = stream::iter(next)
            .map(|origin| self.read_registry(poll, origin, reading, &standing, &tally));
        reads
            .buffer_unordered(2 * self.log.tree.remote.width())
            .try_collect::<()>()
            .await?;
        let left: Vec<_> = origins.collect();
        let unread = left
            .iter()
            .filter(|origin| !standing.is_lost(origin))
            .count();
        if unread > 0 {
            poll.unfinished(format!(
                "so many registries fail that {unread} more are left to the next poll"
            ));
        }

        let Tally {
            ahead,
            failing,
            back,
            mut unsettled,
            ..
        } = tally.into_inner();
        unsettled.extend(left);
        poll.write(|tx| {
            sql::set_unsettled_registries(tx.db, &unsettled)?;
            turn.iter().try_for_each(|turn| turn.save(tx))?;
            back.iter()
                .try_for_each(|origin| sql::forget_lost(tx.db, origin))?;
            if is_rest_served {
                lost_registries::report(tx, &failing, self.log.tree.availability_window)?;
            }
            if !poll.has_read_everything() {
                return Ok(());
            }
            leaves::report_ahead(tx, &ahead, self.leaf_window)?;
            match self.log.reads_records {
                true => leaves::report_missing(tx, self.leaf_window),
                false => leaves_by_hash::report_missing(tx, self.leaf_window),
            }
        })
    }

    /// Without records, nothing says which tenant a new record is of. Its leaf may come up to a leaf window later.
    fn may_any_registry_have_grown(&self, tx: &Transaction<'_>) -> Result<bool> {
        if self.log.reads_records {
            return Ok(false);
        }
        let is_recent = |records: StoredTree| {
            records.read > records.vouched_size
                || tx.now.saturating_sub(records.head_seen) <= self.leaf_window.as_secs()
        };
        Ok(
            StoredTree::find(tx, &self.log.tree.origin)?.is_none_or(is_recent)
                || !sql::lacking_leaves(tx.db, 1)?.is_empty(),
        )
    }

    async fn read_registry(
        &self,
        poll: &Poll<'_>,
        origin: String,
        reading: &Reading,
        standing: &lost_registries::Standing,
        tally: &Mutex<Tally>,
    ) -> Result<()> {
        let Some(tree) = registry(&self.log.tree, &origin) else {
            return Ok(());
        };
        let started = Instant::now();
        let stop = match self.follow_registry(poll, &tree, reading).await {
            Ok(waiting) => {
                let mut tally = tally.lock();
                tally
                    .back
                    .extend(standing.is_reported(&origin).then(|| origin.clone()));
                tally.ahead.extend(waiting.map(|index| (origin, index)));
                return Ok(());
            }
            Err(stop) => stop,
        };
        tally.lock().wasted += started.elapsed();
        tally.lock().unsettled.push(origin.clone());
        if let Stop::Unreadable(problem) = &stop {
            if standing.is_lost(&origin) {
                return Ok(());
            }
            let (position, detail) = poll.write(|tx| tree.stuck_at(tx, problem))?;
            tally.lock().failing.push(lost_registries::Failing {
                origin,
                position,
                detail,
            });
        }
        tree.give_up(poll, stop, false)
    }

    /// Gives the index of a leaf that has to wait for its record.
    async fn follow_registry(
        &self,
        poll: &Poll<'_>,
        tree: &Tree,
        reading: &Reading,
    ) -> Result<Option<u64>, Stop> {
        let note = tree.get_note().await;
        let stored = poll.write(|tx| StoredTree::find(tx, &tree.origin))?;
        let note = match note {
            // A new registry is listed before its first note.
            Err(problem) if problem.is_not_found() && stored.is_none() => return Ok(None),
            note => note?,
        };
        let is_new = stored.is_none();
        let mut view = tree.refresh(poll, &note, stored).await?;
        if is_new {
            poll.write(|tx| self.learn_former_origin(tx, &view.stored.note))?;
        }
        let mut leaves = self.leaves_of(&tree.origin, view.stored.id, reading.read);
        tree.read(poll, &mut view, &mut leaves).await?;
        Ok((view.stored.read < view.stored.head.size).then_some(view.stored.read))
    }

    /// An idle registry's note, which has opened, may show what the log was called before this watch began.
    fn learn_former_origin(&self, tx: &Transaction<'_>, note: &str) -> Result<()> {
        let origin = Checkpoint::unverified(note.as_bytes())?.origin;
        match parse_registry_origin(&origin) {
            Some((log, _)) if log != self.log.tree.origin => stored::add_former_origin(tx, log),
            _ => Ok(()),
        }
    }

    pub(super) fn leaves_of<'a>(
        &'a self,
        origin: &'a str,
        tree: i64,
        records_read: u64,
    ) -> Leaves<'a> {
        Leaves {
            source: self,
            origin,
            tree,
            records_read,
        }
    }

    pub(super) async fn compare_registry_notes(&self, poll: &Poll<'_>) -> Result<()> {
        let heads_are_current = poll.has_read_everything() && self.log.is_served();
        let standing = poll.write(lost_registries::Standing::load)?;
        let mut is_reported = false;
        for origin in poll.write(|tx| pending::origins(tx.db))? {
            if let Some(registry) = self.followed_registry(&origin) {
                let waiting = registry.compare_pending(poll).await?;
                if heads_are_current && !standing.is_lost(&origin) {
                    registry
                        .report_waiting(poll, waiting, false, &mut is_reported)
                        .await?;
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

pub(super) struct LeafFormat;

impl Format for LeafFormat {
    type Item = Option<Leaf>;
    const FRAMING: Framing = Framing::LengthPrefixed;

    fn decode(&self, entries: &[&[u8]]) -> (Vec<Entry<Self::Item>>, Option<String>) {
        (Entry::of_leaves(entries, Leaf::parse), None)
    }
}

pub(super) struct Leaves<'a> {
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
            let nodes: Vec<_> = leaves
                .iter()
                .map(|(_, leaf)| leaf.seq..leaf.seq + 1)
                .collect();
            let mut registry = leaves_by_hash::Registry::load(tx, self.origin, self.tree)?;
            for ((index, leaf), in_tree) in leaves.into_iter().zip(records.hashes(tx, &nodes)?) {
                registry.step(tx, index, leaf, in_tree)?;
            }
            registry.save(tx)?;
        }
        Ok(items.len())
    }
}
