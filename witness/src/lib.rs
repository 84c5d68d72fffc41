//! A C2SP tlog-witness.

pub mod keys;
