//! Marks: small files that say how far something had got.
//!
//! A mark is written too often for a rename and an fsync each time. So its text has a fixed width and fits in one
//! sector, and one write replaces it in place. That write survives the process's death at once, and a power cut once
//! the system has flushed it.

use std::fs::File;
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::files;

const SECTOR_BYTES: usize = 512;
/// A read that overlaps another process's write may be torn.
const READ_ATTEMPTS: usize = 3;

/// What a mark holds.
pub trait Mark: Sized {
    /// What the operator should do about a damaged file.
    const IF_DAMAGED: &str;

    /// The file's content, which has the same length for every value.
    fn text(&self) -> String;

    /// May be lenient, since [`Self::parse`] compares the result with the text.
    fn from_text(text: &str) -> Option<Self>;

    /// Takes only what [`Self::text`] writes.
    fn parse(bytes: &[u8]) -> Option<Self> {
        Self::from_text(str::from_utf8(bytes).ok()?).filter(|mark| mark.text().as_bytes() == bytes)
    }
}

/// A mark's file, kept open.
#[derive(Debug)]
pub struct MarkFile<M> {
    file: File,
    path: PathBuf,
    content: PhantomData<M>,
}

impl<M: Mark> MarkFile<M> {
    /// Writes the whole file durably, in place of any that is there.
    pub fn create(path: &Path, mark: &M) -> Result<Self> {
        files::write_atomic(path, mark.text().as_bytes())?;
        Self::open(path)
    }

    pub fn open(path: &Path) -> Result<Self> {
        Self::open_for(path, true)
    }

    /// Reads a mark without the right to write it.
    pub fn read_at(path: &Path) -> Result<M> {
        Self::open_for(path, false)?.read()
    }

    fn open_for(path: &Path, writing: bool) -> Result<Self> {
        let file = File::options().read(true).write(writing).open(path);
        Ok(Self {
            file: file.with_context(|| format!("cannot open {}", path.display()))?,
            path: path.into(),
            content: PhantomData,
        })
    }

    pub fn read(&self) -> Result<M> {
        let mut sector = [0; SECTOR_BYTES];
        for _ in 0..READ_ATTEMPTS {
            let length = self
                .file
                .read_at(&mut sector, 0)
                .with_context(|| format!("cannot read {}", self.path.display()))?;
            if let Some(mark) = M::parse(&sector[..length]) {
                return Ok(mark);
            }
        }
        bail!("{} is damaged: {}", self.path.display(), M::IF_DAMAGED)
    }

    pub fn write(&self, mark: &M) -> Result<()> {
        self.file
            .write_all_at(mark.text().as_bytes(), 0)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Makes the last write survive a power cut.
    pub fn sync(&self) -> Result<()> {
        self.file
            .sync_data()
            .with_context(|| format!("cannot sync {}", self.path.display()))
    }
}
