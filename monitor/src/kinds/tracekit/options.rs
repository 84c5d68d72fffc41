//! The flags that only this kind has.

use std::path::PathBuf;
use std::time::Duration;

use onlooker_host::time::parse_duration;
use onlooker_tlog::Hash;

use crate::kinds::setup::given;
use crate::tree::Start;

const HEADING: &str = "Tracekit logs";

#[derive(Debug, Clone, PartialEq, clap::Args)]
pub struct TracekitOptions {
    /// A record key that the log may declare after seq 0, or retire
    #[arg(long, value_name = "KID", value_parser = parse_kid, help_heading = HEADING)]
    pub allow: Vec<Hash>,
    /// How long a registry may be behind or ahead of the record log, or of --expect-runs [default: 1h]
    #[arg(long, value_name = "D", value_parser = parse_duration, help_heading = HEADING)]
    leaf_window: Option<Duration>,
    /// Watch as one tenant, given any of its run-set bundles: follow the log by hashes, and this registry only
    #[arg(long, value_name = "BUNDLE", conflicts_with_all = ["tenant_salt", "on_entries"], help_heading = HEADING)]
    pub run_set: Option<PathBuf>,
    /// The same, given the tenant's salt in base64 or hex, or a file of it
    #[arg(long, value_name = "FILE|SALT", conflicts_with = "on_entries", help_heading = HEADING)]
    pub tenant_salt: Option<String>,
    /// The ids of the runs that the tenant's agents started, one on each line; it is read at each poll
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub expect_runs: Option<PathBuf>,
    /// Sigstore's trusted_root.json, to check the signer's Rekor anchors
    #[arg(long, value_name = "FILE", requires = "publishing_key", help_heading = HEADING)]
    pub rekor: Option<PathBuf>,
    /// The signer's Rekor publishing key, as in its rekor.pub
    #[arg(long, value_name = "BASE64_SPKI", requires = "rekor", help_heading = HEADING)]
    pub publishing_key: Option<String>,
    /// Where to begin looking through a Rekor shard [default: the signer's first anchor in it]
    #[arg(long, value_name = "N|latest", requires = "rekor", help_heading = HEADING)]
    pub rekor_start_at: Option<Start>,
}

impl TracekitOptions {
    pub fn given(&self) -> Vec<&'static str> {
        given([
            ("allow", !self.allow.is_empty()),
            ("leaf-window", self.leaf_window.is_some()),
            ("run-set", self.run_set.is_some()),
            ("tenant-salt", self.tenant_salt.is_some()),
            ("expect-runs", self.expect_runs.is_some()),
            ("rekor", self.rekor.is_some()),
        ])
    }

    pub fn leaf_window(&self) -> Duration {
        self.leaf_window.unwrap_or(Duration::from_secs(3600))
    }
}

fn parse_kid(text: &str) -> Result<Hash, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    Hash::from_hex(text.trim_start_matches("sha256:")).ok_or("a kid reads sha256:<64 hex digits>")
}
