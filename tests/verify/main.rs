//! `onlooker verify`, `onlooker audit` and `onlooker check-fork`, as an auditor meets them.

#![cfg(test)]

mod audit;
mod bundles;
mod conduct;
mod export;
mod forks;
mod guide;
mod history;
mod hostile;
mod many_bundles;
mod monitors;
mod pin;
mod proofs;
mod reference;
mod statements;
#[path = "../support/mod.rs"]
mod support;
mod tenant;
mod zips;
