//! A node: a witness and many monitors in one process, from one file.

pub mod config;
mod http;
mod roles;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use onlooker_host::alert::{Alert, Alerter, Severity};
use onlooker_host::listen::Listener;
use onlooker_host::{signal, time};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::config::{Config, ConfigFile};
use self::http::Overview;
use self::roles::Roles;
use crate::secrets;

const HEARTBEAT_EVERY: Duration = Duration::from_secs(60);

/// Runs the roles of the file at `path` until SIGTERM, and reads the file again on SIGHUP.
pub async fn run(path: &Path) -> Result<()> {
    let (stop, mut hangups) = (signal::shutdown(), signal(SignalKind::hangup())?);
    let file = ConfigFile::enter(path)?;
    let config = file.load()?;
    let overview = Arc::new(Overview::default());
    let roles = Roles::new(overview.clone(), stop.clone());
    let mut node = Node {
        alerter: config.node.alerter()?,
        overview,
        roles,
        listening: None,
        alerts: JoinSet::new(),
    };
    let serve = async {
        // Health checks are answered while a thousand logs are being opened.
        node.listening = node.listen(config.node.listen).await?;
        node.apply(config).await?;
        let mut heartbeats = tokio::time::interval(HEARTBEAT_EVERY);
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(()),
                (table, error) = node.roles.failure() => node.report(&table, error).await?,
                _ = hangups.recv() => node.reload(&file).await,
                _ = heartbeats.tick() => node.beat(),
            }
        }
    };
    let outcome: Result<()> = serve.await;
    node.roles.stop_all().await;
    outcome
}

struct Node {
    overview: Arc<Overview>,
    roles: Roles,
    alerter: Alerter,
    /// Alerts that a channel has yet to take.
    alerts: JoinSet<()>,
    /// Dropping the guard stops the listener.
    listening: Option<(SocketAddr, DropGuard)>,
}

impl Node {
    /// Puts `config` in force, or leaves things as they were.
    async fn apply(&mut self, config: Config) -> Result<()> {
        let (summary, alerter) = (config.summary(), config.node.alerter()?);
        let moves = config.node.listen != self.listening.as_ref().map(|(address, _)| *address);
        let listening = self.listen(config.node.listen.filter(|_| moves)).await?;
        self.roles.change_to(config.roles).await?;
        if moves {
            self.listening = listening;
        }
        // Every role runs again, so none of the waiting alerts is true any more.
        (self.alerter, self.alerts) = (alerter, JoinSet::new());
        self.overview.change(|view| view.has_started = true);
        tracing::info!("running {summary}");
        Ok(())
    }

    async fn listen(&self, address: Option<SocketAddr>) -> Result<Option<(SocketAddr, DropGuard)>> {
        let Some(address) = address else {
            return Ok(None);
        };
        let (listener, stop) = (Listener::bind(address).await?, CancellationToken::new());
        tracing::info!("the status page is at {}/", listener.url());
        tokio::spawn(listener.serve(self.overview.clone(), stop.clone()));
        Ok(Some((address, stop.drop_guard())))
    }

    async fn reload(&mut self, file: &ConfigFile) {
        let outcome = async { self.apply(file.load()?).await }.await;
        self.overview
            .change(|view| view.reload_failed = outcome.is_err());
        if let Err(error) = outcome {
            tracing::error!("not reloaded: {}", secrets::describe(&error));
        }
    }

    /// The other roles go on without one that has failed. With none left, the node ends.
    async fn report(&mut self, table: &str, error: anyhow::Error) -> Result<()> {
        let (time, summary) = (
            time::now(),
            "it has stopped; the node's log says why".into(),
        );
        let (id, kind) = (format!("{table} stopped {time}"), "role stopped".into());
        let alert = Alert {
            id,
            severity: Severity::Critical,
            kind,
            origin: format!("[{table}]"),
            summary,
            time,
        };
        tracing::error!(
            "[{table}] has stopped, and SIGHUP starts it again: {}",
            secrets::describe(&error)
        );
        let alerter = self.alerter.clone();
        if self.roles.is_empty() {
            alerter
                .deliver(&alert)
                .await
                .unwrap_or_else(|error| tracing::warn!("{error:#}"));
            return Err(error).context(format!("[{table}]"));
        }
        self.alerts
            .spawn(async move { alerter.insist(&alert).await });
        Ok(())
    }

    fn beat(&self) {
        let (alerter, overview) = (self.alerter.clone(), self.overview.clone());
        tokio::spawn(async move {
            if overview.is_ready().await {
                alerter.heartbeat().await;
            }
        });
    }
}
