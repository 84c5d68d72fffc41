//! Changing which roles the node runs. Each runs in a task of its own, so none can hold up or bring down another.

use std::collections::HashMap;

use anyhow::{Result, bail};
use futures_util::stream::{self, StreamExt};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::board::Board;
use super::config::Role;
use super::supervisor::Supervisor;

/// Stopping a role is mostly waiting for the disk, on a thread of its own.
const STOPS_AT_ONCE: usize = 8;

pub struct Roles {
    supervised: Vec<Supervised>,
    board: Board,
    /// Cuts the wait for a start short.
    stop: CancellationToken,
}

struct Supervised {
    role: Role,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Roles {
    pub fn new(board: Board, stop: CancellationToken) -> Self {
        Self {
            supervised: Vec::new(),
            board,
            stop,
        }
    }

    /// Those that are running or being tried again.
    pub fn all(&self) -> impl ExactSizeIterator<Item = &Role> {
        self.supervised.iter().map(|supervised| &supervised.role)
    }

    /// Restarts only the roles that differ or have failed, and waits until each was tried once.
    pub async fn change_to(&mut self, wanted: &[Role]) {
        let by_table = by_table(wanted);
        let failed = self.board.borrow().failed.clone();
        self.stop_unless(|role| {
            let wanted = by_table.get(&*role.table);
            wanted.is_some_and(|wanted| wanted.is_same_as(role))
                && !failed.contains_key(&role.table)
        })
        .await;
        self.board.send_modify(|state| {
            state
                .failed
                .retain(|table, _| by_table.contains_key(&**table))
        });
        self.start_missing(wanted).await;
    }

    /// As [`change_to`](Self::change_to), but if that makes a role fail, the roles of before are put back.
    pub async fn try_change_to(&mut self, wanted: &[Role]) -> Result<()> {
        let before: Vec<_> = self.all().cloned().collect();
        let mut failed_before = self.board.borrow().failed.clone();
        self.change_to(wanted).await;
        let mut failed = self.board.borrow().failed.clone().into_iter();
        let Some((table, failure)) =
            failed.find(|(table, _)| failed_before.remove(table).is_none())
        else {
            return Ok(());
        };
        self.change_to(&before).await;
        bail!("[{table}]: {}", failure.cause)
    }

    pub async fn stop_all(&mut self) {
        self.stop_unless(|_| false).await;
    }

    async fn start_missing(&mut self, wanted: &[Role]) {
        let running = by_table(self.all());
        let missing = wanted
            .iter()
            .filter(|role| !running.contains_key(&*role.table));
        let mut first_tries = Vec::new();
        for role in missing.cloned().collect::<Vec<_>>() {
            let stop = CancellationToken::new();
            let supervisor = Supervisor {
                role: role.clone(),
                board: self.board.clone(),
                stop: stop.clone(),
            };
            let (tried, first_try) = oneshot::channel();
            let span = tracing::error_span!("role", message = %role.table);
            let task = tokio::spawn(supervisor.run(tried).instrument(span));
            self.supervised.push(Supervised { role, stop, task });
            first_tries.push(first_try);
        }
        for first_try in first_tries {
            self.stop.run_until_cancelled(first_try).await;
        }
    }

    async fn stop_unless(&mut self, is_kept: impl Fn(&Role) -> bool) {
        let goes = |supervised: &mut Supervised| !is_kept(&supervised.role);
        let going: Vec<_> = self.supervised.extract_if(.., goes).collect();
        let stop = async |Supervised { role, stop, task }| {
            stop.cancel();
            if let Err(error) = task.await {
                tracing::error!("[{}]: {error}", role.table);
            }
        };
        stream::iter(going)
            .for_each_concurrent(STOPS_AT_ONCE, stop)
            .await;
    }
}

fn by_table<'a>(roles: impl IntoIterator<Item = &'a Role>) -> HashMap<&'a str, &'a Role> {
    roles
        .into_iter()
        .map(|role| (role.table.as_str(), role))
        .collect()
}
