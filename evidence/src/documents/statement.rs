//! The monitor's signed statement: everything that it vouches for or holds against one log.
//! `docs/formats.md` describes it for other implementers.

use onlooker_tlog::{Fork, Hash, Signer, VerifierKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::documents::envelope::{Envelope, OpenError, round_large_integers};
use crate::json::{self, Canonical, Json};

/// The `format` of a statement's body.
pub const FORMAT: &str = "onlooker.monitor.statement.v1";
/// Its name in a monitor's public folder.
pub const FILE_NAME: &str = "statement.json";
/// The size of the largest statement or report that is read.
pub const MAX_BYTES: usize = 128 << 20;
/// A statement with more is written on one line.
const MAX_INDENTED_TREES: usize = 100;
/// Among the `rules_checked` of a tenant's monitor, which follows one registry and says nothing of the others.
pub const TENANT_REGISTRY: &str = "tenant registry";
/// How it is signed.
pub const ENVELOPE: Envelope = Envelope {
    name: "statement",
    context: "onlooker monitor statement v1\n",
    format: FORMAT,
};

/// A statement's body. Times are Unix seconds. Readers ignore members that they do not know.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    /// Always [`FORMAT`].
    pub format: String,
    /// The kind of log, as in `--kind`.
    pub kind: String,
    /// The log's origin, or what names it in a kind that has none.
    pub origin: String,
    /// Origins that the same tree had before. Notes under them are of this log.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_origins: Vec<String>,
    /// When the watch began.
    pub watched_since: u64,
    /// When the statement was signed. Findings are current as of then.
    pub time: u64,
    /// When the last poll that read everything began. Freshness is judged by this.
    pub checked_at: Option<u64>,
    /// False if only hashes were read.
    pub records_checked: bool,
    /// The names of the rules that ran.
    pub rules_checked: Vec<String>,
    /// The log's own tree first, then its registries.
    pub trees: Vec<Tree>,
    /// What the monitor has found, oldest first.
    pub findings: Vec<Finding>,
    /// How many more there are than the list's cap allows.
    pub findings_omitted: u64,
    /// Set when the operator retired the log. Nothing is checked after it.
    pub end: Option<End>,
    /// The seq of a Tracekit log's `log.closed` record, once no registry is owed a leaf.
    pub closed_at_seq: Option<u64>,
    /// What a kind of log with no Merkle tree vouches for.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub details: Value,
}

/// One Merkle tree that the monitor checked: the log's own, or a registry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    /// The origin on the tree's checkpoints.
    pub origin: String,
    /// Where its `checkpoint` and `tile/` are in the public folder: empty, or ending in a slash.
    pub path: String,
    /// Entries before this one were not read.
    pub from: u64,
    /// The entries up to here were checked, and their hash tiles are published.
    pub size: u64,
    /// The tree's root at `size`.
    pub root: Hash,
    /// The newest note proved to extend that tree, with the pinned cosignatures seen on it.
    pub note: Option<String>,
    /// Whether it is no longer served, and the operator has acknowledged that. Nothing is proved against it then.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lost: bool,
}

/// How much a finding weighs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    /// Fails nothing, but `verify --strict` refuses it.
    Warning,
    /// Fails every bundle of the log.
    Conflict,
    /// A conflict that the operator accepted, on the record.
    Acknowledged,
}

/// One fault that the monitor found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The same for the same fault, in every statement.
    pub id: String,
    /// The name of the rule that found it.
    pub rule: String,
    /// The fault, in words.
    pub detail: String,
    /// How much it weighs now.
    pub standing: Standing,
    /// Whether it can never be acknowledged.
    pub proof: bool,
    /// Whether it is a warning that never ends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lasting: bool,
    /// When the monitor first saw it.
    pub first_seen: u64,
    /// When it became a conflict or, for a warning, when it will.
    pub conflict_at: Option<u64>,
    /// When its cause was over. A fault that is one event is over at once; proof is never over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<u64>,
    /// Whether it can be acknowledged only once its cause is over, since something is unverified until then.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_repair: bool,
    /// The evidence, if it is a fork.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<Fork>,
    /// Where the two histories of a fork part, if the monitor could read the tiles of both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parting: Option<Parting>,
    /// Other evidence, such as the seq and hash of a record.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub evidence: Value,
    /// The operator's decision, if it was acknowledged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acknowledgement: Option<Acknowledgement>,
}

