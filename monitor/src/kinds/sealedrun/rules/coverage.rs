//! Saying what the monitor could not read, or could not check, so that it does not pass for checked.

use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::sealedrun::report::NOT_CHECKED;
use serde_json::{Value, json};

use crate::findings::{AVAILABILITY, Fault, Topic};
use crate::poll::Transaction;

pub const WITHHELD: Topic = Topic("withheld");
const LISTED_IDS: usize = 200;

/// `what` is listed, but cannot be read. That is a conflict once it has lasted for `window`.
pub fn report_withheld(
    tx: &Transaction<'_>,
    what: &str,
    detail: String,
    evidence: Value,
    window: Duration,
) -> Result<()> {
    let fault = Fault::new(AVAILABILITY, WITHHELD.key(what), detail);
    tx.findings.lapse(fault.with_evidence(evidence), window)
}

/// One warning for all of `ids`, which are of runs or bundles. It ends when there are none.
pub fn report_unchecked(
    tx: &Transaction<'_>,
    rule: &'static str,
    topic: Topic,
    ids: &[String],
    problem: &str,
) -> Result<()> {
    if let Some(first) = ids.first() {
        let detail = format!(
            "{} run(s) or bundle(s), such as {first}, {problem}",
            ids.len()
        );
        let evidence = json!({ "kind": NOT_CHECKED, "count": ids.len(), "ids": ids.chunks(LISTED_IDS).next() });
        tx.findings.warning(
            Fault::new(rule, topic.only(), detail).with_evidence(evidence),
            None,
        )?;
    }
    tx.findings.end_unseen(topic)
}
