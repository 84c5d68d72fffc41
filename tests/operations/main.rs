//! What a monitor serves, shows and publishes, and the demo.

#![cfg(test)]

mod browser;
mod bucket;
mod demo;
#[allow(dead_code, reason = "the monitor's own tests use the rest")]
#[path = "../monitor/harness.rs"]
mod harness;
mod manual;
mod publishing;
mod seaweedfs;
#[allow(dead_code, reason = "the monitor's own tests use the rest")]
#[path = "../monitor/server.rs"]
mod server;
mod serving;
mod status;
#[path = "../support/mod.rs"]
mod support;
mod text;
mod vectors;
