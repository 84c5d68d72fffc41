//! Metrics. No label holds anything that a log or a client chose, so their number does not grow with the logs.

use std::time::Duration;

use onlooker_host::alert::Severity;
use onlooker_host::http::StatusCode;
use onlooker_host::time;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::lists::List;

#[derive(Clone, Debug, PartialEq, Eq, Hash, prometheus_client::encoding::EncodeLabelSet)]
struct Answer {
    endpoint: &'static str,
    code: u16,
}

type ByLabel<M> = Family<[(&'static str, String); 1], M>;

pub struct Metrics {
    requests: Family<Answer, Counter>,
    pub add_checkpoint_seconds: Histogram,
    stored: Counter,
    replayed: Counter,
    ahead_of_clock: Counter,
    pub failed_proofs: Counter,
    forks: ByLabel<Counter>,
    pub refusal_alerts: Counter,
    pub clock_alerts: Counter,
    pub incidents: Gauge,
    pub logs: Gauge,
    pub registered_logs: Gauge,
    pub store_errors: Counter,
    pub signer_errors: Counter,
    list_failures: ByLabel<Counter>,
    list_loaded: ByLabel<Gauge>,
}

impl Metrics {
    pub fn new() -> Self {
        let forks = ByLabel::<Counter>::default();
        // A series that first appears at 1 shows no increase.
        for severity in [Severity::Warning, Severity::Critical] {
            forks
                .get_or_create(&[("severity", severity.to_string())])
                .inc_by(0);
        }
        Self {
            requests: Family::default(),
            add_checkpoint_seconds: Histogram::new(exponential_buckets(
                Duration::from_micros(250).as_secs_f64(),
                2.0,
                16,
            )),
            stored: Counter::default(),
            replayed: Counter::default(),
            ahead_of_clock: Counter::default(),
            failed_proofs: Counter::default(),
            forks,
            refusal_alerts: Counter::default(),
            clock_alerts: Counter::default(),
            incidents: Gauge::default(),
            logs: Gauge::default(),
            registered_logs: Gauge::default(),
            store_errors: Counter::default(),
            signer_errors: Counter::default(),
            list_failures: Family::default(),
            list_loaded: Family::default(),
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("onlooker_witness");
        registry.register(
            "requests",
            "Requests by endpoint and status",
            self.requests.clone(),
        );
        registry.register(
            "add_checkpoint_seconds",
            "Time to answer",
            self.add_checkpoint_seconds.clone(),
        );
        for (name, help, counter) in [
            (
                "checkpoints_stored",
                "Checkpoints cosigned and stored",
                &self.stored,
            ),
            (
                "checkpoints_replayed",
                "Replays cosigned without a write",
                &self.replayed,
            ),
            (
                "ahead_of_clock",
                "Cosignatures dated after the system clock, which has stepped back",
                &self.ahead_of_clock,
            ),
            (
                "failed_proofs",
                "Consistency proofs that failed and prove nothing against the log",
                &self.failed_proofs,
            ),
            (
                "refusal_alerts",
                "Alerts that a pinned or listed log has been refused for 15 minutes",
                &self.refusal_alerts,
            ),
            (
                "clock_alerts",
                "Alerts that the clock is or was far ahead",
                &self.clock_alerts,
            ),
            (
                "store_errors",
                "Requests that got 503 because of the store",
                &self.store_errors,
            ),
            (
                "signer_errors",
                "Requests that got 503 because of a key",
                &self.signer_errors,
            ),
        ] {
            registry.register(name, help, counter.clone());
        }
        for (name, help, gauge) in [
            (
                "incidents",
                "Forks, origin clashes and changes of a listed key in the store",
                &self.incidents,
            ),
            ("logs", "Known logs", &self.logs),
            (
                "registered_logs",
                "Logs that came by registration",
                &self.registered_logs,
            ),
        ] {
            registry.register(name, help, gauge.clone());
        }
        registry.register(
            "forks",
            "Proofs of a fork that this process kept",
            self.forks.clone(),
        );
        registry.register(
            "list_failures",
            "Failures to load a list of logs",
            self.list_failures.clone(),
        );
        registry.register(
            "list_loaded_timestamp_seconds",
            "When a list last loaded",
            self.list_loaded.clone(),
        );
    }

    pub fn count_request(&self, endpoint: &'static str, status: StatusCode) {
        self.requests
            .get_or_create(&Answer {
                endpoint,
                code: status.as_u16(),
            })
            .inc();
    }

    pub fn count_cosignature(&self, is_replay: bool, is_ahead_of_clock: bool) {
        if is_replay {
            &self.replayed
        } else {
            &self.stored
        }
        .inc();
        self.ahead_of_clock.inc_by(is_ahead_of_clock.into());
    }

    pub fn count_fork(&self, severity: Severity) {
        self.forks
            .get_or_create(&[("severity", severity.to_string())])
            .inc();
    }

    pub fn count_list_load(&self, list: &List, is_loaded: bool) {
        let label = [("list", list.to_string())];
        self.list_failures
            .get_or_create(&label)
            .inc_by((!is_loaded).into());
        let loaded = self.list_loaded.get_or_create(&label);
        if is_loaded {
            loaded.set(time::now().cast_signed());
        }
    }
}
