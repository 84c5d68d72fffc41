//! The rules on the heads together: they form one chain, none is lost, and new ones keep coming.

use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::behavry::{Break, Link, breaks};
use onlooker_evidence::documents::report::utc;
use onlooker_host::time::now;
use onlooker_tlog::Hash;
use serde_json::json;

use super::{ACTIVITY, CHAIN, RETENTION, fault, held};
use crate::finding::Fault;
use crate::ledger::Ledger;

/// Unless the feed was read `to_its_end`, only forks count: the heads that close a gap may be still to come.
pub(super) fn report_breaks(ledger: &Ledger<'_>, to_its_end: bool) -> Result<()> {
    if ledger.fact(held::CHANGED)? != Some(true) {
        return Ok(());
    }
    let name = |link: &Link| held::anchor_id(ledger, &link.digest);
    for found in breaks(&held::links(ledger)?) {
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
                fault.evidence["proof"] = json!([
                    held::text(ledger, &one.digest)?,
                    held::text(ledger, &other.digest)?
                ]);
                ledger.proof(fault)?;
            }
            Break::Gap(before, after) if to_its_end => {
                let (first, second) = (name(&before)?, name(&after)?);
                let detail = format!(
                    "head {second} does not follow {first}, and no verified head lies between them"
                );
                ledger.conflict(fault(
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
                ledger.proof(fault(CHAIN, "chain_reset", &[(&id, link.digest)], detail))?;
            }
        }
    }
    ledger.set_fact(held::CHANGED, &!to_its_end)
}

pub(super) fn report_lost(ledger: &Ledger<'_>, lost: &[(String, Hash)]) -> Result<()> {
    for (id, digest) in lost {
        let fault = fault(
            RETENTION,
            "rollback",
            &[(id, *digest)],
            format!("the feed no longer has head {id}"),
        );
        // It was not marked as gone, so it has been served since any earlier loss.
        ledger.recovered(&fault.key)?;
        ledger.loss(fault)?;
        ledger.execute(
            "UPDATE heads SET gone = 1 WHERE digest = ?",
            [digest.to_hex()],
        )?;
    }
    Ok(())
}

/// Only a warning, as an idle tenant gets no heads.
pub(super) fn report_quiet(ledger: &Ledger<'_>, window: Duration) -> Result<()> {
    const QUIET: &str = "quiet";
    let newest = ledger.row(
        "SELECT first_seen FROM heads ORDER BY rowid DESC",
        [],
        |row| row.get::<_, u64>(0),
    )?;
    let detail = match newest {
        None => Some("the feed has no verified head".into()),
        Some(seen) => (now().saturating_sub(seen) > window.as_secs())
            .then(|| format!("no new head since {}", utc(seen))),
    };
    if let Some(detail) = detail {
        ledger.warn(
            Fault {
                key: QUIET.into(),
                ..fault(ACTIVITY, QUIET, &[], detail)
            },
            None,
        )?;
    }
    ledger.sweep(QUIET)
}
