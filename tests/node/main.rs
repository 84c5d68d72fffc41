//! The binary as an operator meets it: its listeners, its configuration file and its packaging.

#![cfg(test)]

mod alerts;
mod bastion;
mod deploy;
#[cfg(target_os = "linux")]
mod listener;
mod log;
mod manual;
#[cfg(target_os = "linux")]
mod many_logs;
mod pages;
mod prometheus;
mod run;
mod site;
#[path = "../support/mod.rs"]
mod support;
mod tutorials;
