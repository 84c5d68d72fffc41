//! What a rule says when it fires.

use onlooker_evidence::documents::statement::{Finding, Standing};
use onlooker_tlog::{Fork, Hash};
use serde_json::Value;

/// The names of the rules that more than one kind of log has.
pub const CONSISTENCY: &str = "checkpoint consistency";
pub const AVAILABILITY: &str = onlooker_evidence::documents::report::AVAILABILITY;
pub const WITNESSING: &str = "timely witnessing";

/// All of it is published, so it names records by seq and hash, never by tenant, run or content.
#[derive(Debug, Clone)]
pub struct Fault {
    pub rule: &'static str,
    /// The same whenever the same fault is seen, and `<topic>/<which>` by custom.
    pub key: String,
    pub detail: String,
    pub fork: Option<Fork>,
    pub evidence: Value,
}

impl Fault {
    pub fn new(rule: &'static str, key: impl Into<String>, detail: impl Into<String>) -> Self {
        Self {
            rule,
            key: key.into(),
            detail: detail.into(),
            fork: None,
            evidence: Value::Null,
        }
    }

    pub fn with_evidence(self, evidence: Value) -> Self {
        Self { evidence, ..self }
    }

    pub fn with_fork(self, fork: Fork) -> Self {
        Self {
            fork: Some(fork),
            ..self
        }
    }

    pub fn id(&self) -> String {
        hex::encode(&Hash::of_parts(&[self.rule.as_bytes(), b"\n", self.key.as_bytes()]).0[..12])
    }

    pub(crate) fn into_finding(
        self,
        standing: Standing,
        proof: bool,
        now: u64,
        conflict_at: Option<u64>,
    ) -> Finding {
        Finding {
            id: self.id(),
            rule: self.rule.into(),
            detail: self.detail,
            standing,
            proof,
            lasting: false,
            first_seen: now,
            conflict_at,
            fork: self.fork,
            evidence: self.evidence,
            acknowledgement: None,
        }
    }
}
