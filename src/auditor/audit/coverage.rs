//! What the run-sets of an audit cover between them. A bundle that did not verify covers nothing.
//!
//! A tenant's registry has a leaf for the start and the end of each run. A run-set shows that no run was left out of
//! one range of those leaves, and says nothing of the others.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use serde::Serialize;

use super::result::BundleResult;

/// One tenant's registry.
#[derive(Default, Serialize)]
pub struct Registry {
    pub origin: String,
    pub tenant: Option<String>,
    /// The most leaves that a monitor has seen in it, if one was asked.
    pub monitored_size: Option<u64>,
    /// The leaves that are in no run-set's range, as far as any run-set or monitor shows the registry.
    pub unaccounted: Vec<Range<u64>>,
    pub run_sets: Vec<RunSetCoverage>,
}

#[derive(Serialize)]
pub struct RunSetCoverage {
    pub bundle: String,
    pub leaves: Range<u64>,
    /// The runs that this bundle, or another of the audit, holds from start to end.
    pub covered: Vec<String>,
    /// The runs that began in the range, and that no bundle of the audit holds to their end.
    pub not_covered: Vec<String>,
}

pub fn of(bundles: &[BundleResult]) -> Vec<Registry> {
    let verified = bundles.iter().filter(|bundle| bundle.is_verified());
    let verified =
        verified.filter_map(|bundle| Some((bundle, bundle.checkpoint.as_ref()?.origin.as_str())));
    let mut whole_runs = HashSet::new();
    for (bundle, log) in verified.clone() {
        let whole = bundle.contents.runs.iter().filter(|run| run.is_final);
        whole_runs.extend(whole.map(|run| (log, run.tenant.as_str(), run.run_id.as_str())));
    }

    let mut registries: BTreeMap<&str, Registry> = BTreeMap::new();
    for (bundle, log) in verified {
        let Some(run_set) = &bundle.contents.run_set else {
            continue;
        };
        let tenant = run_set.tenant.as_deref().unwrap_or_default();
        let held = bundle.contents.runs.iter().map(|run| &run.run_id);
        let mut runs: Vec<_> = held.chain(&run_set.open_runs).cloned().collect();
        runs.sort_unstable();
        runs.dedup();
        let (covered, not_covered) = runs
            .into_iter()
            .partition(|run_id| whole_runs.contains(&(log, tenant, run_id.as_str())));
        let registry = registries.entry(&run_set.registry).or_default();
        registry.origin.clone_from(&run_set.registry);
        registry.tenant = registry.tenant.take().or_else(|| run_set.tenant.clone());
        registry.monitored_size = registry.monitored_size.max(bundle.registry_size);
        registry.run_sets.push(RunSetCoverage {
            bundle: bundle.name.clone(),
            leaves: run_set.leaves.clone(),
            covered,
            not_covered,
        });
    }
    for registry in registries.values_mut() {
        registry.run_sets.sort_by_key(|set| set.leaves.start);
        let ranges = registry.run_sets.iter().map(|set| set.leaves.clone());
        registry.unaccounted = gaps(ranges, registry.monitored_size.unwrap_or(0));
    }
    registries.into_values().collect()
}

/// What `ranges`, which are sorted by their starts, leave out below `size` or below the last of them.
fn gaps(ranges: impl Iterator<Item = Range<u64>>, size: u64) -> Vec<Range<u64>> {
    let mut gaps = Vec::new();
    let mut reached = 0;
    for range in ranges.chain(std::iter::once(size..size)) {
        if reached < range.start {
            gaps.push(reached..range.start);
        }
        reached = reached.max(range.end);
    }
    gaps
}

/// Such as `leaves 6 to 85`, which names the last leaf and not the one after it.
pub fn describe_leaves(leaves: &Range<u64>) -> String {
    match leaves.end.saturating_sub(leaves.start) {
        0 => "no leaves".into(),
        1 => format!("leaf {}", leaves.start),
        _ => format!("leaves {} to {}", leaves.start, leaves.end - 1),
    }
}

impl Registry {
    /// Its tenant, or its origin if no run names the tenant.
    pub fn title(&self) -> String {
        self.tenant.as_ref().map_or_else(
            || self.origin.clone(),
            |tenant| format!("Tenant '{tenant}'"),
        )
    }

    /// How many leaves are in no run-set, and which, unless there is none.
    pub fn describe_unaccounted(&self) -> Option<String> {
        let count: u64 = self.unaccounted.iter().map(|gap| gap.end - gap.start).sum();
        let ranges: Vec<_> = self.unaccounted.iter().map(describe_leaves).collect();
        (count > 0).then(|| format!("{count} of the registry's leaves ({})", ranges.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_are_what_no_range_holds() {
        let ranges = [2..6, 3..4, 6..8, 10..10, 10..12];
        assert_eq!(gaps(ranges.clone().into_iter(), 20), [0..2, 8..10, 12..20]);
        assert_eq!(gaps(ranges.into_iter(), 0), [0..2, 8..10]);
        assert_eq!(gaps([0..4, 2..9].into_iter(), 9), []);
    }
}
