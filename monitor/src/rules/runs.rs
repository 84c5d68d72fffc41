//! The rules of a run's life. A finished run is remembered for ever, so that its id cannot be used again.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;
use onlooker_evidence::tracekit::Record;
use onlooker_evidence::tracekit::chain::Run;
use onlooker_tlog::Hash;
use rusqlite::params;

use super::record_fault;
use crate::ledger::Ledger;

pub(crate) const RULES: [&str; 4] = [
    "run chain",
    "one run.registered per run",
    "one run.final per run, nothing after it",
    "run.final head",
];

/// The runs that one transaction touches.
#[derive(Default)]
pub(crate) struct Runs(HashMap<Hash, Run>);

impl Runs {
    pub fn step(&mut self, ledger: &Ledger<'_>, seq: u64, record: &Record) -> Result<()> {
        let run = match self.0.entry(record.run) {
            Entry::Occupied(touched) => touched.into_mut(),
            Entry::Vacant(untouched) => untouched.insert(load(ledger, &record.run)?),
        };
        let faults;
        (*run, faults) = run.step(record);
        let problems = [
            (
                faults.chain,
                "run_seq or run_prev_hash does not continue its run",
            ),
            (
                faults.registered,
                "a run begins with its one run.registered, and this record breaks that",
            ),
            (
                faults.after_final,
                "its run had already ended with a run.final",
            ),
            (
                faults.final_head,
                "the run.final does not name the run's record before it",
            ),
        ];
        for (rule, (_, problem)) in RULES
            .into_iter()
            .zip(problems)
            .filter(|(_, (broken, _))| *broken)
        {
            ledger.proof(record_fault(rule, seq, record, problem))?;
        }
        Ok(())
    }

    pub fn save(self, ledger: &Ledger<'_>) -> Result<()> {
        let mut upsert = ledger
            .db
            .prepare_cached("REPLACE INTO runs VALUES (?, ?, ?)")?;
        for (digest, run) in self.0 {
            let (run_seq, head) = match run {
                Run::Open { run_seq, head } => (Some(run_seq), Some(head.0)),
                Run::New | Run::Finished => (None, None),
            };
            upsert.execute(params![digest.0, run_seq, head])?;
        }
        Ok(())
    }
}

fn load(ledger: &Ledger<'_>, digest: &Hash) -> Result<Run> {
    Ok(
        match ledger.row(
            "SELECT run_seq, head FROM runs WHERE run = ?",
            [digest.0],
            |row| row.try_into(),
        )? {
            None => Run::New,
            Some((Some(run_seq), Some(head))) => Run::Open {
                run_seq,
                head: Hash(head),
            },
            Some(_) => Run::Finished,
        },
    )
}
