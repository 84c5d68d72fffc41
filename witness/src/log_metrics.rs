//! `/metrics/logs`: a few series for each pinned or listed log. They have a path of their own, because a witness may know
//! more logs than a Prometheus should be sent unasked.

use std::sync::atomic::AtomicU64;

use anyhow::Result;
use onlooker_host::text::printable;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::store::Logs;
use crate::summary::Summary;
use crate::{Witness, catalog};

/// A name, its help, and a log's value, if the log has one.
type Series = (&'static str, &'static str, fn(&Summary) -> Option<u64>);

const SERIES: [Series; 6] = [
    ("size", "The size of the tree last cosigned", |log| log.size),
    (
        "cosigned_timestamp_seconds",
        "When the log was last cosigned",
        |log| log.last_cosigned,
    ),
    (
        "refused_timestamp_seconds",
        "When the log was last refused",
        |log| Some(log.last_refusal.as_ref()?.time),
    ),
    (
        "refused_since_timestamp_seconds",
        "The first refusal that no cosignature has followed",
        |log| log.refused_since,
    ),
    (
        "quota_left",
        "How many growing checkpoints would be taken at once",
        |log| log.quota_left,
    ),
    ("paused", "1 if the operator has paused the log", |log| {
        Some(log.paused.into())
    }),
];

impl Witness {
    pub(crate) async fn log_metrics(&self) -> Result<Registry> {
        let mut registry = Registry::with_prefix("onlooker_witness_log");
        let families = SERIES.map(|(name, help, value_of)| {
            let family = Family::<[(&str, String); 1], Gauge<u64, AtomicU64>>::default();
            registry.register(name, help, family.clone());
            (family, value_of)
        });
        catalog::each_log(&*self.store, Logs::All, |log| {
            if log.is_public() {
                let label = [("origin", printable(&log.origin).into_owned())];
                let summary = Summary::new(log, &self.refusals);
                for (family, value_of) in &families {
                    if let Some(value) = value_of(&summary) {
                        family.get_or_create(&label).set(value);
                    }
                }
            }
            Ok(())
        })
        .await?;
        Ok(registry)
    }
}
