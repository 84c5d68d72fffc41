//! Verdicts on evidence, and what monitors add to them. Nothing here knows the records of any one kind of log.

pub mod assurance;
pub mod contents;
pub mod forks;
pub mod monitors;
pub mod sigsum_proof;
pub mod tlog_proof;
pub mod verdict;
