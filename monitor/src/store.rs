//! The monitor's SQLite store.
//!
//! Progress is committed without an fsync: a power cut takes back whole transactions only, and those entries are read
//! again. Whatever others get to see, a finding or a report, is synced first.

use std::cell::Cell;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use onlooker_host::alert::{Alert, Channel, Outbox, outbox};
use onlooker_host::sqlite::{Database, Schema};
use parking_lot::Mutex;
use tokio::task::block_in_place;

use crate::alerts::Alerts;
use crate::clock::Clock;
use crate::ledger::Ledger;

pub const FILE_NAME: &str = "monitor.db";
const SCHEMA: Schema = Schema {
    application_id: i32::from_be_bytes(*b"OLKM"),
    migrations: &[include_str!("schema.sql")],
};

pub struct Store {
    database: Mutex<Database>,
    pub alerts: Alerts,
    /// Findings changed since this was last cleared.
    has_news: AtomicBool,
}

impl Store {
    pub fn open(path: &Path, create: bool, alerts: Alerts) -> Result<Self> {
        let database = if create {
            Database::create(path, &SCHEMA)?
        } else {
            Database::open(path, &SCHEMA)?
        };
        database
            .connection()
            .pragma_update(None, "synchronous", "NORMAL")?;
        outbox::create(database.connection())?;
        Ok(Self {
            database: Mutex::new(database),
            alerts,
            has_news: AtomicBool::new(false),
        })
    }

    pub fn write<T>(&self, clock: Clock, work: impl FnOnce(&Ledger<'_>) -> Result<T>) -> Result<T> {
        let (outcome, has_news) = block_in_place(|| {
            let database = self.database.lock();
            let transaction = database.connection().unchecked_transaction()?;
            let ledger = Ledger {
                db: &transaction,
                clock,
                alerts: &self.alerts,
                has_news: Cell::new(false),
            };
            let outcome = (work(&ledger)?, ledger.has_news.get());
            transaction
                .commit()
                .with_context(|| format!("cannot commit to {}", database.path().display()))?;
            anyhow::Ok(outcome)
        })?;
        if has_news {
            self.sync()?;
            self.has_news.store(true, Ordering::Relaxed);
            self.alerts.wake.notify_one();
        }
        Ok(outcome)
    }

    /// Makes every transaction so far durable, and moves the mark that shows if one is ever lost.
    pub fn sync(&self) -> Result<()> {
        block_in_place(|| {
            let mut database = self.database.lock();
            database
                .connection()
                .pragma_update(None, "synchronous", "FULL")?;
            database.commit(|_| Ok(()))?;
            Ok(database
                .connection()
                .pragma_update(None, "synchronous", "NORMAL")?)
        })
    }

    pub fn take_news(&self) -> bool {
        self.has_news.swap(false, Ordering::Relaxed)
    }

    /// Gives back the cached pages and statements and the WAL's 4 MiB of disk, which a thousand idle logs should not hold.
    pub fn rest(&self) -> Result<()> {
        block_in_place(|| {
            let database = self.database.lock();
            database.connection().flush_prepared_statement_cache();
            Ok(database
                .connection()
                .execute_batch("PRAGMA wal_checkpoint(TRUNCATE); PRAGMA shrink_memory")?)
        })
    }
}

impl Outbox for Store {
    async fn pending(&self, channel: Channel, after: Option<&str>) -> Result<Vec<Alert>> {
        self.write(Clock::default(), |ledger| {
            outbox::pending(ledger.db, channel, after)
        })
    }

    async fn mark_delivered(&self, channel: Channel, id: &str) -> Result<()> {
        self.write(Clock::default(), |ledger| {
            outbox::mark_delivered(ledger.db, channel, id)
        })
    }
}
