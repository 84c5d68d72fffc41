//! Asking a log, or a witness or peer, at a pace that it accepts.

mod network;
mod pace;
mod remote;

pub use network::{Body, Network, Networks, Reply};
pub use pace::{Pace, is_rate_limit};
pub use remote::{Fetching, Layout, Remote, SignedTree, Tileless, TlogTiles, Unreadable};
