//! A planned move of the store to another folder.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use onlooker_host::files::{self, DirLock};
use onlooker_host::sqlite::{self, Database};
use rusqlite::Connection;

use super::FILE;
use super::place::{self, Bound, FileIdentity, Place};
use super::tables::{self, SCHEMA};
use crate::store::{Access, Fact};

/// Makes the copy at `path` the witness's store. The one in `old_dir` is sealed first, so the key can never sign on both.
pub(crate) fn adopt_copy(path: &Path, old_dir: Option<&Path>) -> Result<()> {
    let unusable = || format!("cannot use the store {}", path.display());
    let copy = Database::inspect(path, &SCHEMA)?;
    let _lock = DirLock::acquire(files::parent(path))?;
    place::ensure_latest(&copy, path, &place::progress_counts(path)?).with_context(unusable)?;
    ensure_not_in_postgresql(&copy, path)?;
    tables::audit(&copy).with_context(unusable)?;
    let old = old_dir
        .map(|dir| Old::matching(dir, &copy, path))
        .transpose()?;
    drop(copy);
    // Whatever is wrong with the copy must show while the old store is still good.
    let database = place::open_database(path)?;
    let _old_lock = old.map(Old::seal).transpose()?;
    Bound::bind(database)
        .map(drop)
        .context("the move is not finished: run this command again")
}

/// The store that was copied, with its folder held.
struct Old<'a> {
    dir: &'a Path,
    lock: DirLock,
    /// `None` if an earlier run got as far as writing it.
    seal: Option<String>,
}

impl<'a> Old<'a> {
    fn matching(dir: &'a Path, copy: &Connection, copy_path: &Path) -> Result<Self> {
        let path = dir.join(FILE);
        let old = Database::inspect(&path, &SCHEMA)?;
        let new_dir = files::parent(copy_path).canonicalize()?;
        ensure!(
            dir.canonicalize()? != new_dir,
            "--from and --state name one folder"
        );
        let lock =
            DirLock::acquire(dir).context("stop the old witness, and copy its folder again")?;
        ensure_not_in_postgresql(&old, &path)?;
        let seal = format!(
            "{} {}",
            new_dir.display(),
            serde_json::to_string(&FileIdentity::of(copy_path)?)?
        );
        let seals = tables::facts(&old, Fact::MovedToFolder)?;
        // Writing a seal is one commit.
        let is_same = sqlite::commits(copy)? + seals.len() as u64 == sqlite::commits(&old)?
            && Place::recorded(copy)? == Place::recorded(&old)?
            && tables::facts(copy, Fact::WitnessKey)? == tables::facts(&old, Fact::WitnessKey)?;
        let seal = match seals.first() {
            None if is_same => Some(seal),
            None => bail!(
                "{} is not an exact copy of {}: delete it, and copy the stopped witness's folder again",
                new_dir.display(),
                dir.display()
            ),
            Some(written) if *written == seal && is_same => None,
            Some(written) => bail!("the witness has moved already, to {written}"),
        };
        Ok(Self { dir, lock, seal })
    }

    fn seal(self) -> Result<DirLock> {
        if let Some(seal) = self.seal {
            Bound::open(&self.dir.join(FILE), Access::Own)?
                .commit(|db| tables::add_facts(db, Fact::MovedToFolder, &[seal]))?;
        }
        Ok(self.lock)
    }
}

fn ensure_not_in_postgresql(db: &Connection, path: &Path) -> Result<()> {
    ensure!(
        tables::facts(db, Fact::MovedTo)?.is_empty(),
        "{} is sealed, as the witness has moved to PostgreSQL",
        path.display()
    );
    Ok(())
}
