//! The flags that only this kind has, and the files that its flags name.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::anchor::{Certificate, Log, PublicKey, TrustedRoot, Validity};
use onlooker_evidence::behavry::{Receipts, Statement};
use onlooker_evidence::sealedrun::is_uuid;
use onlooker_evidence::trust;
use onlooker_host::files;
use onlooker_host::time::parse_duration;
use onlooker_tlog::{Hash, PublishedKey};
use serde_json::Value;

use crate::kinds::setup::{LogOptions, given};

const HEADING: &str = "Behavry feeds";
const DEFAULT_WINDOW: Duration = Duration::from_secs(7200);

#[derive(Debug, Clone, PartialEq, clap::Args)]
pub struct BehavryOptions {
    /// The ID of the tenant whose heads these are
    #[arg(long, value_name = "ID", value_parser = parse_tenant, help_heading = HEADING)]
    pub tenant: Option<String>,
    /// The root certificates of the timestamp authorities
    #[arg(long, value_name = "PEM", help_heading = HEADING)]
    pub tsa_roots: Option<PathBuf>,
    /// A file with the Rekor log's public key, or Sigstore's trusted_root.json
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

    /// What tokens and receipts are checked against, and a hash that changes when that does.
    pub(super) fn read_receipts(&self, options: &LogOptions) -> Result<(Receipts, Hash)> {
        let roots = self
            .tsa_roots
            .as_deref()
            .map(files::read_text)
            .transpose()?;
        let logs = self
            .rekor_key
            .as_deref()
            .map(files::read_text)
            .transpose()?;
        let window = options.witness_window.unwrap_or(DEFAULT_WINDOW);
        let since = options.witness_since;
        ensure!(
            logs.is_some() || since.is_none(),
            "--witness-since needs --rekor-key"
        );
        ensure!(
            logs.is_some() || roots.is_some() || options.witness_window.is_none(),
            "--witness-window needs --rekor-key or --tsa-roots"
        );
        let tsa_roots = roots
            .as_ref()
            .map(|pem| Certificate::from_pem(pem.as_bytes()));
        let receipts = Receipts {
            tsa_roots: tsa_roots
                .transpose()
                .context("--tsa-roots")?
                .unwrap_or_default(),
            logs: logs
                .as_deref()
                .map(parse_logs)
                .transpose()
                .context("--rekor-key")?
                .unwrap_or_default(),
            window: window.try_into()?,
        };
        Ok((
            receipts,
            Hash::of(format!("{roots:?} {logs:?} {window:?} {since:?}")),
        ))
    }
}

pub fn read_json(path: &Path) -> Result<Value> {
    trust::from_file(&files::read(path, trust::MAX_BYTES as u64)?)
        .with_context(|| path.display().to_string())
}

pub fn read_key_history(path: &Path) -> Result<Value> {
    let document = read_json(path)?;
    Statement::all(&document).with_context(|| path.display().to_string())?;
    Ok(document)
}

fn parse_logs(text: &str) -> Result<Vec<Log>> {
    let logs = if text.trim_start().starts_with('{') {
        TrustedRoot::parse(&trust::from_file(text.as_bytes())?).logs
    } else {
        let key = text
            .parse()
            .ok()
            .and_then(|key: PublishedKey| PublicKey::from_spki(&key.spki()?));
        key.map(|key| Log::from_key(key, Validity::ALWAYS))
            .into_iter()
            .collect()
    };
    ensure!(
        !logs.is_empty(),
        "it is neither one P-256 or Ed25519 public key, nor a trusted_root.json with one"
    );
    Ok(logs)
}

/// It goes into a URL's path. A UUID is signed in lower case.
fn parse_tenant(text: &str) -> Result<String, &'static str> {
    let id = text.trim();
    let lower = id.to_ascii_lowercase();
    let is_safe = (1..=128).contains(&id.len())
        && id
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    is_safe
        .then(|| if is_uuid(&lower) { lower } else { id.into() })
        .ok_or("a tenant's ID holds only letters, digits, - and _")
}
