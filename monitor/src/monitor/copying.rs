//! When the public folder is copied to `--publish`, and when the operator hears that it fails.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use onlooker_host::time::{Backoff, now};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::Monitor;
use crate::copy::Copier;
use crate::status::{PublishFailure, Status};

pub(super) const PUBLISH_FAILURE: &str = "publish failure";
const EPISODE: &str = "publish episode";
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
/// Failures are alerted once they have lasted this long, or one poll interval if that is less.
const ALERT_AFTER: Duration = Duration::from_secs(60);

impl Monitor {
    /// Says whether the copy, if one is asked for, is up to date.
    pub(super) async fn copy_once(&self) -> bool {
        let Some(copier) = &self.copier else {
            return true;
        };
        let outcome = self.copy(copier).await;
        self.record(&outcome);
        outcome.is_ok()
    }

    /// Copies each new statement, skipping those that come while a copy is under way.
    pub(super) async fn keep_copying(&self) {
        let Some(copier) = &self.copier else { return };
        let (mut news, mut backoff, mut failing_since) =
            (self.published.subscribe(), BACKOFF, None);
        loop {
            news.mark_unchanged();
            let outcome = self.copy(copier).await;
            if outcome.is_ok() {
                self.record(&outcome);
                (backoff, failing_since) = (BACKOFF, None);
                let _ = news.changed().await;
                continue;
            }
            if failing_since.get_or_insert_with(Instant::now).elapsed()
                >= ALERT_AFTER.min(self.options.every)
            {
                self.record(&outcome);
            }
            tokio::time::sleep(backoff.pause()).await;
        }
    }

    /// In a task of its own, so that it and the poll cannot block each other.
    async fn copy(&self, copier: &Arc<Copier>) -> Result<()> {
        let (copier, published) = (copier.clone(), self.latest());
        let outcome =
            AbortOnDropHandle::new(tokio::spawn(async move { copier.copy(&published).await }))
                .await?;
        outcome.inspect_err(|error| tracing::warn!("{}: {error:#}", self.source.origin()))
    }

    fn record(&self, outcome: &Result<()>) {
        let status = self.status();
        if outcome.is_err() == status.publish_failure.is_some() {
            return;
        }
        let failure = outcome.as_ref().err().map(|error| PublishFailure {
            since: now(),
            problem: format!("{error:#}"),
        });
        let stored = self.write(|ledger| {
            let episode = ledger.fact(EPISODE)?.unwrap_or(0) + 1;
            ledger.set_fact(EPISODE, &episode)?;
            ledger.set_fact(PUBLISH_FAILURE, &failure)?;
            ledger
                .alerts
                .about_publishing(ledger.db, episode, failure.as_ref())
        });
        let synced = stored.and_then(|()| self.state.store.sync());
        self.state.store.alerts.wake.notify_one();
        if let Err(error) = synced.and_then(|()| {
            self.amend_status(Status {
                publish_failure: failure,
                ..status
            })
        }) {
            tracing::error!("{}: {error:#}", self.source.origin());
        }
    }
}
