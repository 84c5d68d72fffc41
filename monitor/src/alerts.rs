//! What the operator is told: each finding, and that the monitor cannot keep up or can again.

use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::documents::report::utc;
use onlooker_evidence::documents::statement::{Finding, Standing};
use onlooker_host::alert::{Alert, Alerter, Severity, outbox};
use onlooker_host::time::now;
use onlooker_tlog::Hash;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Notify;

use crate::ledger::Ledger;
use crate::status::{Polls, PublishFailure};

/// A stall is this many unfinished polls in a row, or no finished one for this many intervals and at least `STALL_TIME`.
const STALL_POLLS: u32 = 3;
pub const STALL_TIME: Duration = Duration::from_secs(15 * 60);
const STALLED_SINCE: &str = "stalled since";

pub struct Alerts {
    origin: String,
    pub alerter: Alerter,
    pub wake: Notify,
    /// The id of the last failure that was delivered.
    failure_told: Mutex<String>,
}

impl Alerts {
    pub fn new(origin: &str, alerter: Alerter) -> Self {
        Self {
            origin: origin.into(),
            alerter,
            wake: Notify::new(),
            failure_told: Mutex::default(),
        }
    }

    /// For when the disk fails, and the outbox with it. It is delivered once after each poll that got through.
    pub async fn about_failure(&self, error: &anyhow::Error, polled_at: Option<u64>) {
        let id = format!("failure-{}", polled_at.unwrap_or(0));
        let alert = self.alert(
            id.clone(),
            Severity::Critical,
            "monitor failure",
            format!("{error:#}"),
        );
        if *self.failure_told.lock() != id && self.alerter.deliver(&alert).await.is_ok() {
            *self.failure_told.lock() = id;
        }
    }

    pub fn about_finding(&self, db: &Connection, finding: &Finding) -> Result<()> {
        let Finding {
            id,
            rule,
            detail,
            first_seen,
            ..
        } = finding;
        let (severity, outlook) = match (finding.standing, finding.conflict_at) {
            (Standing::Warning, Some(due)) => (
                Severity::Warning,
                format!("a conflict from {} if it lasts", utc(due)),
            ),
            (Standing::Warning, None) => (Severity::Warning, "a warning".into()),
            _ => (
                Severity::Critical,
                "a conflict, which fails every bundle of this log".into(),
            ),
        };
        self.raise(
            db,
            format!("{id}-{first_seen}-{severity}"),
            severity,
            rule,
            format!("{detail} (finding {id}: {outlook})"),
        )
    }

    /// Tells of a stall once, and of its end.
    pub fn about_progress(
        &self,
        ledger: &Ledger<'_>,
        polls: &Polls,
        every: Duration,
    ) -> Result<()> {
        let checked_at = polls.checked_at.unwrap_or(polls.watched_since);
        let is_behind =
            now().saturating_sub(checked_at) > STALL_TIME.max(every * STALL_POLLS).as_secs();
        let stalled = is_behind || polls.unfinished_in_a_row >= STALL_POLLS;
        let since: Option<u64> = ledger.fact(STALLED_SINCE)?.flatten();
        let (severity, summary) = match (stalled, since) {
            (true, None) => {
                let cause = polls
                    .problems
                    .first()
                    .map_or("it is still catching up", String::as_str);
                (
                    Severity::Warning,
                    format!(
                        "the log has not been checked whole since {}: {cause}",
                        utc(checked_at)
                    ),
                )
            }
            (false, Some(_)) => (Severity::Info, "the monitor has caught up again".into()),
            _ => return Ok(()),
        };
        ledger.set_fact(STALLED_SINCE, &stalled.then(now))?;
        ledger.has_news.set(true);
        self.raise(
            ledger.db,
            format!("progress-{}-{severity}", polls.finished + polls.unfinished),
            severity,
            "monitor progress",
            summary,
        )
    }

    /// Tells that copies to `--publish` have begun to fail, or that they work again. `episode` counts such changes.
    pub fn about_publishing(
        &self,
        db: &Connection,
        episode: u64,
        failure: Option<&PublishFailure>,
    ) -> Result<()> {
        let (severity, summary) = match failure {
            Some(failure) => (
                Severity::Warning,
                format!("the published copy is out of date: {}", failure.problem),
            ),
            None => (
                Severity::Info,
                "the published copy is up to date again".into(),
            ),
        };
        self.raise(
            db,
            format!("publishing-{episode}"),
            severity,
            "publishing",
            summary,
        )
    }

    fn alert(&self, id: String, severity: Severity, kind: &str, summary: String) -> Alert {
        // Receivers tell alerts apart by id, and several logs may share one receiver.
        let id = format!("{}-{id}", hex::encode(&Hash::of(&self.origin).0[..4]));
        Alert {
            id,
            severity,
            kind: kind.into(),
            origin: self.origin.clone(),
            summary,
            time: now(),
        }
    }

    fn raise(
        &self,
        db: &Connection,
        id: String,
        severity: Severity,
        kind: &str,
        summary: String,
    ) -> Result<()> {
        let alert = self.alert(id, severity, kind, summary);
        let line = format!("{}: {kind}: {}", alert.origin, alert.summary);
        match severity {
            Severity::Critical => tracing::error!("{line}"),
            Severity::Warning => tracing::warn!("{line}"),
            Severity::Info => tracing::info!("{line}"),
        }
        if self.alerter.is_configured() {
            outbox::push(db, &alert)?;
        }
        Ok(())
    }
}
