//! Metrics, read from each monitor's status when they are scraped. The log cannot add a series: every label is one that
//! the operator configured.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use onlooker_evidence::documents::statement::Standing;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::history::key_id;
use super::{Cosigned, Live, Status};

/// Labels besides `log`, and a value.
type Sample = (Vec<(&'static str, String)>, u64);
/// A name, its help, and its samples for one log.
type Metric = (&'static str, &'static str, fn(&Scraped) -> Vec<Sample>);

/// One log, as it was when its metrics were asked for.
struct Scraped {
    status: Status,
    now: u64,
}

impl std::ops::Deref for Scraped {
    type Target = Status;

    fn deref(&self) -> &Status {
        &self.status
    }
}

const METRICS: &[Metric] = &[
    ("verdict", "1, with the verdict as a label", |log| {
        labelled("verdict", [(&log.verdict(log.now).name(), 1)])
    }),
    (
        "stale",
        "1 if a watched log has no recent finished poll, or its last one failed",
        |log| {
            plain(u64::from(
                log.statement.end.is_none() && !log.is_fresh(log.now),
            ))
        },
    ),
    ("retired", "1 if the watch has ended", |log| {
        plain(u64::from(log.statement.end.is_some()))
    }),
    (
        "publish_failing",
        "1 if the copy at --publish is not being kept up",
        |log| plain(u64::from(log.publish_failure.is_some())),
    ),
    ("conflicts", "Conflicts, listed or not", |log| {
        plain(log.count(Standing::Conflict))
    }),
    ("warnings", "Warnings, listed or not", |log| {
        plain(log.count(Standing::Warning))
    }),
    ("acknowledged", "Findings that were acknowledged", |log| {
        plain(log.count(Standing::Acknowledged))
    }),
    (
        "next_conflict_timestamp_seconds",
        "When the first warning becomes a conflict",
        |log| plain(log.next_conflict_at()),
    ),
    ("log_size", "Entries that the log is known to have", |log| {
        plain(log.log_size)
    }),
    (
        "checked_size",
        "Entries that the statement speaks for",
        |log| plain(log.checked_size()),
    ),
    ("backlog", "Entries not yet read", |log| {
        plain(log.backlog())
    }),
    ("registries", "Tenant registries followed", |log| {
        plain(log.registries)
    }),
    (
        "checked_timestamp_seconds",
        "When the last finished poll began, or 0",
        |log| plain(log.polls.checked_at.unwrap_or(0)),
    ),
    (POLLS, "Polls by outcome", |log| {
        labelled(
            "outcome",
            [
                ("finished", log.polls.finished),
                ("unfinished", log.polls.unfinished),
            ],
        )
    }),
    (
        "witness_delay_seconds",
        "How long after the last entry a witness cosigned",
        |log| by_witness(log, |last| Some(last?.delay_s)),
    ),
    (
        "witness_size",
        "The latest size that a witness cosigned, or 0",
        |log| by_witness(log, |last| Some(last.map_or(0, |last| last.size))),
    ),
    (
        "witness_timestamp_seconds",
        "When it cosigned that size",
        |log| by_witness(log, |last| Some(last?.time)),
    ),
    (
        "quorum_timestamp_seconds",
        "When a quorum last cosigned, or 0",
        |log| plain(log.quorum.map(|_| log.quorum_signed_at().unwrap_or(0))),
    ),
    (
        "quorum_stale",
        "1 if the monitor feeds witnesses and has no recent quorum",
        |log| plain(u64::from(log.is_quorum_stale(log.now))),
    ),
    (
        "third_party_failing",
        "1 if a witness, peer or Rekor shard gives nothing, refuses a feed or falls behind",
        by_third_party,
    ),
    (
        "all_read_timestamp_seconds",
        "Every entry has been read since this time",
        |log| plain(log.all_read_since()),
    ),
];
/// The one counter.
const POLLS: &str = "polls";

fn plain(value: impl Into<Option<u64>>) -> Vec<Sample> {
    value
        .into()
        .map(|value| (Vec::new(), value))
        .into_iter()
        .collect()
}

fn labelled<const N: usize>(label: &'static str, values: [(&str, u64); N]) -> Vec<Sample> {
    values
        .map(|(text, value)| (vec![(label, text.into())], value))
        .into()
}

/// One name can have several keys, so the key's id is a label too.
fn by_witness(log: &Status, value: fn(Option<Cosigned>) -> Option<u64>) -> Vec<Sample> {
    let samples = log.witnesses.iter().filter_map(|witness| {
        let labels = vec![
            ("witness", witness.vkey.name().into()),
            ("key", key_id(&witness.vkey)),
        ];
        Some((labels, value(witness.last)?))
    });
    samples.collect()
}

/// Parties of one role and name share a series, such as two peers with the default name.
fn by_third_party(log: &Scraped) -> Vec<Sample> {
    let all = log
        .third_parties
        .iter()
        .map(|party| ((&party.role, &party.name), 0));
    let failing = log
        .troubles()
        .map(|(party, _)| ((&party.role, &party.name), 1));
    let mut values = BTreeMap::new();
    values.extend(all.chain(failing));
    let labels =
        |role: &String, name: &String| vec![("role", role.clone()), ("party", name.clone())];
    values
        .into_iter()
        .map(|((role, name), value)| (labels(role, name), value))
        .collect()
}

/// `monitors` gives those that are running, each with the name for its `log` label.
pub fn register(
    registry: &mut Registry,
    monitors: impl Fn() -> Vec<(String, Arc<Live>)> + Send + Sync + 'static,
) {
    registry
        .sub_registry_with_prefix("onlooker_monitor")
        .register_collector(Box::new(Monitors(monitors)));
}

struct Monitors<F>(F);

impl<F> fmt::Debug for Monitors<F> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Monitors(..)")
    }
}

impl<F: Fn() -> Vec<(String, Arc<Live>)> + Send + Sync + 'static> Collector for Monitors<F> {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let logs: Vec<_> = self.0()
            .into_iter()
            .map(|(name, monitor)| {
                (
                    name,
                    Scraped {
                        status: monitor.status(),
                        now: monitor.clock.now(),
                    },
                )
            })
            .collect();
        for &(name, help, samples) in METRICS {
            let kind = if name == POLLS {
                MetricType::Counter
            } else {
                MetricType::Gauge
            };
            let mut metric = encoder.encode_descriptor(name, help, None, kind)?;
            for (log, status) in &logs {
                for (mut labels, value) in samples(status) {
                    labels.insert(0, ("log", log.clone()));
                    let mut series = metric.encode_family(&labels)?;
                    match kind {
                        MetricType::Counter => {
                            series.encode_counter::<NoLabelSet, _, u64>(&value, None)?
                        }
                        // A witness chooses its timestamps, and the encoder fails on a gauge past 63 bits.
                        _ => series.encode_gauge(&i64::try_from(value).unwrap_or(i64::MAX))?,
                    }
                }
            }
        }
        Ok(())
    }
}
