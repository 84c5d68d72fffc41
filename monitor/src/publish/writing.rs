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
/// Up to this many files are written one after the other.
const FEW_FILES: usize = 16;
/// At most 16 MiB, and two folders of tiles, so that two cores do not wait for one folder's lock.
const BATCH_FILES: usize = 2000;
/// They only wait for the disk, which serves those that wait together with one flush.
const SYNCING_THREADS: usize = 16;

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

/// Writes any number of files. Those that were added before a [`flush`](Self::flush) are on disk after it.
pub(super) struct Writer<'a> {
    folder: &'a Path,
    waiting: Vec<(PathBuf, Vec<u8>)>,
}

impl<'a> Writer<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self {
            folder,
            waiting: Vec::new(),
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
        replace_together(&waiting)
            .with_context(|| format!("cannot write in {}", self.folder.display()))
    }
}

/// All are staged before any is synced, so that the file system commits its journal once for them and not once each.
/// Nothing here syncs a whole file system, which others may share.
fn replace_together(files: &[(PathBuf, Vec<u8>)]) -> Result<()> {
    files.par_iter().try_for_each(|(path, content)| {
        fs::create_dir_all(files::parent(path))?;
        stage(path, content).map(|file| start_writing_out(&file))
    })?;
    let sync = |share: &[(PathBuf, Vec<u8>)]| {
        share
            .iter()
            .try_for_each(|(path, _)| File::open(staged(path))?.sync_data())
    };
    std::thread::scope(|scope| {
        let shares = files.chunks(files.len().div_ceil(SYNCING_THREADS));
        let threads: Vec<_> = shares
            .map(|share| scope.spawn(move || sync(share)))
            .collect();
        threads.into_iter().try_for_each(|thread| {
            thread
                .join()
                .unwrap_or_else(|_| Err(io::Error::other("a thread failed")))
        })
    })?;
    files
        .iter()
        .try_for_each(|(path, _)| fs::rename(staged(path), path))?;
    // A journal commits in order, so the last rename stands for all. Without one, the mending finds what was lost.
    files
        .last()
        .map_or(Ok(()), |(path, _)| files::sync_dir(files::parent(path)))
}

#[cfg(target_os = "linux")]
fn start_writing_out(file: &File) {
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

#[cfg(not(target_os = "linux"))]
fn start_writing_out(_: &File) {}
