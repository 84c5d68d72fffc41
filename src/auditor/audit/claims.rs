//! The checkpoints that an audit's bundles claim, before any bundle is checked.
//!
//! They only decide how long to wait and what to fetch first, so no signature is checked.

use std::collections::BTreeMap;
use std::path::PathBuf;

use onlooker_evidence::tracekit::is_registry_origin;
use onlooker_evidence::verify::monitors::Subject;
use onlooker_tlog::Checkpoint;

use crate::auditor::evidence_file::claimed_checkpoints;
use crate::auditor::inputs::Inputs;

/// The smallest and the largest checkpoint of each origin.
#[derive(Default)]
pub struct Claims {
    smallest: BTreeMap<String, Checkpoint>,
    largest: BTreeMap<String, Checkpoint>,
}

impl Claims {
    pub fn of<'a>(bundles: impl Iterator<Item = &'a PathBuf>) -> Self {
        let mut claims = Self::default();
        for claimed in bundles.flat_map(|path| claimed_checkpoints(path)) {
            let origin = &claimed.origin;
            if claims
                .smallest
                .get(origin)
                .is_none_or(|held| claimed.size < held.size)
            {
                claims.smallest.insert(origin.clone(), claimed.clone());
            }
            if claims
                .largest
                .get(origin)
                .is_none_or(|held| claimed.size > held.size)
            {
                claims.largest.insert(origin.clone(), claimed);
            }
        }
        claims
    }

    pub fn oldest(&self, inputs: &Inputs) -> Vec<Subject> {
        subjects(&self.smallest, inputs)
    }

    pub fn newest(&self, inputs: &Inputs) -> Vec<Subject> {
        subjects(&self.largest, inputs)
    }
}

/// One for each pinned log, with its registries.
fn subjects(trees: &BTreeMap<String, Checkpoint>, inputs: &Inputs) -> Vec<Subject> {
    let logs = trees.values().filter(|tree| inputs.pins_log(&tree.origin));
    logs.map(|log| Subject {
        checkpoint: log.clone(),
        registries: trees
            .values()
            .filter(|tree| is_registry_origin(&tree.origin, &log.origin))
            .cloned()
            .collect(),
        kind: None,
        first_entry: 0,
    })
    .collect()
}
