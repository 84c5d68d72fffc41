//! Verdicts on evidence, and what monitors add to them.

pub mod assurance;
pub mod contents;
pub mod monitors;
pub mod verdict;
