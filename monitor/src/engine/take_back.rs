//! Taking back what the monitor's own statements know and its store does not.

use anyhow::{Context, Result, bail, ensure};
use onlooker_evidence::documents::statement::{End, Statement};
use onlooker_host::alert::Severity;

use super::facts;
use crate::poll::{Transaction, Writer};
use crate::publish::{Target, guard};
use crate::status::Polls;
use crate::tree::stored;

/// Takes the findings, the history and the retirement in `signed`, a statement of this monitor that lies at `place`.
pub async fn everything(
    writer: &Writer,
    origin: &str,
    signed: &Statement,
    place: &Target,
) -> Result<()> {
    if !writer.write(|tx| is_of_this_log(tx, origin, signed))? {
        return Ok(());
    }
    let is_newly_retired = writer.write(|tx| {
        findings(tx, origin, signed)?;
        lacks_end(tx, signed)
    })?;
    // A statement on hashes alone does not vouch for the entries that a store has yet to read.
    let reads_entries = writer.write(stored::were_entries_read)?;
    let is_worth_less = reads_entries == Some(true) && !signed.records_checked && !is_newly_retired;
    let trees = if is_worth_less {
        Ok(false)
    } else {
        guard::take_back_trees(writer, origin, signed, place).await
    };
    writer.write(|tx| {
        let mut polls: Polls = tx.db.fact(facts::POLLS)?.unwrap_or_default();
        if matches!(trees, Ok(true)) {
            polls.checked_at = polls.checked_at.max(signed.checked_at);
        }
        if reads_entries.is_none() && !signed.trees.is_empty() {
            stored::set_entries_read(tx, signed.records_checked)?;
        }
        polls.watched_since = polls.watched_since.min(signed.watched_since);
        signed
            .former_origins
            .iter()
            .chain([&signed.origin].into_iter().filter(|last| *last != origin))
            .try_for_each(|former| stored::add_former_origin(tx, former))?;
        if let Some(seq) = signed.closed_at_seq.filter(|_| trees.is_ok()) {
            tx.db.set_fact(facts::CLOSED_AT, &seq)?;
        }
        match (trees, is_newly_retired) {
            (Err(error), true) => {
                return Err(
                    error.context("its statement is final, and must not be replaced by less")
                );
            }
            (Err(error), false) => {
                tracing::warn!("{error:#}; its note is compared with the log's instead")
            }
            (Ok(_), true) => {
                polls.checked_at = signed.checked_at;
                retire_as(tx, signed)?;
            }
            (Ok(_), false) => follow_resumption(tx, signed)?,
        }
        if signed.end.is_some() && tx.db.fact::<Vec<String>>(facts::RULES)?.is_none() {
            tx.db.set_fact(facts::RULES, &signed.rules_checked)?;
        }
        tx.db.set_fact(facts::POLLS, &polls)
    })
}

/// Refuses a statement of another log. One that says nothing is passed over, as it may be of a first try with a wrong flag.
pub fn is_of_this_log(tx: &Transaction<'_>, origin: &str, signed: &Statement) -> Result<bool> {
    // A restored store may have missed some of the log's origins.
    let ours = [vec![origin.to_owned()], stored::former_origins(tx)?].concat();
    let is_same_log = [&signed.origin]
        .into_iter()
        .chain(&signed.former_origins)
        .any(|theirs| ours.contains(theirs));
    if guard::is_blank(signed) && signed.end.is_none() {
        return Ok(false);
    }
    ensure!(
        is_same_log,
        "the statement that is there is of another log, {:?}",
        signed.origin
    );
    Ok(true)
}

/// Says whether the store lacked any.
pub fn findings(tx: &Transaction<'_>, origin: &str, signed: &Statement) -> Result<bool> {
    let count = guard::take_back_findings(tx, origin, signed)?;
    if count > 0 {
        // The pins that they were judged by are not known.
        tx.db.forget_fact(facts::PINS)?;
        let summary = format!(
            "the store lacked {count} finding(s) that this monitor had signed, and has taken them back"
        );
        tx.findings.alert(
            format!("taken-back-{}-{}", signed.time, tx.now),
            Severity::Critical,
            "monitor restored",
            summary,
        )?;
    }
    Ok(count > 0)
}

/// Whether `signed` is final, and the store knows neither of that retirement nor of its undoing.
pub fn lacks_end(tx: &Transaction<'_>, signed: &Statement) -> Result<bool> {
    let Some(end) = &signed.end else {
        return Ok(false);
    };
    let resumed: Vec<End> = tx.db.fact(facts::RESUMED)?.unwrap_or_default();
    let polls: Polls = tx.db.fact(facts::POLLS)?.unwrap_or_default();
    let is_later = |ours: End| ours.time < end.time && polls.checked_at < signed.checked_at;
    Ok(!resumed.contains(end) && tx.db.fact::<End>(facts::END)?.is_none_or(is_later))
}

fn retire_as(tx: &Transaction<'_>, signed: &Statement) -> Result<()> {
    let theirs = signed
        .trees
        .first()
        .context("its statement is final, and only the store that made it can sign it again")?;
    if stored::vouched_sizes(tx)?.get("") != Some(&theirs.size) {
        bail!(
            "its statement is final, and this store has gone past it; run `onlooker monitor retire` again"
        );
    }
    stored::set_entries_read(tx, signed.records_checked)?;
    tx.db.set_fact(facts::RULES, &signed.rules_checked)?;
    tx.db.set_fact(facts::END, &signed.end)
}

/// A store that is retired, beside a statement of a poll after that, is from before `monitor resume`.
fn follow_resumption(tx: &Transaction<'_>, signed: &Statement) -> Result<()> {
    match tx.db.fact::<End>(facts::END)? {
        Some(end)
            if signed.end.is_none()
                && signed.checked_at > Some(end.time)
                && signed.time <= tx.now =>
        {
            resume(tx)
        }
        _ => Ok(()),
    }
}

pub fn resume(tx: &Transaction<'_>) -> Result<()> {
    let end: End = tx.db.fact(facts::END)?.context("the log is not retired")?;
    let mut resumed: Vec<End> = tx.db.fact(facts::RESUMED)?.unwrap_or_default();
    resumed.push(end);
    tx.db.set_fact(facts::RESUMED, &resumed)?;
    tx.db.forget_fact(facts::END)
}
