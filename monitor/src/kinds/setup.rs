//! The flags that several kinds of log share, and what a kind is given to open itself with.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use onlooker_evidence::trust::Trust;
use onlooker_evidence::watch::shards::origin_of;
use onlooker_host::client::{parse_url, redact};
use onlooker_host::files;
use onlooker_host::time::parse_duration;
use onlooker_tlog::{PublishedKey, VerifierKey};
use url::Url;

use super::hint::Hints;
use crate::fetch::{Networks, Pace, Remote};
use crate::tree::Start;

const WINDOWS: &str = "Windows";
const OTHERS: &str = "Witnesses and peers";
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug, Clone, PartialEq, clap::Args)]
pub struct LogOptions {
    /// Where the log is served; for SealedRun, a folder of bundles will do too
    #[arg(long, value_name = "URL")]
    pub log: String,
    /// The log's public key: a vkey, PEM, base64, hex or an ssh-ed25519 line, or a file of one
    #[arg(long, value_name = "KEY", value_parser = |key: &str| files::value_or_file(key, PublishedKey::from_file))]
    pub log_key: Option<PublishedKey>,
    /// The first line of the log's checkpoints [default: a vkey's name, or else the log's URL without its scheme]
    #[arg(long)]
    pub origin: Option<String>,
    /// Read hash tiles in place of entries; no report then vouches for a record
    #[arg(long)]
    pub without_records: bool,
    /// Follow checkpoints and consistency proofs alone, in a folder that does not grow; for use with --feed
    #[arg(long, conflicts_with_all = ["without_records", "start_at", "reread_every"])]
    pub checkpoints_only: bool,
    /// Hand the proved entries to this shell command, as JSON lines on its input, each at least once
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["without_records", "checkpoints_only"])]
    pub on_entries: Option<String>,
    /// Read a public log from this entry on, or from its `latest` checkpoint; counts until something is read
    #[arg(long, value_name = "N|latest")]
    pub start_at: Option<Start>,
    /// How many connections to the log may be open at once; a Tracekit signer allows 8
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=32))]
    pub connections: u8,

    /// How long data that a signed note commits to may stay unreadable [default: 24h]
    #[arg(long, value_name = "D", value_parser = parse_duration, help_heading = WINDOWS)]
    availability_window: Option<Duration>,
    /// How long an entry may go without a quorum of cosignatures [default: lateness is only a warning], or
    /// without an anchor or a receipt [default: 1h for SealedRun, 2h for Behavry]
    #[arg(long, value_name = "D", value_parser = parse_duration, help_heading = WINDOWS)]
    pub witness_window: Option<Duration>,
    /// Require SealedRun's anchors, or Behavry's receipts, from this date or time on
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = WINDOWS)]
    pub witness_since: Option<Timestamp>,
    /// The time in which all that was read is read again, a little in each poll [default: 30d; 24h for SealedRun and Behavry]
    #[arg(long, value_name = "D", value_parser = parse_duration, help_heading = WINDOWS)]
    pub reread_every: Option<Duration>,

    /// The verifier's trust config, for its witnesses, issuers and SLH-DSA key; for Behavry, the trust anchor
    #[arg(long, value_name = "FILE", help_heading = OTHERS)]
    pub trust: Option<PathBuf>,
    /// A C2SP or Sigsum policy, whose witnesses and quorum replace those of --trust
    #[arg(long, value_name = "FILE", help_heading = OTHERS)]
    pub policy: Option<PathBuf>,
    /// Ask this witness what it was shown, as those with a URL in the policy are asked
    #[arg(long, value_name = "VKEY@URL", help_heading = OTHERS)]
    pub witness: Vec<Located>,
    /// Submit checked checkpoints to this witness, or to the policy's witness of this name
    #[arg(long, value_name = "VKEY@URL|NAME", help_heading = OTHERS)]
    pub feed: Vec<String>,
    /// Compare with the statement of this monitor
    #[arg(long, value_name = "VKEY@URL", help_heading = OTHERS)]
    pub peer: Vec<Located>,
}

impl LogOptions {
    /// Those of the flags that not every kind takes.
    pub fn given(&self) -> Vec<&'static str> {
        given([
            ("log-key", self.log_key.is_some()),
            ("origin", self.origin.is_some()),
            ("without-records", self.without_records),
            ("checkpoints-only", self.checkpoints_only),
            ("on-entries", self.on_entries.is_some()),
            ("start-at", self.start_at.is_some()),
            ("availability-window", self.availability_window.is_some()),
            ("witness-since", self.witness_since.is_some()),
            ("reread-every", self.reread_every.is_some()),
            ("policy", self.policy.is_some()),
            ("witness", !self.witness.is_empty()),
            ("feed", !self.feed.is_empty()),
            ("peer", !self.peer.is_empty()),
        ])
    }

    pub fn log_key(&self) -> Result<&PublishedKey> {
        self.log_key
            .as_ref()
            .context("--log-key is required for this kind of log")
    }

    /// What most logs name themselves and their keys. It leaves out any password in the URL.
    pub fn log_without_scheme(&self) -> Result<String> {
        Ok(origin_of(&redact(&self.log_url()?)).into())
    }

    fn log_url(&self) -> Result<Url> {
        parse_url(&self.log)
            .map_err(anyhow::Error::msg)
            .context("--log")
    }

    pub fn availability_window(&self) -> Duration {
        self.availability_window.unwrap_or(DAY)
    }

    pub fn read_trust(&self) -> Result<Trust> {
        Trust::from_files(self.trust.as_deref(), self.policy.as_deref(), files::read)
    }
}

/// The names of the flags that were given.
pub fn given<const N: usize>(flags: [(&'static str, bool); N]) -> Vec<&'static str> {
    flags
        .into_iter()
        .filter_map(|(name, is_given)| is_given.then_some(name))
        .collect()
}

pub struct Setup<'a> {
    pub options: &'a LogOptions,
    /// The monitor's folder.
    pub folder: &'a Path,
    pub networks: &'a Networks,
    pub hints: Hints,
    /// Of the log's server.
    pub pace: &'a Arc<Pace>,
}

impl Setup<'_> {
    /// The log's server, with the token in `token_variable` unless a flag gives one.
    pub fn log_server(&self, token_variable: Option<&str>) -> Result<Remote> {
        let url = self.options.log_url()?;
        let remote = Remote::new(
            self.networks.for_log(token_variable)?,
            url,
            self.options.connections.into(),
        );
        Ok(remote.paced_by(self.pace.clone()))
    }
}

/// A key, and the URL at which its owner answers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Located {
    pub key: VerifierKey,
    pub url: Url,
}

impl FromStr for Located {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A key's name may hold an @, but the rest of it cannot.
        let at = text
            .find('+')
            .and_then(|name_end| Some(name_end + text[name_end..].find('@')?))
            .ok_or("expected VKEY@URL")?;
        Ok(Self {
            key: text[..at].parse().map_err(|error| format!("{error}"))?,
            url: parse_url(&text[at + 1..])?,
        })
    }
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    onlooker_evidence::time::parse(text.trim())
        .ok_or("expected a date or a time such as 2027-01-31 or 2027-01-31T09:00:00Z")
}
