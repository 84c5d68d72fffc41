//! One poll, from the operator's waiting orders to the publication of its result.

use std::time::Duration;

use anyhow::{Result, ensure};
use onlooker_host::time::now;
use tokio::time::{Instant, MissedTickBehavior};

use super::patience::Patience;
use super::{Monitor, POLLS, TICK};
use crate::alerts::STALL_TIME;
use crate::clock::Clock;
use crate::poll::Poll;
use crate::status::Polls;
use crate::tree::stored;

const CLOCK: &str = "clock";

impl Monitor {
    /// Gives how long the log asked to be left alone.
    pub(super) async fn poll(&self) -> Result<Duration> {
        self.take_orders()?;
        if self.is_retired() {
            self.alive.notify_one();
            return Ok(Duration::ZERO);
        }
        let clock = self.write(|ledger| {
            let clock = ledger.fact::<Clock>(CLOCK)?.unwrap_or_default().next();
            ledger.set_fact(CLOCK, &clock).map(|()| clock)
        })?;
        let poll = Poll::new(&self.state.store, clock, &self.progress);
        let mut patience =
            poll.write(|ledger| Patience::load(ledger, self.options.progress_timeout))?;
        self.progress.begin();
        let outcome = self
            .attend(patience.allow(&poll, self.source.poll(&poll)))
            .await;
        self.progress.end();
        outcome.unwrap_or_else(|error| poll.unfinished(format!("{error:#}")));
        if self.source.waits_on_others() {
            self.conclude(&poll, false)?;
        }
        let outcome = self
            .attend(patience.allow(&poll, self.source.consult(&poll)))
            .await;
        outcome.unwrap_or_else(|error| poll.unfinished(format!("{error:#}")));
        poll.write(|ledger| patience.settle(ledger))?;
        self.conclude(&poll, true)?;
        self.state.store.rest()?;
        self.alive.notify_one();
        Ok(poll.retry_after())
    }

    /// Keeps findings, orders and the watch for a stall moving while `work` takes its time.
    pub(super) async fn attend(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let chores = async {
            let (mut ticks, mut beaten) = (
                tokio::time::interval_at(Instant::now() + TICK, TICK),
                Instant::now(),
            );
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                self.take_orders()?;
                ensure!(!self.is_retired(), "the log was retired during this poll");
                // The time before this process began is no sign of a stall: it may be run from a timer.
                if self.opened.elapsed() > STALL_TIME {
                    let polls = &self.latest().status.polls;
                    self.write(|ledger| {
                        ledger
                            .alerts
                            .about_progress(ledger, polls, self.options.every)
                    })?;
                }
                self.publish_news()?;
                self.show_progress()?;
                if beaten.elapsed() >= self.options.every {
                    self.alive.notify_one();
                    beaten = Instant::now();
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
        let status = self.status();
        if status.read_size == self.latest().status.read_size {
            return Ok(());
        }
        self.amend_status(status)
    }

    /// Publishes what `poll` has found. It is counted once it `is_over`.
    fn conclude(&self, poll: &Poll<'_>, is_over: bool) -> Result<()> {
        let finished = poll.has_read_everything();
        poll.write(|ledger| {
            let mut polls: Polls = ledger.fact(POLLS)?.unwrap_or_default();
            (polls.polled_at, polls.problems) = (Some(now()), poll.problems());
            if finished {
                polls.checked_at = Some(ledger.clock.started());
                stored::vouch(ledger)?;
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
                    ledger
                        .alerts
                        .about_progress(ledger, &polls, self.options.every)?;
                }
            }
            ledger.set_fact(CLOCK, &poll.clock())?;
            ledger.set_fact(POLLS, &polls)
        })?;
        self.publish(finished)
    }
}
