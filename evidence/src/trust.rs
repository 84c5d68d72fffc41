//! The trust config: the keys that a verifier or a monitor pins for itself. Nothing in a bundle adds to it.

use std::fmt;
use std::num::NonZeroU64;

use onlooker_tlog::encoding::from_base64;
use onlooker_tlog::{KeyType, Policy, VerifierKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value};

use crate::json;
use crate::tracekit::ALGORITHM;

pub const MAX_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("not strict JSON at line {line}: {fault}")]
    Json { line: usize, fault: json::Fault },
    #[error(transparent)]
    Shape(#[from] serde_json::Error),
    #[error("`{0}` is missing or empty")]
    Empty(&'static str),
    #[error("the key of {name:?} is of type {found:?}, which cannot serve as {role}")]
    KeyType {
        name: String,
        found: KeyType,
        role: &'static str,
    },
    #[error("the analyzer {0:?} is not written scheme:subject")]
    Analyzer(String),
}

/// Who runs a witness, a monitor or an anchor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Class {
    Public,
    Customer,
    Tracekit,
    /// The log's own operator, whose word adds no independence.
    Operator,
}

impl Class {
    pub fn is_independent(self) -> bool {
        self != Self::Operator
    }
}

impl TryFrom<String> for Class {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let all = [Self::Public, Self::Customer, Self::Tracekit, Self::Operator];
        let class = all
            .into_iter()
            .find(|class| class.to_string().eq_ignore_ascii_case(text.trim()));
        class.ok_or_else(|| {
            format!("the class {text:?} is not `public`, `customer`, `tracekit` or `operator`")
        })
    }
}

