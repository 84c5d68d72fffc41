//! What a rule says, a finding's life, the alerts about it, and the clock that windows run on.

mod alerts;
mod fault;
mod life;
mod review;
mod sql;
#[cfg(test)]
mod tests;
mod windows;

pub use alerts::Alerts;
pub use fault::{AVAILABILITY, CONSISTENCY, Fault, Key, Topic, WITNESSING};
pub use life::{Findings, MAX_LISTED};
pub use review::check_acknowledgeable;
pub use windows::{WatchTime, WindowClock};
