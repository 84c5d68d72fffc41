//! Tool calls by evidence tier. A call counts as the weakest tier that any of its records claims.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use super::schema::SOURCES;
use crate::tracekit::Event;
use crate::verify::verdict::{Check, Problems, Status};

/// Weakest first.
const TIERS: [&str; 4] = ["untiered", "T3", "T1", "T2"];

#[derive(Clone, Copy, Default)]
struct Call {
    /// An index into `TIERS`.
    weakest: Option<u8>,
    /// One bit for each pair of source and tier among its decisions and results.
    paths: u32,
}

#[derive(Default)]
pub(super) struct Tiers {
    /// The current run's calls, by a keyed hash of their id. It takes 16 bytes a call.
    calls: HashMap<u64, Call>,
    hasher: RandomState,
    counts: [u64; 4],
    split: Problems,
}

impl Tiers {
    pub(super) fn observe(&mut self, event: &Event<'_>, decides_or_completes: bool) {
        if !event.tool_call_id.exists() {
            return;
        }
        let call = self
            .calls
            .entry(self.hasher.hash_one(event.tool_call_id.as_bytes()))
            .or_default();
        let tier = (1..TIERS.len()).find(|&tier| event.tier.is(TIERS[tier]));
        if let Some(tier) = tier.or(decides_or_completes.then_some(0)) {
            call.weakest = Some(
                call.weakest
                    .map_or(tier as u8, |weakest| weakest.min(tier as u8)),
            );
        }
        if decides_or_completes {
            let source = SOURCES
                .split(' ')
                .position(|source| event.source.is(source))
                .unwrap_or_default();
            let before = call.paths;
            call.paths |= 1 << (source * TIERS.len() + tier.unwrap_or_default());
            if before.count_ones() == 1 && call.paths != before {
                let bits = (0..32).filter(|bit| call.paths >> bit & 1 == 1);
                let mut paths: Vec<_> = bits
                    .map(|bit: usize| {
                        let source = SOURCES
                            .split(' ')
                            .nth(bit / TIERS.len())
                            .unwrap_or_default();
                        format!("{source} {}", TIERS[bit % TIERS.len()])
                    })
                    .collect();
                paths.sort();
                self.split.push(format_args!(
                    "{:.200} {:.200}: {}",
                    event.run_id,
                    event.tool_call_id,
                    paths.join(", ")
                ));
            }
        }
    }

    pub(super) fn end_run(&mut self) {
        for call in std::mem::take(&mut self.calls).into_values() {
            self.counts[usize::from(call.weakest.unwrap_or_default())] += 1;
        }
    }

    pub(super) fn check(&self) -> Option<Check> {
        let [untiered, t3, t1, t2] = self.counts;
        let total: u64 = self.counts.iter().sum();
        let mut detail = format!("{total} tool call(s): T1 {t1}, T2 {t2}, T3 {t3}");
        if untiered > 0 {
            detail += &format!(", untiered {untiered}");
        }
        if !self.split.is_empty() {
            detail += &format!(
                "; {} decided and completed by different capture paths",
                self.split.len()
            );
        }
        (total > 0).then(|| Check::pass("tiers", detail).listing(self.split.clone(), Status::Warn))
    }
}
