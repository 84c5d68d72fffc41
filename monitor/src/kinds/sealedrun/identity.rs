//! The rules on who signs: one principal, and a word to the operator when its agents or the anchoring key change.

use std::sync::Arc;

use anyhow::{Context, Result};
use onlooker_evidence::sealedrun::{Delegation, Delegations};
use onlooker_tlog::Hash;
use rusqlite::params;
use serde_json::json;

use crate::findings::{Fault, Topic};
use crate::poll::Transaction;

pub(super) const IDENTITY: &str = "recorder identity";
const ANCHORING_KEY: &str = "anchoring key";
const SHOWN: &str = "shown delegation";
const CHANGED: Topic = Topic("changed");

/// A warning that never ended would fail `verify --strict` for good after each yearly renewal.
const CHANGE_IS_NEWS_FOR: u64 = 7 * 86_400;

pub(super) fn delegations(tx: &Transaction<'_>) -> Result<Delegations> {
    let mut held = Delegations::default();
    for text in tx.db.rows("SELECT text FROM delegations", [], |row| {
        row.get::<_, String>(0)
    })? {
        held.insert(Arc::new(
            Delegation::verify(text.as_bytes()).context("a delegation in the store is damaged")?,
        ));
    }
    Ok(held)
}

/// Keeps a delegation of the pinned principal. Gives whether it is new.
pub(super) fn keep(tx: &Transaction<'_>, delegation: &Delegation) -> Result<bool> {
    let is_new = tx.db.execute(
        "INSERT OR IGNORE INTO delegations VALUES (?, ?)",
        [&delegation.hash, &delegation.text],
    )? > 0;
    if is_new {
        tx.db
            .execute("DELETE FROM readings WHERE NOT checked", [])?;
    }
    Ok(is_new)
}

/// Keeps the delegation that a recorder shows.
pub(super) fn take_shown(tx: &Transaction<'_>, delegation: &Delegation) -> Result<()> {
    let is_first = tx.db.fact::<String>(SHOWN)?.is_none();
    if keep(tx, delegation)? && !is_first {
        let detail = format!(
            "there is a new delegation, {}, to the agent {}",
            delegation.id,
            delegation.agent_id()
        );
        note_change(tx, &delegation.hash, &detail)?;
    }
    tx.db.set_fact(SHOWN, &delegation.hash)
}

/// No delegation vouches for this key, so all that can be known is that it changed.
pub(super) fn note_anchoring_key(tx: &Transaction<'_>, pem: &str) -> Result<()> {
    let fingerprint = Hash::of(pem).to_hex();
    match tx.db.fact::<String>(ANCHORING_KEY)? {
        Some(known) if known == fingerprint => return Ok(()),
        Some(_) => note_change(
            tx,
            ANCHORING_KEY,
            "the recorder has a new key for its Rekor anchors",
        )?,
        None => {}
    }
    tx.db.set_fact(ANCHORING_KEY, &fingerprint)
}

fn note_change(tx: &Transaction<'_>, key: &str, detail: &str) -> Result<()> {
    tx.db
        .execute(
            "REPLACE INTO changes VALUES (?, ?, ?)",
            params![key, detail, tx.now],
        )
        .map(drop)
}

pub(super) fn report_changes(tx: &Transaction<'_>) -> Result<()> {
    tx.db.execute(
        "DELETE FROM changes WHERE seen_at < ?",
        [tx.now.saturating_sub(CHANGE_IS_NEWS_FOR)],
    )?;
    for (key, detail) in tx.db.rows("SELECT key, detail FROM changes", [], |row| {
        <(String, String)>::try_from(row)
    })? {
        let fault = Fault::new(IDENTITY, CHANGED.key(key), detail);
        tx.findings.warning(
            fault.with_evidence(json!({ "kind": "identity_change" })),
            None,
        )?;
    }
    tx.findings.end_unseen(CHANGED)
}

/// `what` is ours, and `principal_id` has the form of an ID.
pub(super) fn report_principal(tx: &Transaction<'_>, what: &str, principal_id: &str) -> Result<()> {
    let detail = format!("{what} names another principal, {principal_id}");
    let fault = Fault::new(IDENTITY, Topic("principal").key(principal_id), detail);
    tx.findings.conflict(
        fault.with_evidence(json!({ "kind": "other_principal", "principal_id": principal_id })),
    )
}
