//! Asking a log, or a witness or peer, within its limits.

mod network;
mod remote;

pub use network::{Body, Network, Networks, Reply};
pub use remote::{Remote, Unreadable};
