//! Keeps a replica off a database that is not its own, is a copy, or lacks commits which the replica has seen.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use deadpool_postgres::{Client, Transaction};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};

use super::link::Link;
use super::mark::{Id, KeptMark, MARK_FILE, Mark};
use super::place::Place;
use super::setup::{FORMAT, Identity};
use crate::store::Untrusted;

const WATCH_EVERY: Duration = Duration::from_millis(250);
/// After the server is restarted or replaced, we wait this long for any other replica to find its commits missing.
const SETTLE: Duration = Duration::from_secs(1);

const PROGRESS: &str = "SELECT coalesce(sum(commits) FILTER (WHERE id = $1), 0)::bigint, \
    coalesce(sum(commits), 0)::bigint, pg_postmaster_start_time()::text FROM witness_writers";

pub(super) struct Guard {
    link: Link,
    mark: KeptMark,
    /// This process.
    writer: Id,
    checks: Checks,
    server: Mutex<Option<Server>>,
    lost: watch::Sender<Option<Untrusted>>,
}

/// What a store must pass. The database itself refuses every write to one that fails any of it.
#[derive(PartialEq)]
pub(super) enum Checks {
    All,
    /// For a planned move.
    AllButPlace,
    /// For reading what is left in a store, of any format up to ours.
    OnlyItsId,
}

struct Server {
    started: String,
    settled: Instant,
}

impl Guard {
    pub(super) async fn start(
        link: Link,
        mark: KeptMark,
        writer: Id,
        checks: Checks,
    ) -> Result<Arc<Self>> {
        let guard = Arc::new(Self {
            link,
            mark,
            writer,
            checks,
            server: Mutex::new(None),
            lost: watch::Sender::new(None),
        });
        guard.look().await?;
        tokio::spawn(Self::watch(Arc::downgrade(&guard)));
        Ok(guard)
    }

    pub(super) fn store_id(&self) -> Id {
        self.mark.get().store
    }

    pub(super) fn writer(&self) -> Id {
        self.writer
    }

    /// Runs `work`, which gets the mark as it was before the work began.
    pub(super) async fn run<T>(
        &self,
        work: impl AsyncFnOnce(&mut Client, Mark) -> Result<T>,
    ) -> Result<T> {
        self.run_long(1, work).await
    }

    async fn run_long<T>(
        &self,
        timeouts: u32,
        work: impl AsyncFnOnce(&mut Client, Mark) -> Result<T>,
    ) -> Result<T> {
        if let Some(cause) = &*self.lost.borrow() {
            bail!("{cause}");
        }
        let checked_work = async |client: &mut Client| {
            if Client::metrics(client).recycled.is_none() {
                self.inspect(client).await?;
            }
            let settled = self.server.lock().as_ref().map(|server| server.settled);
            if let Some(settled) = settled.filter(|settled| *settled > Instant::now()) {
                sleep_until(settled).await;
            }
            work(client, self.mark.get()).await
        };
        let limit = self
            .link
            .timeout
            .saturating_mul(timeouts)
            .saturating_add(SETTLE);
        self.link
            .run(limit, checked_work)
            .await
            .context("PostgreSQL")
    }

    /// Runs `work` in a transaction that is checked, counted and synchronous.
    pub(super) async fn write<T>(
        &self,
        timeouts: u32,
        work: impl AsyncFnOnce(&Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let (answer, commits) = self
            .run_long(timeouts, async |client, mark| {
                let transaction = client.transaction().await?;
                let answer = work(&transaction).await?;
                let count = transaction
                    .prepare_cached("SELECT witness_commit($1, $2, $3, $4, $5)")
                    .await?;
                let row = transaction
                    .query_one(
                        &count,
                        &[
                            &FORMAT,
                            &mark.store,
                            &mark.writer,
                            &mark.commits,
                            &self.writer,
                        ],
                    )
                    .await?;
                transaction.commit().await?;
                Ok((answer, row.try_get(0)?))
            })
            .await?;
        self.committed(commits).map(|()| answer)
    }

    /// To be called before anything that rests on the commit is released.
    pub(super) fn committed(&self, commits: i64) -> Result<()> {
        self.mark.committed(self.writer, commits)
    }

    pub(super) async fn lost(&self) -> anyhow::Error {
        let cause = self
            .lost
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|cause| cause.clone());
        cause.map_or_else(|| anyhow!("the store is closed"), Into::into)
    }

