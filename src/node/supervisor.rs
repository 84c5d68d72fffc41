//! Keeping one role running: starting it, and starting it again when it has failed.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use futures_util::FutureExt;
use onlooker_host::time::Backoff;
use onlooker_monitor::is_monitors_folder;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::board::{Board, Failure};
use super::config::{Role, RoleOptions};
use crate::secrets;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const RETRIES: Backoff = Backoff::new(Duration::from_secs(1), LONGEST_PAUSE);
/// Starting a role is mostly waiting for the disk, on a thread of its own, so only this many start at once.
static STARTS: Semaphore = Semaphore::const_new(8);
/// A start that takes longer, such as one that waits for its log, keeps no other waiting.
const LONGEST_TURN: Duration = Duration::from_secs(2);

enum Service {
    Witness(Box<onlooker_witness::Service>),
    Monitor(Box<onlooker_monitor::Service>),
}

pub struct Supervisor {
    pub role: Role,
    pub board: Board,
    pub stop: CancellationToken,
}

impl Supervisor {
    /// Runs the role until `stop`, and ends once its folder and ports are free. `first_try` is dropped when the board
    /// shows how the first start went.
    pub async fn run(self, first_try: oneshot::Sender<()>) {
        let mut first_try = Some(first_try);
        let mut backoff = RETRIES;
        let mut has_had_folder = false;
        loop {
            let has_folder = is_monitors_folder(&self.role.state);
            has_had_folder |= has_folder;
            // Its operator may be about to put a backup there, and a new key must not get there first.
            let started = if has_had_folder && !has_folder {
                Err(anyhow!(
                    "its folder is gone: put it back, or send SIGHUP to start afresh under a new key"
                ))
            } else {
                self.start().await
            };
            let (error, is_retried) = match started {
                Ok(None) => return,
                Err(error) => (error, true),
                Ok(Some(service)) => {
                    self.show(&service);
                    drop(first_try.take());
                    let started = Instant::now();
                    let Some(error) = self.serve(service).await else {
                        return;
                    };
                    if started.elapsed() > LONGEST_PAUSE {
                        backoff.reset();
                    }
                    // A witness stops when it no longer trusts its store, and a person should look at that first.
                    (error, self.role.monitor_name().is_some())
                }
            };
            self.show_failure(&error, is_retried);
            drop(first_try.take());
            let pause = self.stop.run_until_cancelled(sleep(backoff.pause()));
            if !is_retried || pause.await.is_none() {
                return;
            }
        }
    }

    /// `None` if the role was stopped meanwhile.
    async fn start(&self) -> Result<Option<Service>> {
        let Some(turn) = self.stop.run_until_cancelled(STARTS.acquire()).await else {
            return Ok(None);
        };
        let options = self.role.options.clone();
        let start = self.stop.clone().run_until_cancelled_owned(async {
            Ok(match options {
                RoleOptions::Witness(options) => {
                    Service::Witness(onlooker_witness::start(*options).await?.into())
                }
                RoleOptions::Monitor(options) => Service::Monitor(options.start().await?.into()),
            })
        });
        // In a task of its own, so that a panic is one more failure.
        let mut start = tokio::spawn(start.in_current_span());
        if let Ok(started) = timeout(LONGEST_TURN, &mut start).await {
            return started?.transpose();
        }
        drop(turn);
        start.await?.transpose()
    }

    /// Gives the cause if the role ends unasked.
    async fn serve(&self, service: Service) -> Option<Error> {
        let stop = self.stop.child_token();
        // After a panic, this closes the role's listeners.
        let _stop_listeners = stop.clone().drop_guard();
        let task = match service {
            Service::Witness(service) => tokio::spawn(service.run(stop).in_current_span()),
            Service::Monitor(service) => tokio::spawn(service.run(stop).map(Ok).in_current_span()),
        };
        let ended = task.await.map_err(Error::from).flatten();
        self.board
            .send_modify(|state| match self.role.monitor_name() {
                Some(name) => drop(state.monitors.remove(name)),
                None => state.witness = None,
            });
        if !self.stop.is_cancelled() {
            return Some(ended.err().unwrap_or_else(|| anyhow!("it ended")));
        }
        if let Err(error) = ended {
            tracing::error!("{}", secrets::describe(&error));
        }
        None
    }

    fn show(&self, service: &Service) {
        self.board.send_modify(|state| {
            state.failed.remove(&self.role.table);
            match service {
                Service::Witness(service) => state.witness = Some(service.witness().clone()),
                Service::Monitor(service) => {
                    let name = self.role.monitor_name().unwrap_or_default();
                    let live = service.monitor().live().clone();
                    state.monitors.insert(name.into(), live);
                }
            }
        });
    }

    fn show_failure(&self, error: &Error, is_retried: bool) {
        let cause = secrets::describe(error);
        let table = &self.role.table;
        self.board.send_if_modified(|state| {
            let earlier = state.failed.get(table);
            if earlier.is_some_and(|earlier| earlier.cause == cause) {
                return false;
            }
            let way_out = if is_retried {
                "it is tried again"
            } else {
                "SIGHUP starts it again"
            };
            tracing::error!("[{table}] has stopped, and {way_out}: {cause}");
            state
                .failed
                .insert(table.clone(), Failure { cause, is_retried });
            true
        });
    }
}
