//! What a rule says when it fires.

use std::fmt::Display;

use onlooker_evidence::documents::statement::{Finding, Parting, Standing};
use onlooker_tlog::{Fork, Hash};
use serde_json::Value;

/// The names of the rules that more than one kind of log has.
pub const CONSISTENCY: &str = "checkpoint consistency";
pub const AVAILABILITY: &str = onlooker_evidence::documents::report::AVAILABILITY;
pub const WITNESSING: &str = "timely witnessing";

/// A family of faults that one check looks for, and so can declare over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Topic(pub &'static str);

impl Topic {
    /// `which` tells this fault from the topic's others. It is part of a finding's id, so it may never change.
    pub fn key(self, which: impl Display) -> Key {
        Key {
            topic: self,
            text: format!("{}/{which}", self.0),
        }
    }

    /// The key of a topic that has one fault only.
    pub fn only(self) -> Key {
        Key {
            topic: self,
            text: self.0.into(),
        }
    }
}

/// The same whenever the same fault is seen.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Key {
    pub(super) topic: Topic,
    pub(super) text: String,
}

/// All of it is published, so it names records by seq and hash, never by tenant, run or content.
#[derive(Debug, Clone)]
pub struct Fault {
    pub rule: &'static str,
    pub key: Key,
    pub detail: String,
    pub fork: Option<Fork>,
    pub parting: Option<Parting>,
    pub evidence: Value,
}

impl Fault {
    pub fn new(rule: &'static str, key: Key, detail: impl Into<String>) -> Self {
        Self {
            rule,
            key,
            detail: detail.into(),
            fork: None,
            parting: None,
            evidence: Value::Null,
        }
    }

    pub fn with_key(self, key: Key) -> Self {
        Self { key, ..self }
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

    pub fn with_parting(self, parting: Parting) -> Self {
        Self {
            parting: Some(parting),
            ..self
        }
    }

    pub fn id(&self) -> String {
        self.id_of_spell(0)
    }

    /// A problem that was acknowledged and has come back `spell` times is another finding each time.
    pub(super) fn id_of_spell(&self, spell: u64) -> String {
        let again = if spell == 0 {
            String::new()
        } else {
            format!("/again/{spell}")
        };
        let parts = [self.rule, "\n", &self.key.text, &again].map(str::as_bytes);
        hex::encode(&Hash::of_parts(&parts).0[..12])
    }

    pub fn finding(&self, standing: Standing, now: u64, conflict_at: Option<u64>) -> Finding {
        Finding {
            id: self.id(),
            rule: self.rule.into(),
            detail: self.detail.clone(),
            standing,
            proof: false,
            lasting: false,
            first_seen: now,
            conflict_at,
            ended_at: None,
            needs_repair: false,
            fork: self.fork.clone(),
            parting: self.parting.clone(),
            evidence: self.evidence.clone(),
            acknowledgement: None,
        }
    }
}
