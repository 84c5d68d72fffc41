//! Finding a party's verifier keys in what the auditor named: the keys themselves, a file, a folder or a URL.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::documents::VKEY_FILE;
use onlooker_evidence::trust::{self, Issuer};
use onlooker_host::client::{Client, Url, redact};
use onlooker_host::files;
use onlooker_tlog::{VerifierKey, log_list};

/// Room for a Tracekit log's list of all its registries.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// A witness that is rotating two types of key has four, and a person must compare each.
const MAX_KEYS_ON_PAGE: usize = 8;

/// Whose keys are wanted. It prints as the flag's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Log,
    Witness,
    Monitor,
}

impl Role {
    /// The file in which such a party's folder keeps its keys.
    fn file_name(self) -> &'static str {
        match self {
            Self::Log => "log.vkey",
            Self::Witness => "witness.vkey",
            Self::Monitor => VKEY_FILE,
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// `source` is a folder, a file of vkeys, or vkeys as they were typed.
pub fn read_keys(role: Role, source: &str) -> Result<Vec<VerifierKey>> {
    let path = Path::new(source.trim());
    let file = if path.is_dir() {
        path.join(role.file_name())
    } else {
        path.into()
    };
    // Every vkey has a plus sign, so anything else was meant as a path.
    if !path.exists() && source.contains('+') {
        return parse_keys(source);
    }
    let text = files::read_text_up_to(&file, trust::MAX_BYTES as u64)?;
    parse_keys(&text).with_context(|| file.display().to_string())
}

fn parse_keys(text: &str) -> Result<Vec<VerifierKey>> {
    let keys = text
        .split_ascii_whitespace()
        .map(str::parse)
        .collect::<Result<Vec<_>, _>>()?;
    ensure!(!keys.is_empty(), "it holds no key");
    Ok(keys)
}

/// The keys that the server at `url` claims for itself. Nothing vouches for them.
pub async fn fetch_keys(role: Role, mut url: Url, client: &Client) -> Result<Vec<VerifierKey>> {
    let is_key_file = url.path().ends_with(".vkey");
    let name = match role {
        Role::Log if !is_key_file => Some("logs/v0"),
        Role::Monitor if !is_key_file => Some(VKEY_FILE),
        _ => None,
    };
    if let Some(name) = name {
        url.set_path(&format!("{}/{name}", url.path().trim_end_matches('/')));
    }
    let reply = client.get(&url, MAX_REPLY_BYTES).await;
    let reply = reply.with_context(|| format!("cannot fetch {}", redact(&url)))?;
    let text = String::from_utf8_lossy(&reply);
    let keys = match role {
        Role::Log if !is_key_file => first_listed_key(&text),
        Role::Witness if !is_key_file => witness_keys_on_page(&text),
        _ => parse_keys(&text),
    };
    keys.with_context(|| redact(&url))
}

/// A Tracekit signer lists its own log first, and then its registries.
fn first_listed_key(list: &str) -> Result<Vec<VerifierKey>> {
    let log = log_list::entries(list)?
        .next()
        .context("it lists no log")??;
    Ok(vec![log.key])
}

/// The witness protocol has no place for a witness's keys, but its about page shows them.
fn witness_keys_on_page(page: &str) -> Result<Vec<VerifierKey>> {
    let words = page.split(|letter: char| letter.is_whitespace() || "<>\"".contains(letter));
    let mut keys = Vec::new();
    for key in words.filter_map(|word| word.parse::<VerifierKey>().ok()) {
        if key.kind().cosigns() && !keys.contains(&key) {
            keys.push(key);
        }
        ensure!(
            keys.len() <= MAX_KEYS_ON_PAGE,
            "it shows more than {MAX_KEYS_ON_PAGE} witness keys"
        );
    }
    ensure!(
        !keys.is_empty(),
        "it shows no witness key; ask the witness's operator for it"
    );
    Ok(keys)
}

/// `source` is the JSON that `tracekit issuer vkey` prints, or a file of it.
pub fn read_issuer(source: &str) -> Result<Issuer> {
    let text = if source.trim_start().starts_with('{') {
        source.into()
    } else {
        files::read(source.trim().as_ref(), trust::MAX_BYTES as u64)?
    };
    trust::from_file(&text).context("it is not what `tracekit issuer vkey` prints")
}
