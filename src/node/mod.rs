//! A node: a witness and many monitors in one process, from one file.

mod alerts;
mod board;
pub mod config;
pub mod folders;
mod http;
mod roles;
mod shards;
pub mod status;
mod supervisor;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use onlooker_host::listen::Listener;
use onlooker_host::signal;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::alerts::RoleAlerts;
use self::board::Board;
use self::config::{Config, ConfigFile, Role};
use self::folders::Roster;
use self::http::Routes;
use self::roles::Roles;
use self::shards::Coverage;
use crate::secrets;

const HEARTBEAT_EVERY: Duration = Duration::from_secs(60);

/// Reads the file, the files that it names and the node's folder. It writes nothing and asks nobody.
pub fn load(file: &ConfigFile) -> Result<Config> {
    let config = file.load()?;
    for table in &config.lists {
        shards::check(table).with_context(|| format!("[{}]", table.template.table))?;
    }
    folders::check_for_orphans(config.node.state.as_deref(), &all_roles(&config)?.0)?;
    Ok(config)
}

/// The roles of the file, and those of its lists' shards. Also what each list's table does not cover.
fn all_roles(config: &Config) -> Result<(Vec<Role>, BTreeMap<String, Coverage>)> {
    let mut roles = config.roles.clone();
    let mut coverage = BTreeMap::new();
    for table in &config.lists {
        let name = &table.template.table;
        let (shards, covered) = shards::roles(table).with_context(|| format!("[{name}]"))?;
        roles.extend(shards);
        coverage.insert(name.clone(), covered);
    }
    Ok((roles, coverage))
}

/// Runs the roles of the file at `path` until SIGTERM, and reads the file again on SIGHUP.
pub async fn run(path: &Path) -> Result<()> {
    let (stop, mut hangups) = signal::shutdown_and_hangups()?;
    let file = ConfigFile::enter(path)?;
    let config = load(&file)?;
    let board = Board::default();
    let mut changes = board.subscribe();
    let list_changed = Arc::new(Notify::new());
    let mut node = Node {
        alerts: RoleAlerts::new(config.node.alerter()?),
        roles: Roles::new(board.clone(), stop.clone()),
        board,
        config,
        listening: None,
        list_followers: JoinSet::new(),
        list_changed: list_changed.clone(),
    };
    let serve = async {
        node.start().await?;
        let mut heartbeats = tokio::time::interval(HEARTBEAT_EVERY);
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(()),
                _ = hangups.recv() => node.reload(&file).await,
                () = list_changed.notified() => node.follow_shards().await,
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
    config: Config,
    /// A task for each list of logs, and how they say that one has changed.
    list_followers: JoinSet<()>,
    list_changed: Arc<Notify>,
    /// Dropping the guard stops the listener.
    listening: Option<(SocketAddr, DropGuard)>,
}

impl Node {
    async fn start(&mut self) -> Result<()> {
        // Health checks are answered while a thousand logs are being opened.
        self.listening = self.listen(self.config.node.listen).await?;
        self.follow_shards().await;
        self.follow_roles().await?;
        self.follow_lists();
        self.announce();
        Ok(())
    }

    fn follow_lists(&mut self) {
        self.list_followers = JoinSet::new();
        for table in &self.config.lists {
            let alerter = self.alerts.alerter().clone();
            self.list_followers.spawn(shards::follow(
                table.clone(),
                alerter,
                self.list_changed.clone(),
            ));
        }
    }

    /// Runs the roles of the file, and a monitor for each shard that its lists last had.
    async fn follow_shards(&mut self) {
        match all_roles(&self.config) {
            Ok((roles, coverage)) => {
                self.roles.change_to(&roles).await;
                self.board.send_modify(|state| state.lists = coverage);
            }
            Err(error) => tracing::error!("{}", secrets::describe(&error)),
        }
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
        let (roles, coverage) = all_roles(&config)?;
        self.roles.try_change_to(&roles).await?;
        self.board.send_modify(|state| state.lists = coverage);
        if moves {
            self.listening = listening;
        }
        self.alerts.change_alerter(alerter);
        self.config = config;
        self.follow_lists();
        self.announce();
        Ok(())
    }

    fn announce(&self) {
        let summary = self.config.summary();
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
        if let Some(folder) = &self.config.node.state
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
