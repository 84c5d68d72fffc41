//! The few things that are done to a copy of the public folder, wherever it is.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use onlooker_evidence::documents::statement;
use onlooker_host::client::Client;
use onlooker_host::cross_host_lock::CrossHostLock;
use tokio::task::spawn_blocking;

use super::bucket::Bucket;
use super::folder::Outgrown;
use super::options::Destination;
use super::writing::{Durability, replace};
use super::{BucketOptions, PublishConfig, folder};
use crate::fetch::Remote;
use crate::store::files::PUBLIC;
use crate::threads::blocking;

pub enum Target {
    Folder(PathBuf),
    Bucket(Bucket),
    /// It can only be read.
    Served(Remote),
}

/// When a write may go ahead.
pub enum Condition {
    Always,
    IfAbsent,
    /// The object has this ETag still.
    IfUnchanged(Option<String>),
}

impl Target {
    pub fn new(destination: &Destination, config: &PublishConfig<'_>) -> Result<Self> {
        match destination {
            Destination::Bucket { name, prefix } => {
                Bucket::new(name, prefix, &config.options.bucket, config.client).map(Self::Bucket)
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

    /// A copy that is only read. A monitor's whole folder stands for the public one in it.
    pub fn to_read(
        destination: &Destination,
        options: &BucketOptions,
        client: &Client,
    ) -> Result<Self> {
        match destination {
            Destination::Bucket { name, prefix } => {
                Bucket::new(name, prefix, options, client).map(Self::Bucket)
            }
            Destination::Folder(folder) if folder.join(PUBLIC).is_dir() => {
                Ok(Self::Folder(folder.join(PUBLIC)))
            }
            Destination::Folder(folder) => Ok(Self::Folder(folder.clone())),
        }
    }

    /// A folder has no conditional writes, so it is held for the whole of a copy.
    pub fn lock(&self) -> Result<Option<CrossHostLock>> {
        let Self::Folder(folder) = self else {
            return Ok(None);
        };
        blocking(|| CrossHostLock::acquire(folder)).map(Some)
    }

    /// The file if it is there, and the condition that it has not changed since.
    pub async fn read(&self, name: &str) -> Result<(Option<Bytes>, Condition)> {
        let content = match self {
            Self::Bucket(bucket) => return bucket.read(name).await,
            Self::Folder(folder) => blocking(|| folder::read(folder, name))?.map(Bytes::from),
            Self::Served(remote) => match remote.get(name, statement::MAX_BYTES).await {
                Err(problem) if problem.is_gone() => None,
                content => Some(content?),
            },
        };
        Ok((content, Condition::Always))
    }

    pub async fn write(&self, name: &str, content: Bytes, condition: Condition) -> Result<()> {
        match self {
            Self::Bucket(bucket) => bucket.write(name, content, condition).await,
            Self::Folder(folder) => {
                let path = folder.join(name);
                spawn_blocking(move || replace(&path, &content, Durability::Full)).await?
            }
            Self::Served(_) => bail!("a URL cannot be written to"),
        }
    }

    pub async fn remove(&self, outgrown: &Outgrown) -> Result<()> {
        match self {
            Self::Bucket(bucket) => bucket.remove(outgrown).await,
            Self::Folder(folder) => Ok(blocking(|| outgrown.remove_from(folder))?),
            Self::Served(_) => bail!("a URL cannot be written to"),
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
