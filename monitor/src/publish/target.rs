//! The few things that a copy does to its destination, for a folder and for a bucket.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use bytes::Bytes;
use onlooker_host::files::{self, DirLock};
use tokio::task::spawn_blocking;

use super::bucket::Bucket;
use super::options::Destination;
use super::{PublishConfig, folder};
use crate::threads::blocking;

pub(super) enum Target {
    Folder(PathBuf),
    Bucket(Bucket),
}

/// When a write may go ahead.
pub(super) enum Condition {
    Always,
    IfAbsent,
    /// The object has this ETag still.
    IfUnchanged(Option<String>),
}

impl Target {
    pub fn new(destination: &Destination, config: &PublishConfig<'_>) -> Result<Self> {
        match destination {
            Destination::Bucket { name, prefix } => {
                Bucket::new(name, prefix, config.options, config.client).map(Self::Bucket)
            }
            Destination::Folder(folder) => {
                let copy = resolved(folder)?;
                let state = resolved(config.state)?;
                let key = config.key.map(resolved).transpose()?;
                ensure!(!copy.starts_with(&state), "it is inside the state folder");
                ensure!(
                    !state.starts_with(&copy) && !key.is_some_and(|key| key.starts_with(&copy)),
                    "it holds the monitor's state or key, which must stay private"
                );
                Ok(Self::Folder(copy))
            }
        }
    }

    /// A folder has no conditional writes, so it is held for the whole of a copy.
    pub fn lock(&self) -> Result<Option<DirLock>> {
        let Self::Folder(folder) = self else {
            return Ok(None);
        };
        blocking(|| DirLock::acquire(folder)).map(Some)
    }

    /// The file if it is there, and the condition that it has not changed since.
    pub async fn read(&self, name: &'static str) -> Result<(Option<Bytes>, Condition)> {
        match self {
            Self::Bucket(bucket) => bucket.read(name).await,
            Self::Folder(folder) => {
                let folder = folder.clone();
                Ok((
                    spawn_blocking(move || folder::read(&folder, name))
                        .await??
                        .map(Bytes::from),
                    Condition::Always,
                ))
            }
        }
    }

    pub async fn write(&self, name: &str, content: Bytes, condition: Condition) -> Result<()> {
        match self {
            Self::Bucket(bucket) => bucket.write(name, content, condition).await,
            Self::Folder(folder) => {
                let path = folder.join(name);
                let write = move || {
                    files::create_dir(files::parent(&path))
                        .and_then(|()| files::write_atomic(&path, &content))
                };
                spawn_blocking(write).await?
            }
        }
    }

    /// Removes the file `name` and all beside it.
    pub async fn remove_folder_of(&self, name: String) -> Result<()> {
        let Some((parent, _)) = name.rsplit_once('/') else {
            return Ok(());
        };
        match self {
            Self::Bucket(bucket) => bucket.remove_all(parent).await,
            Self::Folder(folder) => match tokio::fs::remove_dir_all(folder.join(parent)).await {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
                _ => Ok(()),
            },
        }
    }
}

/// `path` with no links and no `..`, whether or not all of it exists yet.
fn resolved(path: &Path) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}
