//! The flags that only this kind has, and the files that its flags name.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use onlooker_evidence::sealedrun::{Delegation, Trust, parse_principal};
use onlooker_evidence::{json, trust};
use onlooker_host::files;
use onlooker_tlog::Hash;
use serde_json::Value;

use super::rules::anchors::Anchors;
use crate::kinds::setup::{LogOptions, given};

const HEADING: &str = "SealedRun recorders";
/// A recorder anchors every ten minutes.
const DEFAULT_WINDOW: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, PartialEq, clap::Args)]
pub struct SealedRunOptions {
    /// The ID of the principal whose runs these are, as in the recorder's /api/identity
    #[arg(long, value_name = "ID", allow_hyphen_values = true, value_parser = parse_principal, help_heading = HEADING)]
    pub principal: Option<String>,
    /// A delegation that the recorder no longer shows, as in the delegations/ of a bundle
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub delegation: Vec<PathBuf>,
    /// Put the two signed records of each fork into the report, which shows their content to its readers
    #[arg(long, help_heading = HEADING)]
    pub publish_evidence: bool,
}

impl SealedRunOptions {
    pub fn given(&self) -> Vec<&'static str> {
        given([
            ("principal", self.principal.is_some()),
            ("delegation", !self.delegation.is_empty()),
            ("publish-evidence", self.publish_evidence),
        ])
    }

    pub(super) fn read_delegations(&self, principal: &str) -> Result<Vec<Delegation>> {
        let read = |path: &PathBuf| {
            let delegation = Delegation::verify(files::read_text(path)?.as_bytes());
            let delegation =
                delegation.with_context(|| format!("the delegation {}", path.display()))?;
            ensure!(
                delegation.principal_id() == principal,
                "{} is of another principal",
                path.display()
            );
            Ok(delegation)
        };
        self.delegation.iter().map(read).collect()
    }
}

/// The rules on anchors if `--trust` lists witnesses, and a hash that changes when they do.
pub fn read_anchor_rules(options: &LogOptions, principal: &str) -> Result<Option<(Anchors, Hash)>> {
    let text = match &options.trust {
        Some(path) => files::read(path, trust::MAX_BYTES as u64)?,
        None => b"{}".into(),
    };
    let pinned = Trust::parse(&text).context("--trust")?;
    ensure!(
        pinned.principals.is_empty() || pinned.principals.iter().any(|id| id == principal),
        "--principal is not among the `principals` of --trust"
    );
    if pinned.witnesses.is_empty() {
        ensure!(
            options.witness_window.is_none() && options.witness_since.is_none(),
            "--witness-window and --witness-since need `witnesses` in --trust"
        );
        return Ok(None);
    }
    let anchors = Anchors {
        witnesses: pinned.witnesses,
        window: options.witness_window.unwrap_or(DEFAULT_WINDOW),
        since: options.witness_since.unwrap_or(Timestamp::MIN),
    };
    let witnesses = json::canonical(&trust::from_file::<Value>(&text)?["witnesses"]);
    let times = format!("{} {}", anchors.since, anchors.window.as_millis());
    Ok(Some((
        anchors,
        Hash::of_parts(&[times.as_bytes(), &witnesses]),
    )))
}
