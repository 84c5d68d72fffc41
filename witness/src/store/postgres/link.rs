//! Connections to the database, with a deadline on everything that is done through them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use deadpool_postgres::{Client, Manager, Pool, PoolError, Runtime, Timeouts};

use super::advice::with_advice;
use super::password_file::PasswordFile;
use super::url::{Database, DatabaseUrl, Host};

/// One each for swaps, reads and the watch, and two for everything else.
const CONNECTIONS: usize = 5;

/// Whatever the server's defaults are: a swap that meets another must wait and then look again, which it does under
/// READ COMMITTED. And a statement is planned once, perhaps while a table is empty, so it must be made to go by the
/// index; that also locks rows in the order given, which keeps replicas from deadlocking.
const SETTINGS: &str = "-c default_transaction_isolation=read\\ committed -c plan_cache_mode=force_generic_plan \
    -c enable_hashjoin=off -c enable_mergejoin=off -c enable_seqscan=off -c jit=off \
    -c idle_in_transaction_session_timeout=60s -c client_min_messages=warning";

pub(super) struct Link {
    /// A pool for each, since tokio-postgres would wait for ever on a host that takes a connection and then hangs.
    hosts: Vec<(Host, Pool)>,
    /// The host to try first: the last one that worked.
    current: AtomicUsize,
    /// For each host but the last to be tried.
    connect_timeout: Duration,
    pub timeout: Duration,
}

impl Link {
    pub(super) fn new(url: &DatabaseUrl, timeout: Duration) -> Result<Self> {
        let Database {
            hosts,
            mut config,
            tls,
            passfile,
        } = url.parse().context("bad --database URL")?;
        ensure!(!timeout.is_zero(), "--database-timeout must be above 0");
        // The server does not notice that we gave up on a statement that waits for a lock, and those would pile up.
        let lock_timeout = timeout.as_millis().clamp(1, 3_600_000);
        let options = format!(
            "{} {SETTINGS} -c lock_timeout={lock_timeout}",
            config.get_options().unwrap_or_default()
        );
        config.options(options);
        let share = timeout / u32::try_from(hosts.len())?;
        let connect_timeout = config
            .get_connect_timeout()
            .map_or(share, |&given| given.min(share));
        let tls = tls.connector(config.get_ssl_mode())?;
        let passwords = match config.get_password() {
            Some(_) => PasswordFile::default(),
            None => PasswordFile::read(passfile.as_deref())?,
        };
        let with_pool = |host: Host| {
            let mut config = config.clone();
            config.host(&host.name).port(host.port);
            if let Some(address) = host.address {
                config.hostaddr(address);
            }
            if let Some(password) = passwords.password(&host, &config) {
                config.password(password);
            }
            let pool = Pool::builder(Manager::new(config, tls.clone()))
                .max_size(CONNECTIONS)
                .runtime(Runtime::Tokio1);
            Ok((host, pool.build()?))
        };
        let hosts = hosts.into_iter().map(with_pool).collect::<Result<_>>()?;
        Ok(Self {
            hosts,
            current: AtomicUsize::new(0),
            connect_timeout,
            timeout,
        })
    }

    /// Runs `work` on a connection. After a failure, the connection's state is unknown, so it is closed.
    pub(super) async fn run<T>(
        &self,
        limit: Duration,
        work: impl AsyncFnOnce(&mut Client) -> Result<T>,
    ) -> Result<T> {
        let run = async {
            let mut lease = Lease(None);
            let client = lease.0.insert(self.connect().await?);
            let answer = work(client).await.map_err(with_advice)?;
            lease.0 = None;
            Ok(answer)
        };
        let answer = tokio::time::timeout(limit, run).await;
        answer.unwrap_or_else(|_| Err(anyhow!("no answer in {limit:?} (--database-timeout)")))
    }

    async fn connect(&self) -> Result<Client> {
        let first = self.current.load(Relaxed);
        let mut failures = Vec::new();
        for (at, (host, pool)) in self
            .hosts
            .iter()
            .enumerate()
            .cycle()
            .skip(first)
            .take(self.hosts.len())
        {
            let create =
                Some(self.connect_timeout).filter(|_| failures.len() + 1 < self.hosts.len());
            let cause = match pool
                .timeout_get(&Timeouts {
                    create,
                    ..Timeouts::new()
                })
                .await
            {
                Ok(client) => {
                    let _ = self.current.compare_exchange(first, at, Relaxed, Relaxed);
                    return Ok(client);
                }
                Err(PoolError::Backend(cause)) => with_advice(cause.into()),
                Err(PoolError::Timeout(_)) => anyhow!("no answer in {:?}", self.connect_timeout),
                Err(other) => other.into(),
            };
            failures.push(format!("{}, port {}: {cause:#}", host.name, host.port));
        }
        bail!(failures.join("; "))
    }
}

/// Takes its connection out of the pool when dropped with it.
struct Lease(Option<Client>);

impl Drop for Lease {
    fn drop(&mut self) {
        drop(self.0.take().map(Client::take));
    }
}
