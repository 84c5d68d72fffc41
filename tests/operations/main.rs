//! What a monitor serves, shows and publishes, and the demo.

#![cfg(test)]

mod browser;
mod bucket;
mod demo;
mod manual;
mod publishing;
mod seaweedfs;
mod serving;
mod status;
mod structure;
#[path = "../support/mod.rs"]
mod support;
mod text;
mod vectors;
