//! Tracekit's evidence format v2. The monitor and the bundle verifier share every check here.

pub mod bundle;
pub mod certificate;
pub mod chain;
mod fixed_key;
pub mod keys;
mod leaf;
mod note;
mod record;
#[cfg(any(test, feature = "sample"))]
pub mod sample;
mod spelling;
pub mod validity;

pub use leaf::{
    Leaf, LeafType, is_registry_origin, parse_registry_origin, registry_origin, run_hash,
    salted_leaf_hash,
};
pub use note::{OpenError, open_note, registry_keys};
pub use record::{Claim, Event, Kind, LogId, Owed, Record, RecordError, run_digest, tenant_digest};
pub use spelling::spell_hash;

/// The tenant of the signer's own records.
pub const SIGNER_TENANT: &str = "tracekit";
/// The `run_id` of the signer's records, in its own tenant and in any other.
pub const SIGNER_RUN_ID: &str = "tracekit/signer";
/// The one record signature algorithm.
pub const ALGORITHM: &str = crate::trust::DEFAULT_ALGORITHM;
/// What the first record of a log or of a run names as the hash before it.
pub const ZERO_HASH: onlooker_tlog::Hash = onlooker_tlog::Hash([0; 32]);

#[cfg(test)]
mod tests;
