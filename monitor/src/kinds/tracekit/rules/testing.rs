//! Runs one rule over a sample log, with no server.

use onlooker_evidence::tracekit::Record;
use onlooker_evidence::tracekit::sample::Log;
use onlooker_evidence::trust::Trust;
use onlooker_tlog::Policy;

use super::rule::{Config, Entry, Rule};
use crate::kinds::tracekit::sql;
use crate::poll::testing::{START, TestStore};

pub const TENANT: &str = "acme";
pub const RUN: &str = "open";

/// Five records: the first key, a finished run, and the start of [`RUN`].
pub fn sample_log() -> Log {
    let mut log = Log::new("log.example/rules", START).unwrap();
    log.run(TENANT, "finished", 1);
    log.register(TENANT, RUN);
    log
}

pub fn config() -> Config {
    Config {
        allowed: Default::default(),
        trust: Trust::with_policy(None, Policy::default()).unwrap(),
        witnessing: None,
    }
}

/// Each record gets a transaction of its own, so the rule must store all that it remembers.
pub fn apply(rule: &Rule, config: &Config, log: &Log) -> TestStore {
    let mut store = TestStore::new(sql::MIGRATIONS);
    let mut log_id = None;
    for (seq, line) in (0..).zip(&log.records.entries) {
        let (record, claim) = Record::parse(line).unwrap();
        log_id = log_id.or(record.log_id);
        let entry = Entry {
            seq,
            record: &record,
            signer: claim.kid,
            log_id,
            written: record.unix_time().unwrap(),
        };
        store.poll_after(0, |tx| {
            super::keys::remember_declared(tx, seq, &record)?;
            let mut rule = (rule.load)(tx, config)?;
            rule.step(tx, &entry)?;
            rule.save(tx)
        });
    }
    store
}

/// The details of what `rule` finds in `log`, with nothing pinned.
pub fn found(rule: &Rule, log: &Log) -> Vec<String> {
    details(&apply(rule, &config(), log))
}

pub fn details(store: &TestStore) -> Vec<String> {
    store
        .findings()
        .into_iter()
        .map(|finding| finding.detail)
        .collect()
}
