//! A store in a temporary folder with a clock that a test moves, for rules that are tested with no server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::documents::statement::Finding;
use onlooker_host::alert::{AlertOptions, Alerter};
use onlooker_host::client::{Client, ClientOptions};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::{Transaction, Writer};
use crate::clock::WallClock;
use crate::findings::{Alerts, WindowClock};
use crate::store::{Store, files};

/// When every test begins, in Unix seconds.
pub const START: u64 = 1_800_000_000;

struct SetClock(Mutex<Duration>);

impl WallClock for SetClock {
    fn since_epoch(&self) -> Duration {
        *self.0.lock()
    }
}

pub struct TestStore {
    pub writer: Writer,
    wall_clock: Arc<SetClock>,
    clock: WindowClock,
    _folder: TempDir,
}

impl TestStore {
    pub fn new(kind_migrations: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::create(&folder.path().join(files::STORE)).unwrap();
        store.migrate_kind(kind_migrations).unwrap();
        let client = Client::new(&ClientOptions::default()).unwrap();
        let alerts = Alerts::new(
            "log",
            Alerter::new(&AlertOptions::default(), &client).unwrap(),
        );
        let wall_clock = Arc::new(SetClock(Mutex::new(Duration::from_secs(START))));
        let writer = Writer::new(store, alerts, wall_clock.clone());
        Self {
            writer,
            wall_clock,
            clock: WindowClock::default(),
            _folder: folder,
        }
    }

    /// Runs `work` as a poll that the log answers, `seconds` after the one before.
    pub fn poll_after<T>(
        &mut self,
        seconds: u64,
        work: impl FnOnce(&Transaction<'_>) -> Result<T>,
    ) -> T {
        *self.wall_clock.0.lock() += Duration::from_secs(seconds);
        self.clock = self.clock.next(self.wall_clock.since_epoch(), None);
        self.clock.answered = true;
        self.writer.write_in_poll(&self.clock, work).unwrap()
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.writer.write(|tx| tx.findings.list()).unwrap().0
    }
}
