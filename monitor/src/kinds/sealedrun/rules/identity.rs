//! The rules on who signs: one principal, and a word to the operator when its agents or the anchoring key change.

use anyhow::Result;
use onlooker_evidence::sealedrun::Delegation;
use onlooker_tlog::Hash;
use serde_json::json;

use crate::findings::{Fault, Topic};
use crate::kinds::sealedrun::sql;
use crate::poll::Transaction;

pub const IDENTITY: &str = "recorder identity";
const CHANGED: Topic = Topic("changed");
/// The facts that hold what the recorder last showed.
const ANCHORING_KEY: &str = "anchoring key";
const SHOWN_DELEGATION: &str = "shown delegation";

/// A warning that never ended would fail `verify --strict` for good after each yearly renewal.
const CHANGE_IS_NEWS_FOR: u64 = 7 * 86_400;

/// Stores a delegation of the pinned principal that a recorder shows.
pub fn note_delegation(tx: &Transaction<'_>, delegation: &Delegation) -> Result<()> {
    let is_first = tx.db.fact::<String>(SHOWN_DELEGATION)?.is_none();
    if sql::add_delegation(tx.db, delegation)? && !is_first {
        let detail = format!(
            "there is a new delegation, {}, to the agent {}",
            delegation.id,
            delegation.agent_id()
        );
        sql::add_change(tx.db, &delegation.hash, &detail, tx.now)?;
    }
    tx.db.set_fact(SHOWN_DELEGATION, &delegation.hash)
}

/// No delegation vouches for this key, so all that can be known is that it changed.
pub fn note_anchoring_key(tx: &Transaction<'_>, pem: &str) -> Result<()> {
    let fingerprint = Hash::of(pem).to_hex();
    if tx
        .db
        .fact::<String>(ANCHORING_KEY)?
        .is_some_and(|known| known != fingerprint)
    {
        let detail = "the recorder has a new key for its Rekor anchors";
        sql::add_change(tx.db, ANCHORING_KEY, detail, tx.now)?;
    }
    tx.db.set_fact(ANCHORING_KEY, &fingerprint)
}

pub fn report_changes(tx: &Transaction<'_>) -> Result<()> {
    for (key, detail) in sql::changes_since(tx.db, tx.now.saturating_sub(CHANGE_IS_NEWS_FOR))? {
        let fault = Fault::new(IDENTITY, CHANGED.key(key), detail);
        tx.findings.warning(
            fault.with_evidence(json!({ "kind": "identity_change" })),
            None,
        )?;
    }
    tx.findings.end_unseen(CHANGED)
}

/// `what` is in our own words, and `principal_id` has the form of an ID, so both are safe to publish.
pub fn report_principal(tx: &Transaction<'_>, what: &str, principal_id: &str) -> Result<()> {
    let detail = format!("{what} names another principal, {principal_id}");
    let fault = Fault::new(IDENTITY, Topic("principal").key(principal_id), detail);
    let evidence = json!({ "kind": "other_principal", "principal_id": principal_id });
    tx.findings.conflict(fault.with_evidence(evidence))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::poll::testing::TestStore;

    #[test]
    fn a_new_anchoring_key_is_a_warning_for_a_week() {
        let mut store = TestStore::new(sql::MIGRATIONS);
        let mut warnings_after = |days: u64, key| {
            store.poll_after(days * 86_400, |tx| {
                note_anchoring_key(tx, key).and_then(|()| report_changes(tx))
            });
            store.findings().len()
        };
        assert_eq!(warnings_after(0, "first"), 0);
        assert_eq!(warnings_after(1, "second"), 1);
        assert_eq!(warnings_after(6, "second"), 1);
        assert_eq!(warnings_after(2, "second"), 0);
    }
}
