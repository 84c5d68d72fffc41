//! A monitor that reads whole transparency logs and publishes signed reports.
//!
//! A poll goes checkpoint, consistency, entries, binding to the root, rules, commit, report. It has three kinds of
//! outcome, kept apart: proof of misbehaviour, a lapse on our word, and something that could not be checked.

mod alerts;
mod clock;
mod finding;
pub mod inbox;
mod ledger;
mod monitor;
mod options;
mod poll;
mod progress;
mod public;
pub mod reports;
mod rules;
mod source;
mod state;
pub mod status;
mod store;
mod tree;

pub use monitor::{Monitor, Outcome};
pub use options::{Kind, Located, Options, read_trust};
pub use public::FOLDER as PUBLIC_FOLDER;
pub use tree::Start;
