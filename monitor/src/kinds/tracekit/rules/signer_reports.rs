//! `signer reports`: what the signer itself records against its log. It is honest of it to do so, hence only a warning.

use anyhow::Result;
use onlooker_evidence::tracekit::Kind;

use super::rule::{Entry, RecordRule, Rule};
use crate::poll::Transaction;

const NAME: &str = "signer reports";
pub const RULE: Rule = Rule {
    names: &[NAME],
    load: |_, _| Ok(Box::new(SignerReports)),
};

struct SignerReports;

impl RecordRule for SignerReports {
    fn step(&mut self, tx: &Transaction<'_>, entry: &Entry<'_>) -> Result<()> {
        let (what, kind) = match &entry.record.kind {
            Kind::Gap {
                tenant_level: true,
                kind,
            } => ("a gap", kind),
            Kind::Tamper {
                tenant_level: true,
                kind,
            } => ("a rollback or other tampering", kind),
            _ => return Ok(()),
        };
        let kind = kind
            .as_ref()
            .map_or(String::new(), |kind| format!(" ({kind})"));
        let problem = format!("the signer recorded {what}{kind} that concerns every tenant");
        tx.findings.lasting_warning(entry.fault(NAME, &problem))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::*;
    use super::*;

    #[test]
    fn only_a_gap_that_concerns_every_tenant_is_reported() {
        let mut log = sample_log();
        log.write(TENANT, RUN, "capture.gap", json!({}));
        log.gap();
        assert_eq!(
            found(&RULE, &log),
            ["seq 6: the signer recorded a gap (witness_failed) that concerns every tenant"]
        );
    }
}
