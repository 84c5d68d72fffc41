//! Starting and stopping the node's roles. Each runs in a task of its own, so none can hold up or bring down another.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use futures_util::future::{FutureExt, select_all};
use onlooker_monitor::Monitor;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::http::Overview;
use crate::config::{Role, RoleOptions};

pub struct Roles {
    running: Vec<Running>,
    overview: Arc<Overview>,
    stop: CancellationToken,
}

struct Running {
    role: Role,
    stop: CancellationToken,
    task: JoinHandle<Result<()>>,
    monitor: Weak<Monitor>,
}

impl Roles {
    pub fn new(overview: Arc<Overview>, stop: CancellationToken) -> Self {
        Self { running: Vec::new(), overview, stop }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Restarts only the roles that differ. If one does not start, those that ran before are put back.
    pub async fn change_to(&mut self, wanted: Vec<Role>) -> Result<()> {
        let before: Vec<_> = self.running.iter().map(|running| running.role.clone()).collect();
        self.stop_all_but(&wanted).await;
        for role in self.missing(&wanted) {
            let Err(error) = self.start(role).await else { continue };
            self.stop_all_but(&before).await;
            for role in self.missing(&before) {
                if let Err(error) = self.start(role).await {
                    tracing::error!("{error:#}");
                    self.overview.change(|view| view.failed.insert(role.table.clone()));
                }
            }
            return Err(error);
        }
        self.overview.change(|view| view.failed.clear());
        Ok(())
    }

    pub async fn stop_all(&mut self) {
        self.stop_all_but(&[]).await;
    }

    /// Waits for a role to end by itself, and gives its table and the cause.
    pub async fn failure(&mut self) -> (String, Error) {
        if self.is_empty() {
            return std::future::pending().await;
        }
        let (ended, index, _) = select_all(self.running.iter_mut().map(|running| &mut running.task)).await;
        let role = self.running.remove(index).role;
        self.hide(&role);
        self.overview.change(|view| view.failed.insert(role.table.clone()));
        (role.table, ended.map_err(Error::from).flatten().err().unwrap_or_else(|| anyhow!("it ended")))
    }

    fn missing<'a>(&self, wanted: &'a [Role]) -> Vec<&'a Role> {
        let running = by_table(self.running.iter().map(|running| &running.role));
        wanted.iter().filter(|role| !running.contains_key(role.table.as_str())).collect()
    }

    async fn start(&mut self, role: &Role) -> Result<()> {
        let (stop, span) = (self.stop.child_token(), tracing::error_span!("role", message = %role.table));
        let mut monitor = Weak::new();
        let start = async {
            anyhow::Ok(match role.options.clone() {
                RoleOptions::Witness(options) => {
                    let service = onlooker_witness::start(*options).await?;
                    self.overview.change(|view| view.witness = Some(service.witness().clone()));
                    tokio::spawn(service.run(stop.clone()).in_current_span())
                }
                RoleOptions::Monitor(options) => {
                    let service = onlooker_monitor::service::Service::start(*options).await?;
                    let name = role.monitor_name().unwrap_or_default();
                    self.overview.change(|view| view.monitors.insert(name.into(), service.monitor().clone()));
                    monitor = Arc::downgrade(service.monitor());
                    tokio::spawn(service.run(stop.clone()).map(Ok).in_current_span())
                }
            })
        };
        if let Some(started) = self.stop.run_until_cancelled(start.instrument(span)).await {
            let task = started.with_context(|| format!("[{}]", role.table))?;
            self.running.push(Running { role: role.clone(), stop, task, monitor });
            self.overview.change(|view| view.failed.remove(&role.table));
        }
        Ok(())
    }

    async fn stop_all_but(&mut self, kept: &[Role]) {
        let kept = by_table(kept);
        let goes = |Running { role, .. }: &mut Running| !kept.get(&*role.table).is_some_and(|it| it.is_same_as(role));
        let going: Vec<_> = self.running.extract_if(.., goes).collect();
        for running in &going {
            self.hide(&running.role);
            running.stop.cancel();
        }
        for Running { role, task, monitor, .. } in going {
            if let Err(error) = task.await.map_err(Error::from).flatten() {
                tracing::error!("[{}]: {error:#}", role.table);
            }
            // A request under way holds the monitor, and with it the lock on its folder.
            while monitor.strong_count() > 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
    }

    fn hide(&self, role: &Role) {
        self.overview.change(|view| match role.monitor_name() {
            Some(name) => drop(view.monitors.remove(name)),
            None => view.witness = None,
        });
    }
}

fn by_table<'a>(roles: impl IntoIterator<Item = &'a Role>) -> HashMap<&'a str, &'a Role> {
    roles.into_iter().map(|role| (role.table.as_str(), role)).collect()
}
