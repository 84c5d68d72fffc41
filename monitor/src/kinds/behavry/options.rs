//! The flags that only this kind has.

use std::path::PathBuf;
use std::time::Duration;

use onlooker_evidence::sealedrun::is_uuid;
use onlooker_host::time::parse_duration;

use crate::kinds::setup::given;

const HEADING: &str = "Behavry feeds";

#[derive(Debug, Clone, PartialEq, clap::Args)]
pub struct BehavryOptions {
    /// The ID of the tenant whose heads these are
    #[arg(long, value_name = "ID", value_parser = parse_tenant, help_heading = HEADING)]
    pub tenant: Option<String>,
    /// The root certificates of the timestamp authorities
    #[arg(long, value_name = "PEM", help_heading = HEADING)]
    pub tsa_roots: Option<PathBuf>,
    /// The Rekor log's public key in PEM, or Sigstore's trusted_root.json
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub rekor_key: Option<PathBuf>,
    /// A v2 trust anchor with the tenant's key statements [default: ask the server]
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub key_history: Option<PathBuf>,
    /// How long the feed may have no new head before that is a warning [default: 7d]
    #[arg(long, value_name = "D", value_parser = parse_duration, help_heading = HEADING)]
    pub quiet_window: Option<Duration>,
}

impl BehavryOptions {
    pub fn given(&self) -> Vec<&'static str> {
        given([
            ("tenant", self.tenant.is_some()),
            ("tsa-roots", self.tsa_roots.is_some()),
            ("rekor-key", self.rekor_key.is_some()),
            ("key-history", self.key_history.is_some()),
            ("quiet-window", self.quiet_window.is_some()),
        ])
    }
}

/// It goes into a URL's path. A UUID is signed in lower case.
fn parse_tenant(text: &str) -> Result<String, &'static str> {
    let (id, lower) = (text.trim(), text.trim().to_ascii_lowercase());
    let is_safe = (1..=128).contains(&id.len())
        && id
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    is_safe
        .then(|| if is_uuid(&lower) { lower } else { id.into() })
        .ok_or("a tenant's ID holds only letters, digits, - and _")
}
