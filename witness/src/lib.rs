//! A C2SP tlog-witness. [`start`] opens one, `cosign` is the path of a checkpoint, and `decide` holds the rules.

mod about;
mod admin;
mod cache;
pub mod catalog;
mod clock;
mod cosign;
mod decide;
mod gone_back;
pub mod import;
pub mod incident;
pub mod keys;
mod lists;
pub mod log;
mod metrics;
mod ops;
mod options;
mod pinned;
mod quota;
mod refusal;
mod register;
mod request;
mod routes;
mod service;
pub mod state;
pub mod store;
mod subtree;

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
    networks: tokio::sync::Mutex<register::Networks>,
    metrics: metrics::Metrics,
    alerts_waiting: Notify,
    /// Set when a row fails its checksum. From then on nothing is answered.
    damage: watch::Sender<Option<String>>,
    outage_logged: Mutex<Option<Instant>>,
    urls: OnceLock<Vec<String>>,
}

impl Witness {
    pub fn verifier_keys(&self) -> &[VerifierKey] {
        self.keyring.verifier_keys()
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.metrics.register(registry);
    }
}
