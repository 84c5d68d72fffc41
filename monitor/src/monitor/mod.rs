//! One watched log: polling it, on a schedule or once, and carrying out the operator's orders.

mod copying;
mod publish;
mod turns;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use onlooker_evidence::statement::{End, Standing, Statement};
use onlooker_host::alert::Alerter;
use onlooker_host::client::Client;
use onlooker_host::time::now;
use onlooker_tlog::VerifierKey;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

pub(crate) use self::publish::Published;
use crate::alerts::{Alerts, STALL_TIME};
use crate::clock::Clock;
use crate::copy::Copier;
use crate::inbox::{self, Order};
use crate::ledger::Ledger;
use crate::options::Options;
use crate::poll::Poll;
use crate::progress::Progress;
use crate::public;
use crate::reports::{self, SizedError};
use crate::source::{self, Source};
use crate::state::State;
use crate::status::{Polls, Status};

const CLOCK: &str = "clock";
const POLLS: &str = "polls";
const END: &str = "end";
/// How often the inbox is looked at, and new findings are published during a long poll.
const TICK: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Clean,
    /// There is a conflict, old or new, whether or not the poll finished.
    Conflicts,
    /// No conflict, but something could not be checked, or copied to `--publish`.
    Unfinished,
}

pub struct Monitor {
    options: Options,
    source: Box<dyn Source>,
    state: State,
    progress: Progress,
    published: watch::Sender<Arc<Published>>,
    copier: Option<Arc<Copier>>,
    alive: Notify,
    opened: Instant,
}

impl Monitor {
    /// Takes the state folder until the monitor is dropped. It needs tokio's multi-threaded runtime.
    pub fn open(options: Options) -> Result<Self> {
        options.check_fit()?;
        let source = source::open(&options)?;
        let alerter = Alerter::new(&options.alerts, &Client::new(&options.client)?)?;
        let alerts = Alerts::new(source.origin(), alerter);
        let copier = Copier::new(&options)?.map(Arc::new);
        let state = State::open(&options, source.as_ref(), alerts)?;
        inbox::create(&options.state)?;
        state.store.write(Clock::default(), |ledger| {
            let polls = ledger.fact(POLLS)?.unwrap_or_else(|| Polls { watched_since: now(), ..Polls::default() });
            ledger.set_fact(POLLS, &polls)
        })?;
        // A crash may have come between a finding and its publication.
        let published = watch::Sender::new(publish::publish(&options, source.as_ref(), &state, false)?.into());
        Ok(Self {
            options,
            source,
            state,
            progress: Progress::default(),
            published,
            copier,
            alive: Notify::new(),
            opened: Instant::now(),
        })
    }

    /// Checks `options` and the files that they name, without touching the state folder.
    pub fn check(options: &Options) -> Result<()> {
        options.check_fit()?;
        options.listen.check()?;
        Copier::new(options)?;
        Alerter::new(&options.alerts, &Client::new(&options.client)?)?;
        source::open(options).map(drop)
    }

