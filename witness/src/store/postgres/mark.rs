//! What a replica remembers of its database, in its own directory, so that it can tell another one or an older one.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use onlooker_host::files;
use onlooker_tlog::Hash;
use parking_lot::Mutex;

pub const MARK_FILE: &str = "postgresql.mark";

/// Random.
pub type Id = i64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Mark {
    pub store: Id,
    /// The last process to commit from this directory, and its count of commits.
    pub writer: Id,
    pub commits: i64,
    /// The count over all writers, when last read.
    pub total: i64,
}

impl Mark {
    pub(super) fn read(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(MARK_FILE);
        // A read that overlaps the running witness's write may be torn.
        for _ in 0..3 {
            match fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                bytes => {
                    let bytes = bytes.with_context(|| format!("cannot read {}", path.display()))?;
                    if let Some(mark) = Self::parse(&bytes) {
                        return Ok(Some(mark));
                    }
                }
            }
        }
        anyhow::bail!(
            "{} is damaged: replace it with the one of another replica",
            path.display()
        )
    }

    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(bytes).ok()?.split(' ');
        let mut next = || fields.next()?.parse().ok();
        let mark = Self {
            store: next()?,
            writer: next()?,
            commits: next()?,
            total: next()?,
        };
        (mark.line().as_bytes() == bytes).then_some(mark)
    }

    /// Of fixed length, and within one sector, so that it can be overwritten in place.
    fn line(&self) -> String {
        let Self {
            store,
            writer,
            commits,
            total,
        } = self;
        let fields = format!("{store:020} {writer:020} {commits:020} {total:020}");
        format!("{fields} {}\n", Hash::of(&fields))
    }
}

/// A mark that only moves forward.
pub(super) struct KeptMark {
    mark: Mutex<Mark>,
    /// `None` for a process that does not own the directory.
    path: Option<PathBuf>,
    /// Made at the first commit, so that a start which is refused does not tie the directory to the database.
    file: OnceLock<File>,
}

impl KeptMark {
    pub(super) fn new(mark: Mark, dir: Option<&Path>) -> Self {
        Self {
            mark: Mutex::new(mark),
            path: dir.map(|dir| dir.join(MARK_FILE)),
            file: OnceLock::new(),
        }
    }

    pub(super) fn get(&self) -> Mark {
        *self.mark.lock()
    }

    pub(super) fn committed(&self, writer: Id, commits: i64) -> Result<()> {
        self.update(|mark| {
            if mark.writer != writer || mark.commits < commits {
                (mark.writer, mark.commits) = (writer, commits);
            }
        })
    }

    pub(super) fn saw_total(&self, total: i64) -> Result<()> {
        self.update(|mark| mark.total = mark.total.max(total))
    }

    /// The file survives the process's death at once, and a power cut after the next [`Self::sync`].
    fn update(&self, change: impl FnOnce(&mut Mark)) -> Result<()> {
        let mut mark = self.mark.lock();
        let before = *mark;
        change(&mut mark);
        let Some(path) = self
            .path
            .as_ref()
            .filter(|_| *mark != before && mark.commits > 0)
        else {
            return Ok(());
        };
        let written = match self.file.get() {
            Some(file) => file.write_all_at(mark.line().as_bytes(), 0),
            None => {
                files::write_atomic(path, mark.line().as_bytes())?;
                File::options()
                    .write(true)
                    .open(path)
                    .map(|file| drop(self.file.set(file)))
            }
        };
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.file
            .get()
            .map_or(Ok(()), File::sync_data)
            .with_context(|| format!("cannot sync {MARK_FILE}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_never_moves_back_and_any_damage_is_noticed() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(Mark::read(dir.path()).unwrap(), None);
        let earlier_run = Mark {
            store: -1,
            writer: 2,
            commits: 90,
            total: 100,
        };
        let kept = KeptMark::new(earlier_run, Some(dir.path()));
        kept.committed(3, 2).unwrap();
        kept.committed(3, 1).unwrap();
        kept.saw_total(99).unwrap();
        assert_eq!(
            Mark::read(dir.path()).unwrap(),
            Some(Mark {
                writer: 3,
                commits: 2,
                ..earlier_run
            })
        );

        let line = kept.get().line().into_bytes();
        for at in 0..line.len() {
            let mut flipped = line.clone();
            flipped[at] ^= 1;
            assert_eq!(
                (Mark::parse(&flipped), Mark::parse(&line[..at])),
                (None, None)
            );
        }
    }
}
