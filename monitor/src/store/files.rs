//! The names in a monitor's folder.

pub use onlooker_evidence::documents::{PUBLIC_FOLDER as PUBLIC, VKEY_FILE as VKEY};

pub const STORE: &str = "monitor.db";
pub const KEY: &str = "monitor.key";
pub const STATUS: &str = "status.json";
pub const INBOX: &str = "inbox";

/// Whether a monitor has kept its store or its key in `folder`.
pub fn is_monitors_folder(folder: &std::path::Path) -> bool {
    [STORE, KEY].iter().any(|name| folder.join(name).exists())
}
