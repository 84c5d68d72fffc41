//! What an operator can set for one log.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use clap::builder::Resettable;
use jiff::Timestamp;
use onlooker_evidence::behavry;
use onlooker_evidence::trust::{self, Trust};
use onlooker_host::alert::AlertOptions;
use onlooker_host::client::{Client, ClientOptions, parse_url};
use onlooker_host::files;
use onlooker_host::listen::ListenOptions;
use onlooker_host::time::parse_duration;
use onlooker_tlog::encoding::from_base64;
use onlooker_tlog::{Hash, Policy, VerifierKey};
use url::Url;

use crate::copy::CopyOptions;
use crate::source::{BehavryOptions, SealedRunOptions};
use crate::tree::{Remote, Start};

const LISTEN: &str =
    "Serve the status page, metrics, health checks and DIR/public here, such as 127.0.0.1:7381";
const WINDOWS: &str = "Windows";
const OTHERS: &str = "Witnesses and peers";
const TRACEKIT: &str = "Tracekit logs";

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// A Tracekit v2 signer
    Tracekit,
    /// Any C2SP tlog-tiles log
    TlogTiles,
    /// A SealedRun recorder, or a folder of its bundles
    Sealedrun,
    /// A tenant's feed of Behavry anchor heads (experimental)
    Behavry,
}

impl Kind {
    pub fn name(self) -> String {
        self.to_possible_value()
            .map(|value| value.get_name().into())
            .unwrap_or_default()
    }
}

#[derive(Debug, Clone, PartialEq, clap::Args)]
// clap leaves the group of a struct with flattened parts empty, and `Option<Options>` needs a member to look for.
#[group(arg = "log")]
// Unlike a witness, a monitor needs no port.
#[command(mut_arg("listen", |listen| listen.required_unless_present(Resettable::Reset).help(LISTEN)))]
pub struct Options {
    /// The kind of log
    #[arg(long, value_enum, ignore_case = true, default_value = "tracekit")]
    pub kind: Kind,
    /// Where the log is served; for SealedRun, a folder of bundles will do too
    #[arg(long, value_name = "URL")]
    pub log: String,
    /// The log's verifier key
    #[arg(long, value_name = "VKEY")]
    pub log_key: Option<VerifierKey>,
    /// The log's origin, if it is not the name of its key
    #[arg(long)]
    pub origin: Option<String>,
    /// The folder of this log's state and reports; it is created if missing
    #[arg(long, value_name = "DIR")]
    pub state: PathBuf,
    /// The time between polls
    #[arg(long, value_name = "D", default_value = "60s", value_parser = parse_duration)]
    pub every: Duration,
    /// The monitor's Ed25519 key, made on first use [default: DIR/monitor.key]
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// The name in a new DIR/monitor.vkey [default: onlooker-monitor]
    #[arg(long)]
    pub name: Option<String>,
    /// Declare that an existing key has never reported on this log; takes today's date, so that it expires
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = parse_date)]
    pub first_use: Option<SystemTime>,
    /// Read hash tiles in place of entries; no report then vouches for a record
    #[arg(long)]
    pub without_records: bool,
    /// Read a tlog-tiles log from this entry on, or from its `latest` checkpoint; counts at the first poll only
    #[arg(long, value_name = "N|latest")]
    pub start_at: Option<Start>,
    /// How many connections to the log may be open at once; a Tracekit signer allows 8
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=32))]
    pub connections: u8,
    /// How long a poll may get nothing that it can check before it is given up; doubles with each such poll in a row
    #[arg(long, value_name = "D", default_value = "2m", value_parser = parse_duration)]
    pub progress_timeout: Duration,

    /// How long data that a signed note commits to may stay unreadable
    #[arg(long, value_name = "D", default_value = "24h", value_parser = parse_duration, help_heading = WINDOWS)]
    pub availability_window: Duration,
    /// How long a registry may be behind or ahead of the record log
    #[arg(long, value_name = "D", default_value = "1h", value_parser = parse_duration, help_heading = WINDOWS)]
    pub leaf_window: Duration,
    /// How long an entry may go without a quorum of cosignatures [default: lateness is only a warning], or
    /// without an anchor or a receipt [default: 1h for SealedRun, 2h for Behavry]
    #[arg(long, value_name = "D", value_parser = parse_duration, help_heading = WINDOWS)]
    pub witness_window: Option<Duration>,
    /// Require SealedRun's anchors, or Behavry's receipts, from this date or time on
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = WINDOWS)]
    pub witness_since: Option<Timestamp>,
    /// How often all that a SealedRun recorder or a Behavry feed serves is read again [default: 24h]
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

    /// A record key that the log may declare after seq 0, or retire
    #[arg(long, value_name = "KID", value_parser = parse_kid, help_heading = TRACEKIT)]
    pub allow: Vec<Hash>,
    /// Sigstore's trusted_root.json, to check the signer's Rekor anchors
    #[arg(long, value_name = "FILE", requires = "publishing_key", help_heading = TRACEKIT)]
    pub rekor: Option<PathBuf>,
    /// The signer's Rekor publishing key, as in its rekor.pub
    #[arg(long, value_name = "BASE64_SPKI", requires = "rekor", help_heading = TRACEKIT)]
    pub publishing_key: Option<String>,
    /// Where to begin looking through a Rekor shard [default: the signer's first anchor in it]
    #[arg(long, value_name = "N|latest", requires = "rekor", help_heading = TRACEKIT)]
    pub rekor_start_at: Option<Start>,

    #[command(flatten)]
    pub listen: ListenOptions,
    #[command(flatten)]
    pub copy: CopyOptions,
    #[command(flatten)]
    pub sealedrun: SealedRunOptions,
    #[command(flatten)]
    pub behavry: BehavryOptions,
    #[command(flatten)]
    pub client: ClientOptions,
    #[command(flatten)]
    pub alerts: AlertOptions,
}

