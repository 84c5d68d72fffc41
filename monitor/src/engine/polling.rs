//! One poll, from the operator's waiting commands to the publication of its result.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, MissedTickBehavior};

use super::facts::{CLOCK, POLLS};
use super::watchdog::Watchdog;
use super::{Monitor, stall};
use crate::findings::WindowClock;
use crate::kinds::Source;
use crate::poll::Poll;
use crate::status::Polls;
use crate::tree::stored;

/// How often the inbox is looked at, and new findings are published during a long poll.
pub(super) const TICK: Duration = Duration::from_secs(1);

impl Monitor {
    /// Gives how long the log asked to be left alone.
    pub(super) async fn poll(&self) -> Result<Duration> {
        self.take_commands()?;
        if self.is_retired() {
            self.alive.notify_one();
            return Ok(Duration::ZERO);
        }
        let clock = self.writer.write(|tx| {
            let clock = tx
                .db
                .fact::<WindowClock>(CLOCK)?
                .unwrap_or_default()
                .next(self.writer.wall_clock.since_epoch());
            tx.db.set_fact(CLOCK, &clock).map(|()| clock)
        })?;
        let poll = Poll::new(&self.writer, clock, &self.live.progress);
        let mut watchdog = poll.write(|tx| Watchdog::load(tx, self.config.progress_timeout))?;
        self.live.progress.begin();
        let outcome = self
            .with_chores(watchdog.guard(&poll, self.source.kind().read(&poll)))
            .await;
        self.live.progress.end();
        outcome.unwrap_or_else(|error| poll.unfinished(format!("{error:#}")));
        if let Source::Tree(kind) = &self.source {
            if kind.waits_on_others() {
                self.conclude(&poll, false)?;
            }
            let outcome = self
                .with_chores(watchdog.guard(&poll, kind.consult(&poll)))
                .await;
            outcome.unwrap_or_else(|error| poll.unfinished(format!("{error:#}")));
        }
        poll.write(|tx| watchdog.settle(tx))?;
        self.conclude(&poll, true)?;
        self.writer.store.rest()?;
        self.alive.notify_one();
        Ok(poll.retry_after())
    }

    /// Keeps findings, commands and the watch for a stall moving while `work` takes its time.
    pub(super) async fn with_chores(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let chores = async {
            let mut last_heartbeat = Instant::now();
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

    /// Publishes what `poll` has found. It is counted once it `is_over`.
    fn conclude(&self, poll: &Poll<'_>, is_over: bool) -> Result<()> {
        let finished = poll.has_read_everything();
        poll.write(|tx| {
            let mut polls: Polls = tx.db.fact(POLLS)?.unwrap_or_default();
            polls.polled_at = Some(tx.now);
            polls.problems = poll.problems();
            if finished {
                polls.checked_at = Some(tx.clock.started());
                stored::vouch(tx)?;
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
        })?;
        self.publish(finished)
    }
}
