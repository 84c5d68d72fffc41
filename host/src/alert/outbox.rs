//! Delivery at least once across crashes. A role stores an alert in the same transaction as its cause, and each channel
//! marks it once it has been taken.

use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{Alert, Alerter, Channel};
use crate::sqlite::Database;
use crate::time::Backoff;

const BATCH: usize = 64;
/// A round goes on past this many failures less one, so an alert that a channel always refuses holds up no other.
const FAILURES_PER_ROUND: usize = 3;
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

/// The oldest alerts that `channel` has not taken.
pub fn pending(connection: &Connection, channel: Channel) -> Result<Vec<Alert>> {
    let mut query = connection.prepare("SELECT alert FROM alerts WHERE delivered & ? = 0 ORDER BY rowid LIMIT ?")?;
    let rows = query.query_map((bit(channel), BATCH), |row| row.get::<_, String>(0))?;
    rows.map(|json| Ok(serde_json::from_str(&json?)?)).collect()
}

pub fn mark_delivered(transaction: &Connection, channel: Channel, id: &str) -> Result<()> {
    transaction.execute("UPDATE alerts SET delivered = delivered | ? WHERE id = ?", (bit(channel), id))?;
    Ok(())
}

pub fn bit(channel: Channel) -> u8 {
    match channel {
        Channel::Webhook => 1,
        Channel::Command => 2,
    }
}

/// A role's way to its stored alerts. On SQLite, each method calls the function of the same name.
pub trait Outbox: Sync {
    fn pending(&self, channel: Channel) -> impl Future<Output = Result<Vec<Alert>>> + Send;
    fn mark_delivered(&self, channel: Channel, id: &str) -> impl Future<Output = Result<()>> + Send;
}

impl Outbox for Mutex<Database> {
    async fn pending(&self, channel: Channel) -> Result<Vec<Alert>> {
        pending(self.lock().connection(), channel)
    }

    async fn mark_delivered(&self, channel: Channel, id: &str) -> Result<()> {
        self.lock().commit(|transaction| mark_delivered(transaction, channel, id))
    }
}

impl Alerter {
    /// Tries what is waiting on every channel. What fails stays in the outbox.
    pub async fn flush(&self, outbox: &impl Outbox) -> Result<()> {
        let (posted, ran) = tokio::join!(self.drain(Channel::Webhook, outbox), self.drain(Channel::Command, outbox));
        posted.and(ran)
    }

    /// Delivers until `stop`, retrying with back-off. Call `wake.notify_one()` after committing an alert.
    pub async fn run(&self, outbox: &impl Outbox, wake: &Notify, stop: CancellationToken) {
        let deliver = async {
            let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
            loop {
                let pause = match Box::pin(self.flush(outbox)).await {
                    Ok(()) => {
                        backoff.reset();
                        LOOK_EVERY
                    }
                    Err(error) => {
                        let pause = backoff.pause();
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
        while self.uses(channel) {
            let alerts = outbox.pending(channel).await?;
            if alerts.is_empty() {
                break;
            }
            let mut failures = Vec::new();
            for alert in alerts {
                match self.send(channel, &alert).await {
                    Ok(()) => outbox.mark_delivered(channel, &alert.id).await?,
                    Err(error) => failures.push(error),
                }
                if failures.len() == FAILURES_PER_ROUND {
                    break;
                }
            }
            failures.pop().map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}
