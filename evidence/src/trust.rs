//! The trust config: the keys that a verifier or a monitor pins for itself. Nothing in a bundle adds to it.

use std::fmt;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use onlooker_tlog::encoding::{LineError, from_base64};
use onlooker_tlog::{KeyType, Policy, VerifierKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value};

use crate::json;

/// The size of the largest file of keys that is read.
pub const MAX_BYTES: usize = 1 << 20;
/// The same for Tracekit's trust config, which may hold whole compiled policies.
pub const MAX_CONFIG_BYTES: usize = 16 << 20;
/// Far more than any quorum needs, and few enough to compare each with every other.
const MAX_WITNESS_KEYS: usize = 1000;
/// The record signature algorithm that is accepted when only a policy file is given.
pub const DEFAULT_ALGORITHM: &str = "ed25519";

/// Why a trust config cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    /// It is not JSON, or has a duplicate key or the like.
    #[error("not strict JSON at line {line}: {fault}")]
    Json {
        /// The line's number, from 1.
        line: usize,
        /// What is wrong there.
        fault: json::Fault,
    },
    /// A member is unknown, missing or of the wrong type.
    #[error(transparent)]
    Shape(#[from] serde_json::Error),
    /// This list needs at least one item.
    #[error("`{0}` is missing or empty")]
    Empty(&'static str),
    /// A key's signature type does not suit the list that it is in.
    #[error("the key of {name:?} is of type {found:?}, which cannot serve as {role}")]
    KeyType {
        /// The key's name.
        name: String,
        /// Its type.
        found: KeyType,
        /// What it was pinned as.
        role: &'static str,
    },
    /// This analyzer is not an identity.
    #[error("the analyzer {0:?} is not written scheme:subject")]
    Analyzer(String),
    /// One public key is pinned as both of these witnesses.
    #[error("the witnesses {0:?} and {1:?} have the same public key; pin it under one name")]
    TwoNames(String, String),
    /// The keys of this witness disagree about who runs it.
    #[error("the witness {0:?} is pinned as both {1} and {2}; give all its keys one class")]
    TwoClasses(String, Class, Class),
    /// There are too many witness keys.
    #[error("`witnesses` has more than {MAX_WITNESS_KEYS} keys")]
    TooManyWitnesses,
    /// This log's name is derived from a key, and the pinned key is another.
    #[error("the log {0:?} is named after another key than the one that is pinned for it")]
    NamedAfterAnotherKey(String),
    /// The item of `policies` with this number, from 1, is no compiled policy.
    #[error("item {0} of `policies` is not the text of a JSON object")]
    Policy(usize),
}

/// Which of the files that [`Trust::from_files`] reads cannot be used, and why.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    /// The trust config.
    #[error("the trust config {}: {}", .0.display(), .1)]
    Config(PathBuf, TrustError),
    /// The C2SP policy.
    #[error("the policy {}: {}", .0.display(), .1)]
    Policy(PathBuf, LineError),
}

/// Who runs a witness, a monitor or an anchor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Class {
    /// A party that serves anyone.
    Public,
    /// The customer whose records the log holds.
    Customer,
    /// The makers of Tracekit.
    Tracekit,
    /// The log's own operator, whose word adds no independence.
    Operator,
}

impl Class {
    /// Whether this is anyone but the log's own operator.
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

/// A monitor whose signed documents count.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MonitorPin {
    /// The key that signs its documents.
    pub vkey: VerifierKey,
    /// Who runs it.
    pub class: Class,
    /// For how many seconds a finished poll vouches for the log.
    pub max_age_s: NonZeroU64,
}

impl MonitorPin {
    /// Whether a poll at `time` still vouches `now`. A time too far ahead is no fresher than one too far back.
    pub fn is_fresh(&self, time: u64, now: u64) -> bool {
        time.abs_diff(now) <= self.max_age_s.get()
    }
}

/// An authority that certifies a Tracekit log's record keys.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    /// The key that signs its certificates and revocations.
    pub vkey: VerifierKey,
    /// The key of the log in which it records each certificate.
    pub issuance_log_vkey: VerifierKey,
}

/// The Rekor log in which a Tracekit signer anchors its checkpoints.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RekorPin {
    /// Sigstore's `trusted_root.json`, which has the keys of Rekor and of the time-stamping authority.
    pub trusted_root: Value,
    /// The key that the signer publishes under, as a DER SubjectPublicKeyInfo.
    #[serde(deserialize_with = "base64")]
    pub publishing_key: Vec<u8>,
    /// Who runs that Rekor.
    pub class: Class,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
struct WitnessPin {
    vkey: VerifierKey,
    class: Class,
}

