//! The monitor, as logs, witnesses and operators meet it.

#![cfg(test)]

mod alerts;
mod crashes;
mod forks;
mod guide;
mod hostile;
mod lapses;
mod leaves;
mod opinions;
mod orders;
mod real_logs;
mod real_witnesses;
mod records;
mod rekor;
mod store;
#[path = "../support/mod.rs"]
mod support;
mod tiles;
mod upgrade;
mod without_records;
mod witnessing;