impl Options {
    /// The log's server, with the token in `token_variable` unless a flag gives one.
    pub(crate) fn remote(&self, token_variable: &str) -> Result<Remote> {
        let client = Client::new(&self.client)?.or_token_from_env(token_variable)?;
        Ok(Remote::new(
            client,
            self.log_url()?,
            self.connections.into(),
        ))
    }

    pub(crate) fn reread_every(&self) -> Duration {
        self.reread_every.unwrap_or(Duration::from_secs(86_400))
    }

    pub(crate) fn log_url(&self) -> Result<Url> {
        parse_url(&self.log)
            .map_err(anyhow::Error::msg)
            .context("--log")
    }

    pub(crate) fn read_trust(&self) -> Result<Trust> {
        read_trust(self.trust.as_deref(), self.policy.as_deref())
    }

    pub(crate) fn publishing_key(&self) -> Result<Vec<u8>> {
        self.publishing_key
            .as_deref()
            .and_then(|key| from_base64(key.trim()))
            .context("--publishing-key is not base64")
    }

    /// A flag that this kind of log would ignore is refused, lest the operator think that it is in force.
    pub(crate) fn check_fit(&self) -> Result<()> {
        const TREES: &[Kind] = &[Kind::Tracekit, Kind::TlogTiles];
        const CHAINS: &[Kind] = &[Kind::Sealedrun, Kind::Behavry];
        let Self {
            sealedrun, behavry, ..
        } = self;
        let flags: &[(&str, bool, &[Kind])] = &[
            ("--log-key", self.log_key.is_some(), TREES),
            ("--without-records", self.without_records, TREES),
            ("--policy", self.policy.is_some(), TREES),
            ("--witness", !self.witness.is_empty(), TREES),
            ("--feed", !self.feed.is_empty(), TREES),
            ("--peer", !self.peer.is_empty(), TREES),
            ("--witness-since", self.witness_since.is_some(), CHAINS),
            ("--reread-every", self.reread_every.is_some(), CHAINS),
            (
                "--principal",
                sealedrun.principal.is_some(),
                &[Kind::Sealedrun],
            ),
            (
                "--delegation",
                !sealedrun.delegation.is_empty(),
                &[Kind::Sealedrun],
            ),
            (
                "--publish-evidence",
                sealedrun.publish_evidence,
                &[Kind::Sealedrun],
            ),
            ("--tenant", behavry.tenant.is_some(), &[Kind::Behavry]),
            ("--tsa-roots", behavry.tsa_roots.is_some(), &[Kind::Behavry]),
            ("--rekor-key", behavry.rekor_key.is_some(), &[Kind::Behavry]),
            (
                "--key-history",
                behavry.key_history.is_some(),
                &[Kind::Behavry],
            ),
            (
                "--quiet-window",
                behavry.quiet_window.is_some(),
                &[Kind::Behavry],
            ),
            ("--origin", self.origin.is_some(), &[Kind::TlogTiles]),
            ("--start-at", self.start_at.is_some(), &[Kind::TlogTiles]),
            ("--allow", !self.allow.is_empty(), &[Kind::Tracekit]),
            ("--rekor", self.rekor.is_some(), &[Kind::Tracekit]),
        ];
        match flags
            .iter()
            .find(|(_, given, kinds)| *given && !kinds.contains(&self.kind))
        {
            Some((flag, ..)) => bail!("{flag} does not apply to --kind {}", self.kind.name()),
            None => Ok(()),
        }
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

impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().eq_ignore_ascii_case("latest") {
            return Ok(Self::Latest);
        }
        text.trim()
            .parse()
            .map(Self::Entry)
            .map_err(|_| "expected an entry's index, or latest")
    }
}

/// Noon of that day, in UTC.
fn parse_date(text: &str) -> Result<SystemTime, &'static str> {
    humantime::parse_rfc3339(&format!("{}T12:00:00Z", text.trim()))
        .map_err(|_| "expected a date such as 2027-01-31")
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    behavry::parse_time(text.trim())
        .ok_or("expected a date or a time such as 2027-01-31 or 2027-01-31T09:00:00Z")
}

fn parse_kid(text: &str) -> Result<Hash, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    Hash::from_hex(text.trim_start_matches("sha256:")).ok_or("a kid reads sha256:<64 hex digits>")
}

/// What `--trust` and `--policy` pin, for any command that takes them.
pub fn read_trust(trust: Option<&Path>, policy: Option<&Path>) -> Result<Trust> {
    let policy = policy.map(|path| {
        Policy::parse(&files::read_text(path)?)
            .with_context(|| format!("the policy {}", path.display()))
    });
    let policy = policy.transpose()?;
    let Some(path) = trust else {
        return Ok(Trust::with_policy(None, policy.unwrap_or_default())?);
    };
    let text = files::read(path, trust::MAX_BYTES as u64)?;
    let trust = match policy {
        Some(policy) => Trust::with_policy(Some(&text), policy),
        None => Trust::parse(&text),
    };
    trust.with_context(|| format!("the trust config {}", path.display()))
}
