//! `onlooker monitor submit`: turning the operator's files into commands for the monitor.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use onlooker_monitor::inbox::Command;
use onlooker_monitor::is_signers_store;

use crate::auditor::audit::gather;
use crate::auditor::evidence_file::{is_zip, notes_in};

/// Keeps a command well within the inbox's limit of size.
const FILES_PER_COMMAND: usize = 100;

/// A path is a note, a tlog-proof, a bundle, a folder of bundles, or a signer's store.
pub fn commands(paths: &[PathBuf]) -> Result<Vec<Command>> {
    let mut sources = Vec::new();
    for path in paths {
        if path.is_dir() && !is_signers_store(path) {
            let found = gather::find(std::slice::from_ref(path))
                .with_context(|| format!("{} is not a signer's store", path.display()))?;
            sources.extend(found.bundles.into_iter().map(|(_, file)| file));
        } else {
            sources.push(path.clone());
        }
    }
    sources.chunks(FILES_PER_COMMAND).map(command).collect()
}

fn command(sources: &[PathBuf]) -> Result<Command> {
    let mut notes = BTreeSet::new();
    let mut files = Vec::new();
    for path in sources {
        if !path.is_dir() {
            notes.extend(notes_in(path)?);
        }
        if path.is_dir() || is_zip(path) {
            files.push(path.canonicalize()?);
        }
    }
    let notes = notes.into_iter().collect();
    Ok(Command::Submit { notes, files })
}
