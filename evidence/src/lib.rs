//! Evidence formats and their checks, with no I/O.

pub mod json;
pub mod statement;
