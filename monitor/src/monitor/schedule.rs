//! When a monitor polls: once, or again and again until it is stopped.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::join;
use onlooker_evidence::documents::statement::Standing;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Monitor, Outcome, Published, TICK, turns};
use crate::status::Status;

/// How often the alerts of a single poll are delivered while it lasts.
const DELIVER_EVERY: Duration = Duration::from_secs(5);

impl Monitor {
    /// Polls once, copies the result, and tries to deliver the alerts that wait. `stop` leaves the poll unfinished.
    pub async fn once(&self, stop: &CancellationToken) -> Result<Outcome> {
        let (alerter, is_over) = (&self.state.store.alerts.alerter, CancellationToken::new());
        let polling = self.poll().inspect(|_| is_over.cancel());
        let delivering = async {
            // A delivery is not cut off by the poll's end, as it would then be made twice.
            while is_over
                .run_until_cancelled(tokio::time::sleep(DELIVER_EVERY))
                .await
                .is_some()
            {
                alerter
                    .flush(&self.state.store)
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
                tokio::join!(alerter.flush(&self.state.store), alerter.heartbeat());
            delivered.unwrap_or_else(|error| tracing::warn!("{error:#}; the next run tries again"));
        }
        let Status {
            statement, polls, ..
        } = self.status();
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
        let store = &self.state.store;
        let polling = async {
            let mut before: Option<Arc<Published>> = None;
            loop {
                let next_poll = Instant::now() + self.options.every;
                match turns::in_turn(self.poll()).await {
                    Ok(held_back) => {
                        self.log_result(
                            before
                                .replace(self.latest())
                                .as_ref()
                                .map(|before| &before.status),
                        );
                        if let Err(error) = self.attend(tokio::time::sleep(held_back).map(Ok)).await
                        {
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
        let alerting = store
            .alerts
            .alerter
            .run(store, &store.alerts.wake, stop.clone());
        let copying = stop.run_until_cancelled(self.keep_copying());
        tokio::join!(
            stop.run_until_cancelled(polling),
            stop.run_until_cancelled(beating),
            copying,
            alerting
        );
        self.progress.end();
        if let Err(error) = self.publish_news().and_then(|()| store.sync()) {
            tracing::error!("{}: {error:#}", self.source.origin());
        }
    }

    async fn report_failure(&self, error: &anyhow::Error) {
        tracing::error!("{}: {error:#}", self.source.origin());
        self.state
            .store
            .alerts
            .about_failure(error, self.latest().status.polls.polled_at)
            .await;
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

    /// Says nothing of a poll that changed nothing, as a thousand idle logs should not fill the journal.
    fn log_result(&self, before: Option<&Status>) {
        let Status {
            statement,
            read_size,
            polls,
            ..
        } = &self.latest().status;
        polls
            .problems
            .iter()
            .for_each(|problem| tracing::warn!("not checked: {problem}"));
        let is_news = before.is_none_or(|before| {
            before.read_size != *read_size || !before.polls.problems.is_empty()
        });
        if polls.problems.is_empty() && is_news {
            let count = |standing| statement.findings_that_are(standing).count();
            let (conflicts, warnings) = (count(Standing::Conflict), count(Standing::Warning));
            let size = if statement.trees.is_empty() {
                String::new()
            } else {
                format!(" to size {read_size}")
            };
            tracing::info!(
                "{} is checked{size}: {conflicts} conflict(s), {warnings} warning(s)",
                statement.origin
            );
        }
    }
}
