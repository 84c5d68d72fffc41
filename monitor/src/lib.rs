//! A monitor that reads whole transparency logs and publishes signed reports.
//!
//! A poll goes checkpoint, consistency, entries, binding to the root, rules, commit, report. It has three kinds of
//! outcome, kept apart: proof of misbehaviour, a lapse on our word, and something that could not be checked.

mod alerts;
mod clock;
mod copy;
mod finding;
pub mod http;
pub mod inbox;
mod ledger;
pub mod metrics;
mod monitor;
mod options;
pub mod page;
mod poll;
mod progress;
mod public;
pub mod reports;
mod rules;
pub mod service;
mod source;
mod state;
pub mod status;
mod store;
mod tree;
pub mod verdict;

pub use monitor::{Monitor, Outcome};
pub use options::{Kind, Located, Options, read_trust};
pub use public::FOLDER as PUBLIC_FOLDER;
pub use tree::Start;
