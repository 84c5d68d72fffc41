//! When the public folder is copied to `--publish`, and when the operator hears that it fails.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use onlooker_host::alert::Severity;
use onlooker_host::time::Backoff;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::Monitor;
use super::facts::{PUBLISH_EPISODE, PUBLISH_FAILURE};
use crate::publish::Copier;
use crate::status::{PublishFailure, Status};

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
        let mut news = self.live.signed.subscribe();
        let mut backoff = BACKOFF;
        let mut failing_since = None;
        loop {
            news.mark_unchanged();
            let outcome = self.copy(copier).await;
            if outcome.is_ok() {
                self.record(&outcome);
                backoff.reset();
                failing_since = None;
                let _ = news.changed().await;
                continue;
            }
            if failing_since.get_or_insert_with(Instant::now).elapsed()
                >= ALERT_AFTER.min(self.config.every)
            {
                self.record(&outcome);
            }
            tokio::time::sleep(backoff.pause()).await;
        }
    }

    /// In a task of its own, so that it and the poll cannot block each other.
    async fn copy(&self, copier: &Arc<Copier>) -> Result<()> {
        let copier = copier.clone();
        let signed = self.live.signed();
        let vkey = self.vkey().clone();
        let outcome =
            AbortOnDropHandle::new(tokio::spawn(
                async move { copier.copy(&signed, &vkey).await },
            ))
            .await?;
        outcome.inspect_err(|error| tracing::warn!("{}: {error:#}", self.origin()))
    }

    fn record(&self, outcome: &Result<()>) {
        let status = self.live.status();
        if outcome.is_err() == status.publish_failure.is_some() {
            return;
        }
        let failure = outcome.as_ref().err().map(|error| PublishFailure {
            since: self.writer.wall_clock.now(),
            problem: format!("{error:#}"),
        });
        let stored = self.writer.write(|tx| {
            let episode = tx.db.fact(PUBLISH_EPISODE)?.unwrap_or(0) + 1;
            tx.db.set_fact(PUBLISH_EPISODE, &episode)?;
            tx.db.set_fact(PUBLISH_FAILURE, &failure)?;
            let (severity, summary) = match &failure {
                Some(failure) => (
                    Severity::Warning,
                    format!("the published copy is out of date: {}", failure.problem),
                ),
                None => (
                    Severity::Info,
                    "the published copy is up to date again".into(),
                ),
            };
            tx.findings.alert(
                format!("publishing-{episode}"),
                severity,
                "publishing",
                summary,
            )
        });
        if let Err(error) = stored.and_then(|()| {
            self.amend_status(Status {
                publish_failure: failure,
                ..status
            })
        }) {
            tracing::error!("{}: {error:#}", self.origin());
        }
    }
}
