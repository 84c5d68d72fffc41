//! SealedRun and Behavry through the binary: on evidence that the tests sign, on fixtures, and on a real recorder.

#![cfg(test)]

mod behavry;
mod sealedrun;
mod sigsum_proof;
#[path = "../support/mod.rs"]
mod support;
mod vkey;
mod watch;
mod watching;
