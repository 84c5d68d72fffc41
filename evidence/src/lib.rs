//! Evidence formats and their checks, with no I/O.

pub mod anchor;
pub mod behavry;
pub mod documents;
pub mod json;
pub mod sealedrun;
pub mod time;
pub mod tracekit;
pub mod trust;
pub mod verify;
pub mod zip;
