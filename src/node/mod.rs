//! A node: a witness and many monitors in one process, from one file.

mod alerts;
mod board;
pub mod config;
pub mod folders;
mod http;
mod roles;
pub mod status;
mod supervisor;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use onlooker_host::listen::Listener;
use onlooker_host::signal;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::alerts::RoleAlerts;
use self::board::Board;
use self::config::{Config, ConfigFile};
use self::folders::Roster;
use self::http::Routes;
use self::roles::Roles;
use crate::secrets;

const HEARTBEAT_EVERY: Duration = Duration::from_secs(60);

/// Reads the file, the files that it names and the node's folder. It writes nothing and asks nobody.
pub fn load(file: &ConfigFile) -> Result<Config> {
    let config = file.load()?;
    folders::check_for_orphans(&config)?;
    Ok(config)
}

/// Runs the roles of the file at `path` until SIGTERM, and reads the file again on SIGHUP.
pub async fn run(path: &Path) -> Result<()> {
    let (stop, mut hangups) = signal::shutdown_and_hangups()?;
    let file = ConfigFile::enter(path)?;
    let config = load(&file)?;
    let board = Board::default();
    let mut changes = board.subscribe();
    let mut node = Node {
        alerts: RoleAlerts::new(config.node.alerter()?),
        roles: Roles::new(board.clone(), stop.clone()),
        board,
        folder: config.node.state.clone(),
        listening: None,
    };
    let serve = async {
        node.start(&config).await?;
        let mut heartbeats = tokio::time::interval(HEARTBEAT_EVERY);
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(()),
                _ = hangups.recv() => node.reload(&file).await,
                _ = changes.changed() => node.follow_roles().await?,
                _ = heartbeats.tick() => node.beat(),
            }
        }
    };
    let outcome: Result<()> = serve.await;
    node.roles.stop_all().await;
    outcome
}

struct Node {
    board: Board,
    roles: Roles,
    alerts: RoleAlerts,
    /// The node's `state`.
    folder: Option<PathBuf>,
    /// Dropping the guard stops the listener.
    listening: Option<(SocketAddr, DropGuard)>,
}

impl Node {
    async fn start(&mut self, config: &Config) -> Result<()> {
        // Health checks are answered while a thousand logs are being opened.
        self.listening = self.listen(config.node.listen).await?;
        self.roles.change_to(&config.roles).await;
        self.follow_roles().await?;
        self.announce(config);
        Ok(())
    }

    async fn reload(&mut self, file: &ConfigFile) {
        let outcome = async { self.apply(load(file)?).await }.await;
        self.board
            .send_modify(|state| state.reload_failed = outcome.is_err());
        if let Err(error) = outcome {
            tracing::error!("not reloaded: {}", secrets::describe(&error));
        }
    }

    /// Puts `config` in force, or leaves things as they were.
    async fn apply(&mut self, config: Config) -> Result<()> {
        let alerter = config.node.alerter()?;
        let moves = config.node.listen != self.listening.as_ref().map(|(address, _)| *address);
        let listening = self.listen(config.node.listen.filter(|_| moves)).await?;
        self.roles.try_change_to(&config.roles).await?;
        if moves {
            self.listening = listening;
        }
        self.alerts.change_alerter(alerter);
        self.folder.clone_from(&config.node.state);
        self.announce(&config);
        Ok(())
    }

    fn announce(&self, config: &Config) {
        let summary = config.summary();
        // In one step, so that the log and `/readyz` never disagree.
        self.board.send_modify(|state| {
            state.has_started = true;
            match state.failed.len() {
                0 => tracing::info!("running {summary}"),
                failed => tracing::info!("running {summary}, of which {failed} did not start"),
            }
        });
    }

    async fn listen(&self, address: Option<SocketAddr>) -> Result<Option<(SocketAddr, DropGuard)>> {
        let Some(address) = address else {
            return Ok(None);
        };
        let listener = Listener::bind(address).await?;
        let stop = CancellationToken::new();
        tracing::info!("the status page is at {}/", listener.url());
        tokio::spawn(listener.serve(Arc::new(Routes(self.board.clone())), stop.clone()));
        Ok(Some((address, stop.drop_guard())))
    }

    /// The other roles go on without one that has failed. With none left, the node ends.
    async fn follow_roles(&mut self) -> Result<()> {
        let state = self.board.borrow().clone();
        if let Some((table, failure)) = state.failed.first_key_value()
            && state.failed.len() == self.roles.all().len()
        {
            // The roster stays as it is: the roles may have failed because another node has this folder.
            self.alerts.tell_of_last(table).await;
            bail!("[{table}]: {}", failure.cause);
        }
        self.alerts.follow(&state);
        if let Some(folder) = &self.folder
            && let roster = Roster::new(folder, self.roles.all(), &state)
            && let Err(error) = tokio::task::block_in_place(|| roster.write(folder))
        {
            tracing::warn!("{error:#}");
        }
        Ok(())
    }

    fn beat(&self) {
        let alerter = self.alerts.alerter().clone();
        let board = self.board.clone();
        tokio::spawn(async move {
            if board::is_ready(&board).await {
                alerter.heartbeat().await;
            }
        });
    }
}
