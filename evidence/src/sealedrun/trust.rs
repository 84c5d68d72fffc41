//! The trust file for SealedRun evidence. SealedRun's own `witnesses.json` is one too, with no principals.

use serde::de::{self, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Witnesses, is_key_id};
use crate::trust::{MonitorPin, TrustError, from_file};

/// What a verifier of SealedRun evidence pins.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Trust {
    /// The IDs of the principals whose bundles count.
    #[serde(deserialize_with = "principals")]
    pub principals: Vec<String>,
    /// The monitors whose statements count.
    pub monitors: Vec<MonitorPin>,
    /// The authorities and logs whose receipts count.
    #[serde(deserialize_with = "witnesses")]
    pub witnesses: Witnesses,
    #[serde(rename = "$comment")]
    _comment: IgnoredAny,
    #[serde(rename = "updated")]
    _updated: IgnoredAny,
}

impl Trust {
    /// Reads the JSON of a trust file.
    pub fn parse(text: &[u8]) -> Result<Self, TrustError> {
        from_file(text)
    }
}

/// Reads a principal's ID as a person typed it.
pub fn parse_principal(text: &str) -> Result<String, &'static str> {
    let id = Some(text.trim()).filter(|id| is_key_id(id));
    id.map(String::from)
        .ok_or("a principal's ID is 43 characters of base64url, as in the recorder's /api/identity")
}

fn principals<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Vec::<String>::deserialize(deserializer)?
        .iter()
        .map(|id| parse_principal(id).map_err(de::Error::custom))
        .collect()
}

fn witnesses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Witnesses, D::Error> {
    Witnesses::parse(&Vec::<Value>::deserialize(deserializer)?).map_err(de::Error::custom)
}
