//! Lists of logs that grow by a shard every year or so: Sigstore's `trusted_root.json`, and the
//! Certificate Transparency log lists of Chrome and Apple.

use jiff::Timestamp;
use onlooker_tlog::encoding::from_base64;
use onlooker_tlog::{PublishedKey, VerifierKey};
use serde_json::Value;

use crate::{json, time};

/// The kind of log that a list names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListKind {
    /// The `tlogs` of a Sigstore trusted root.
    Rekor,
    /// A CT log list.
    StaticCt,
}

/// The logs of a list that are, or will be, in use.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct List {
    /// Those that we can read.
    pub shards: Vec<Shard>,
    /// Those that we cannot, in which an entry would go unseen.
    pub unreadable: Vec<Unreadable>,
}

/// A tiled log of a list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shard {
    /// Where its checkpoint and tiles are.
    pub url: String,
    /// Its key, whose name is the log's origin.
    pub key: VerifierKey,
}

/// A log of a list that we cannot read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unreadable {
    /// Its URL, as the list has it.
    pub url: String,
    /// Why we cannot.
    pub reason: &'static str,
}

/// Why a text is not such a list.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ListError {
    /// It is not JSON.
    #[error("it is not strict JSON")]
    Json(#[from] json::Error),
    /// It is the JSON of something else.
    #[error("{0}")]
    Shape(&'static str),
}

impl List {
    /// Reads a list. A log that was retired, rejected or past its end at `now` is left out.
    pub fn parse(text: &[u8], kind: ListKind, now: Timestamp) -> Result<Self, ListError> {
        let list = json::parse(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))?;
        let mut found = Self::default();
        match kind {
            ListKind::Rekor => {
                let logs = list["tlogs"].as_array();
                let logs = logs.ok_or(ListError::Shape(
                    "it has no `tlogs`, as a trusted_root.json has",
                ))?;
                for log in logs
                    .iter()
                    .filter(|log| !is_past(&log["publicKey"]["validFor"]["end"], now))
                {
                    found.add(&log["baseUrl"], rekor_shard(log));
                }
            }
            ListKind::StaticCt => {
                let operators = list["operators"].as_array();
                let operators = operators.ok_or(ListError::Shape(
                    "it has no `operators`, as a CT log list has",
                ))?;
                let in_use = |member: &'static str| {
                    let logs = operators
                        .iter()
                        .filter_map(move |operator| operator[member].as_array());
                    logs.flatten().filter(|log| is_ct_log_in_use(log, now))
                };
                for log in in_use("tiled_logs") {
                    found.add(&log["monitoring_url"], ct_shard(log));
                }
                for log in in_use("logs") {
                    found.add(
                        &log["url"],
                        Err("it is an RFC 6962 log, which serves no tiles"),
                    );
                }
            }
        }
        Ok(found)
    }

    fn add(&mut self, url: &Value, shard: Result<Shard, &'static str>) {
        match shard {
            Ok(shard) if self.shards.iter().any(|other| other.key == shard.key) => {}
            Ok(shard) => self.shards.push(shard),
            Err(reason) => self.unreadable.push(Unreadable {
                url: url.as_str().unwrap_or("a log with no URL").into(),
                reason,
            }),
        }
    }
}

/// The origin of a Rekor or static CT log, which is its URL without the scheme.
pub fn origin_of(url: &str) -> &str {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    rest.trim_end_matches('/').trim_end_matches(REKOR_API)
}

/// Where a Rekor v2 log serves its checkpoint and tiles.
pub const REKOR_API: &str = "/api/v2";

const NO_URL: &str = "the list gives no URL for it";
const BAD_KEY: &str = "its key is missing, or of a type that we cannot check";

fn rekor_shard(log: &Value) -> Result<Shard, &'static str> {
    let url = url(&log["baseUrl"])?;
    let key = key(&log["publicKey"]["rawBytes"])?;
    // The trusted root does not give a log's version. Rekor v2 signs with Ed25519 and v1 with ECDSA,
    // and only v2 has a `checkpointKeyId`.
    if key.ed25519().is_none() && log["checkpointKeyId"].is_null() {
        return Err("it is a Rekor v1 log, which serves no tiles");
    }
    Ok(Shard {
        key: key.for_notes(origin_of(url)).map_err(|_| BAD_KEY)?,
        url: format!(
            "{}{REKOR_API}",
            url.trim_end_matches('/').trim_end_matches(REKOR_API)
        ),
    })
}

fn ct_shard(log: &Value) -> Result<Shard, &'static str> {
    let origin = origin_of(url(&log["submission_url"])?);
    Ok(Shard {
        key: key(&log["key"])?
            .for_static_ct(origin)
            .map_err(|_| BAD_KEY)?,
        url: url(&log["monitoring_url"])?.into(),
    })
}

/// A shard takes only certificates that expire in its interval, so none of an ended one is valid.
fn is_ct_log_in_use(log: &Value, now: Timestamp) -> bool {
    log["state"]["retired"].is_null()
        && log["state"]["rejected"].is_null()
        && !is_past(&log["temporal_interval"]["end_exclusive"], now)
}

fn is_past(end: &Value, now: Timestamp) -> bool {
    end.as_str()
        .and_then(time::parse)
        .is_some_and(|end| end < now)
}

fn url(value: &Value) -> Result<&str, &'static str> {
    let is_http =
        |url: &&str| url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    value.as_str().filter(is_http).ok_or(NO_URL)
}

fn key(value: &Value) -> Result<PublishedKey, &'static str> {
    let der = value.as_str().and_then(from_base64).ok_or(BAD_KEY)?;
    PublishedKey::from_bytes(&der).map_err(|_| BAD_KEY)
}
