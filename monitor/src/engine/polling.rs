//! One poll, from the operator's waiting commands to the publication of its result.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, MissedTickBehavior};

use super::facts::{CLOCK, PINS, POLLS, RULES};
use super::signing::Occasion;
use super::watchdog::Watchdog;
use super::{Monitor, stall};
use crate::findings::WindowClock;
use crate::kinds::Source;
use crate::poll::{Poll, Transaction};
use crate::publish::mend;
use crate::status::Polls;
use crate::tree::{pending, stored, third_parties};

/// How often the inbox is looked at, and new findings are published during a long poll.
pub(super) const TICK: Duration = Duration::from_secs(1);

/// The most work that a kill takes back. The first commits of a poll come sooner, so that even a process that keeps being
/// killed gets on.
const MAX_UNCOMMITTED: Duration = Duration::from_secs(16);

impl Monitor {
    /// `longest_wait` is the longest that it waits at a time for a log that limits its rate.
    pub(super) async fn poll(&self, longest_wait: Duration) -> Result<()> {
        self.take_commands()?;
        self.wants_poll.store(false, Ordering::Relaxed);
        let batching = self.writer.store.batch();
        self.writer
            .write(|tx| mend(tx, &self.config.public_folder()))?;
        if !self.is_retired() {
            self.pace.begin_poll(longest_wait);
            self.read_and_judge().await?;
            if !self.wants_poll.load(Ordering::Relaxed)
                && self.has_unread_submission.swap(false, Ordering::Relaxed)
            {
                self.take_commands()?;
            }
        }
        // A note that waits to be compared may be the only evidence of a fork.
        if !self.writer.write(|tx| pending::origins(tx.db))?.is_empty() {
            self.writer.store.sync()?;
        }
        self.writer.store.commit()?;
        drop(batching);
        self.writer.store.rest()?;
        self.alive.notify_one();
        Ok(())
    }

    async fn read_and_judge(&self) -> Result<()> {
        let measured = self
            .last_poll_began
            .lock()
            .replace(Instant::now())
            .map(|began| began.elapsed());
        let clock = self.writer.write(|tx| {
            let last: WindowClock = tx.db.fact(CLOCK)?.unwrap_or_default();
            let clock = last.next(self.writer.wall_clock.since_epoch(), measured);
            tx.db.set_fact(CLOCK, &clock).map(|()| clock)
        })?;
        let poll = Poll::new(&self.writer, clock, &self.live.progress);
        poll.write(|tx| self.put_pins_in_force(tx))?;
        let mut watchdog = poll.write(|tx| Watchdog::load(tx, self.config.progress_timeout))?;
        self.live.progress.begin();
        let outcome = self
            .with_chores(watchdog.guard(&poll, &self.pace, self.source.kind().read(&poll)))
            .await;
        self.live.progress.end();
        outcome.unwrap_or_else(|error| poll.unfinished(format!("{error:#}")));
        // The log stays checked even if what follows its reading fails.
        let mut is_checked = false;
        if let Source::Tree(kind) = &self.source {
            if kind.waits_on_others() {
                is_checked = poll.has_read_everything();
                self.conclude(&poll, false)?;
                self.publish(match is_checked {
                    true => Occasion::ReadEverything,
                    false => Occasion::Other,
                })?;
            }
            let consulting = async {
                kind.consult(&poll).await?;
                poll.write(third_parties::forget_unasked)
            };
            let outcome = self
                .with_chores(watchdog.guard(&poll, &self.pace, consulting))
                .await;
            outcome.unwrap_or_else(|error| poll.unfinished(format!("{error:#}")));
        }
        poll.write(|tx| watchdog.settle(tx))?;
        self.conclude(&poll, true)?;
        self.publish(match is_checked || poll.has_read_everything() {
            true => Occasion::FinishedPoll,
            false => Occasion::Other,
        })
    }

    /// Has the store judged again if today's pins and rules are not those that it was judged by. Only a poll does this, so
    /// no flag can alter a final statement.
    fn put_pins_in_force(&self, tx: &Transaction<'_>) -> Result<()> {
        let kind = self.source.kind();
        let rules = kind.rules();
        let Some(change) = kind.pins().with("rule", &rules).put_in_force(tx.db, PINS)? else {
            return Ok(());
        };
        tx.db.set_fact(RULES, &rules)?;
        kind.judge_again(tx, &change)?;
        tx.findings.end_those_of_other_rules(&rules)
    }

    /// Keeps findings, commands and the watch for a stall moving while `work` takes its time.
    pub(super) async fn with_chores(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let chores = async {
            let mut last_heartbeat = Instant::now();
            let mut last_commit = Instant::now();
            let mut commit_after = TICK;
            let mut ticks = tokio::time::interval_at(Instant::now() + TICK, TICK);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                self.take_commands()?;
                ensure!(!self.is_retired(), "the log was retired during this poll");
                // The time before this process began is no sign of a stall: it may be run from a timer.
                if self.opened.elapsed() > stall::STALL_TIME {
                    let polls = &self.live.status().polls;
                    self.writer
                        .write(|tx| stall::report(tx, polls, self.config.every))?;
                }
                self.publish_news()?;
                self.show_progress()?;
                if last_commit.elapsed() >= commit_after {
                    self.writer.store.commit()?;
                    last_commit = Instant::now();
                    commit_after = MAX_UNCOMMITTED.min(2 * commit_after);
                }
                if last_heartbeat.elapsed() >= self.config.every {
                    self.alive.notify_one();
                    last_heartbeat = Instant::now();
                }
            }
        };
        tokio::select! {
            outcome = work => outcome,
            failure = chores => failure,
        }
    }

    /// Lets `onlooker status` follow a catch-up.
    fn show_progress(&self) -> Result<()> {
        let status = self.live.status();
        if status.read_size == self.live.status.read().read_size {
            return Ok(());
        }
        self.amend_status(status)
    }

    /// Stores what `poll` has found. It is counted once it `is_over`.
    fn conclude(&self, poll: &Poll<'_>, is_over: bool) -> Result<()> {
        let finished = poll.has_read_everything();
        poll.write(|tx| {
            let mut polls: Polls = tx.db.fact(POLLS)?.unwrap_or_default();
            polls.polled_at = Some(tx.now);
            polls.problems = poll.problems();
            if finished {
                polls.checked_at = Some(tx.clock.started());
                stored::vouch(tx)?;
                tx.findings
                    .withdraw_unconfirmed(&self.source.kind().rules())?;
            }
            if finished && is_over {
                tx.findings.end_all_unseen()?;
            }
            if is_over {
                *(if finished {
                    &mut polls.finished
                } else {
                    &mut polls.unfinished
                }) += 1;
                polls.unfinished_in_a_row = if finished {
                    0
                } else {
                    polls.unfinished_in_a_row.saturating_add(1)
                };
                if !self.is_retired() {
                    stall::report(tx, &polls, self.config.every)?;
                }
            }
            tx.db.set_fact(CLOCK, &poll.clock())?;
            tx.db.set_fact(POLLS, &polls)
        })
    }
}
