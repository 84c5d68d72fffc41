//! The rules of a run's life. A finished run is remembered for ever, so that its id cannot be used again.

use std::collections::{HashMap, hash_map};

use anyhow::Result;
use onlooker_evidence::tracekit::chain::Run;
use onlooker_tlog::Hash;

use super::rule::{Entry, RecordRule, Rule};
use crate::kinds::tracekit::sql;
use crate::poll::Transaction;

const CHAIN: &str = "run chain";
const REGISTERED: &str = "one run.registered per run";
const FINAL: &str = "one run.final per run, nothing after it";
const FINAL_HEAD: &str = "run.final head";
pub const RULE: Rule = Rule {
    names: &[CHAIN, REGISTERED, FINAL, FINAL_HEAD],
    load: |_, _| Ok(Box::new(Runs::default())),
};

/// The runs that one transaction touches.
#[derive(Default)]
struct Runs(HashMap<Hash, Run>);

impl RecordRule for Runs {
    fn step(&mut self, tx: &Transaction<'_>, entry: &Entry<'_>) -> Result<()> {
        let run = match self.0.entry(entry.record.run) {
            hash_map::Entry::Occupied(touched) => touched.into_mut(),
            hash_map::Entry::Vacant(untouched) => {
                untouched.insert(sql::run(tx.db, &entry.record.run)?)
            }
        };
        let (next, faults) = run.step(entry.record);
        *run = next;
        for (is_broken, rule, problem) in [
            (
                faults.chain,
                CHAIN,
                "run_seq or run_prev_hash does not continue its run",
            ),
            (
                faults.registered,
                REGISTERED,
                "a run begins with its one run.registered, and this record breaks that",
            ),
            (
                faults.after_final,
                FINAL,
                "its run had already ended with a run.final",
            ),
            (
                faults.final_head,
                FINAL_HEAD,
                "the run.final does not name the run's record before it",
            ),
        ] {
            if is_broken {
                tx.findings.proof(entry.fault(rule, problem))?;
            }
        }
        Ok(())
    }

    fn save(&self, tx: &Transaction<'_>) -> Result<()> {
        self.0
            .iter()
            .try_for_each(|(digest, run)| sql::put_run(tx.db, digest, *run))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::*;
    use super::*;

    #[test]
    fn a_run_is_remembered_while_it_is_open_and_after_its_end() {
        let mut log = sample_log();
        log.finish(TENANT, RUN);
        assert!(found(&RULE, &log).is_empty());
        log.write(TENANT, "finished", "tool.call", json!({}));
        assert_eq!(
            found(&RULE, &log),
            ["seq 6: its run had already ended with a run.final"]
        );
    }
}
