//! Evidence formats and their checks, with no I/O.

pub mod envelope;
pub mod json;
pub mod report;
pub mod statement;
pub mod tracekit;
pub mod trust;
