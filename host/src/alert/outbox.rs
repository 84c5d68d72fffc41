//! Delivery at least once across crashes. A role stores an alert in the same transaction as its cause, and each channel
//! marks it once it has been taken.

use std::time::{Duration, Instant};

use anyhow::Result;
use rusqlite::Connection;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{Alert, Alerter, Channel, RETRIES, pacing};
use crate::client::FetchError;

const BATCH: usize = 64;
/// A round ends once a channel has seemed down this often. It goes on past any number of plain refusals, so that alerts
/// which a channel never takes hold up no other.
const OUTAGES_PER_ROUND: usize = 3;
/// A failure that takes this long counts as an outage.
const SLOW_FAILURE: Duration = Duration::from_secs(5);
/// Another process may have added an alert without waking us.
const LOOK_EVERY: Duration = Duration::from_secs(60);

/// Adds the `alerts` table to a store that lacks it. Call it after opening the store.
pub fn create(connection: &Connection) -> Result<()> {
    Ok(connection.execute_batch(
        "CREATE TABLE IF NOT EXISTS alerts (
             id TEXT NOT NULL UNIQUE,
             alert TEXT NOT NULL,
             delivered INTEGER NOT NULL DEFAULT 0 -- One bit for each channel.
         ) STRICT",
    )?)
}

/// Queues `alert`, unless one with its id was ever queued. Says whether it was new.
pub fn push(transaction: &Connection, alert: &Alert) -> Result<bool> {
    let sql = "INSERT INTO alerts (id, alert) VALUES (?, ?) ON CONFLICT DO NOTHING";
    Ok(transaction.execute(sql, (&alert.id, serde_json::to_string(alert)?))? > 0)
}

/// The oldest alerts that `channel` has not taken, of those queued after the one whose id is `after`.
pub fn pending(
    connection: &Connection,
    channel: Channel,
    after: Option<&str>,
) -> Result<Vec<Alert>> {
    let mut query = connection.prepare(
        "SELECT alert FROM alerts WHERE delivered & ? = 0 AND rowid > ifnull((SELECT rowid FROM alerts WHERE id = ?), 0)
         ORDER BY rowid LIMIT ?",
    )?;
    let rows = query.query_map((bit(channel), after, BATCH), |row| row.get::<_, String>(0))?;
    rows.map(|json| Ok(serde_json::from_str(&json?)?)).collect()
}

pub fn mark_delivered(transaction: &Connection, channel: Channel, id: &str) -> Result<()> {
    transaction.execute(
        "UPDATE alerts SET delivered = delivered | ? WHERE id = ?",
        (bit(channel), id),
    )?;
    Ok(())
}

pub fn bit(channel: Channel) -> u8 {
    match channel {
        Channel::Webhook => 1,
        Channel::Command => 2,
    }
}

/// A role's way to its stored alerts.
pub trait Outbox: Sync {
    /// The next few that `channel` has not taken, in a fixed order, after the one whose id is `after`.
    fn pending(
        &self,
        channel: Channel,
        after: Option<&str>,
    ) -> impl Future<Output = Result<Vec<Alert>>> + Send;
    fn mark_delivered(&self, channel: Channel, id: &str)
    -> impl Future<Output = Result<()>> + Send;
}

impl Alerter {
    /// Tries what is waiting on every channel. What fails stays in the outbox.
    pub async fn flush(&self, outbox: &impl Outbox) -> Result<()> {
        let (posted, ran) = tokio::join!(
            self.drain(Channel::Webhook, outbox),
            self.drain(Channel::Command, outbox)
        );
        posted.and(ran)
    }

    /// Delivers until `stop`, retrying with back-off. Call `wake.notify_one()` after committing an alert.
    pub async fn run(&self, outbox: &impl Outbox, wake: &Notify, stop: CancellationToken) {
        let deliver = async {
            let mut backoff = RETRIES;
            loop {
                let pause = match Box::pin(self.flush(outbox)).await {
                    Ok(()) => {
                        backoff.reset();
                        LOOK_EVERY
                    }
                    Err(error) => {
                        let pause = pacing::pause(&mut backoff, &error);
                        tracing::warn!("{error:#}; trying again in {pause:?}");
                        pause
                    }
                };
                let _ = tokio::time::timeout(pause, wake.notified()).await;
            }
        };
        stop.run_until_cancelled(deliver).await;
    }

    async fn drain(&self, channel: Channel, outbox: &impl Outbox) -> Result<()> {
        let mut after = None;
        let mut outages = 0;
        let mut outcome = Ok(());
        while self.uses(channel)
            && let alerts = outbox.pending(channel, after.as_deref()).await?
            && !alerts.is_empty()
        {
            for alert in alerts {
                let started = Instant::now();
                match self.send(channel, &alert).await {
                    Ok(()) => outbox.mark_delivered(channel, &alert.id).await?,
                    Err(error) => {
                        outages +=
                            usize::from(is_outage(&error) || started.elapsed() > SLOW_FAILURE);
                        outcome = Err(error);
                    }
                }
                if outages == OUTAGES_PER_ROUND {
                    return outcome;
                }
                after = Some(alert.id);
            }
        }
        outcome
    }
}

/// Whether a webhook would have failed whatever the alert. A 500 may be a receiver that trips over one kind.
fn is_outage(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &FetchError| {
        error
            .status()
            .is_none_or(|status| matches!(status.as_u16(), 429 | 502..=504))
    })
}
