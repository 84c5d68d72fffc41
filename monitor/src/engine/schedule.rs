//! When a monitor polls: once, or again and again until it is stopped.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::join;
use onlooker_evidence::documents::statement::Standing;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::polling::TICK;
use super::{Monitor, slots};
use crate::poll::Writer;
use crate::status::Status;

/// How often the alerts of a single poll are delivered while it lasts.
const DELIVER_EVERY: Duration = Duration::from_secs(5);
/// A single poll does not wait out a longer `Retry-After`, but leaves the rest to the next run.
const LONGEST_WAIT_ONCE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Clean,
    /// There is a conflict, old or new, whether or not the poll finished.
    Conflicts,
    /// No conflict, but something could not be checked, or copied to `--publish`.
    Unfinished,
}

impl Monitor {
    /// Polls once, copies the result, and tries to deliver the alerts that wait. `stop` leaves the poll unfinished.
    pub async fn once(&self, stop: &CancellationToken) -> Result<Outcome> {
        let alerter = &self.writer.alerts.alerter;
        let is_over = CancellationToken::new();
        let polling = self.poll(LONGEST_WAIT_ONCE).inspect(|_| is_over.cancel());
        let delivering = async {
            // A delivery is not cut off by the poll's end, as it would then be made twice.
            while is_over
                .run_until_cancelled(tokio::time::sleep(DELIVER_EVERY))
                .await
                .is_some()
            {
                alerter
                    .flush(&self.writer.store)
                    .await
                    .unwrap_or_else(|error| tracing::warn!("{error:#}"));
            }
        };
        let polled = stop
            .run_until_cancelled(join(polling, delivering))
            .await
            .map(|(polled, ())| polled)
            .transpose();
        let polled = match polled.and_then(|polled| self.publish_news().map(|()| polled)) {
            Ok(polled) => polled,
            Err(error) => {
                self.report_failure(&error).await;
                None
            }
        };
        let copied = stop.run_until_cancelled(self.copy_once()).await == Some(true);
        if polled.is_some() {
            self.log_result(None);
            let (delivered, ()) =
                tokio::join!(alerter.flush(&self.writer.store), alerter.heartbeat());
            delivered.unwrap_or_else(|error| tracing::warn!("{error:#}; the next run tries again"));
        }
        let Status {
            statement, polls, ..
        } = self.live.status();
        Ok(
            match statement.findings_that_are(Standing::Conflict).next() {
                Some(_) => Outcome::Conflicts,
                None if polled.is_some()
                    && copied
                    && (polls.problems.is_empty() || statement.end.is_some()) =>
                {
                    Outcome::Clean
                }
                None => Outcome::Unfinished,
            },
        )
    }

    /// Polls until `stop`. Trouble with the log or the disk is logged and tried again.
    pub async fn run(&self, stop: CancellationToken) {
        let Writer { store, alerts, .. } = &self.writer;
        let polling = async {
            let mut before: Option<Status> = None;
            loop {
                let next_poll = Instant::now() + self.config.every;
                match slots::in_a_slot(self.poll(Duration::MAX)).await {
                    Ok(()) => {
                        self.log_result(before.replace(self.live.status()).as_ref());
                        if let Err(error) = self
                            .with_chores(tokio::time::sleep(self.pace.held_back()).map(Ok))
                            .await
                        {
                            tracing::warn!("{}: {error:#}", self.origin());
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
                alerts.alerter.heartbeat().await;
            }
        };
        let alerting = alerts.alerter.run(store, &alerts.wake, stop.clone());
        let copying = stop.run_until_cancelled(self.keep_copying());
        tokio::join!(
            stop.run_until_cancelled(polling),
            stop.run_until_cancelled(beating),
            copying,
            alerting
        );
        self.live.progress.end();
        if let Err(error) = self.publish_news().and_then(|()| store.sync()) {
            tracing::error!("{}: {error:#}", self.origin());
        }
    }

    async fn report_failure(&self, error: &anyhow::Error) {
        tracing::error!("{}: {error:#}", self.origin());
        let polled_at = self.live.status().polls.polled_at;
        self.writer
            .alerts
            .about_failure(error, polled_at, self.writer.wall_clock.now())
            .await;
    }

    /// Ends early when a command asks for a poll.
    async fn rest_until(&self, next_poll: Instant) {
        while Instant::now() < next_poll && !self.wants_poll.load(Ordering::Relaxed) {
            tokio::time::sleep_until(next_poll.min(Instant::now() + TICK)).await;
            if let Err(error) = self.take_commands() {
                tracing::error!("{}: {error:#}", self.origin());
            }
        }
    }

    /// Says nothing of a poll that changed nothing, as a thousand idle logs should not fill the journal.
    fn log_result(&self, before: Option<&Status>) {
        let status = &self.live.status();
        let Status {
            statement, polls, ..
        } = status;
        let checked = status.followed_size();
        polls
            .problems
            .iter()
            .for_each(|problem| tracing::warn!("not checked: {problem}"));
        let is_news = before.is_none_or(|before| {
            before.followed_size() != checked || !before.polls.problems.is_empty()
        });
        if polls.problems.is_empty() && is_news {
            let count = |standing| statement.findings_that_are(standing).count();
            let conflicts = count(Standing::Conflict);
            let warnings = count(Standing::Warning);
            let size = if statement.trees.is_empty() {
                String::new()
            } else {
                format!(" to size {checked}")
            };
            tracing::info!(
                "{} is checked{size}: {conflicts} conflict(s), {warnings} warning(s)",
                statement.origin
            );
        }
    }
}
