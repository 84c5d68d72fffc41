//! Reading again what was read before, a little in each poll, so that an entry that is changed or removed later is found.

use std::time::Duration;

use anyhow::Result;
use onlooker_tlog::tile::{self, Tile, WIDTH};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;

use super::bundle::{self, Bundle, Wanted};
use super::stored::{StoredTree, read_tile};
use super::{Reader, Tree};
use crate::fetch::Unreadable;
use crate::findings::{AVAILABILITY, Fault, Topic, WatchTime};
use crate::poll::{Poll, Transaction};

const FACT: &str = "rereading";
const DAMAGED: Topic = Topic("damaged");
/// In one poll. A round that needs more takes longer, and the status says so.
const TIME_LIMIT: Duration = Duration::from_secs(20);
/// This many damaged bundles are tried again in each poll, in turn, and no more than `MAX_DAMAGED` are remembered.
const RETRIES_PER_POLL: usize = 8;
const MAX_DAMAGED: usize = 1000;

#[derive(Clone, Copy)]
pub struct Config {
    /// The length of one round.
    pub every: Duration,
    /// Whether the log may delete its oldest entries, as tlog-tiles allows.
    pub may_prune: bool,
}

/// What the status says of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rereading {
    pub every_s: u64,
    /// Every entry has been read since this time. `None` until a round has ended: then that holds since the watch began.
    pub all_read_since: Option<u64>,
    /// The log has deleted the entries before this one, so they are not read again.
    pub pruned_before: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// When the round began, on the window clock and in Unix seconds.
    began: Option<(WatchTime, u64)>,
    all_read_since: Option<u64>,
    /// The index of the next bundle.
    next: u64,
    pruned_before: u64,
    damaged: Vec<Damaged>,
}

#[derive(Serialize, Deserialize)]
struct Damaged {
    entry: u64,
    /// In words that may be published.
    problem: String,
    since: WatchTime,
    /// Whether wrong bytes were served. A request that merely failed is no warning until it has failed in two polls.
    is_changed: bool,
    /// Whether a conflict stands for it.
    is_reported: bool,
}

/// The first entry of a bundle that is not as it was.
pub struct Damage {
    entry: u64,
    problem: Unreadable,
}

impl Config {
    pub fn status(&self, tx: &Transaction<'_>) -> Result<Rereading> {
        let State {
            all_read_since,
            pruned_before,
            ..
        } = tx.db.fact(FACT)?.unwrap_or_default();
        Ok(Rereading {
            every_s: self.every.as_secs(),
            all_read_since,
            pruned_before,
        })
    }
}

impl Tree {
    /// Reads the bundles that are due, and those that were damaged. The tree has been read to its head.
    pub async fn reread(
        &self,
        poll: &Poll<'_>,
        stored: &StoredTree,
        reader: &mut (impl Reader + Send),
        config: Config,
    ) -> Result<()> {
        let (mut state, now) = poll.write(|tx| {
            let state: State = tx.db.fact(FACT)?.unwrap_or_default();
            Ok((state, tx.findings.watch_time()))
        })?;
        let deadline = Instant::now() + TIME_LIMIT;
        let retries = state.damaged.len().min(RETRIES_PER_POLL);
        for earlier in state.damaged.drain(..retries).collect::<Vec<_>>() {
            let is_in_time = Instant::now() < deadline;
            if !is_in_time
                || self
                    .read_again(poll, stored, earlier.entry / WIDTH, reader)
                    .await?
                    .is_some()
            {
                state.damaged.push(earlier);
            }
        }

        let this_poll = (now, poll.clock().started());
        let (began, began_at) = state
            .began
            .filter(|&(began, _)| began <= now)
            .unwrap_or(this_poll);
        state.began = Some((began, began_at));
        let first = stored.start.max(state.pruned_before);
        let share = (now - began) as f64 / config.every.as_millis().max(1) as f64;
        let due = first.saturating_add((stored.read.saturating_sub(first) as f64 * share) as u64);
        state.next = state.next.max(first / WIDTH);
        while let Some(tile) =
            Tile::in_tree(0, state.next, stored.read).filter(|tile| tile.span().end <= due)
        {
            if Instant::now() >= deadline || state.damaged.len() >= MAX_DAMAGED {
                break;
            }
            match self.read_again(poll, stored, tile.index, reader).await? {
                None => {}
                Some(damage) if damage.problem.is_rate_limit() => break,
                Some(damage) => state.note(damage, tile, stored.start, config, now),
            }
            state.next += 1;
        }
        if share >= 1.0 && Tile::in_tree(0, state.next, stored.read).is_none() {
            state.all_read_since = Some(began_at);
            state.began = Some(this_poll);
            state.next = 0;
        }
        poll.write(|tx| {
            self.report_damage(tx, &mut state.damaged)?;
            tx.db.set_fact(FACT, &state)
        })
    }

