//! `log chain` and `log closed`: each record continues the one before it, and none follows `log.closed`.

use anyhow::Result;
use onlooker_evidence::tracekit::{Kind, LogId, Record};
use onlooker_tlog::Hash;
use serde::{Deserialize, Serialize};

use super::rule::{Entry, RecordRule, Rule};
use crate::findings::Topic;
use crate::kinds::tracekit::sql;
use crate::poll::Transaction;

pub const LOG_CHAIN: &str = "log chain";
const LOG_CLOSED: &str = "log closed";
pub const RULE: Rule = Rule {
    names: &[LOG_CHAIN, LOG_CLOSED],
    load: |tx, _| Ok(Box::new(LogChain::load(tx)?)),
};
const AFTER_THE_END: Topic = Topic("after the end");

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LogChain {
    /// The last record's hash: zeros at first.
    head: Hash,
    /// That of the first record.
    pub log_id: Option<LogId>,
    pub closed_at: Option<u64>,
    /// The last record's `ts`, or when we read it if that is earlier.
    pub last_time: Option<u64>,
}

impl LogChain {
    pub fn load(tx: &Transaction<'_>) -> Result<Self> {
        sql::rule_state(tx.db, LOG_CHAIN)
    }
}

impl RecordRule for LogChain {
    fn step(&mut self, tx: &Transaction<'_>, entry: &Entry<'_>) -> Result<()> {
        let Entry { seq, record, .. } = *entry;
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
            tx.findings.proof(entry.fault(LOG_CHAIN, problem))?;
        }
        if let Some(closed_at) = self.closed_at {
            let problem = format!("the log goes on after its log.closed at seq {closed_at}");
            tx.findings.proof(
                entry
                    .fault(LOG_CLOSED, &problem)
                    .with_key(AFTER_THE_END.only()),
            )?;
        } else if let Kind::LogClosed { final_seq } = record.kind {
            self.closed_at = Some(seq);
            if final_seq != Some(seq) {
                tx.findings.proof(entry.fault(
                    LOG_CLOSED,
                    "log.closed names another final_seq than its own",
                ))?;
            }
        }
        self.head = record.hash;
        self.log_id = entry.log_id;
        self.last_time = Some(entry.written);
        Ok(())
    }

    fn save(&self, tx: &Transaction<'_>) -> Result<()> {
        sql::put_rule_state(tx.db, LOG_CHAIN, self)
    }

    fn takes_any_event(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::*;
    use super::*;

    #[test]
    fn a_missing_record_breaks_the_chain() {
        let mut log = sample_log();
        assert!(found(&RULE, &log).is_empty());
        log.records.entries.remove(3);
        assert_eq!(
            found(&RULE, &log),
            ["seq 3: the record gives another seq than its position"]
        );
    }

    #[test]
    fn all_that_follows_the_close_is_one_finding() {
        let mut log = sample_log();
        log.close();
        log.run(TENANT, "late", 3);
        assert_eq!(
            found(&RULE, &log),
            ["seq 6: the log goes on after its log.closed at seq 5"]
        );
    }
}
