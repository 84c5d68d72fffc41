//! The key files of a state directory: for each algorithm, the current key and, during a rotation, the next.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use onlooker_host::files;
use onlooker_tlog::KeyType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot {
    pub kind: KeyType,
    pub is_next: bool,
}

impl Slot {
    pub(super) const ED25519: Self = Self {
        kind: KeyType::Cosignature,
        is_next: false,
    };
    pub(super) const ML_DSA_44: Self = Self {
        kind: KeyType::MlDsa44,
        is_next: false,
    };

    pub(super) fn next(self) -> Self {
        Self {
            is_next: true,
            ..self
        }
    }

    pub(super) fn path(self, dir: &Path) -> PathBuf {
        let algorithm = if self.kind == KeyType::MlDsa44 {
            ".ml-dsa-44"
        } else {
            ""
        };
        dir.join(format!(
            "witness{algorithm}{}.key",
            if self.is_next { ".next" } else { "" }
        ))
    }

    /// Where a new key waits until the store has recorded it. A key found here has never signed.
    pub(super) fn unused_path(self, dir: &Path) -> PathBuf {
        self.path(dir).with_extension("unused")
    }
}

pub(super) fn exists(path: &Path) -> Result<bool> {
    // A link to a volume that is not mounted is a key that we cannot read, not the absence of one.
    Ok(path.is_symlink()
        || path
            .try_exists()
            .with_context(|| format!("cannot look for {}", path.display()))?)
}

pub(super) fn rename(dir: &Path, from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to)
        .with_context(|| format!("cannot rename {} to {}", from.display(), to.display()))?;
    files::sync_dir(dir)?;
    Ok(())
}
