//! One watched log: its state, and what it last published.

mod copying;
mod orders;
mod patience;
mod polling;
mod publish;
mod schedule;
mod turns;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::documents::report;
use onlooker_evidence::documents::statement::Statement;
use onlooker_host::alert::Alerter;
use onlooker_host::client::Client;
use onlooker_host::time::now;
use onlooker_tlog::VerifierKey;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

pub(crate) use self::publish::Published;
use crate::alerts::Alerts;
use crate::clock::Clock;
use crate::copy::Copier;
use crate::inbox;
use crate::ledger::Ledger;
use crate::options::Options;
use crate::progress::Progress;
use crate::public;
use crate::reports::{self, SizedError};
use crate::source::{self, Source};
use crate::state::State;
use crate::status::{Polls, Status};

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
            let polls = ledger.fact(POLLS)?.unwrap_or_else(|| Polls {
                watched_since: now(),
                ..Polls::default()
            });
            ledger.set_fact(POLLS, &polls)
        })?;
        let last_report =
            public::read(&options.state.join(public::FOLDER), report::FILE_NAME)?.map(Into::into);
        // A crash may have come between a finding and its publication.
        let published = watch::Sender::new(
            publish::publish(&options, source.as_ref(), &state, false, last_report)?.into(),
        );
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
        crate::state::check_key(options)?;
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
        reports::sized(
            &self.statement(),
            &self.public_folder(),
            &self.state.signer,
            size,
        )
    }

    pub(crate) fn latest(&self) -> Arc<Published> {
        Arc::clone(&self.published.borrow())
    }

    fn write<T>(&self, work: impl FnOnce(&Ledger<'_>) -> Result<T>) -> Result<T> {
        self.state.store.write(Clock::default(), work)
    }

    /// `finished` says that a poll has just read everything.
    fn publish(&self, finished: bool) -> Result<()> {
        let last_report = self.latest().report_json.clone();
        let published = publish::publish(
            &self.options,
            self.source.as_ref(),
            &self.state,
            finished,
            last_report,
        )?;
        self.published.send_replace(published.into());
        Ok(())
    }

    fn publish_news(&self) -> Result<()> {
        if self.state.store.take_news() {
            self.publish(false)
        } else {
            Ok(())
        }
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
}
