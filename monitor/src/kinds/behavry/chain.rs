//! The rules on the heads together: they form one chain, none is lost, and new ones keep coming.

use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::behavry::{Break, Link, breaks};
use onlooker_evidence::documents::report::utc;
use onlooker_tlog::Hash;
use serde_json::json;

use super::{ACTIVITY, CHAIN, RETENTION, fault, held};
use crate::findings::{Fault, Topic};
use crate::poll::Transaction;

/// Unless the feed was read `to_its_end`, only forks count: the heads that close a gap may be still to come.
pub(super) fn report_breaks(tx: &Transaction<'_>, to_its_end: bool) -> Result<()> {
    if tx.db.fact(held::CHANGED)? != Some(true) {
        return Ok(());
    }
    let name = |link: &Link| held::anchor_id(tx, &link.digest);
    for found in breaks(&held::links(tx)?) {
        match found {
            Break::Fork(one, other) => {
                let (first, second) = (name(&one)?, name(&other)?);
                let detail = format!(
                    "the signed heads {first} and {second} both seal {}",
                    other.start
                );
                let mut fault = fault(
                    CHAIN,
                    "fork",
                    &[(&first, one.digest), (&second, other.digest)],
                    detail,
                );
                // A head holds no event, so the proof can be public.
                fault.evidence["proof"] =
                    json!([held::text(tx, &one.digest)?, held::text(tx, &other.digest)?]);
                tx.findings.proof(fault)?;
            }
            Break::Gap(before, after) if to_its_end => {
                let (first, second) = (name(&before)?, name(&after)?);
                let detail = format!(
                    "head {second} does not follow {first}, and no verified head lies between them"
                );
                tx.findings.conflict(fault(
                    CHAIN,
                    "gap",
                    &[(&first, before.digest), (&second, after.digest)],
                    detail,
                ))?;
            }
            Break::Gap(..) => {}
            Break::Reset(link) => {
                let id = name(&link)?;
                let detail =
                    format!("head {id} points at no earlier head, though there are chained ones");
                tx.findings
                    .proof(fault(CHAIN, "chain_reset", &[(&id, link.digest)], detail))?;
            }
        }
    }
    tx.db.set_fact(held::CHANGED, &!to_its_end)
}

pub(super) fn report_lost(tx: &Transaction<'_>, lost: &[(String, Hash)]) -> Result<()> {
    for (id, digest) in lost {
        let fault = fault(
            RETENTION,
            "rollback",
            &[(id, *digest)],
            format!("the feed no longer has head {id}"),
        );
        // It was not marked as gone, so it has been served since any earlier loss.
        tx.findings.recovered(Topic("rollback"), &digest.to_hex())?;
        tx.findings.loss(fault)?;
        tx.db.execute(
            "UPDATE heads SET gone = 1 WHERE digest = ?",
            [digest.to_hex()],
        )?;
    }
    Ok(())
}

/// Only a warning, as an idle tenant gets no heads.
pub(super) fn report_quiet(tx: &Transaction<'_>, window: Duration) -> Result<()> {
    const QUIET: &str = "quiet";
    let newest = tx.db.row(
        "SELECT first_seen FROM heads ORDER BY rowid DESC",
        [],
        |row| row.get::<_, u64>(0),
    )?;
    let detail = match newest {
        None => Some("the feed has no verified head".into()),
        Some(seen) => (tx.now.saturating_sub(seen) > window.as_secs())
            .then(|| format!("no new head since {}", utc(seen))),
    };
    if let Some(detail) = detail {
        tx.findings.warning(
            Fault {
                key: Topic(QUIET).only(),
                ..fault(ACTIVITY, QUIET, &[], detail)
            },
            None,
        )?;
    }
    tx.findings.end_unseen(Topic(QUIET))
}
