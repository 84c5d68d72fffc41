//! The format bridge: a log's first record can name the end of the format v1 ledger that the log continues.

use super::v1_ledger::V1Ledger;
use crate::json::Json;
use crate::verify::verdict::{Check, Problems, Status, Verdict};

const CHECK: &str = "format bridge";

/// What the key records say of a v1 ledger.
#[derive(Default)]
pub(super) struct Bridges {
    first: Option<Bridge>,
    count: usize,
}

struct Bridge {
    /// Of the `signer.epoch`.
    seq: u64,
    kid: String,
    last_seq: u64,
    head: String,
}

impl Bridges {
    /// Takes the `bridge` of a `signer.epoch`, which most lack.
    pub(super) fn observe(&mut self, seq: u64, bridge: Json<'_>) {
        if !bridge.exists() {
            return;
        }
        let [kid, last_seq, head] = bridge.pick(["v1_kid", "v1_last_seq", "v1_head"]);
        self.count += 1;
        self.first.get_or_insert_with(|| Bridge {
            seq,
            kid: format!("{kid:.24}"),
            last_seq: last_seq.as_u64().unwrap_or_default(),
            head: format!("{head:.64}"),
        });
    }

    pub(super) fn report(&self, ledger: Option<&V1Ledger>, verdict: &mut Verdict) {
        match (&self.first, ledger) {
            (None, None) => {}
            (Some(Bridge { kid, .. }), None) => verdict.notes.push(format!(
                "this log continues the v1 ledger of key {kid}; pass the v1 ledger and its signer.pub to check the \
                 format bridge"
            )),
            (Some(bridge), Some(ledger)) if bridge.seq == 0 && self.count == 1 => {
                verdict.push(bridge.check(ledger));
            }
            (_, Some(_)) => verdict.push(Check::fail(CHECK, "").with_problem(
                "the log does not start with one signer.epoch that bridges a v1 ledger",
            )),
        }
    }
}

impl Bridge {
    fn check(&self, ledger: &V1Ledger) -> Check {
        let Self { kid, last_seq, .. } = self;
        let mut problems = Problems::default();
        if ledger.kid != *kid {
            problems.push(format_args!(
                "the v1 key is {}, the bridge retires {kid}",
                ledger.kid
            ));
        }
        for (seq, fault) in &ledger.faults {
            if seq.is_none_or(|seq| seq <= *last_seq) {
                problems.push(fault);
            }
        }
        for seq in ledger.highest_seqs.iter().filter(|seq| *seq > last_seq) {
            problems.push(format_args!("seq {seq}: v1 record after format bridge"));
        }
        let reason = format!("key.retire kid={kid} last_seq={last_seq}");
        if !ledger
            .retirements
            .contains(&(*last_seq, self.head.clone(), reason))
        {
            problems.push(format_args!(
                "the v1 ledger does not end at seq {last_seq} in the bridge's key retirement"
            ));
        }
        let detail =
            format!("v1 ledger of {kid} verifies to seq {last_seq} and ends in its key retirement");
        Check::pass(CHECK, detail).listing(problems, Status::Fail)
    }
}
