//! What is running, and what should be and is not. The roles write it; the listener and the alerts read it.

use std::collections::BTreeMap;
use std::sync::Arc;

use onlooker_monitor::status::Live;
use onlooker_witness::Witness;
use tokio::sync::watch;

use super::shards::Coverage;

/// Its subscribers hear of each change.
pub type Board = watch::Sender<State>;

#[derive(Default, Clone)]
pub struct State {
    pub witness: Option<Arc<Witness>>,
    pub monitors: BTreeMap<String, Arc<Live>>,
    /// By the name of the role's table.
    pub failed: BTreeMap<String, Failure>,
    /// By the name of the list's table.
    pub lists: BTreeMap<String, Coverage>,
    pub has_started: bool,
    pub reload_failed: bool,
}

#[derive(Clone)]
pub struct Failure {
    /// It can name the operator's files, so it is never served.
    pub cause: String,
    /// Whether the role is tried again without a SIGHUP.
    pub is_retried: bool,
}

/// Whether every role is running. No finding, and no outage of a log, counts against that.
pub async fn is_ready(board: &Board) -> bool {
    let witness = match &*board.borrow() {
        state if state.has_started && state.failed.is_empty() => state.witness.clone(),
        _ => return false,
    };
    match witness {
        Some(witness) => witness.is_ready().await,
        None => true,
    }
}