/// Where the two histories of a fork part. This is the monitor's word: the fork's proof does not cover it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parting {
    /// The tree that forked.
    pub origin: String,
    /// The two histories have the same first `agreed` entries.
    pub agreed: u64,
    /// Whether the next entry is known to differ. If not, they may agree on more.
    pub exact: bool,
    /// The size of the history that the monitor follows, when it found the fork.
    pub followed_size: u64,
    /// The size of the other history.
    pub other_size: u64,
}

impl Finding {
    /// Whether the operator has acknowledged it and its cause is over, so that it says nothing of today.
    pub fn is_history(&self) -> bool {
        self.standing == Standing::Acknowledged && self.ended_at.is_some()
    }
}

/// The operator's decision to accept a finding.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acknowledgement {
    /// When it was made.
    pub time: u64,
    /// Why, in the operator's words.
    pub reason: String,
    /// Whether the finding was only a warning then. Should its cause outlast its window, that is a new conflict.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub of_warning: bool,
}

/// The operator's decision to stop watching the log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    /// When it was made.
    pub time: u64,
    /// Why, in the operator's words.
    pub reason: String,
}

impl Statement {
    /// The signed document.
    pub fn sign(&self, signer: &Signer) -> Vec<u8> {
        let is_large = self.trees.len() > MAX_INDENTED_TREES;
        is_large
            .then(|| self.sign_compactly(signer))
            .flatten()
            .unwrap_or_else(|| ENVELOPE.sign(serde_json::json!(self), signer))
    }

    /// It builds no tree of values, which takes a kilobyte for each registry. That fails only for a number past 2^53.
    fn sign_compactly(&self, signer: &Signer) -> Option<Vec<u8>> {
        let body = Canonical::parse(&serde_json::to_vec(self).ok()?).ok()?;
        Some(ENVELOPE.sign_parts(&[body.as_bytes()], signer))
    }

    /// As [`sign`](Self::sign), with `details` in place of its own. Those may run to tens of megabytes.
    pub fn sign_with_details(&self, details: &Canonical, signer: &Signer) -> Vec<u8> {
        let mut members = serde_json::json!(self);
        members["details"] = Value::Null;
        round_large_integers(&mut members);
        let text = String::from_utf8_lossy(&json::canonical(&members)).into_owned();
        // The members that sort before it are numbers.
        let (before, after) = text.split_once(r#""details":null"#).unwrap_or_default();
        ENVELOPE.sign_parts(
            &[
                before.as_bytes(),
                br#""details":"#,
                details.as_bytes(),
                after.as_bytes(),
            ],
            signer,
        )
    }

    /// Reads a statement that `key` signed.
    pub fn open(document: &[u8], key: &VerifierKey) -> Result<Self, OpenError> {
        let (statement, details) = Self::open_apart(document, key, |details| details.to_value())?;
        Ok(Self {
            details,
            ..statement
        })
    }

    /// Leaves `details` null, and gives what `read` takes from them. As a tree they can take hundreds of megabytes.
    pub fn open_apart<T>(
        document: &[u8],
        key: &VerifierKey,
        read: impl FnOnce(Json<'_>) -> T,
    ) -> Result<(Self, T), OpenError> {
        ENVELOPE.read(document, key, |body| {
            let details = body.get("details");
            if !details.exists() {
                return Ok((serde_json::from_slice(body.as_bytes())?, read(details)));
            }
            let others = body.members().filter(|(name, _)| !name.is("details"));
            let others: Value = others
                .map(|(name, value)| (name.to_string(), value.to_value()))
                .collect();
            Ok((serde_json::from_value(others)?, read(details)))
        })?
    }

    /// As [`open`](Self::open), with `details` left null.
    pub fn open_without_details(document: &[u8], key: &VerifierKey) -> Result<Self, OpenError> {
        Self::open_apart(document, key, |_| ()).map(|(statement, ())| statement)
    }

    /// The tree with this origin.
    pub fn tree(&self, origin: &str) -> Option<&Tree> {
        self.trees.iter().find(|tree| tree.origin == origin)
    }

    /// Whether it is of a tenant's monitor.
    pub fn is_of_one_tenant(&self) -> bool {
        self.rules_checked
            .iter()
            .any(|rule| rule == TENANT_REGISTRY)
    }

    /// The findings of one standing.
    pub fn findings_that_are(&self, standing: Standing) -> impl Iterator<Item = &Finding> {
        self.findings
            .iter()
            .filter(move |finding| finding.standing == standing)
    }

    /// Whether the watch ended with the whole of a closed log checked, so that the statement never goes stale.
    pub fn is_final(&self) -> bool {
        let whole = |tree: &Tree| self.closed_at_seq.is_some_and(|seq| seq < tree.size);
        self.end.is_some() && self.trees.first().is_some_and(whole)
    }
}
