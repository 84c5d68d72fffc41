//! What a monitor of a recorder vouches for, in its statement's `details`, and what that means for a bundle.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::VerifiedRun;
use crate::documents::statement::{Finding, Standing};
use crate::json::Json;
use crate::verify::monitors::Comparison;

/// The statement's `kind`. Its `origin` is the principal's ID.
pub const KIND: &str = "sealedrun";

/// The `evidence.kind` of a warning that the monitor could not check some runs, whose `ids` it lists.
pub const NOT_CHECKED: &str = "not_checked";

/// Whether `finding` only says that runs other than `runs` were not checked.
pub(super) fn spares(finding: &Finding, runs: &[VerifiedRun]) -> bool {
    let evidence = &finding.evidence;
    let names_only_others = |ids: &Vec<Value>| {
        evidence["count"] == ids.len()
            && runs
                .iter()
                .all(|run| ids.iter().all(|id| *id != run.entry.run_id))
    };
    finding.standing == Standing::Warning
        && evidence["kind"] == NOT_CHECKED
        && evidence["ids"].as_array().is_some_and(names_only_others)
}

/// What the monitor saw of one bundle's runs.
pub(super) struct Seen {
    runs: HashMap<String, SeenRun>,
    /// Of all that it holds.
    pub total: usize,
}

/// The last record of a run that the monitor holds. `details.runs` has them by run ID.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenRun {
    /// The record's seq.
    pub seq: u64,
    /// The record's hash.
    pub hash: String,
    /// Whether the record is `run_end`.
    pub complete: bool,
    /// The record's own time, in Unix milliseconds.
    pub occurred_ms: i64,
    /// When the monitor first saw it, in Unix seconds.
    pub seen_at: u64,
}

impl Seen {
    /// A run whose entry cannot be read counts as not seen, so that the statement's conflicts still count.
    pub(super) fn read(details: Json<'_>, runs: &[VerifiedRun]) -> Self {
        let wanted: HashSet<_> = runs.iter().map(|run| run.entry.run_id.as_bytes()).collect();
        let mut seen = Self {
            runs: HashMap::new(),
            total: 0,
        };
        for (id, run) in details.get("runs").members() {
            seen.total += 1;
            if id.unquoted().is_some_and(|id| wanted.contains(id)) {
                seen.runs.extend(
                    serde_json::from_slice(run.as_bytes()).map(|run| (id.to_string(), run)),
                );
            }
        }
        seen
    }

    /// Only the very run that the monitor saw is proved. `whole_at` is [`Bundle::whole_at`](super::Bundle::whole_at).
    pub(super) fn compare(
        &self,
        run: &VerifiedRun,
        whole_at: Timestamp,
        comparison: &mut Comparison,
    ) {
        let id = &run.entry.run_id;
        let last = run.entry.last_seq;
        let Some(SeenRun {
            seq,
            hash,
            complete,
            occurred_ms,
            ..
        }) = self.runs.get(id)
        else {
            return comparison.cannot_prove(format!("it has not seen run {id}"));
        };
        let contradiction = match run.hash_at(*seq) {
            Some(own) if own != hash => {
                format!("a fork: at seq {seq} the monitor saw {hash:.96}, and the bundle has {own}")
            }
            _ if last == *seq => return,
            _ if last > *seq && *complete => {
                format!(
                    "a fork: the monitor saw it end at seq {seq}, and the bundle goes on to {last}"
                )
            }
            _ if last > *seq => {
                return comparison.cannot_prove(format!(
                    "it saw run {id} to seq {seq}, and the bundle goes to {last}"
                ));
            }
            _ if run.entry.complete => {
                format!(
                    "a fork: the bundle ends it at seq {last}, and the monitor saw it go on to {seq}"
                )
            }
            _ if *occurred_ms < whole_at.as_millisecond() => {
                format!(
                    "cut short: the bundle stops at seq {last}, but was exported after seq {seq}, which the monitor saw"
                )
            }
            // The exporter dates the bundle, so one that is cut short can always pass for an older one.
            _ => {
                let why = format!(
                    "it saw run {id} go on to seq {seq}, and the bundle stops at {last}; ask for a new export"
                );
                return comparison.has_seen_more(why);
            }
        };
        comparison
            .contradictions
            .push(format!("run {id}: {contradiction}"));
    }
}
