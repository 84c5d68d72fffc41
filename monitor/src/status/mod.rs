//! How the watch of one log is going, for its operator. Unlike the statement, none of this is signed.

mod history;
pub mod http;
mod live;
pub mod metrics;
mod next_step;
pub mod page;
mod public;
mod statement_reply;
mod verdict;
mod words;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use onlooker_evidence::documents::statement::{self, Statement};
use onlooker_host::files;
use onlooker_tlog::VerifierKey;
use serde::{Deserialize, Serialize};

pub use self::history::{History, Period};
pub use self::live::Live;
pub use self::next_step::{Action, NextStep};
pub use self::verdict::Verdict;
use crate::publish::writing::{Durability, replace};
use crate::store::files::STATUS;
pub use crate::tree::reread::Rereading;
pub use crate::tree::third_parties::{ThirdParty, Trouble, TroubleKind};
pub use crate::tree::witnessing::{Cosigned, Quorum, WitnessStatus};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub monitor: VerifierKey,
    /// The latest statement, without its registries and details.
    pub statement: Statement,
    pub registries: u64,
    /// The size of the log, as far as we know, and how much of it has been read.
    pub log_size: u64,
    pub read_size: u64,
    /// Whether only checkpoints are followed, so that no entry is waiting to be read.
    #[serde(default)]
    pub checkpoints_only: bool,
    pub every_s: f64,
    pub polls: Polls,
    pub witnesses: Vec<WitnessStatus>,
    pub publish_failure: Option<PublishFailure>,
    /// The witnesses, peers and Rekor shards that are asked or fed.
    #[serde(default)]
    pub third_parties: Vec<ThirdParty>,
    /// These three are `None` for a log with no tree, and `quorum` also if no witness is pinned.
    pub log_key: Option<VerifierKey>,
    pub quorum: Option<Quorum>,
    pub rereading: Option<Rereading>,
    /// How many of the statement's `findings_omitted` are conflicts. The rest are warnings.
    #[serde(default)]
    pub conflicts_omitted: u64,
    #[serde(default)]
    pub history: Arc<History>,
    /// Whether it was made from a published statement, which tells nothing of polls and witnesses.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_copy: bool,
}

/// The copy at `--publish` is not being kept up.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublishFailure {
    pub since: u64,
    pub problem: String,
}

/// Times are Unix seconds.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Polls {
    pub watched_since: u64,
    /// When the last finished poll began, and when the last one of any outcome ended.
    pub checked_at: Option<u64>,
    pub polled_at: Option<u64>,
    pub finished: u64,
    pub unfinished: u64,
    pub unfinished_in_a_row: u32,
    /// Why the last poll did not finish.
    pub problems: Vec<String>,
}

impl Status {
    /// As the monitor of `dir` last wrote it.
    pub fn read(dir: &Path) -> Result<Self> {
        let path = dir.join(STATUS);
        serde_json::from_slice(&files::read(&path, statement::MAX_BYTES as u64)?)
            .with_context(|| format!("{} is damaged", path.display()))
    }

    pub(crate) fn write(&self, dir: &Path) -> Result<()> {
        // A monitor writes it again whenever it starts.
        replace(
            &dir.join(STATUS),
            &serde_json::to_vec(self)?,
            Durability::None,
        )
    }
}
