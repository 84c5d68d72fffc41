//! Starting and stopping the node's roles. Each runs in a task of its own, so none can hold up or bring down another.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow};
use futures_util::future::{FutureExt, select_all};
use futures_util::stream::{self, StreamExt};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::config::{Role, RoleOptions};
use super::http::Overview;

/// Starting or stopping a role is mostly waiting for the disk, on a thread of its own.
const AT_ONCE: usize = 8;

pub struct Roles {
    running: Vec<Running>,
    /// Roles that a refused reload could not put back, until `failure` has told of them.
    lost: Vec<(String, Error)>,
    overview: Arc<Overview>,
    /// Cuts a start short.
    stop: CancellationToken,
}

struct Running {
    role: Role,
    stop: CancellationToken,
    task: JoinHandle<Result<()>>,
}

impl Running {
    async fn start(role: Role, overview: Arc<Overview>) -> Result<Self> {
        let stop = CancellationToken::new();
        let task = match role.options.clone() {
            RoleOptions::Witness(options) => {
                let service = onlooker_witness::start(*options).await?;
                overview.change(|view| view.witness = Some(service.witness().clone()));
                tokio::spawn(service.run(stop.clone()).in_current_span())
            }
            RoleOptions::Monitor(options) => {
                let service = options.start().await?;
                let name = role.monitor_name().unwrap_or_default();
                overview.change(|view| {
                    view.monitors
                        .insert(name.into(), service.monitor().live().clone())
                });
                tokio::spawn(service.run(stop.clone()).map(Ok).in_current_span())
            }
        };
        Ok(Self { role, stop, task })
    }

    /// Ends once the role's folder and ports are free.
    async fn stop(self) {
        self.stop.cancel();
        if let Err(error) = self.task.await.map_err(Error::from).flatten() {
            tracing::error!("[{}]: {error:#}", self.role.table);
        }
    }
}

impl Roles {
    pub fn new(overview: Arc<Overview>, stop: CancellationToken) -> Self {
        Self {
            running: Vec::new(),
            lost: Vec::new(),
            overview,
            stop,
        }
    }

    /// Whether no role runs, and `failure` has told of each.
    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.lost.is_empty()
    }

    /// Restarts only the roles that differ. If one does not start, those that ran before are put back.
    pub async fn change_to(&mut self, wanted: Vec<Role>) -> Result<()> {
        let before: Vec<_> = self
            .running
            .iter()
            .map(|running| running.role.clone())
            .collect();
        self.stop_all_but(&wanted).await;
        let Some((_, error)) = self.start_missing(&wanted).await.into_iter().next() else {
            self.overview.change(|view| view.failed.clear());
            return Ok(());
        };
        self.stop_all_but(&before).await;
        self.lost = self.start_missing(&before).await;
        self.overview.change(|view| {
            view.failed
                .extend(self.lost.iter().map(|(table, _)| table.clone()))
        });
        Err(error)
    }

    pub async fn stop_all(&mut self) {
        self.stop_all_but(&[]).await;
    }

    /// Waits for a role to stop unasked, and gives its table and the cause.
    pub async fn failure(&mut self) -> (String, Error) {
        if let Some(lost) = self.lost.pop() {
            return lost;
        }
        if self.is_empty() {
            return std::future::pending().await;
        }
        let (ended, index, _) =
            select_all(self.running.iter_mut().map(|running| &mut running.task)).await;
        let role = self.running.remove(index).role;
        self.hide(&role);
        self.overview
            .change(|view| view.failed.insert(role.table.clone()));
        (
            role.table,
            ended
                .map_err(Error::from)
                .flatten()
                .err()
                .unwrap_or_else(|| anyhow!("it ended")),
        )
    }

    /// Gives the table and the error of each role that did not start.
    async fn start_missing(&mut self, wanted: &[Role]) -> Vec<(String, Error)> {
        let running = by_table(self.running.iter().map(|running| &running.role));
        let missing: Vec<_> = wanted
            .iter()
            .filter(|role| !running.contains_key(&*role.table))
            .cloned()
            .collect();
        let mut starts = stream::iter(missing)
            .map(|role| {
                let (table, stop) = (role.table.clone(), self.stop.clone());
                let start = Running::start(role, self.overview.clone());
                let start = start.instrument(tracing::error_span!("role", message = %table));
                tokio::spawn(stop.run_until_cancelled_owned(start)).map(|started| (table, started))
            })
            .buffered(AT_ONCE);
        let mut failures = Vec::new();
        while let Some((table, started)) = starts.next().await {
            match started
                .map_err(Error::from)
                .and_then(Option::transpose)
                .with_context(|| format!("[{table}]"))
            {
                Ok(running) => {
                    self.running.extend(running);
                    self.overview.change(|view| view.failed.remove(&table));
                }
                Err(error) => failures.push((table, error)),
            }
        }
        failures
    }

    async fn stop_all_but(&mut self, kept: &[Role]) {
        let kept = by_table(kept);
        let goes = |Running { role, .. }: &mut Running| {
            !kept.get(&*role.table).is_some_and(|it| it.is_same_as(role))
        };
        let going: Vec<_> = self.running.extract_if(.., goes).collect();
        let stops = stream::iter(going).inspect(|running| self.hide(&running.role));
        stops.for_each_concurrent(AT_ONCE, Running::stop).await;
    }

    fn hide(&self, role: &Role) {
        self.overview.change(|view| match role.monitor_name() {
            Some(name) => drop(view.monitors.remove(name)),
            None => view.witness = None,
        });
    }
}

fn by_table<'a>(roles: impl IntoIterator<Item = &'a Role>) -> HashMap<&'a str, &'a Role> {
    roles
        .into_iter()
        .map(|role| (role.table.as_str(), role))
        .collect()
}
