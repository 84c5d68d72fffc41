//! What a rule on records is given, and what it must provide.

use std::collections::HashSet;

use anyhow::Result;
use onlooker_evidence::tracekit::{LogId, Record, spell_hash};
use onlooker_evidence::trust::Trust;
use onlooker_tlog::Hash;
use serde_json::json;

use crate::findings::{Fault, Topic};
use crate::poll::Transaction;
use crate::tree::witnessing::Witnessing;

const RECORD: Topic = Topic("record");

/// What the operator has pinned.
pub struct Config {
    /// The kids of `--allow`.
    pub allowed: HashSet<Hash>,
    pub trust: Trust,
    pub witnessing: Option<Witnessing>,
}

/// A record that the tree holds, whose event is the one that its hash names.
pub struct Entry<'a> {
    /// Its position in the tree.
    pub seq: u64,
    pub record: &'a Record,
    /// The kid of the key whose good signature it bears.
    pub signer: Option<Hash>,
    /// That of the log's first record.
    pub log_id: Option<LogId>,
    /// Its `ts`, or when we read it if it has none.
    pub written: u64,
}

impl Entry<'_> {
    pub fn fault(&self, rule: &'static str, problem: &str) -> Fault {
        record_fault(rule, self.seq, self.record, problem)
    }
}

/// A line of the list of rules.
pub struct Rule {
    /// The names under which it reports, for `rules_checked`.
    pub names: &'static [&'static str],
    pub load: for<'a> fn(&Transaction<'_>, &'a Config) -> Result<Box<dyn RecordRule + 'a>>,
}

pub trait RecordRule {
    /// Takes each record once, in order.
    fn step(&mut self, tx: &Transaction<'_>, entry: &Entry<'_>) -> Result<()>;

    /// Stores what it keeps in memory, at the end of the transaction.
    fn save(&self, _tx: &Transaction<'_>) -> Result<()> {
        Ok(())
    }

    /// Whether it is shown an event that is not even a JSON object.
    fn takes_any_event(&self) -> bool {
        false
    }
}

/// A fault of the record at position `seq`, of which it can have one under each rule.
pub fn record_fault(rule: &'static str, seq: u64, record: &Record, problem: &str) -> Fault {
    Fault::new(rule, RECORD.key(seq), format!("seq {seq}: {problem}"))
        .with_evidence(json!({ "seq": seq, "hash": spell_hash(&record.hash) }))
}
