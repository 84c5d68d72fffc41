//! What the operator is told. An alert is stored in the same transaction as its cause.

use anyhow::Result;
use onlooker_evidence::documents::report::utc;
use onlooker_evidence::documents::statement::{Finding, Standing};
use onlooker_host::alert::{Alert, Alerter, Severity, outbox};
use onlooker_tlog::Hash;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::store::Db;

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
    pub async fn about_failure(&self, error: &anyhow::Error, polled_at: Option<u64>, now: u64) {
        let id = format!("failure-{}", polled_at.unwrap_or(0));
        let alert = self.alert(
            id.clone(),
            Severity::Critical,
            "monitor failure",
            format!("{error:#}"),
            now,
        );
        if *self.failure_told.lock() != id && self.alerter.deliver(&alert).await.is_ok() {
            *self.failure_told.lock() = id;
        }
    }

    pub(super) fn about_finding(
        &self,
        db: Db<'_>,
        finding: &Finding,
        poll: u64,
        now: u64,
    ) -> Result<()> {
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
            format!("{id}-{first_seen}-{poll}-{severity}"),
            severity,
            rule,
            format!("{detail} (finding {id}: {outlook})"),
            now,
        )
    }

    fn alert(
        &self,
        id: String,
        severity: Severity,
        kind: &str,
        summary: String,
        time: u64,
    ) -> Alert {
        // Receivers tell alerts apart by id, and several logs may share one receiver.
        let id = format!("{}-{id}", hex::encode(&Hash::of(&self.origin).0[..4]));
        Alert {
            id,
            severity,
            kind: kind.into(),
            origin: self.origin.clone(),
            summary,
            time,
        }
    }

    pub(super) fn raise(
        &self,
        db: Db<'_>,
        id: String,
        severity: Severity,
        kind: &str,
        summary: String,
        now: u64,
    ) -> Result<()> {
        let alert = self.alert(id, severity, kind, summary, now);
        let line = format!("{}: {kind}: {}", alert.origin, alert.summary);
        match severity {
            Severity::Critical => tracing::error!("{line}"),
            Severity::Warning => tracing::warn!("{line}"),
            Severity::Info => tracing::info!("{line}"),
        }
        if self.alerter.is_configured() {
            outbox::push(db.0, &alert)?;
        }
        Ok(())
    }
}
