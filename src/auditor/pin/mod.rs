//! Making or extending a trust config, so that nobody has to edit its JSON.

mod config;
mod keys;

pub use self::config::Config;
pub use self::keys::{Role, fetch_keys, read_issuer, read_keys};
