//! The rules on the heads together: they form one chain, none is lost, and new ones keep coming.

use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::behavry::{Break, breaks};
use onlooker_evidence::documents::report::utc;
use serde_json::json;

use super::fault::fault;
use crate::findings::Topic;
use crate::kinds::behavry::sql::{self, HeadName};
use crate::poll::Transaction;

pub const CHAIN: &str = "head chain";
pub const RETENTION: &str = "head retention";
pub const ACTIVITY: &str = "feed activity";
const ROLLBACK: Topic = Topic("rollback");
const QUIET: Topic = Topic("quiet");
/// The fact that the verified heads are not those whose chain was last judged.
const HEADS_CHANGED: &str = "heads changed";

pub fn note_change(tx: &Transaction<'_>) -> Result<()> {
    tx.db.set_fact(HEADS_CHANGED, &true)
}

/// Unless the feed was read `to_its_end`, a gap does not count: the heads that close it may be still to come.
pub fn report_breaks(tx: &Transaction<'_>, to_its_end: bool) -> Result<()> {
    if tx.db.fact(HEADS_CHANGED)? != Some(true) {
        return Ok(());
    }
    for found in breaks(&sql::links(tx.db)?) {
        match found {
            Break::Fork(one, other) => {
                let first = sql::name(tx.db, &one.digest)?;
                let second = sql::name(tx.db, &other.digest)?;
                let detail = format!(
                    "the signed heads {} and {} both seal {}",
                    first.anchor_id, second.anchor_id, other.start
                );
                let mut fault = fault(CHAIN, Topic("fork"), &[&first, &second], detail);
                // A head holds no event, so the proof can be public.
                let texts = [
                    sql::text(tx.db, &one.digest)?,
                    sql::text(tx.db, &other.digest)?,
                ];
                fault.evidence["proof"] = json!(texts);
                tx.findings.proof(fault)?;
            }
            Break::Gap(before, after) if to_its_end => {
                let before = sql::name(tx.db, &before.digest)?;
                let after = sql::name(tx.db, &after.digest)?;
                let detail = format!(
                    "head {} does not follow {}, and no verified head lies between them",
                    after.anchor_id, before.anchor_id
                );
                tx.findings
                    .conflict(fault(CHAIN, Topic("gap"), &[&before, &after], detail))?;
            }
            Break::Gap(..) => {}
            Break::Reset(link) => {
                let head = sql::name(tx.db, &link.digest)?;
                let detail = format!(
                    "head {} points at no earlier head, though there are chained ones",
                    head.anchor_id
                );
                tx.findings
                    .proof(fault(CHAIN, Topic("chain_reset"), &[&head], detail))?;
            }
        }
    }
    tx.db.set_fact(HEADS_CHANGED, &!to_its_end)
}

pub fn report_lost(tx: &Transaction<'_>, head: &HeadName) -> Result<()> {
    // It was not marked as gone, so it has been served since any earlier loss.
    tx.findings.recovered(ROLLBACK, &head.digest.to_hex())?;
    let detail = format!("the feed no longer has head {}", head.anchor_id);
    tx.findings
        .loss(fault(RETENTION, ROLLBACK, &[head], detail))?;
    sql::set_gone(tx.db, &head.digest)
}

/// Only a warning, as an idle tenant gets no heads.
pub fn report_quiet(tx: &Transaction<'_>, window: Duration) -> Result<()> {
    let detail = match sql::last_arrival(tx.db)? {
        None => Some("the feed has no verified head".into()),
        Some(seen) if tx.now.saturating_sub(seen) > window.as_secs() => {
            Some(format!("no new head since {}", utc(seen)))
        }
        Some(_) => None,
    };
    if let Some(detail) = detail {
        tx.findings.warning(
            fault(ACTIVITY, QUIET, &[], detail).with_key(QUIET.only()),
            None,
        )?;
    }
    tx.findings.end_unseen(QUIET)
}

#[cfg(test)]
mod tests {
    use onlooker_evidence::behavry::{Head, Outcome};
    use onlooker_tlog::Hash;

    use super::*;
    use crate::kinds::behavry::sql::Labels;
    use crate::poll::testing::TestStore;

    /// Stores the head of one hour as verified, and gives its digest.
    fn add(tx: &Transaction<'_>, hour: u8, previous: Hash) -> Result<Hash> {
        let text = json!({
            "schema": "behavry.audit_anchor.v2", "anchor_id": "a", "previous_anchor_digest": previous.to_hex(),
            "period_start": format!("2027-01-01T0{hour}:00:00Z"), "period_end": format!("2027-01-01T0{}:00:00Z", hour + 1),
        });
        let head = Head::parse(text.to_string().as_bytes())?;
        sql::note_served(tx.db, &head, b"", tx.now)?;
        sql::set_judgement(
            tx.db,
            &head.link.digest,
            Some(Labels::new(&Outcome::Absent, &Outcome::Absent)),
        )?;
        note_change(tx).map(|()| head.link.digest)
    }

    #[test]
    fn a_gap_counts_only_once_the_feed_is_read_to_its_end() {
        let mut store = TestStore::new(sql::MIGRATIONS);
        store.poll_after(0, |tx| {
            let first = add(tx, 1, Hash::default())?;
            add(tx, 2, first)?;
            add(tx, 4, Hash::of("the head of hour 3"))?;
            report_breaks(tx, false)
        });
        assert!(store.findings().is_empty());
        store.poll_after(60, |tx| report_breaks(tx, true));
        let kinds: Vec<_> = store
            .findings()
            .iter()
            .map(|finding| finding.evidence["kind"].clone())
            .collect();
        assert_eq!(kinds, ["gap"]);
    }

    #[test]
    fn a_quiet_feed_is_a_warning_until_its_next_head() {
        let mut store = TestStore::new(sql::MIGRATIONS);
        let window = Duration::from_secs(100);
        let first = store.poll_after(0, |tx| add(tx, 1, Hash::default()));
        for (seconds, warnings) in [(100, 0), (1, 1)] {
            store.poll_after(seconds, |tx| report_quiet(tx, window));
            assert_eq!(store.findings().len(), warnings);
        }
        store.poll_after(1, |tx| {
            add(tx, 2, first).and_then(|_| report_quiet(tx, window))
        });
        assert!(store.findings().is_empty());
    }
}
