//! The connection, and the thread that works on it. Whatever queued during one commit goes into the next, with no timer.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail};
use parking_lot::Mutex;
use rusqlite::ErrorCode;
use tokio::sync::{mpsc, oneshot, watch};

use super::place::Bound;
use super::{Health, tables};
use crate::store::{Access, Digest, Fact, Row, Untrusted};

pub const QUEUE: usize = 1024;
/// A WAL syncs faster once it is being overwritten, and a longer one is copied back less often. Counting commits, not
/// pages, keeps it short for a lone log and long under load.
const COMMITS_PER_CHECKPOINT: u32 = 500;
const MAX_WAL_PAGES: u32 = 16_000;
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct Swap {
    pub was: Digest,
    pub row: Row,
    pub reply: oneshot::Sender<Result<bool>>,
}

pub enum Job {
    Swaps(Vec<Swap>),
    Other(Box<dyn FnOnce(&mut Worker) + Send>),
}

pub struct Worker {
    path: PathBuf,
    access: Access,
    /// After any failure the store is closed, and nothing is read from it until it has been opened and written again.
    database: Result<Bound, Failure>,
    health: watch::Sender<Health>,
    /// How many commits of swaps were made since the last checkpoint.
    commits: u32,
    /// The last commit of swaps held only one.
    is_quiet: bool,
}

struct Failure {
    cause: String,
    at: Instant,
}

impl Worker {
    pub fn open(path: &Path, access: Access, health: watch::Sender<Health>) -> Result<Self> {
        Ok(Self {
            database: Ok(connect(path, access)?),
            access,
            path: path.into(),
            health,
            commits: 0,
            is_quiet: false,
        })
    }

    pub fn run(worker: &Mutex<Self>, mut queue: mpsc::Receiver<Job>) {
        let mut jobs = Vec::new();
        while queue.blocking_recv_many(&mut jobs, QUEUE) > 0 {
            let mut worker = worker.lock();
            let mut swaps = Vec::new();
            for job in jobs.drain(..) {
                match job {
                    Job::Swaps(more) => swaps.extend(more),
                    Job::Other(job) => job(&mut worker),
                }
            }
            if !swaps.is_empty() {
                worker.commit(swaps);
            }
        }
    }

    /// Makes one commit of `swaps`, and then answers each.
    pub fn commit(&mut self, swaps: Vec<Swap>) {
        self.is_quiet = swaps.len() == 1;
        let rows = swaps.iter().map(|swap| (&swap.was, &swap.row));
        let outcome = self.with(|database| database.commit(|db| tables::swap(db, rows)));
        for (index, Swap { reply, .. }) in swaps.into_iter().enumerate() {
            let swapped = outcome
                .as_ref()
                .map(|swapped| swapped.get(index) == Some(&true));
            let _ = reply.send(swapped.map_err(|error| anyhow!("{error:#}")));
        }
        self.commits = (self.commits + 1) % COMMITS_PER_CHECKPOINT;
        if self.commits == 0 {
            // A failure closes the store, and the next request reports it.
            let _ = self.with(Bound::checkpoint);
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.is_quiet
    }

    pub fn with<T>(&mut self, work: impl FnOnce(&mut Bound) -> Result<T>) -> Result<T> {
        if let Health::Lost(why) = &*self.health.borrow() {
            bail!("{why}");
        }
        if self
            .database
            .as_ref()
            .is_err_and(|failure| failure.at.elapsed() >= RETRY_AFTER)
        {
            let reopened = connect(&self.path, self.access)
                .and_then(|mut database| database.commit(|_| Ok(())).map(|()| database));
            self.database = Ok(reopened.inspect_err(|error| self.fail(error))?);
            tracing::info!("the store {} can be written again", self.path.display());
        }
        let database = self
            .database
            .as_mut()
            .map_err(|failure| anyhow!("{}", failure.cause))?;
        work(database)
            .with_context(|| format!("the store {} failed", self.path.display()))
            .inspect_err(|error| self.fail(error))
    }

    pub fn mark_gone_back(&mut self, proof: String) {
        let fact = [proof.clone()];
        let written = self
            .with(|database| database.commit(|db| tables::add_facts(db, Fact::GoneBack, &fact)));
        if let Err(error) = written {
            tracing::error!("cannot record that the store has gone back: {error:#}");
        }
        self.health
            .send_replace(Health::Lost(Untrusted::GoneBack(proof)));
    }

    fn fail(&mut self, error: &Error) {
        let code = error
            .downcast_ref()
            .and_then(rusqlite::Error::sqlite_error_code);
        if matches!(
            code,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        ) {
            self.health.send_replace(Health::damaged(&self.path, error));
        } else if let Some(why) = error.downcast_ref::<Untrusted>() {
            self.health.send_replace(Health::Lost(why.clone()));
        }
        self.database = Err(Failure {
            cause: format!("{error:#}"),
            at: Instant::now(),
        });
    }
}

fn connect(path: &Path, access: Access) -> Result<Bound> {
    let mut database = Bound::open(path, access)?;
    database
        .connection()
        .pragma_update(None, "wal_autocheckpoint", MAX_WAL_PAGES)?;
    database
        .connection()
        .pragma_update(None, "journal_size_limit", MAX_WAL_PAGES * 4096)?;
    // After a failed fsync, Linux may keep pages that it will never write. Copying the WAL writes them afresh.
    database
        .checkpoint()
        .with_context(|| format!("cannot write to the store {}", path.display()))?;
    Ok(database)
}
