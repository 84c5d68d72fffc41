//! The rules on tokens and receipts that are missing. Each concerns the heads that ended before `due`.

use anyhow::Result;
use jiff::Timestamp;

use super::fault::fault;
use crate::findings::{Topic, WITNESSING};
use crate::kinds::behavry::sql::{self, HeadName};
use crate::poll::Transaction;

const MISSING_RECEIPT: Topic = Topic("missing_receipt");

/// A head may lack a token, as Behavry has it, and a later head's token covers it through the chain. Those that no
/// token covers rest on the signer's word alone.
pub fn report_missing_timestamps(tx: &Transaction<'_>, due: Timestamp) -> Result<()> {
    let heads = sql::not_stamped(tx.db, due)?;
    let lack = "timestamp that can be checked";
    warn_of(
        tx,
        &heads,
        Topic("timestamps stopped"),
        Topic("missing_timestamp"),
        lack,
    )
}

/// Behavry's W4: each head from `since` on has a receipt. Only those after `read_after` were read in this poll, and a
/// receipt may have been added to any other.
pub fn require_receipts(
    tx: &Transaction<'_>,
    since: Timestamp,
    read_after: Timestamp,
    due: Timestamp,
) -> Result<()> {
    let from_us = since.as_microsecond().max(read_after.as_microsecond() + 1);
    for head in sql::without_receipt(tx.db, from_us, due)? {
        let detail = format!("head {} has no Rekor receipt", head.anchor_id);
        tx.findings
            .conflict(fault(WITNESSING, MISSING_RECEIPT, &[&head], detail))?;
    }
    Ok(())
}

/// Where receipts are not `required`, it is still worth a warning if they stop.
pub fn report_stopped_receipts(tx: &Transaction<'_>, required: bool, due: Timestamp) -> Result<()> {
    let heads = match sql::first_receipt_us(tx.db)? {
        Some(from_us) if !required => sql::without_receipt(tx.db, from_us, due)?,
        _ => Vec::new(),
    };
    warn_of(
        tx,
        &heads,
        Topic("receipts stopped"),
        MISSING_RECEIPT,
        "Rekor receipt, as earlier ones do",
    )
}

/// One warning of `topic` for all of `heads`, which ends when there are none.
fn warn_of(
    tx: &Transaction<'_>,
    heads: &[HeadName],
    topic: Topic,
    kind: Topic,
    lack: &str,
) -> Result<()> {
    if let [first, rest @ ..] = heads {
        let detail = format!(
            "head {} and {} later one(s) have no {lack}",
            first.anchor_id,
            rest.len()
        );
        tx.findings.warning(
            fault(WITNESSING, kind, &[first], detail).with_key(topic.only()),
            None,
        )?;
    }
    tx.findings.end_unseen(topic)
}
