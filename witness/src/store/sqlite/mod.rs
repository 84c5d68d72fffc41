//! The store in one SQLite file.

mod gathering;
mod moving;
mod place;
pub(crate) mod tables;
mod wal;
mod worker;

use std::path::Path;
use std::sync::Arc;
use std::{fs, future, thread};

use anyhow::{Context, Error, Result};
use async_trait::async_trait;
use onlooker_host::files::{self, DirLock};
use onlooker_host::sqlite::{Database, format_version};
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::block_in_place;

use self::gathering::Gathering;
pub(crate) use self::moving::adopt_copy;
use self::place::Bound;
use self::worker::{Job, Swap, Worker};
use super::{
    Access, Damaged, Digest, Fact, IncidentRow, Incidents, LogId, Logs, OLDER_WITNESS_RUNS, Row,
    Store, Untrusted,
};

/// In the state directory.
pub const FILE: &str = "witness.db";
/// A larger store is audited while it serves: each row is checked as it is read, and none is added or dropped before
/// the audit has shown that none is missing.
const AUDIT_FIRST_BYTES: u64 = 64 << 20;

const ENDED: &str = "the store's thread has ended";

enum Health {
    Auditing,
    Sound,
    Lost(Untrusted),
}

impl Health {
    fn damaged(path: &Path, error: &Error) -> Self {
        let why = error
            .downcast_ref()
            .map_or_else(|| format!("{error:#}"), |Damaged(why)| why.clone());
        Self::Lost(Untrusted::Other(format!(
            "the store {} is damaged: {why}",
            path.display()
        )))
    }
}

pub struct SqliteStore {
    queue: mpsc::Sender<Job>,
    gathering: Arc<Gathering>,
    health: watch::Receiver<Health>,
    worker: Arc<Mutex<Worker>>,
    /// After `queue`, whose drop ends the thread.
    _thread: Joined,
}

struct Joined(Option<thread::JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.take().map(thread::JoinHandle::join);
    }
}

impl SqliteStore {
    pub async fn create(path: &Path) -> Result<Self> {
        Database::create(path, &tables::SCHEMA)?;
        Self::open(path, Access::Own).await
    }

    pub async fn open(path: &Path, access: Access) -> Result<Self> {
        let version = format_version(&Database::inspect(path, &tables::SCHEMA)?)?;
        if access != Access::Visit {
            place::warn_if_copies_pass(path)?;
        } else if version < tables::SCHEMA.version() {
            let _lock = DirLock::acquire(files::parent(path)).context(OLDER_WITNESS_RUNS)?;
            Bound::open(path, Access::Own)?;
        }
        let (report, health) = watch::channel(Health::Auditing);
        let (queue, jobs) = mpsc::channel(worker::QUEUE);
        let worker = Arc::new(Mutex::new(Worker::open(path, access, report.clone())?));
        let shared = worker.clone();
        let thread = thread::Builder::new()
            .name("store".into())
            .spawn(move || Worker::run(&shared, jobs))?;
        let store = Self {
            gathering: Gathering::new(&queue),
            queue,
            health,
            worker,
            _thread: Joined(Some(thread)),
        };

        let audited = Database::inspect(path, &tables::SCHEMA)?;
        let owned_path = path.to_owned();
        thread::Builder::new().name("audit".into()).spawn(move || {
            let found = tables::audit(&audited).map_or_else(
                |error| Health::damaged(&owned_path, &error),
                |()| Health::Sound,
            );
            drop(audited);
            report.send_modify(|health| {
                if matches!(health, Health::Auditing) {
                    *health = found;
                }
            });
        })?;
        if fs::metadata(path)?.len() <= AUDIT_FIRST_BYTES {
            store.audited().await?;
        }
        Ok(store)
    }

    async fn audited(&self) -> Result<()> {
        match &*self
            .health
            .clone()
            .wait_for(|health| !matches!(health, Health::Auditing))
            .await?
        {
            Health::Lost(why) => Err(why.clone().into()),
            _ => Ok(()),
        }
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Bound) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self
            .queue
            .send(Job::Other(Box::new(move |worker| {
                drop(reply.send(worker.with(work)))
            })))
            .await;
        answer.await.context(ENDED)?
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with(|database| work(database.connection())).await
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with(|database| database.commit(work)).await
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn get(&self, id: LogId) -> Result<Option<Row>> {
        self.read(move |db| tables::get(db, id)).await
    }

    async fn swap(&self, was: Digest, row: Row) -> Result<bool> {
        let (reply, answer) = oneshot::channel();
        self.gathering.add(Swap { was, row, reply });
        answer.await.context(ENDED)?
    }

    /// A quiet witness has nothing to gather, and saves waking the store's thread and being woken by it.
    async fn swap_alone(&self, was: Digest, row: Row) -> Result<bool> {
        let (reply, answer) = oneshot::channel();
        let swap = Swap { was, row, reply };
        let may_block = Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
        match self
            .worker
            .try_lock()
            .filter(|worker| may_block && worker.is_quiet())
        {
            Some(mut worker) => block_in_place(|| worker.commit(vec![swap])),
            None => self.gathering.add(swap),
        }
        answer.await.context(ENDED)?
    }

    async fn insert(&self, rows: Vec<Row>) -> Result<Vec<Row>> {
        self.audited().await?;
        self.write(move |db| tables::insert(db, &rows)).await
    }

    async fn logs(&self, which: Logs, after: Option<LogId>) -> Result<Vec<Row>> {
        self.read(move |db| tables::logs(db, which, after)).await
    }

    async fn count(&self, which: Logs) -> Result<u64> {
        self.read(move |db| tables::count(db, which)).await
    }

    async fn drop_expired(&self, now: i64) -> Result<u64> {
        self.audited().await?;
        self.write(move |db| tables::drop_expired(db, now)).await
    }

    async fn facts(&self, kind: Fact) -> Result<Vec<String>> {
        self.read(move |db| tables::facts(db, kind)).await
    }

    async fn add_facts(&self, kind: Fact, values: Vec<String>) -> Result<()> {
        self.write(move |db| tables::add_facts(db, kind, &values))
            .await
    }

    async fn keep(&self, incident: IncidentRow, most: u64) -> Result<bool> {
        self.with(move |database| {
            Ok(tables::has_room(database.connection(), &incident, most)?
                && database.commit(|db| tables::keep(db, &incident))?)
        })
        .await
    }

    async fn incidents(&self, which: Incidents, after: Option<Digest>) -> Result<Vec<IncidentRow>> {
        self.read(move |db| tables::incidents(db, which, after))
            .await
    }

    async fn count_incidents(&self) -> Result<u64> {
        self.read(tables::count_incidents).await
    }

    async fn mark_delivered(&self, id: Digest, bit: u8) -> Result<()> {
        self.write(move |db| tables::mark_delivered(db, id, bit))
            .await
    }

    async fn mark_gone_back(&self, proof: String) {
        let queue = self.queue.clone();
        let job = Job::Other(Box::new(|worker| worker.mark_gone_back(proof)));
        let _ = tokio::spawn(async move { queue.send(job).await.is_ok() }).await;
    }

    async fn lost(&self) -> Error {
        let _ = self
            .health
            .clone()
            .wait_for(|health| matches!(health, Health::Lost(_)))
            .await;
        match self.audited().await {
            Err(error) => error,
            Ok(()) => future::pending().await,
        }
    }
}
