//! `log chain` and `log closed`: each record continues the one before it, and none follows `log.closed`.

use anyhow::Result;
use onlooker_evidence::tracekit::{Kind, LogId, Record};
use onlooker_tlog::Hash;
use serde::{Deserialize, Serialize};

use super::record_fault;
use crate::finding::Fault;
use crate::ledger::Ledger;

pub(crate) const LOG_CHAIN: &str = "log chain";
pub(crate) const LOG_CLOSED: &str = "log closed";
const FACT: &str = "log chain";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct LogChain {
    /// The last record's hash: zeros at first.
    head: Hash,
    /// That of the first record.
    pub log_id: Option<LogId>,
    pub closed_at: Option<u64>,
    /// The last record's `ts`, or when we read it if that is earlier.
    pub last_time: Option<u64>,
}

impl LogChain {
    pub fn load(ledger: &Ledger<'_>) -> Result<Self> {
        Ok(ledger.fact(FACT)?.unwrap_or_default())
    }

    pub fn save(&self, ledger: &Ledger<'_>) -> Result<()> {
        ledger.set_fact(FACT, self)
    }

    pub fn step(&mut self, ledger: &Ledger<'_>, seq: u64, record: &Record) -> Result<()> {
        let problem = match record {
            Record {
                event_is_object: false,
                ..
            } => Some("the event is not an object"),
            _ if record.seq != Some(seq) => Some("the record gives another seq than its position"),
            _ if record.prev_hash != Some(self.head) => {
                Some("prev_hash is not the hash of the record before it")
            }
            _ => None,
        };
        if let Some(problem) = problem {
            ledger.proof(record_fault(LOG_CHAIN, seq, record, problem))?;
        }
        if let Some(closed_at) = self.closed_at {
            let problem = format!("the log goes on after its log.closed at seq {closed_at}");
            ledger.proof(Fault {
                key: "after the end".into(),
                ..record_fault(LOG_CLOSED, seq, record, &problem)
            })?;
        } else if let Kind::LogClosed { final_seq } = record.kind {
            self.closed_at = Some(seq);
            if final_seq != Some(seq) {
                ledger.proof(record_fault(
                    LOG_CLOSED,
                    seq,
                    record,
                    "log.closed names another final_seq than its own",
                ))?;
            }
        }
        self.head = record.hash;
        Ok(())
    }
}
