//! Finding the bundles that the auditor named, and giving each a name of its own in the audit.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use onlooker_host::text::printable;

use super::folder::{files_under, is_clutter};
use crate::auditor::evidence_file::{has_extension, is_zip};

#[derive(Default)]
pub struct Found {
    /// Each bundle's name in the audit, and where it is now.
    pub bundles: Vec<(String, PathBuf)>,
    /// What was left out or renamed.
    pub notes: Vec<String>,
}

/// A path is a bundle whatever it is called, or a folder. In a folder, at any depth, each `.tkb` and each zip is one.
pub fn find(paths: &[PathBuf]) -> Result<Found> {
    let mut candidates = Vec::new();
    let mut found = Found::default();
    for path in paths {
        let metadata = path
            .metadata()
            .with_context(|| format!("cannot read {}", path.display()))?;
        if !metadata.is_dir() {
            candidates.push((
                PathBuf::from(path.file_name().unwrap_or_default()),
                path.clone(),
            ));
            continue;
        }
        let before = candidates.len();
        for inner in files_under(path)? {
            let file = path.join(&inner);
            // A file that is named like a bundle is checked even if it is damaged, so that it cannot drop out unseen.
            if has_extension(&file, "tkb") || has_extension(&file, "zip") || is_zip(&file) {
                candidates.push((inner, file));
            } else {
                found.notes.push(format!(
                    "{} is not a bundle, and was left out",
                    inner.display()
                ));
            }
        }
        ensure!(
            candidates.len() > before,
            "{} holds no bundle",
            path.display()
        );
    }

    let mut seen = HashSet::new();
    let mut taken = HashSet::new();
    for (inner, file) in candidates {
        let unreadable = || format!("cannot read {}", file.display());
        let real = file.canonicalize().with_context(unreadable)?;
        ensure!(real.is_file(), "{} is not a plain file", file.display());
        File::open(&real).with_context(unreadable)?;
        if !seen.insert(real) {
            continue;
        }
        let name = unused_name(&portable_name(&inner), &mut taken);
        if Path::new(&name) != inner {
            found
                .notes
                .push(format!("{} is called {name} in this audit", file.display()));
        }
        found.bundles.push((name, file));
    }
    Ok(found)
}

/// A relative path that any system can hold, that is not taken for clutter, and that `sha256sum` needs no escapes for.
fn portable_name(path: &Path) -> String {
    let parts = path.iter().map(|part| {
        let part = printable(&part.to_string_lossy())
            .replace(['\\', ':', '*', '?', '"', '<', '>', '|'], "_");
        if is_clutter(&part) {
            format!("_{part}")
        } else {
            part
        }
    });
    parts.collect::<Vec<_>>().join("/")
}

/// Names that differ only in case are one file on some systems. A second `run.tkb` becomes `2/run.tkb`.
fn unused_name(name: &str, taken: &mut HashSet<String>) -> String {
    let numbered = (2..).map(|number| format!("{number}/{name}"));
    let mut names = std::iter::once(name.to_owned()).chain(numbered);
    names
        .find(|name| taken.insert(name.to_lowercase()))
        .unwrap_or_default()
}