    /// Fetches the bundle `index`, and holds it against our own hashes and against `reader`.
    pub async fn read_again(
        &self,
        poll: &Poll<'_>,
        stored: &StoredTree,
        index: u64,
        reader: &mut (impl Reader + Send),
    ) -> Result<Option<Damage>> {
        let Some(tile) = Tile::in_tree(0, index, stored.read) else {
            return Ok(None);
        };
        let ours = tile::to_hashes(&poll.write(|tx| read_tile(tx, stored.id, tile))?);
        let mut next = tile.span().start.max(stored.start);
        while next < tile.span().end {
            let skip = (next % WIDTH) as usize;
            let wanted = Wanted {
                tile,
                skip,
                is_ahead: false,
            };
            let Bundle {
                leaves,
                mut items,
                problem,
            } = bundle::fetch(self.remote.clone(), reader.format(), wanted).await;
            let served = leaves.hashes();
            let intact = served
                .iter()
                .zip(ours.iter().skip(skip))
                .take_while(|(served, ours)| served == ours)
                .count();
            items.truncate(intact);
            if let Some((entry, problem)) = poll.write(|tx| reader.check_again(tx, next, items))? {
                return Ok(Some(Damage {
                    entry,
                    problem: Unreadable::Wrong(problem),
                }));
            }
            next += intact as u64;
            let changed = (intact < served.len())
                .then(|| Unreadable::Wrong("it is not the one that the tree holds".into()));
            if let Some(problem) = changed.or(problem) {
                return Ok(Some(Damage {
                    entry: next,
                    problem,
                }));
            }
        }
        poll.advanced();
        Ok(None)
    }

    fn report_damage(&self, tx: &Transaction<'_>, damaged: &mut [Damaged]) -> Result<()> {
        let window = self.availability_window;
        let now = tx.findings.watch_time();
        damaged
            .iter_mut()
            .for_each(|damage| damage.since = damage.since.min(now));
        let is_due = |damage: &&Damaged| {
            !damage.is_reported
                && (damage.is_changed || tx.clock.has_outlasted(damage.since, Duration::ZERO))
        };
        if let Some(oldest) = damaged
            .iter()
            .filter(is_due)
            .min_by_key(|damage| (damage.since, damage.entry))
        {
            let Damaged {
                entry,
                problem,
                since,
                ..
            } = oldest;
            let count = damaged.iter().filter(is_due).count();
            let others = if count > 1 {
                format!("; so it is with {} more bundle(s)", count - 1)
            } else {
                String::new()
            };
            let detail = format!(
                "entry {entry} of {} is no longer served as it was read: {problem}{others}",
                self.origin
            );
            let fault = Fault::new(AVAILABILITY, DAMAGED.only(), detail)
                .with_evidence(json!({ "entry": entry }));
            if tx.findings.lapse_of_many(fault, *since, window)? {
                damaged.iter_mut().for_each(|damage| {
                    damage.is_reported |= tx.clock.has_outlasted(damage.since, window)
                });
            }
        }
        if damaged.iter().any(|damage| damage.is_reported) {
            tx.findings.still_seen(DAMAGED)?;
        }
        tx.findings.end_unseen(DAMAGED)
    }
}

impl State {
    fn note(
        &mut self,
        Damage { entry, problem }: Damage,
        tile: Tile,
        start: u64,
        config: Config,
        now: WatchTime,
    ) {
        let is_oldest = entry == start.max(self.pruned_before) && tile.is_full();
        if config.may_prune && is_oldest && problem.is_gone() {
            self.pruned_before = tile.span().end;
        } else if self
            .damaged
            .iter()
            .all(|known| known.entry / WIDTH != tile.index)
        {
            let is_changed = !matches!(problem, Unreadable::Fetch { .. });
            self.damaged.push(Damaged {
                entry,
                problem: problem.public(),
                since: now,
                is_changed,
                is_reported: false,
            });
        }
    }
}
