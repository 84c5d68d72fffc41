//! The operator's commands to a monitor, as files in `DIR/inbox/`. They need no listener, and they wait for a monitor
//! that is not running.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use onlooker_host::files;
use onlooker_host::time::since_epoch;
use serde::{Deserialize, Serialize};

use crate::findings::check_acknowledgeable;
use crate::status::Status;
use crate::store::files::INBOX;

const COMMAND: &str = "json";
const REFUSAL: &str = "refused";
const MAX_REASON_CHARACTERS: usize = 1000;
const MAX_COMMAND_BYTES: u64 = 8 << 20;
/// A running monitor looks every second.
const ANSWER_WITHIN: Duration = Duration::from_secs(4);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Acknowledge {
        id: String,
        reason: String,
    },
    Retire {
        reason: String,
    },
    Resume {},
    Submit {
        notes: Vec<String>,
        /// Bundles and signers' stores that may have entries which the log no longer serves. The paths are absolute.
        #[serde(default)]
        files: Vec<PathBuf>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// A running monitor has carried it out.
    Done,
    /// It waits for the monitor's next start, or for the end of its poll.
    Waiting,
}

impl Command {
    /// Refuses what the monitor would refuse, as far as its `status` shows that.
    fn check(&self, status: &Status) -> Result<()> {
        if let Self::Acknowledge { reason, .. } | Self::Retire { reason } = self {
            let length = reason.trim().chars().count();
            ensure!(
                (1..=MAX_REASON_CHARACTERS).contains(&length),
                "give a reason of 1 to {MAX_REASON_CHARACTERS} characters"
            );
        }
        if let Self::Acknowledge { id, .. } = self {
            let finding = status
                .statement
                .findings
                .iter()
                .find(|finding| finding.id == *id);
            check_acknowledgeable(finding.with_context(|| {
                format!("there is no finding {id:?}; `onlooker status` lists them")
            })?)?;
        }
        Ok(())
    }
}

/// Puts `commands` into the inbox of the monitor in `dir`, all or none, and waits a moment for its answers.
pub async fn send(dir: &Path, commands: &[Command]) -> Result<Delivery> {
    let status =
        Status::read(dir).with_context(|| format!("no monitor has run in {}", dir.display()))?;
    commands
        .iter()
        .try_for_each(|command| command.check(&status))?;
    let sent_at = since_epoch().as_nanos();
    let mut paths = Vec::new();
    for (index, command) in commands.iter().enumerate() {
        let path = dir.join(INBOX).join(format!(
            "{sent_at}-{}-{index:06}.{COMMAND}",
            std::process::id()
        ));
        files::write_atomic(&path, &serde_json::to_vec(command)?)?;
        paths.push(path);
    }
    let mut refusals = Vec::new();
    for path in paths {
        let waiting_since = Instant::now();
        while path.exists() {
            if waiting_since.elapsed() > ANSWER_WITHIN {
                return Ok(Delivery::Waiting);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        refusals.extend(fs::read_to_string(path.with_extension(REFUSAL)));
        let _ = fs::remove_file(path.with_extension(REFUSAL));
    }
    ensure!(
        refusals.is_empty(),
        "the monitor refused: {}",
        refusals.join("; ")
    );
    Ok(Delivery::Done)
}

pub(crate) fn create(dir: &Path) -> Result<()> {
    files::create_dir(&dir.join(INBOX))
}

/// A command that stays in the inbox until it is answered, so that a crash does not lose it.
pub(crate) struct Received(PathBuf);

/// Oldest first.
pub(crate) fn waiting(dir: &Path) -> Vec<Received> {
    let paths = fs::read_dir(dir.join(INBOX))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let mut paths: Vec<_> = paths
        .filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == COMMAND)
        })
        .collect();
    paths.sort();
    paths.into_iter().map(Received).collect()
}

impl Received {
    pub fn command(&self) -> Result<Command> {
        serde_json::from_slice(&files::read(&self.0, MAX_COMMAND_BYTES)?)
            .context("it is not a command")
    }

    pub fn answer(self, outcome: Result<()>) -> Result<()> {
        if let Err(refusal) = outcome {
            tracing::warn!("the command {} is refused: {refusal:#}", self.0.display());
            files::write_atomic(
                &self.0.with_extension(REFUSAL),
                format!("{refusal:#}").as_bytes(),
            )?;
        }
        fs::remove_file(&self.0).with_context(|| format!("cannot remove {}", self.0.display()))
    }
}
