//! The monitor, as logs, witnesses and operators meet it.

#![cfg(test)]

mod alerts;
mod crashes;
mod forks;
mod guide;
mod hostile;
mod lapses;
mod leaves;
mod log_keys;
mod many_tenants;
mod opinions;
mod orders;
mod overlaps;
mod rate_limits;
mod real_life;
mod real_logs;
mod real_witnesses;
mod records;
mod rekor;
mod rereading;
mod restores;
mod store;
#[path = "../support/mod.rs"]
mod support;
mod tenant;
mod third_parties;
mod tiles;
mod upgrade;
mod windows;
mod without_records;
mod witnessing;
