//! The auditor's side, where it needs files or the network. The checks themselves are in `onlooker_evidence`.

pub mod audit;
pub mod evidence_file;
pub mod inputs;
pub mod monitors;
pub mod pin;
mod published;
