//! Evidence formats and their checks, with no I/O.

pub mod anchor;
pub mod assurance;
pub mod behavry;
pub mod envelope;
pub mod json;
pub mod monitored;
pub mod report;
pub mod sealedrun;
pub mod statement;
pub mod tracekit;
pub mod trust;
pub mod verdict;
pub mod zip;
