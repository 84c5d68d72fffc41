//! The flags that say whose entries to look for, and the files that they name.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use onlooker_evidence::watch::{Known, Watchlist};
use onlooker_host::files;

use crate::kinds::setup::given;

const HEADING: &str = "Watching for entries";
const MAX_KEY_FILE_BYTES: u64 = 64 << 10;

pub const FLAGS: &[&str] = &["watch", "watch-file", "watch-from", "known"];

#[derive(Debug, Clone, Default, PartialEq, clap::Args)]
pub struct WatchOptions {
    /// Alert on entries in this name: a module path (sumdb), a submitter's key or its hash (sigsum), a DNS name
    /// (static-ct), or a key or an identity, with an optional issuer after a space (rekor)
    #[arg(long, value_name = "NAME|KEY", help_heading = HEADING)]
    watch: Vec<String>,
    /// A file with one such watch on each line
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    watch_file: Vec<PathBuf>,
    /// Look through the log from this entry on, for the watches that count only from a later one
    #[arg(long, value_name = "N", help_heading = HEADING)]
    pub watch_from: Option<u64>,
    /// A file of your own certificates, keys or checksums, whose entries are no match; it is read at each poll
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub known: Vec<PathBuf>,
}

impl WatchOptions {
    pub fn given(&self) -> Vec<&'static str> {
        given([
            ("watch", !self.watch.is_empty()),
            ("watch-file", !self.watch_file.is_empty()),
            ("watch-from", self.watch_from.is_some()),
            ("known", !self.known.is_empty()),
        ])
    }

    /// Adds the watches to `list`, and gives them as it spells them. A key may be given as its file.
    pub(super) fn add_to(&self, list: &mut dyn Watchlist, takes_keys: bool) -> Result<Vec<String>> {
        let mut add = |watch: &str| {
            let path = Path::new(watch);
            let key = (takes_keys && path.is_file())
                .then(|| files::read_text_up_to(path, MAX_KEY_FILE_BYTES));
            anyhow::Ok(list.add(key.transpose()?.as_deref().unwrap_or(watch))?)
        };
        let mut watches = Vec::new();
        for (watch, number) in self.watch.iter().zip(1..) {
            watches.push(add(watch.trim()).with_context(|| format!("--watch number {number}"))?);
        }
        for path in &self.watch_file {
            let text = files::read_text(path)?.replace("\r\n", "\n");
            let lines = text.split(['\n', '\r']).map(str::trim).zip(1..);
            let before = watches.len();
            for (line, number) in
                lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
            {
                watches
                    .push(add(line).with_context(|| format!("{}: line {number}", path.display()))?);
            }
            ensure!(watches.len() > before, "{} holds no watch", path.display());
        }
        ensure!(
            !watches.is_empty() || self.given().is_empty(),
            "--known and --watch-from need a --watch"
        );
        Ok(watches)
    }
}

pub(super) fn read_known(paths: &[PathBuf]) -> Result<Known> {
    let mut known = Known::default();
    for path in paths {
        known
            .add(&files::read_text(path)?)
            .with_context(|| path.display().to_string())?;
    }
    Ok(known)
}
