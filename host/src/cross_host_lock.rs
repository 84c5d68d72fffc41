//! A lock for a folder that other hosts may mount too.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::file_system::FileSystem;
use crate::files::DirLock;

/// Sole use of a folder, until this is dropped or the process ends.
///
/// NFS and SMB keep a lock on a folder to one host, but send a lock on a file that is open for writing to the server.
#[derive(Debug)]
pub struct CrossHostLock {
    _on_every_host: DirLock,
    _on_this_host: DirLock,
}

impl CrossHostLock {
    /// An empty file in the folder. It is never removed, or two processes could each lock a file of this name.
    pub const FILE: &str = ".lock";

    /// Creates `dir` if it is missing, and fails at once if it is held.
    pub fn acquire(dir: &Path) -> Result<Self> {
        let on_this_host = DirLock::acquire(dir)?;
        if let Some(option) = FileSystem::under(dir)?.local_lock_option() {
            bail!(
                "{} is mounted with {option}, so other hosts would not see its lock: mount it with locking on",
                dir.display()
            );
        }
        let path = dir.join(Self::FILE);
        let file = File::options().append(true).create(true).open(&path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self {
            _on_every_host: DirLock::through(file, dir)?,
            _on_this_host: on_this_host,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_held_by_another_host_that_locks_only_its_file() {
        let dir = tempfile::tempdir().unwrap();
        drop(CrossHostLock::acquire(dir.path()).unwrap());
        let other_host = File::open(dir.path().join(CrossHostLock::FILE)).unwrap();
        other_host.try_lock().unwrap();
        let refusal = CrossHostLock::acquire(dir.path()).unwrap_err();
        assert!(refusal.to_string().contains("in use"));
        other_host.unlock().unwrap();
        let _lock = CrossHostLock::acquire(dir.path()).unwrap();
        assert!(other_host.try_lock().is_err());
    }
}
