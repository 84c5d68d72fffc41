//! Replacing the files that only this monitor writes, so that readers see the old one or the new. The staged copy of a
//! file always has one name, so the next try takes over what a kill has left.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use onlooker_host::files;
use rayon::prelude::*;

/// The ending of a file that is being written.
const STAGED: &str = "staged";
/// Up to this many files are synced. Each of more would wait for the disk, and `syncfs` would wait for others' files too.
const FEW_FILES: usize = 32;
/// At most 16 MiB, and two folders of tiles, so that two cores do not wait for one folder's lock.
const BATCH_FILES: usize = 2000;

/// What a power cut may leave of a file that was just replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Anything, even an empty file.
    None,
    OldOrNew,
    /// The new file.
    Full,
}

pub fn replace(path: &Path, content: &[u8], durability: Durability) -> Result<()> {
    files::create_dir(files::parent(path))?;
    let write = || {
        let file = stage(path, content)?;
        if durability != Durability::None {
            file.sync_all()?;
        }
        fs::rename(staged(path), path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    if durability == Durability::Full {
        files::sync_dir(files::parent(path))?;
    }
    Ok(())
}

/// Where the old content may stay, one file gets both names if it can, which saves an fsync.
pub fn replace_both(
    first: &Path,
    second: &Path,
    content: &[u8],
    durability: Durability,
) -> Result<()> {
    replace(first, content, durability)?;
    // What a kill left here may be another name of a file that is in use.
    let _ = fs::remove_file(staged(second));
    if durability == Durability::Full || fs::hard_link(first, staged(second)).is_err() {
        return replace(second, content, durability);
    }
    fs::rename(staged(second), second).with_context(|| format!("cannot write {}", second.display()))
}

fn staged(path: &Path) -> PathBuf {
    path.with_extension(STAGED)
}

fn stage(path: &Path, content: &[u8]) -> io::Result<File> {
    let mut file = File::create(staged(path))?;
    file.write_all(content)?;
    Ok(file)
}

/// Removes from `folder`, but not from those in it, the files that a kill left half written.
pub fn remove_leftovers(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".tmp")
            || path.extension().is_some_and(|end| end == STAGED)
        {
            let _ = fs::remove_file(path);
        }
    }
}

/// Writes any number of files. Those that were added before a [`flush`](Self::flush) can be read after it.
pub(super) struct Writer<'a> {
    folder: &'a Path,
    waiting: Vec<(PathBuf, Vec<u8>)>,
    /// Whether a power cut could still lose some of those that were written.
    pub has_unsynced: bool,
}

impl<'a> Writer<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self {
            folder,
            waiting: Vec::new(),
            has_unsynced: false,
        }
    }

    pub fn add(&mut self, name: &str, content: Vec<u8>) -> Result<()> {
        self.waiting.push((self.folder.join(name), content));
        if self.waiting.len() < BATCH_FILES {
            Ok(())
        } else {
            self.flush()
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_unstable();
        waiting.dedup_by(|(path, _), (earlier, _)| path == earlier);
        if waiting.len() <= FEW_FILES {
            return waiting
                .iter()
                .try_for_each(|(path, content)| replace(path, content, Durability::Full));
        }
        self.has_unsynced = true;
        let write = |(path, content): &(PathBuf, Vec<u8>)| {
            fs::create_dir_all(files::parent(path))?;
            stage(path, content)?;
            fs::rename(staged(path), path)
        };
        waiting
            .par_iter()
            .try_for_each(write)
            .with_context(|| format!("cannot write in {}", self.folder.display()))
    }
}
