//! What the engine is told.

use std::path::PathBuf;
use std::time::Duration;

use super::key::KeyConfig;
use crate::store::files;

pub struct Config {
    /// As `--kind` spells it.
    pub kind: String,
    pub folder: PathBuf,
    pub key: KeyConfig,
    pub every: Duration,
    pub progress_timeout: Duration,
}

impl Config {
    pub fn public_folder(&self) -> PathBuf {
        self.folder.join(files::PUBLIC)
    }
}
