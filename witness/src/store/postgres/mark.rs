//! What a replica remembers of its database, in its own directory, so that it can tell another one or an older one.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Result;
use onlooker_host::mark::{self, MarkFile};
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
        let exists = path.try_exists()?;
        exists.then(|| MarkFile::read_at(&path)).transpose()
    }
}

impl mark::Mark for Mark {
    const IF_DAMAGED: &str = "replace it with the one of another replica";

    fn from_text(text: &str) -> Option<Self> {
        let mut fields = text.split(' ');
        let mut next = || fields.next()?.parse().ok();
        Some(Self {
            store: next()?,
            writer: next()?,
            commits: next()?,
            total: next()?,
        })
    }

    fn text(&self) -> String {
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
    file: OnceLock<MarkFile<Mark>>,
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
                mark.writer = writer;
                mark.commits = commits;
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
        match self.file.get() {
            Some(file) => file.write(&mark),
            None => MarkFile::create(path, &*mark).map(|file| drop(self.file.set(file))),
        }
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.file.get().map_or(Ok(()), MarkFile::sync)
    }
}

#[cfg(test)]
mod tests {
    use onlooker_host::mark::Mark as _;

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

        let line = kept.get().text().into_bytes();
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
