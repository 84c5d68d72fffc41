//! A monitor that reads whole transparency logs and publishes signed reports.
//!
//! A poll goes checkpoint, consistency, entries, binding to the root, rules, commit, report. It has three kinds of
//! outcome, kept apart: proof of misbehaviour, a lapse on our word, and something that could not be checked.
//!
//! Each module imports only those that are declared before it.

// The machine.
mod clock;
mod threads;

// What every watch is made of.
mod store;

mod findings;

mod fetch;

mod poll;

// What is watched.
mod tree;

mod kinds;

// What others see.
mod publish;

pub mod status;

// What runs it all.
mod engine;

mod options;

pub use clock::WallClock;
pub use engine::{Monitor, Outcome, Service, inbox, rotate_key, sized_report};
pub use fetch::{Body, Network, Reply};
pub use kinds::{Match, Matches, MissingRun, is_signers_store, missing_runs};
pub use options::{Environment, Options, RecoverOptions};
pub use store::files::is_monitors_folder;
