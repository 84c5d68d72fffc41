//! Passing the refusals to another process: over a socket to a command while the witness runs, and in a file to the next
//! start when it stops.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use onlooker_host::files;
use onlooker_tlog::Hash;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use super::{Refusals, Streak};
use crate::keys::VKEY_FILE;

const FILE: &str = "refusals.json";
const MAX_BYTES: u64 = 256 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(5);

impl Refusals {
    /// What the witness on `dir` remembers, whether or not it runs.
    pub async fn of_witness(dir: &Path) -> Self {
        let Ok(stream) = async { UnixStream::connect(socket_name(dir)?).await }.await else {
            return Self::load(dir);
        };
        let answer = timeout(TIME_LIMIT, receive(stream, dir)).await;
        answer
            .context("no answer in time")
            .flatten()
            .unwrap_or_else(|error| {
                tracing::warn!(
                    "cannot ask the running witness for its refusals, so these are older: {error:#}"
                );
                Self::load(dir)
            })
    }

    /// What the last witness that stopped cleanly remembered. No cosignature rests on it, so a damaged file stops nothing.
    pub(crate) fn load(dir: &Path) -> Self {
        let path = dir.join(FILE);
        if !path.metadata().is_ok_and(|file| file.len() > 0) {
            return Self::default();
        }
        let loaded = files::read(&path, MAX_BYTES).and_then(|json| Self::from_json(&json));
        loaded.unwrap_or_else(|error| {
            tracing::warn!("ignoring {}: {error:#}", path.display());
            Self::default()
        })
    }

    fn to_json(&self) -> Result<Vec<u8>> {
        let streaks = self.0.lock().clone();
        let pairs: Vec<_> = streaks
            .into_iter()
            .map(|(id, streak)| (Hash(id), streak))
            .collect();
        Ok(serde_json::to_vec(&pairs)?)
    }

    fn from_json(json: &[u8]) -> Result<Self> {
        let pairs: Vec<(Hash, Streak)> = serde_json::from_slice(json)?;
        Ok(Self(Mutex::new(
            pairs
                .into_iter()
                .map(|(id, streak)| (id.0, streak))
                .collect(),
        )))
    }
}

/// A running witness's side. Either part may be missing, which costs only the sight of refusals.
pub(crate) struct Handover {
    dir: PathBuf,
    socket: Option<UnixListener>,
    /// Opened at the start, so that a witness that stops adds no file to a folder that may be on its way out.
    file: Option<File>,
}

impl Handover {
    pub(crate) fn open(dir: &Path) -> Self {
        let socket = socket_name(dir).and_then(UnixListener::bind).inspect_err(|error| {
            tracing::warn!("`logs list` will show this run's refusals only after it: cannot open a socket: {error}");
        });
        let path = dir.join(FILE);
        let file = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .inspect_err(|error| {
                tracing::warn!(
                    "refusals will be forgotten at the stop: cannot open {}: {error}",
                    path.display()
                );
            });
        Self {
            dir: dir.into(),
            socket: socket.ok(),
            file: file.ok(),
        }
    }

    /// Answers commands for ever.
    pub(crate) async fn serve(&self, refusals: &Refusals) {
        while let Some(socket) = &self.socket {
            let answer = async {
                let (mut stream, _) = socket.accept().await?;
                check_peer(&stream, &self.dir)?;
                anyhow::Ok(timeout(TIME_LIMIT, stream.write_all(&refusals.to_json()?)).await??)
            };
            if let Err(error) = answer.await {
                tracing::debug!("cannot tell a command of the refusals: {error:#}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }

    pub(crate) fn save(self, refusals: &Refusals) {
        let write = |mut file: File| {
            file.set_len(0)?;
            anyhow::Ok(file.write_all(&refusals.to_json()?)?)
        };
        if let Some(Err(error)) = self.file.map(write) {
            tracing::warn!("the refusals are forgotten: cannot write {FILE}: {error:#}");
        }
    }
}

/// In Linux's abstract namespace, so that the folder holds no special file for a backup to trip over.
fn socket_name(dir: &Path) -> std::io::Result<String> {
    let folder = dir.metadata()?;
    Ok(format!(
        "\0onlooker-witness/{}/{}",
        folder.dev(),
        folder.ino()
    ))
}

/// Such a socket has no permissions, so each end checks that the other is its own user, the witness's or root.
fn check_peer(stream: &UnixStream, dir: &Path) -> Result<()> {
    let user = stream.peer_cred()?.uid();
    let trusted = [
        0,
        rustix::process::geteuid().as_raw(),
        dir.join(VKEY_FILE).metadata()?.uid(),
    ];
    ensure!(
        trusted.contains(&user),
        "the other end belongs to user {user}"
    );
    Ok(())
}

async fn receive(stream: UnixStream, dir: &Path) -> Result<Refusals> {
    check_peer(&stream, dir)?;
    let mut json = Vec::new();
    stream.take(MAX_BYTES).read_to_end(&mut json).await?;
    Refusals::from_json(&json)
}