    pub(super) async fn mark_gone_back(self: Arc<Self>, proof: String) {
        let written = self.link.run(self.link.timeout, async |client| {
            flag_gone_back(client).await
        });
        if let Err(error) = written.await {
            tracing::error!("cannot record that the store has gone back: {error:#}");
        }
        self.lost.send_replace(Some(Untrusted::GoneBack(proof)));
    }

    /// Also learns of other replicas' commits, so that their loss is noticed when those replicas are gone.
    async fn watch(guard: Weak<Self>) {
        let mut synced = Mark::default();
        loop {
            sleep(WATCH_EVERY).await;
            let Some(guard) = guard
                .upgrade()
                .filter(|guard| guard.lost.borrow().is_none())
            else {
                return;
            };
            // An outage is reported by the requests that it fails.
            let _ = guard.look().await;
            let mark = guard.mark.get();
            if mark != synced {
                match spawn_blocking(move || guard.mark.sync()).await {
                    Ok(Err(error)) => tracing::warn!("{error:#}"),
                    _ => synced = mark,
                }
            }
        }
    }

    async fn look(&self) -> Result<()> {
        self.link
            .run(self.link.timeout, async |client| self.inspect(client).await)
            .await
            .context("PostgreSQL")
    }

    async fn inspect(&self, client: &Client) -> Result<()> {
        self.check(client).await.inspect_err(|error| {
            if let Some(cause) = error.downcast_ref::<Untrusted>() {
                self.lost.send_replace(Some(cause.clone()));
            }
        })
    }

    async fn check(&self, client: &Client) -> Result<()> {
        let mark = self.mark.get();
        let identity = Identity::read(client).await?;
        let Some(identity) = identity.filter(|identity| identity.id == mark.store) else {
            bail!(Untrusted::Other(format!(
                "this is another database than the witness's own, which {MARK_FILE} in its directory identifies"
            )));
        };
        let row = client
            .query_one(&client.prepare_cached(PROGRESS).await?, &[&mark.writer])
            .await?;
        let commits: i64 = row.try_get(0)?;
        let total: i64 = row.try_get(1)?;
        let started: String = row.try_get(2)?;
        let gone_back = identity.gone_back || commits < mark.commits || total < mark.total;
        if gone_back && self.checks != Checks::OnlyItsId {
            // Failing that, this replica stops all the same.
            let _ = flag_gone_back(client).await;
            bail!(Untrusted::GoneBack(
                "the database has gone back, as after a restore or the promotion of a standby that lagged".into()
            ));
        }
        if self.checks == Checks::All {
            ensure!(
                identity.format == FORMAT,
                Untrusted::Copied("the store has returned to an older format".into())
            );
            Place::read(client).await?.ensure_original()?;
        }
        let mut server = self.server.lock();
        if server
            .as_ref()
            .is_none_or(|server| server.started != started)
        {
            let wait = if server.is_some() {
                SETTLE
            } else {
                Duration::ZERO
            };
            *server = Some(Server {
                started,
                settled: Instant::now() + wait,
            });
        }
        self.mark.saw_total(total)
    }
}

/// Stops the replicas that cannot tell by themselves. It does not wait for a standby.
async fn flag_gone_back(client: &Client) -> Result<()> {
    let flag = "SET LOCAL synchronous_commit = local; UPDATE witness_store SET gone_back = true";
    Ok(client.batch_execute(flag).await?)
}
