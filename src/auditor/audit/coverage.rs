//! What the bundles of an audit cover between them. A bundle that did not verify covers nothing.
//!
//! A tenant's registry has a leaf for the start and the end of each run. A run-set shows that no run was left out of
//! one range of those leaves, and says nothing of the others. Any other bundle accounts for the leaves
//! of its own runs, once a run-set has given the tenant's salt and a monitor's tiles show where they are.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use onlooker_evidence::tracekit::salted_leaf_hash;
use onlooker_evidence::verify::contents::Run;
use onlooker_tlog::Hash;
use serde::Serialize;

use super::result::BundleResult;
use crate::auditor::monitors::Answers;

/// Scattered bundles of single runs can leave thousands of gaps.
const GAPS_NAMED: usize = 10;

/// One tenant's registry.
#[derive(Default, Serialize)]
pub struct Registry {
    pub origin: String,
    pub tenant: Option<String>,
    /// The most leaves that a monitor has seen in it, if one was asked.
    pub monitored_size: Option<u64>,
    /// The leaves that no bundle accounts for, as far as any run-set or monitor shows the registry.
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

pub fn of(bundles: &[BundleResult], answers: &mut Answers<'_>) -> Vec<Registry> {
    let verified = bundles.iter().filter(|bundle| bundle.is_verified());
    let verified =
        verified.filter_map(|bundle| Some((bundle, bundle.checkpoint.as_ref()?.origin.as_str())));
    let mut whole_runs = HashSet::new();
    let mut runs_by_tenant: HashMap<_, Vec<_>> = HashMap::new();
    for (bundle, log) in verified.clone() {
        for run in &bundle.contents.runs {
            runs_by_tenant
                .entry((log, run.tenant.as_str()))
                .or_default()
                .push(run);
        }
        let whole = bundle.contents.runs.iter().filter(|run| run.is_final);
        whole_runs.extend(whole.map(|run| (log, run.tenant.as_str(), run.run_id.as_str())));
    }

    let mut registries: BTreeMap<&str, Registry> = BTreeMap::new();
    let mut other_leaves = HashMap::new();
    for (bundle, log) in verified {
        let Some(run_set) = &bundle.contents.run_set else {
            continue;
        };
        let tenant = run_set.tenant.as_deref().unwrap_or_default();
        if let Some(runs) = runs_by_tenant.remove(&(log, tenant)) {
            other_leaves.insert(&run_set.registry, leaf_hashes(&runs, &run_set.salt));
        }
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
        let mut ranges: Vec<_> = registry
            .run_sets
            .iter()
            .map(|set| set.leaves.clone())
            .collect();
        let size = registry.monitored_size.unwrap_or(0);
        let outside = gaps(ranges.iter().cloned(), size);
        let wanted = other_leaves.remove(&registry.origin).unwrap_or_default();
        let found = answers.find_leaves(&registry.origin, &outside, wanted);
        ranges.extend(found.into_iter().map(|position| position..position + 1));
        ranges.sort_by_key(|range| range.start);
        registry.unaccounted = gaps(ranges.into_iter(), size);
    }
    registries.into_values().collect()
}

/// The hashes of those leaves of `runs` that their own bundles give no position for.
fn leaf_hashes(runs: &[&Run], salt: &[u8]) -> HashSet<Hash> {
    let leaves = runs
        .iter()
        .flat_map(|run| run.leaves.iter().map(|leaf| (leaf, &run.run_id)));
    leaves
        .filter_map(|(leaf, run_id)| salted_leaf_hash(leaf, salt, run_id))
        .collect()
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

    /// How many leaves no bundle accounts for, and which, unless there is none.
    pub fn describe_unaccounted(&self) -> Option<String> {
        let count: u64 = self.unaccounted.iter().map(|gap| gap.end - gap.start).sum();
        let mut gaps = self.unaccounted.iter();
        let mut ranges: Vec<_> = gaps
            .by_ref()
            .take(GAPS_NAMED)
            .map(describe_leaves)
            .collect();
        ranges.extend(
            (gaps.len() > 0).then(|| format!("and {} more ranges in result.json", gaps.len())),
        );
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
