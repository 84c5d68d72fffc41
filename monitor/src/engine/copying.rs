//! When the public folder is copied to `--publish`, and when the operator hears that it fails.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use onlooker_host::alert::Severity;
use onlooker_host::time::Backoff;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::facts::{PUBLISH_EPISODE, PUBLISH_FAILURE};
use super::signing::Occasion;
use super::{Monitor, take_back};
use crate::publish::{Copier, Visit};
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

    async fn copy(&self, copier: &Arc<Copier>) -> Result<()> {
        let outcome = self
            .try_copy(copier)
            .await
            .with_context(|| copier.cannot_publish());
        outcome.inspect_err(|error| tracing::warn!("{}: {error:#}", self.origin()))
    }

    /// The two halves run in tasks of their own, so that they and the poll cannot block each other.
    async fn try_copy(&self, copier: &Arc<Copier>) -> Result<()> {
        let visiting = {
            let copier = copier.clone();
            let keys = self.vkeys.clone();
            async move { copier.visit(&keys).await }
        };
        let visit = AbortOnDropHandle::new(tokio::spawn(visiting)).await??;
        self.learn_from(&visit)?;
        let copier = copier.clone();
        let signed = self.live.signed();
        let vkey = self.vkey().clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            copier.copy(visit, &signed, &vkey).await
        }))
        .await?
    }

    /// The destination may have been out of reach when the monitor started.
    fn learn_from(&self, visit: &Visit) -> Result<()> {
        let Some(theirs) = &visit.statement else {
            return Ok(());
        };
        let has_learnt = self.writer.write(|tx| {
            if !take_back::is_of_this_log(tx, self.origin(), theirs)? {
                return Ok(false);
            }
            ensure!(
                !take_back::lacks_end(tx, theirs)?,
                "the statement that is there is final; restart the monitor to take it back"
            );
            take_back::findings(tx, self.origin(), theirs)
        })?;
        if has_learnt {
            self.publish(Occasion::Other)
        } else {
            Ok(())
        }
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
