//! One watch: opening its folder, its polls and their schedule, the watchdog, and the operator's commands.

mod commands;
mod config;
mod copying;
mod custody;
mod facts;
mod identity;
pub mod inbox;
mod key;
mod monitor;
mod polling;
mod schedule;
mod service;
mod signing;
mod slots;
mod stall;
mod take_back;
mod watchdog;

pub use self::config::Config;
pub use self::custody::{recover, rotate_key};
pub use self::key::KeyConfig;
pub use self::monitor::{Monitor, Parts};
pub use self::schedule::Outcome;
pub use self::service::Service;
pub use self::signing::sized_report;
