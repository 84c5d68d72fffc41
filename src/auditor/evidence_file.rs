//! Telling what kind of evidence a file is, and taking the signed notes out of it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::sigsum;
use onlooker_evidence::tracekit::bundle;
use onlooker_evidence::verify::tlog_proof;
use onlooker_host::files;
use onlooker_tlog::{Checkpoint, note};

pub fn is_tlog_proof(path: &Path) -> bool {
    let starts = ["c2sp.org/tlog-proof", "\u{feff}c2sp.org/tlog-proof"];
    has_extension(path, "tlog-proof")
        || starts
            .iter()
            .any(|start| starts_with(path, start.as_bytes()))
}

pub fn is_sigsum_proof(path: &Path) -> bool {
    sigsum::Proof::STARTS
        .iter()
        .any(|start| starts_with(path, start.as_bytes()))
}

pub fn is_zip(path: &Path) -> bool {
    starts_with(path, b"PK\x03\x04")
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension()
        .is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// The signed notes in a file, none of them verified: a bare note, a tlog-proof's, or all of a bundle's.
pub fn notes_in(path: &Path) -> Result<Vec<String>> {
    if is_tlog_proof(path) {
        let file = files::read(path, tlog_proof::MAX_BYTES as u64)?;
        return Ok(vec![tlog_proof::parse(&file)?.note.into()]);
    }
    let notes = if is_zip(path) {
        bundle::notes(File::open(path)?)
            .with_context(|| format!("cannot read the bundle {}", path.display()))?
    } else {
        vec![files::read(path, note::MAX_BYTES as u64)?]
    };
    ensure!(!notes.is_empty(), "{} holds no checkpoint", path.display());
    let texts = notes
        .into_iter()
        .map(String::from_utf8)
        .collect::<Result<_, _>>();
    texts.with_context(|| format!("a note in {} is not UTF-8", path.display()))
}

/// What those notes claim. A file that cannot be read claims nothing.
pub fn claimed_checkpoints(path: &Path) -> Vec<Checkpoint> {
    let notes = notes_in(path).unwrap_or_default();
    notes
        .iter()
        .filter_map(|note| Checkpoint::unverified(note.as_bytes()).ok())
        .collect()
}

/// It leaves a pipe alone, whose first bytes would be lost.
fn starts_with(path: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    path.is_file()
        && File::open(path)
            .and_then(|mut file| file.read_exact(&mut start))
            .is_ok()
        && start == magic
}
