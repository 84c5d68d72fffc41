//! The rules. Each is a small state machine over entries that are bound to a signed root. None does I/O or has a clock
//! of its own: state, time and findings all go through the [`Ledger`](crate::ledger::Ledger).

pub(crate) mod keys;
pub(crate) mod leaves;
pub(crate) mod leaves_by_hash;
pub(crate) mod log_chain;
pub(crate) mod runs;
pub(crate) mod signer_reports;
pub(crate) mod witnessing;

use onlooker_evidence::tracekit::{Record, spell_hash};
use serde_json::json;

use crate::finding::Fault;

/// A fault of the record at position `seq`, of which it can have one under each rule.
pub(crate) fn record_fault(rule: &'static str, seq: u64, record: &Record, problem: &str) -> Fault {
    Fault::new(
        rule,
        format!("record/{seq}"),
        format!("seq {seq}: {problem}"),
    )
    .with_evidence(json!({ "seq": seq, "hash": spell_hash(&record.hash) }))
}
