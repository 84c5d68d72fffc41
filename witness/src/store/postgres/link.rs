//! Connections to the database, with a deadline on everything that is done through them.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use deadpool_postgres::{Client, Manager, Pool, PoolError};

use super::url::DatabaseUrl;

/// One each for swaps, reads and the watch, and two for everything else.
const CONNECTIONS: usize = 5;

/// Whatever the server's defaults are: a swap that meets another must wait and then look again, which it does under
/// READ COMMITTED. And a statement is planned once, perhaps while a table is empty, so it must be made to go by the
/// index; that also locks rows in the order given, which keeps replicas from deadlocking.
const SETTINGS: &str = "-c default_transaction_isolation=read\\ committed -c plan_cache_mode=force_generic_plan \
    -c enable_hashjoin=off -c enable_mergejoin=off -c enable_seqscan=off -c jit=off \
    -c idle_in_transaction_session_timeout=60s -c client_min_messages=warning";

pub(super) struct Link {
    pool: Pool,
    pub timeout: Duration,
}

impl Link {
    pub(super) fn new(url: &DatabaseUrl, timeout: Duration) -> Result<Self> {
        let (mut config, tls_files) = url.parse().context("bad --database URL")?;
        ensure!(!timeout.is_zero(), "--database-timeout must be above 0");
        // The server does not notice that we gave up on a statement that waits for a lock, and those would pile up.
        let lock_timeout = timeout.as_millis().clamp(1, 3_600_000);
        let options = format!("{} {SETTINGS} -c lock_timeout={lock_timeout}", config.get_options().unwrap_or_default());
        // Leaves time to try the next host.
        let hosts = u32::try_from(config.get_hosts().len().max(1))?;
        let connect_timeout = config.get_connect_timeout().copied().unwrap_or(timeout / hosts);
        config.options(options).connect_timeout(connect_timeout);
        let tls = tls_files.connector(config.get_ssl_mode())?;
        Ok(Self { pool: Pool::builder(Manager::new(config, tls)).max_size(CONNECTIONS).build()?, timeout })
    }

    /// Runs `work` on a connection. After a failure, the connection's state is unknown, so it is closed.
    pub(super) async fn run<T>(&self, limit: Duration, work: impl AsyncFnOnce(&mut Client) -> Result<T>) -> Result<T> {
        let run = async {
            let mut lease = Lease(None);
            let answer = work(lease.0.insert(self.connect().await?)).await?;
            lease.0 = None;
            Ok(answer)
        };
        let answer = tokio::time::timeout(limit, run).await;
        answer.unwrap_or_else(|_| Err(anyhow!("no answer in {limit:?} (--database-timeout)")))
    }

    async fn connect(&self) -> Result<Client> {
        self.pool.get().await.map_err(|error| match error {
            PoolError::Backend(cause) => cause.into(),
            other => other.into(),
        })
    }
}

/// Takes its connection out of the pool when dropped with it.
struct Lease(Option<Client>);

impl Drop for Lease {
    fn drop(&mut self) {
        drop(self.0.take().map(Client::take));
    }
}