    /// Draws a bar on the terminal during a long catch-up.
    pub fn with_progress_bar(mut self) -> Self {
        self.progress.wanted = true;
        self
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn vkey(&self) -> &VerifierKey {
        self.state.signer.vkey()
    }

    pub fn public_folder(&self) -> PathBuf {
        self.options.state.join(public::FOLDER)
    }

    /// Like [`statement`](Self::statement) and [`sized_report`](Self::sized_report), it never waits for a poll.
    pub fn status(&self) -> Status {
        let mut status = self.latest().status.clone();
        if let Some((read, size)) = self.progress.get() {
            (status.read_size, status.log_size) = (read, size);
        }
        status
    }

    pub fn statement(&self) -> Arc<Statement> {
        Arc::clone(&self.latest().statement)
    }

    pub fn sized_report(&self, size: u64) -> Result<Vec<u8>, SizedError> {
        reports::sized(&self.statement(), &self.public_folder(), &self.state.signer, size)
    }

    pub(crate) fn latest(&self) -> Arc<Published> {
        Arc::clone(&self.published.borrow())
    }

    fn write<T>(&self, work: impl FnOnce(&Ledger<'_>) -> Result<T>) -> Result<T> {
        self.state.store.write(Clock::default(), work)
    }

    /// `finished` says that a poll has just read everything.
    fn publish(&self, finished: bool) -> Result<()> {
        let published = publish::publish(&self.options, self.source.as_ref(), &self.state, finished)?;
        self.published.send_replace(published.into());
        Ok(())
    }

    fn publish_news(&self) -> Result<()> {
        if self.state.store.take_news() { self.publish(false) } else { Ok(()) }
    }

    /// Lets `onlooker status` follow a catch-up.
    fn show_progress(&self) -> Result<()> {
        let status = self.status();
        if status.read_size == self.latest().status.read_size {
            return Ok(());
        }
        self.amend_status(status)
    }

    /// For what changes between two statements.
    fn amend_status(&self, status: Status) -> Result<()> {
        tokio::task::block_in_place(|| status.write(&self.options.state))?;
        self.published.send_if_modified(|published| {
            Arc::make_mut(published).status = status;
            false
        });
        Ok(())
    }

    /// Polls once, copies the result, and tries to deliver the alerts that wait. `stop` leaves the poll unfinished.
    pub async fn once(&self, stop: &CancellationToken) -> Result<Outcome> {
        let polled = stop.run_until_cancelled(self.poll()).await.transpose();
        let polled = match polled.and_then(|polled| self.publish_news().map(|()| polled)) {
            Ok(polled) => polled,
            Err(error) => {
                self.report_failure(&error).await;
                None
            }
        };
        let copied = stop.run_until_cancelled(self.copy_once()).await == Some(true);
        let alerter = &self.state.store.alerts.alerter;
        if polled.is_some() {
            self.log_result(None);
            let (delivered, ()) = tokio::join!(alerter.flush(&self.state.store), alerter.heartbeat());
            delivered.unwrap_or_else(|error| tracing::warn!("{error:#}; the next run tries again"));
        }
        let Status { statement, polls, .. } = self.status();
        Ok(match statement.findings_that_are(Standing::Conflict).next() {
            Some(_) => Outcome::Conflicts,
            None if polled.is_some() && copied && (polls.problems.is_empty() || statement.end.is_some()) => {
                Outcome::Clean
            }
            None => Outcome::Unfinished,
        })
    }

    /// Polls until `stop`. Trouble with the log or the disk is logged and tried again.
    pub async fn run(&self, stop: CancellationToken) {
        let store = &self.state.store;
        let polling = async {
            let mut before: Option<Arc<Published>> = None;
            loop {
                let next_poll = Instant::now() + self.options.every;
                match turns::in_turn(self.poll()).await {
                    Ok(held_back) => {
                        self.log_result(before.replace(self.latest()).as_ref().map(|before| &before.status));
                        if let Err(error) = self.attend(tokio::time::sleep(held_back).map(Ok)).await {
                            tracing::warn!("{}: {error:#}", self.source.origin());
                        }
                    }
                    Err(error) => self.report_failure(&error).await,
                }
                self.rest_until(next_poll).await;
            }
        };
        let beating = async {
            loop {
                self.alive.notified().await;
                store.alerts.alerter.heartbeat().await;
            }
        };
        let alerting = store.alerts.alerter.run(store, &store.alerts.wake, stop.clone());
        let copying = stop.run_until_cancelled(self.keep_copying());
        tokio::join!(stop.run_until_cancelled(polling), stop.run_until_cancelled(beating), copying, alerting);
        self.progress.end();
        if let Err(error) = self.publish_news().and_then(|()| store.sync()) {
            tracing::error!("{}: {error:#}", self.source.origin());
        }
    }

    async fn report_failure(&self, error: &anyhow::Error) {
        tracing::error!("{}: {error:#}", self.source.origin());
        self.state.store.alerts.about_failure(error, self.latest().status.polls.polled_at).await;
    }

    /// Ends early when an order brings a note to check.
    async fn rest_until(&self, next_poll: Instant) {
        while Instant::now() < next_poll {
            tokio::time::sleep_until(next_poll.min(Instant::now() + TICK)).await;
            match self.take_orders() {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) => tracing::error!("{}: {error:#}", self.source.origin()),
            }
        }
    }

    /// Gives how long the log asked to be left alone.
    async fn poll(&self) -> Result<Duration> {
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
        self.progress.begin();
        let outcome = self.attend(self.source.poll(&poll)).await;
        self.progress.end();
        outcome.unwrap_or_else(|error| poll.unfinished(format!("{error:#}")));
        if self.source.waits_on_others() {
            self.conclude(&poll, false)?;
        }
        self.attend(self.source.consult(&poll)).await.unwrap_or_else(|error| poll.unfinished(format!("{error:#}")));
        self.conclude(&poll, true)?;
        self.state.store.rest()?;
        self.alive.notify_one();
        Ok(poll.retry_after())
    }

    /// Keeps findings, orders and the watch for a stall moving while `work` takes its time.
    async fn attend(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let chores = async {
            let (mut ticks, mut beaten) = (tokio::time::interval_at(Instant::now() + TICK, TICK), Instant::now());
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                self.take_orders()?;
                ensure!(!self.is_retired(), "the log was retired during this poll");
                // The time before this process began is no sign of a stall: it may be run from a timer.
                if self.opened.elapsed() > STALL_TIME {
                    let polls = &self.latest().status.polls;
                    self.write(|ledger| ledger.alerts.about_progress(ledger, polls, self.options.every))?;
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

    /// Publishes what `poll` has found. It is counted once it `is_over`.
    fn conclude(&self, poll: &Poll<'_>, is_over: bool) -> Result<()> {
        let finished = poll.has_read_everything();
        poll.write(|ledger| {
            let mut polls: Polls = ledger.fact(POLLS)?.unwrap_or_default();
            (polls.polled_at, polls.problems) = (Some(now()), poll.problems());
            if finished {
                polls.checked_at = Some(ledger.clock.started());
                crate::tree::stored::vouch(ledger)?;
            }
            if is_over {
                *(if finished { &mut polls.finished } else { &mut polls.unfinished }) += 1;
                polls.unfinished_in_a_row = if finished { 0 } else { polls.unfinished_in_a_row.saturating_add(1) };
                if !self.is_retired() {
                    ledger.alerts.about_progress(ledger, &polls, self.options.every)?;
                }
            }
            ledger.set_fact(CLOCK, &poll.clock())?;
            ledger.set_fact(POLLS, &polls)
        })?;
        self.publish(finished)
    }

    /// Says nothing of a poll that changed nothing, as a thousand idle logs should not fill the journal.
    fn log_result(&self, before: Option<&Status>) {
        let Status { statement, read_size, polls, .. } = &self.latest().status;
        polls.problems.iter().for_each(|problem| tracing::warn!("not checked: {problem}"));
        let is_news = before.is_none_or(|before| before.read_size != *read_size || !before.polls.problems.is_empty());
        if polls.problems.is_empty() && is_news {
            let count = |standing| statement.findings_that_are(standing).count();
            let (conflicts, warnings) = (count(Standing::Conflict), count(Standing::Warning));
            let size = if statement.trees.is_empty() { String::new() } else { format!(" to size {read_size}") };
            tracing::info!("{} is checked{size}: {conflicts} conflict(s), {warnings} warning(s)", statement.origin);
        }
    }

    fn is_retired(&self) -> bool {
        self.latest().statement.end.is_some()
    }

    /// Says whether an order brought a note to check.
    fn take_orders(&self) -> Result<bool> {
        let mut brought_note = false;
        for received in inbox::waiting(&self.options.state) {
            let outcome = received.order().and_then(|order| {
                brought_note |= matches!(order, Order::Submit { .. });
                self.write(|ledger| self.carry_out(ledger, order))
            });
            self.publish(false)?;
            received.answer(outcome)?;
        }
        Ok(brought_note)
    }

    fn carry_out(&self, ledger: &Ledger<'_>, order: Order) -> Result<()> {
        match order {
            Order::Acknowledge { id, reason } => ledger.acknowledge(&id, reason.trim()),
            _ if self.is_retired() => anyhow::bail!("the log is retired"),
            Order::Retire { reason } => ledger.set_fact(END, &End { time: now(), reason: reason.trim().into() }),
            Order::Submit { notes } => notes.iter().try_for_each(|note| self.source.submit(ledger, note)),
        }
    }
}
