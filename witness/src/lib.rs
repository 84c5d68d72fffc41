//! A C2SP tlog-witness. [`start`] opens one, `cosign` is the path of a checkpoint, and `decide` holds the rules.

mod admin;
mod bastions;
mod cache;
pub mod catalog;
mod clock;
mod cosign;
mod decide;
pub mod forked;
mod gone_back;
pub mod import;
pub mod incident;
pub mod keys;
mod lists;
pub mod log;
mod log_metrics;
mod metrics;
mod ops;
mod options;
mod pages;
mod pinned;
mod quota;
mod refusal;
pub mod refusals;
mod register;
mod request;
mod routes;
mod service;
pub mod state;
pub mod store;
mod subtree;
pub mod summary;
mod survey;
mod warnings;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use onlooker_tlog::VerifierKey;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::sync::{Notify, watch};

pub use self::options::Options;
pub use self::service::{Service, start};

/// A running witness: the handler of its public interface.
pub struct Witness {
    options: Options,
    store: Arc<dyn store::Store>,
    keyring: keys::Keyring,
    cache: cache::Cache,
    clock: clock::Clock,
    limits: tokio::sync::Mutex<register::Limits>,
    refusals: refusals::Refusals,
    /// Apart, so that made-up origins cannot use up the log lines of known ones.
    known_refused: refusals::lines::Lines,
    unknown_refused: refusals::lines::Lines,
    warnings: warnings::Warnings,
    forked: Mutex<forked::ForkedLogs>,
    survey: watch::Sender<Option<Arc<survey::Survey>>>,
    metrics: metrics::Metrics,
    alerts_waiting: Notify,
    /// Set when a row fails its checksum. From then on nothing is answered.
    damage: watch::Sender<Option<String>>,
    outage_logged: Mutex<Option<Instant>>,
    bastion_urls: OnceLock<Vec<String>>,
}

impl Witness {
    pub fn verifier_keys(&self) -> &[VerifierKey] {
        self.keyring.verifier_keys()
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.metrics.register(registry);
    }
}
