//! The binary as an operator meets it: its listeners, its configuration file and its packaging.

#![cfg(test)]

mod bastion;
#[cfg(target_os = "linux")]
mod listener;
mod log;
mod manual;
#[path = "../support/mod.rs"]
mod support;
