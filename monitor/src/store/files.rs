//! The names in a monitor's folder.

pub use onlooker_evidence::documents::{PUBLIC_FOLDER as PUBLIC, VKEY_FILE as VKEY};

pub const STORE: &str = "monitor.db";
pub const KEY: &str = "monitor.key";
pub const STATUS: &str = "status.json";
pub const INBOX: &str = "inbox";
