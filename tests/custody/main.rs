//! The witness's keys and stores: key backends, rotation, imports, PostgreSQL and replicas.

#![cfg(test)]

mod backends;
mod import;
mod keys;
mod moving;
mod postgres;
mod replicas;
mod restores;
mod rig;
mod slow_key;
mod stores;
mod subtree;
#[path = "../support/mod.rs"]
mod support;
mod upgrades;
