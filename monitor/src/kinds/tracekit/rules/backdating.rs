//! The half of `timely witnessing` that reads records: none is dated long before cosignatures on a tree that lacks it.

use anyhow::Result;

use super::rule::{Entry, RecordRule, Rule};
use crate::findings::{Topic, WITNESSING};
use crate::poll::Transaction;
use crate::tree::witnessing::Witnessing;

/// It has no name of its own: `timely witnessing` is listed when witnesses are pinned.
pub const RULE: Rule = Rule {
    names: &[],
    load: |_, config| {
        Ok(Box::new(Backdating {
            witnessing: config.witnessing.as_ref(),
            horizon: None,
        }))
    },
};
const BACKDATED: Topic = Topic("backdated");

struct Backdating<'a> {
    witnessing: Option<&'a Witnessing>,
    /// A record that is dated before this is backdated.
    horizon: Option<u64>,
}

impl RecordRule for Backdating<'_> {
    fn step(&mut self, tx: &Transaction<'_>, entry: &Entry<'_>) -> Result<()> {
        let Some(witnessing) = self.witnessing else {
            return Ok(());
        };
        let horizon = match self.horizon {
            Some(horizon) => horizon,
            None => *self
                .horizon
                .insert(witnessing.backdated_before(tx, entry.seq)?),
        };
        if entry.written >= horizon {
            return Ok(());
        }
        let problem =
            "it is dated more than the window before cosignatures on a tree that lacks it";
        // One conflict stands for all the records behind one horizon.
        tx.findings.conflict(
            entry
                .fault(WITNESSING, problem)
                .with_key(BACKDATED.key(horizon)),
        )
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use onlooker_evidence::tracekit::Record;
    use onlooker_tlog::{Policy, SignedCheckpoint, Signer};

    use super::super::testing::*;
    use super::*;
    use crate::poll::testing::{START, TestStore};
    use crate::tree::witnessing;

    #[test]
    fn a_record_dated_more_than_the_window_before_a_tree_that_lacks_it_is_a_conflict() {
        let witness = Signer::new("witness", &[1; 32]).unwrap();
        let policy = Policy::parse(&format!(
            "witness w {}\nquorum w\n",
            witness.cosignature_vkey()
        ))
        .unwrap();
        let mut config = config();
        config.witnessing = Witnessing::new(&policy, Some(Duration::from_secs(60)));
        let mut log = sample_log();
        log.records.cosign(&witness, START);
        let note = log.records.note();
        let cosigned = SignedCheckpoint::open(
            note.as_bytes(),
            log.origin(),
            [log.vkey()],
            policy.witness_keys(),
        )
        .unwrap();
        let (record, _) = Record::parse(&log.records.entries[1]).unwrap();
        for (written, conflicts) in [(START - 60, 0), (START - 61, 1)] {
            let mut store = TestStore::new(&[]);
            store.poll_after(0, |tx| {
                witnessing::remember(tx, &cosigned, true)?;
                let entry = Entry {
                    seq: log.size(),
                    record: &record,
                    signer: None,
                    log_id: None,
                    written,
                };
                (RULE.load)(tx, &config)?.step(tx, &entry)
            });
            assert_eq!(store.findings().len(), conflicts);
        }
    }
}
