//! What a bundle holds, for an audit that adds up many bundles.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The runs of one bundle. It is only as good as the bundle's verdict.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    /// Each run whose records are in the bundle.
    pub runs: Vec<Run>,
    /// The range of a tenant's registry, if the bundle is a run-set.
    pub run_set: Option<RunSet>,
}

/// A run whose records are in a bundle.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// The tenant that it belongs to.
    pub tenant: String,
    /// Its name within that tenant.
    pub run_id: String,
    /// Whether the bundle has it up to its `run.final`.
    pub is_final: bool,
    /// The registry leaves of its start and its end, but for those in the bundle's own run-set.
    #[serde(skip)]
    pub leaves: Vec<UnsaltedLeaf>,
}

/// A range of a tenant's registry. The bundle holds every run that ended in that range.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunSet {
    /// The registry's origin.
    pub registry: String,
    /// The tenant, if a leaf of the range names a run.
    pub tenant: Option<String>,
    /// The positions of the range's leaves in the registry.
    pub leaves: Range<u64>,
    /// The runs that began in the range and did not end in it, sorted.
    pub open_runs: Vec<String>,
    /// The tenant's salt, which hides its runs' names in the leaves.
    #[serde(skip)]
    pub salt: Vec<u8>,
}

/// A registry leaf whose run hash is still to be filled in. That needs the tenant's salt, which only a run-set has.
pub type UnsaltedLeaf = Vec<u8>;
