//! The binary as an operator meets it: its listeners, its configuration file and its packaging.

#![cfg(test)]

mod manual;
#[path = "../support/mod.rs"]
mod support;