impl fmt::Display for Class {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MonitorPin {
    pub vkey: VerifierKey,
    pub class: Class,
    pub max_age_s: NonZeroU64,
}

impl MonitorPin {
    /// A time too far ahead is no fresher than one too far back.
    pub fn is_fresh(&self, time: u64, now: u64) -> bool {
        time.abs_diff(now) <= self.max_age_s.get()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    pub vkey: VerifierKey,
    pub issuance_log_vkey: VerifierKey,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RekorPin {
    pub trusted_root: Value,
    /// A DER SubjectPublicKeyInfo.
    #[serde(deserialize_with = "base64")]
    pub publishing_key: Vec<u8>,
    pub class: Class,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
struct WitnessPin {
    vkey: VerifierKey,
    class: Class,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Trust {
    /// Each is named after its origin. An SLH-DSA key makes that origin's hybrid line required.
    pub logs: Vec<VerifierKey>,
    pub algs: Vec<String>,
    /// The witnesses and their quorum.
    #[serde(skip)]
    pub witnesses: Policy,
    /// The size of that quorum, unless a policy file gave it.
    #[serde(skip)]
    pub witnesses_required: Option<usize>,
    #[serde(deserialize_with = "unless_empty")]
    pub rekor: Option<RekorPin>,
    pub monitors: Vec<MonitorPin>,
    pub issuers: Vec<Issuer>,
    pub analyzers: Vec<String>,
    #[serde(rename = "witnesses")]
    listed_witnesses: Vec<WitnessPin>,
    #[serde(rename = "witnesses_required")]
    listed_required: usize,
}

/// Reads a JSON file that a person saved: strictly, but for a byte order mark. Errors name the line.
pub fn from_file<T: DeserializeOwned>(text: &[u8]) -> Result<T, TrustError> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let line = |offset| {
        1 + text
            .iter()
            .take(offset)
            .filter(|&&byte| byte == b'\n')
            .count()
    };
    let object = json::view(text).map_err(|error| TrustError::Json {
        line: line(error.offset),
        fault: error.fault,
    })?;
    if !object.is_object() {
        return Err(TrustError::Shape(de::Error::custom("not a JSON object")));
    }
    Ok(serde_json::from_slice(text)?)
}

impl Trust {
    pub fn parse(text: &[u8]) -> Result<Self, TrustError> {
        let mut trust = Self::read(text)?;
        let keys = trust.listed_witnesses.iter().map(|pin| pin.vkey.clone());
        trust.witnesses = Policy::threshold(keys, trust.listed_required);
        trust.witnesses_required = Some(trust.listed_required);
        match (trust.logs.is_empty(), trust.algs.is_empty()) {
            (true, _) => Err(TrustError::Empty("logs")),
            (_, true) => Err(TrustError::Empty("algs")),
            _ => Ok(trust),
        }
    }

    /// Takes the witnesses and the quorum from `policy` in place of the trust file's, and adds the policy's logs. The
    /// file, if there is one, may then leave out `logs` and `algs`.
    pub fn with_policy(text: Option<&[u8]>, policy: Policy) -> Result<Self, TrustError> {
        let mut trust = text.map(Self::read).transpose()?.unwrap_or_default();
        trust
            .logs
            .extend(policy.logs().iter().map(|log| log.key.clone()));
        if trust.algs.is_empty() {
            trust.algs.push(ALGORITHM.into());
        }
        Ok(Self {
            witnesses: policy,
            ..trust
        })
    }

    fn read(text: &[u8]) -> Result<Self, TrustError> {
        let trust: Self = from_file(text)?;
        for key in &trust.logs {
            require(key, "a log's key", |kind| {
                matches!(kind, KeyType::Ed25519 | KeyType::SlhDsa)
            })?;
        }
        for pin in &trust.listed_witnesses {
            require(&pin.vkey, "a witness's key", KeyType::cosigns)?;
        }
        let issuer_keys = trust
            .issuers
            .iter()
            .flat_map(|issuer| [&issuer.vkey, &issuer.issuance_log_vkey]);
        for key in issuer_keys.chain(trust.monitors.iter().map(|pin| &pin.vkey)) {
            require(key, "a monitor's or an issuer's key", |kind| {
                kind == KeyType::Ed25519
            })?;
        }
        match trust
            .analyzers
            .iter()
            .find(|analyzer| !is_identity(analyzer))
        {
            Some(analyzer) => Err(TrustError::Analyzer(analyzer.clone())),
            None => Ok(trust),
        }
    }

    /// A policy file has no classes, so a witness that the trust file does not list is public.
    pub fn witness_class(&self, key: &VerifierKey) -> Class {
        let pin = self
            .listed_witnesses
            .iter()
            .rfind(|pin| pin.vkey.public() == key.public());
        pin.map_or(Class::Public, |pin| pin.class)
    }
}

fn require(
    key: &VerifierKey,
    role: &'static str,
    allowed: fn(KeyType) -> bool,
) -> Result<(), TrustError> {
    if allowed(key.kind()) {
        Ok(())
    } else {
        Err(TrustError::KeyType {
            name: key.name().into(),
            found: key.kind(),
            role,
        })
    }
}

fn is_identity(text: &str) -> bool {
    let is_scheme = |scheme: &str| {
        scheme
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
    };
    text.split_once(':').is_some_and(|(scheme, subject)| {
        !scheme.is_empty() && is_scheme(scheme) && !subject.is_empty()
    })
}

fn base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let text: String = String::deserialize(deserializer)?
        .split_ascii_whitespace()
        .collect();
    from_base64(text).ok_or_else(|| de::Error::custom("`publishing_key` is not base64"))
}

fn unless_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<RekorPin>, D::Error> {
    let members = Map::deserialize(deserializer)?;
    (!members.is_empty())
        .then(|| RekorPin::deserialize(members).map_err(de::Error::custom))
        .transpose()
}

#[cfg(test)]
mod tests {
    use onlooker_tlog::Signer;
    use serde_json::json;

    use super::*;

    fn config(changes: Value) -> Result<Trust, TrustError> {
        let mut config = json!({ "logs": [signer().vkey()], "algs": ["ed25519"] });
        config
            .as_object_mut()
            .unwrap()
            .extend(changes.as_object().unwrap().clone());
        Trust::parse(
            format!("\u{feff}{config:#}\n\n")
                .replace('\n', "\r\n")
                .as_bytes(),
        )
    }

    fn signer() -> Signer {
        Signer::new("example.org/key", &[1; 32]).unwrap()
    }

    #[test]
    fn reads_witnesses_as_a_policy() {
        let key = signer().cosignature_vkey().clone();
        let witnesses = json!([{ "vkey": key, "class": " Operator" }]);
        let trust = config(json!({ "witnesses": witnesses, "witnesses_required": 1, "rekor": {} }))
            .unwrap();
        assert!(trust.witnesses.is_quorum(|_| true) && !trust.witnesses.is_quorum(|_| false));
        assert_eq!(
            (trust.witness_class(&key), trust.rekor),
            (Class::Operator, None)
        );
    }

    #[test]
    fn errors_name_the_cause() {
        let monitor = |max_age| json!({ "monitors": [{ "vkey": signer().vkey(), "class": "public", "max_age_s": max_age }] });
        for (changes, cause) in [
            (json!({ "witness": [] }), "unknown field `witness`"),
            (json!({ "logs": [] }), "`logs` is missing or empty"),
            (json!({ "algs": [] }), "`algs` is missing or empty"),
            (json!({ "witnesses_required": 1.0 }), "floating point"),
            (
                json!({ "witnesses": [{ "vkey": signer().vkey(), "class": "public" }] }),
                "a witness's key",
            ),
            (
                json!({ "logs": [signer().cosignature_vkey()] }),
                "a log's key",
            ),
            (json!({ "rekor": { "class": "public" } }), "missing field"),
            (json!({ "analyzers": ["alice"] }), "scheme:subject"),
            (monitor(0), "nonzero"),
        ] {
            let error = config(changes).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        let twice = Trust::parse(b"{\"logs\": [],\n\"logs\": []}")
            .unwrap_err()
            .to_string();
        assert!(twice.contains("line 2: duplicate_key"), "{twice}");
    }
}
