//! What the signer itself records against its log. It is honest of it to do so, hence only a warning.

use anyhow::Result;
use onlooker_evidence::tracekit::{Kind, Record};

use super::record_fault;
use crate::ledger::Ledger;

pub(crate) const SIGNER_REPORTS: &str = "signer reports";

pub(crate) fn step(ledger: &Ledger<'_>, seq: u64, record: &Record) -> Result<()> {
    let what = match record.kind {
        Kind::Gap { tenant_level: true } => "the signer recorded a gap that concerns every tenant",
        Kind::Tamper { tenant_level: true } => {
            "the signer recorded a rollback or other tampering that concerns every tenant"
        }
        _ => return Ok(()),
    };
    ledger.notice(record_fault(SIGNER_REPORTS, seq, record, what))
}