/// Everything that is pinned, in Tracekit's format, with the witnesses of a C2SP policy if one was given.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Trust {
    /// The logs' keys, each named after its origin. An SLH-DSA key makes that origin's hybrid line required.
    pub logs: Vec<VerifierKey>,
    /// The record signature algorithms that are accepted.
    pub algs: Vec<String>,
    /// The witnesses and their quorum.
    #[serde(skip)]
    pub witnesses: Policy,
    /// The size of that quorum, unless a policy file gave it.
    #[serde(skip)]
    pub witnesses_required: Option<usize>,
    /// Where anchors are checked. Without it they are ignored.
    #[serde(deserialize_with = "unless_empty")]
    pub rekor: Option<RekorPin>,
    /// The monitors whose word counts.
    pub monitors: Vec<MonitorPin>,
    /// If there is any, each record key needs a certificate from one of them.
    pub issuers: Vec<Issuer>,
    /// The identities, as `scheme:subject`, whose signed findings count as independent.
    pub analyzers: Vec<String>,
    /// Compiled Tracekit policies, each the text of a JSON object. One stands in for a bundle's snapshot of it.
    pub policies: Vec<String>,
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
    /// What `--trust` and `--policy` pin between them. With neither, nothing is pinned.
    ///
    /// `read` gives the content of a file, and fails if that is more than the given number of bytes.
    pub fn from_files<E: From<FileError>>(
        config: Option<&Path>,
        policy: Option<&Path>,
        mut read: impl FnMut(&Path, u64) -> Result<Vec<u8>, E>,
    ) -> Result<Self, E> {
        let mut read_policy = |path: &Path| -> Result<Policy, E> {
            // A comment may hold any bytes.
            let text = read(path, MAX_BYTES as u64)?;
            let policy = Policy::parse(&String::from_utf8_lossy(&text));
            Ok(policy.map_err(|error| FileError::Policy(path.into(), error))?)
        };
        let policy = policy.map(&mut read_policy).transpose()?;
        let text = config
            .map(|path| read(path, MAX_CONFIG_BYTES as u64))
            .transpose()?;
        let trust = match (text, policy) {
            (Some(text), None) => Self::parse(&text),
            (text, policy) => Self::with_policy(text.as_deref(), policy.unwrap_or_default()),
        };
        Ok(trust.map_err(|error| {
            FileError::Config(config.map(PathBuf::from).unwrap_or_default(), error)
        })?)
    }

    /// Reads a trust config that is given alone.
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
            trust.algs.push(DEFAULT_ALGORITHM.into());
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
            if key.is_named_after_another_key() {
                return Err(TrustError::NamedAfterAnotherKey(key.name().into()));
            }
        }
        check_witnesses(&trust.listed_witnesses)?;
        for (text, number) in trust.policies.iter().zip(1..) {
            if !json::view(text.as_bytes()).is_ok_and(|policy| policy.is_object()) {
                return Err(TrustError::Policy(number));
            }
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

    /// Who runs the witness that has this key. A policy file has no classes, so a witness that the trust config does
    /// not list is public.
    pub fn witness_class(&self, key: &VerifierKey) -> Class {
        let pin = self
            .listed_witnesses
            .iter()
            .find(|pin| pin.vkey.is_same_witness(key));
        pin.map_or(Class::Public, |pin| pin.class)
    }
}

/// Refuses pins that leave in doubt which witness a key belongs to, or who runs that witness.
fn check_witnesses(pins: &[WitnessPin]) -> Result<(), TrustError> {
    if pins.len() > MAX_WITNESS_KEYS {
        return Err(TrustError::TooManyWitnesses);
    }
    for (index, pin) in pins.iter().enumerate() {
        require(&pin.vkey, "a witness's key", KeyType::cosigns)?;
        let name = pin.vkey.name();
        for earlier in pins[..index]
            .iter()
            .filter(|earlier| earlier.vkey.is_same_witness(&pin.vkey))
        {
            if earlier.vkey.name() != name {
                return Err(TrustError::TwoNames(
                    earlier.vkey.name().into(),
                    name.into(),
                ));
            }
            if earlier.class != pin.class {
                return Err(TrustError::TwoClasses(
                    name.into(),
                    earlier.class,
                    pin.class,
                ));
            }
        }
    }
    Ok(())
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
    fn a_witness_may_have_several_keys_and_counts_once() {
        let rotated = Signer::new("example.org/key", &[2; 32]).unwrap();
        let pins = [&signer(), &rotated, &rotated]
            .map(|key| json!({ "vkey": key.cosignature_vkey(), "class": "public" }));
        let trust = config(json!({ "witnesses": pins, "witnesses_required": 2 })).unwrap();
        assert!(!trust.witnesses.is_quorum(|_| true));
    }

    #[test]
    fn takes_compiled_policies_and_a_log_that_is_named_after_its_key() {
        let key = signer().vkey().clone();
        let key = key
            .renamed(&format!(
                "tracekit.local/k{}",
                onlooker_tlog::Hash::of(key.public()).to_hex()
            ))
            .unwrap();
        let trust = config(json!({ "logs": [key], "policies": ["{\"rules\": []}"] })).unwrap();
        assert_eq!(trust.policies, ["{\"rules\": []}"]);
    }

    #[test]
    fn a_policy_file_may_have_a_comment_that_is_not_utf_8() {
        let read = |_: &Path, _| Ok::<_, FileError>(b"# caf\xe9\nquorum none\n".to_vec());
        assert!(Trust::from_files(None, Some(Path::new("policy")), read).is_ok());
    }

    #[test]
    fn errors_name_the_cause() {
        let key = signer().cosignature_vkey().clone();
        let rotated = Signer::new(key.name(), &[2; 32]).unwrap();
        let beside = |other: &VerifierKey, class| json!({ "witnesses": [{ "vkey": key, "class": "operator" }, { "vkey": other, "class": class }] });
        let misnamed = |rest| json!({ "logs": [signer().vkey().renamed(&format!("tracekit.local/k{}{rest}", "a".repeat(64))).unwrap()] });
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
            (
                beside(&key.renamed("alias").unwrap(), "operator"),
                "the same public key",
            ),
            (beside(&key, "customer"), "both operator and customer"),
            (
                beside(rotated.cosignature_vkey(), "public"),
                "both operator and public",
            ),
            (misnamed(""), "named after another key"),
            (misnamed("/registry/0"), "named after another key"),
            (json!({ "policies": ["{}", "[]"] }), "item 2 of `policies`"),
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
