//! What the operator must be told of: proof of a fork, or a list that gives a known log another key.

use anyhow::Result;
use onlooker_host::alert::outbox::bit;
use onlooker_host::alert::{Alert, Channel, Outbox, Severity};
use onlooker_host::time;
use onlooker_tlog::{Checkpoint, Fork, Hash, VerifierKey};
use serde::{Deserialize, Serialize};

use crate::Witness;
use crate::log::{Log, Source, log_id};
use crate::store::{IncidentRow, Incidents, LogId, Store};

/// The first ones are kept for good: one proof is enough, and nothing that comes later can push it out.
const MOST_PER_LOG: u64 = 8;
/// Fewer, so that there is room left if the origin is listed or pinned later.
const MOST_PER_STRANGER: u64 = 4;
const MOST_KEY_CHANGES: u64 = 100;

#[derive(Serialize, Deserialize)]
struct Incident {
    alert: Alert,
    fork: Option<Fork>,
}

pub(crate) fn alert_of(row: &IncidentRow) -> Result<Alert> {
    Ok(serde_json::from_str::<Incident>(&row.record)?.alert)
}

/// Calls `visit` on each piece of evidence.
pub async fn each_fork(
    store: &dyn Store,
    which: Incidents,
    mut visit: impl FnMut(Fork) -> Result<()>,
) -> Result<()> {
    let mut after = None;
    while let page = store.incidents(which, after).await?
        && let Some(last) = page.last()
    {
        after = Some(last.id);
        for row in &page {
            serde_json::from_str::<Incident>(&row.record)?
                .fork
                .map_or(Ok(()), &mut visit)?;
        }
    }
    Ok(())
}

impl Witness {
    pub(crate) async fn keep_fork(
        &self,
        log: &Log,
        refused: &Checkpoint,
        fork: Fork,
    ) -> Result<()> {
        let size = refused.size;
        let held = log.size();
        let summary = format!(
            "the log signed a tree of size {size} that contradicts the one of size {held} that was cosigned. \
             `onlooker witness forks` exports the proof"
        );
        // Anyone can register a log and fork it, which must not wake the operator.
        let (severity, most, subject) = match self.is_stranger(log).await? {
            true => (
                Severity::Warning,
                MOST_PER_STRANGER,
                refused.text() + "by a stranger",
            ),
            false => (Severity::Critical, MOST_PER_LOG, refused.text()),
        };
        let alert = alert("fork", severity, &log.origin, &subject, summary);
        if self
            .keep(
                Incident {
                    alert,
                    fork: Some(fork),
                },
                log.id(),
                most,
            )
            .await?
        {
            self.metrics.count_fork(severity);
        }
        Ok(())
    }

    /// Whether neither the operator nor a list vouches for the log, or for the one whose registry it is.
    async fn is_stranger(&self, log: &Log) -> Result<bool> {
        let Some(sponsor) = log.sponsor.filter(|_| log.source == Source::Registration) else {
            return Ok(false);
        };
        let vouches = |parent: &Log| {
            parent.source != Source::Registration
                && log.keys.iter().any(|key| parent.has_public_key(key))
        };
        Ok(!self
            .read(sponsor.0)
            .await?
            .is_some_and(|parent| vouches(&parent.log)))
    }

    pub(crate) async fn keep_clash(
        &self,
        origin: &str,
        listed: &VerifierKey,
        list: &str,
    ) -> Result<()> {
        let summary = format!(
            "{list} gives this origin the key {listed}, but it was registered under another. The list changes nothing; \
             `onlooker witness logs add` gives the origin to the listed key"
        );
        let alert = alert("origin clash", Severity::Warning, origin, origin, summary);
        // An origin has only one such alert, and whoever took it must not be able to crowd that out with forks.
        self.keep(Incident { alert, fork: None }, log_id(origin), u64::MAX)
            .await
            .map(drop)
    }

    pub(crate) async fn keep_key_change(
        &self,
        origin: &str,
        listed: &VerifierKey,
        list: &str,
    ) -> Result<()> {
        let summary = format!(
            "{list} gives this log a key that it does not have here, and a list changes no key. If the log's operator \
             confirms the change, `onlooker witness logs add-key` trusts it: {listed}"
        );
        let alert = alert(
            "listed key changed",
            Severity::Warning,
            origin,
            &format!("{origin}\n{listed}"),
            summary,
        );
        // Counted apart from the log's forks, so that neither can crowd the other out. No origin holds a newline.
        let group = log_id(&format!("{origin}\nlisted keys"));
        self.keep(Incident { alert, fork: None }, group, MOST_KEY_CHANGES)
            .await
            .map(drop)
    }

    /// Keeps `incident` unless it is known, or `most` are kept under `group` already.
    async fn keep(&self, incident: Incident, group: LogId, most: u64) -> Result<bool> {
        let row = IncidentRow {
            id: Hash::of(&incident.alert.id).0,
            log: group,
            record: serde_json::to_string(&incident)?,
            delivered: 0,
        };
        let is_new = self.store.keep(row, most).await?;
        if is_new {
            tracing::error!("{}", incident.alert.line());
            self.metrics.incidents.inc();
            self.alerts_waiting.notify_one();
        }
        Ok(is_new)
    }
}

/// Alerts of one `kind` and `subject` are the same alert.
pub(crate) fn alert(
    kind: &str,
    severity: Severity,
    origin: &str,
    subject: &str,
    summary: String,
) -> Alert {
    let id = Hash::of(format!("{kind}\n{subject}")).to_hex();
    Alert {
        id,
        severity,
        kind: kind.into(),
        origin: origin.into(),
        summary,
        time: time::now(),
    }
}

impl Outbox for Witness {
    async fn pending(&self, channel: Channel, after: Option<&str>) -> Result<Vec<Alert>> {
        let rows = self
            .store
            .incidents(
                Incidents::Undelivered(bit(channel)),
                after.map(|id| Hash::of(id).0),
            )
            .await?;
        rows.iter().map(alert_of).collect()
    }

    async fn mark_delivered(&self, channel: Channel, id: &str) -> Result<()> {
        self.store
            .mark_delivered(Hash::of(id).0, bit(channel))
            .await
    }
}
