//! How a whole node is doing, for its page and for `onlooker status`.

use std::collections::BTreeMap;
use std::path::Path;

use onlooker_monitor::status::Status;
use onlooker_monitor::status::page::{Overview, Row};
use serde::{Deserialize, Serialize};

use super::board::State;
use super::folders::Roster;
use super::shards::Coverage;

#[derive(Default, Serialize, Deserialize)]
pub struct NodeStatus {
    /// By the name in `[monitor.NAME]`.
    pub logs: BTreeMap<String, Status>,
    /// The table of each role that is down, and why.
    pub failed: BTreeMap<String, String>,
    /// By the table that follows a list of logs.
    #[serde(default)]
    pub lists: BTreeMap<String, Coverage>,
    /// Only a running node can tell.
    pub witness: Option<WitnessStatus>,
    pub is_starting: bool,
    pub reload_failed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct WitnessStatus {
    /// Whether its store answers.
    pub is_ready: bool,
    /// The origins of the logs that it has proved to fork.
    pub forked: Vec<String>,
    /// How many more forked that came by open registration. Anyone can register a log and fork it.
    pub strangers_forked: usize,
}

impl NodeStatus {
    /// As anyone may see it.
    pub(super) async fn of_running(state: &State) -> Self {
        let logs = state.monitors.iter();
        let failed = state.failed.iter().map(|(table, failure)| {
            let way_out = if failure.is_retried {
                "It is tried again at least once a minute."
            } else {
                "SIGHUP starts it again."
            };
            (table.clone(), format!("The node's log says why. {way_out}"))
        });
        Self {
            witness: match &state.witness {
                Some(witness) => Some(WitnessStatus::of(witness).await),
                None => None,
            },
            logs: logs
                .map(|(name, monitor)| (name.clone(), monitor.status().for_public()))
                .collect(),
            failed: failed.collect(),
            lists: state.lists.clone(),
            is_starting: !state.has_started,
            reload_failed: state.reload_failed,
        }
    }

    /// From what the node and its monitors last wrote. A monitor whose status cannot be read counts as failed.
    pub fn of_folder(folder: &Path, roster: &Roster) -> Self {
        let mut node = Self {
            failed: roster.failed.clone(),
            lists: roster.lists.clone(),
            ..Self::default()
        };
        for (name, folder) in roster.monitors(folder) {
            let table = format!("monitor.{name}");
            match Status::read(&folder) {
                // What a failed monitor wrote last may say "clean", but only a conflict still holds.
                Ok(status) if !node.failed.contains_key(&table) || status.has_conflict() => {
                    node.logs.insert(name.clone(), status);
                }
                Ok(_) => {}
                Err(error) => {
                    node.failed.entry(table).or_insert(format!("{error:#}"));
                }
            }
        }
        node
    }

    pub fn overview(&self, now: u64) -> Overview {
        Overview::new(self.logs.iter().map(|(name, status)| {
            let mut row = Row::new(name, status, now);
            if self.forked().contains(&status.statement.origin) {
                row.mark_as_forked();
            }
            row
        }))
    }

    pub fn forked(&self) -> &[String] {
        self.witness.as_ref().map_or(&[], |witness| &witness.forked)
    }

    /// A sentence for each place where a list's table leaves the node blind.
    pub fn blind_spots(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        for (table, list) in &self.lists {
            if list.is_outdated {
                sentences.push(format!(
                    "[{table}] has not been able to read its list, or found no shard in it, so new shards go unnoticed."
                ));
            }
            let not_watched = list.not_watched.iter();
            sentences
                .extend(not_watched.map(|(url, reason)| {
                    format!("[{table}] does not watch {url:.200}: {reason}.")
                }));
        }
        sentences
    }

    /// Whether a role is not doing its work.
    pub fn is_degraded(&self) -> bool {
        let witness = self.witness.as_ref();
        self.is_starting
            || !self.failed.is_empty()
            || self.lists.values().any(|list| list.is_outdated)
            || witness.is_some_and(|witness| !witness.is_ready)
    }
}

impl WitnessStatus {
    async fn of(witness: &onlooker_witness::Witness) -> Self {
        let forks = witness.forked_logs();
        Self {
            is_ready: witness.is_ready().await,
            forked: forks.known.into_iter().collect(),
            strangers_forked: forks.strangers,
        }
    }
}
