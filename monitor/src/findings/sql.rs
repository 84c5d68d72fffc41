//! The tables of findings and of the clocks of open problems.

use anyhow::Result;
use onlooker_evidence::documents::statement::{Finding, Standing};
use rusqlite::{Params, params};

use super::fault::{Key, Topic};
use super::windows::WatchTime;
use crate::store::Db;

/// The standing of a finding that has left the statement. Its row stays, so that it is not taken back from an older one.
const WITHDRAWN: &str = "withdrawn";
const OF_CLASS: &str = "rule = ? AND standing = ? AND proof = ?";

pub struct Row {
    pub finding: Finding,
    /// The last poll that saw its cause, if it ends when a poll does not.
    pub seen_in: Option<u64>,
    pub was_alerted: bool,
    pub is_withdrawn: bool,
}

impl Row {
    pub fn new(finding: Finding, seen_in: Option<u64>) -> Self {
        Self {
            finding,
            seen_in,
            was_alerted: false,
            is_withdrawn: false,
        }
    }
}

fn label(standing: Standing) -> &'static str {
    match standing {
        Standing::Warning => "warning",
        Standing::Conflict => "conflict",
        Standing::Acknowledged => "acknowledged",
    }
}

fn select(db: Db<'_>, condition: &str, params: impl Params) -> Result<Vec<Row>> {
    let sql = format!("SELECT body, renewed, alerted, standing FROM findings WHERE {condition}");
    let rows = db.rows(&sql, params, |row| {
        <(String, Option<u64>, bool, String)>::try_from(row)
    })?;
    let read = |(body, seen_in, was_alerted, standing): (String, _, _, String)| {
        Ok(Row {
            finding: serde_json::from_str(&body)?,
            seen_in,
            was_alerted,
            is_withdrawn: standing == WITHDRAWN,
        })
    };
    rows.into_iter().map(read).collect()
}

pub fn find(db: Db<'_>, id: &str) -> Result<Option<Row>> {
    Ok(select(db, "id = ?", [id])?.pop())
}

/// With a `key`, a rule has just raised it, so it is no longer in question.
pub fn put(db: Db<'_>, row: &Row, key: Option<&Key>) -> Result<()> {
    let Row {
        finding,
        seen_in,
        was_alerted,
        is_withdrawn,
    } = row;
    let standing = if *is_withdrawn {
        WITHDRAWN
    } else {
        label(finding.standing)
    };
    db.change(
        "INSERT INTO findings (id, rule, standing, proof, renewed, body, alerted, key, topic)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ifnull(?8, ''), ifnull(?9, ''))
         ON CONFLICT DO UPDATE SET standing = ?3, proof = ?4, renewed = ?5, body = ?6, alerted = ?7,
         key = ifnull(?8, key), topic = ifnull(?9, topic), in_question = in_question AND ?8 IS NULL",
        params![
            finding.id,
            finding.rule,
            standing,
            finding.proof,
            seen_in,
            serde_json::to_string(finding)?,
            was_alerted,
            key.map(|key| &key.text),
            key.map(|key| key.topic.0),
        ],
    )
}

pub fn delete(db: Db<'_>, id: &str) -> Result<()> {
    db.change("DELETE FROM findings WHERE id = ?", [id])
}

/// Those of `topic`, or of every topic, whose cause `poll` has not seen.
pub fn unseen(db: Db<'_>, topic: Option<Topic>, poll: u64) -> Result<Vec<Row>> {
    select(
        db,
        "renewed IS NOT NULL AND renewed < ? AND topic = ifnull(?, topic)",
        params![poll, topic.map(|topic| topic.0)],
    )
}

pub fn mark_conflicts_seen(db: Db<'_>, topic: Topic, poll: u64) -> Result<()> {
    let sql = "UPDATE findings SET renewed = ? WHERE renewed IS NOT NULL AND topic = ? AND standing <> 'warning'";
    db.change(sql, params![poll, topic.0])
}

const GOES_ON: &str = "standing <> 'withdrawn' AND NOT proof AND body ->> 'ended_at' IS NULL";

pub fn going_on_under(db: Db<'_>, start: &Key) -> Result<Vec<Row>> {
    select(
        db,
        &format!("key BETWEEN ?1 AND ?1 || char(0x10ffff) AND {GOES_ON}"),
        [&start.text],
    )
}

pub fn going_on_of(db: Db<'_>, rule: &str) -> Result<Vec<Row>> {
    select(db, &format!("rule = ? AND {GOES_ON}"), [rule])
}

/// The warnings, and the conflicts whose cause goes on, of every rule but these.
pub fn open_of_other_rules(db: Db<'_>, rules: &[&str]) -> Result<Vec<Row>> {
    let condition = format!(
        "rule NOT IN (SELECT value FROM json_each(?)) AND (standing = 'warning' OR renewed IS NOT NULL AND {GOES_ON})"
    );
    select(db, &condition, [serde_json::to_string(rules)?])
}

pub fn put_in_question(db: Db<'_>, rule: &str) -> Result<()> {
    let sql = "UPDATE findings SET in_question = 1 WHERE rule = ? AND standing IN ('warning', 'conflict') AND NOT proof";
    db.change(sql, [rule])
}

pub fn in_question(db: Db<'_>, rule: &str) -> Result<Vec<Row>> {
    select(
        db,
        "rule = ? AND standing IN ('warning', 'conflict') AND proof = 0 AND in_question",
        [rule],
    )
}

pub fn has_conflict(db: Db<'_>, rule: &str, proof: bool) -> Result<bool> {
    db.exists(
        &format!("SELECT 1 FROM findings WHERE {OF_CLASS}"),
        params![rule, label(Standing::Conflict), proof],
    )
}

pub fn has_conflict_of_topic(db: Db<'_>, rule: &str, topic: Topic) -> Result<bool> {
    db.exists(
        "SELECT 1 FROM findings WHERE rule = ? AND standing = 'conflict' AND topic = ?",
        [rule, topic.0],
    )
}

pub fn count(db: Db<'_>, standing: Standing) -> Result<u64> {
    let sql = "SELECT count(*) FROM findings WHERE standing = ?";
    Ok(db
        .row(sql, [label(standing)], |row| row.get(0))?
        .unwrap_or(0))
}

pub fn has_any_that_stays(db: Db<'_>) -> Result<bool> {
    db.exists(
        "SELECT 1 FROM findings WHERE standing <> 'warning' OR renewed IS NULL",
        [],
    )
}

/// When the finding was first seen that has `newer` of the same rule and standing after it.
pub fn first_seen_before_newest(db: Db<'_>, like: &Finding, newer: u64) -> Result<Option<u64>> {
    let sql = format!(
        "SELECT body ->> 'first_seen' FROM findings WHERE {OF_CLASS} ORDER BY rowid DESC LIMIT 1 OFFSET ?"
    );
    db.row(
        &sql,
        params![like.rule, label(like.standing), like.proof, newer],
        |row| row.get(0),
    )
}

/// Of each rule, the oldest `limit` conflicts and the newest `limit` warnings; every acknowledgement; and the count of
/// the rest.
pub fn list(db: Db<'_>, limit: u64) -> Result<(Vec<Finding>, u64)> {
    let classes =
        "SELECT rule, standing, proof, count(*) FROM findings WHERE standing <> ? GROUP BY 1, 2, 3";
    let mut listed: Vec<(i64, String)> = Vec::new();
    let mut total = 0;
    for (rule, standing, proof, count) in db.rows(classes, [WITHDRAWN], |row| {
        <(String, String, bool, u64)>::try_from(row)
    })? {
        let limit = if standing == label(Standing::Acknowledged) {
            count
        } else {
            limit
        };
        let order = if standing == label(Standing::Warning) {
            "DESC"
        } else {
            "ASC"
        };
        let sql =
            format!("SELECT rowid, body FROM findings WHERE {OF_CLASS} ORDER BY 1 {order} LIMIT ?");
        listed.extend(db.rows(&sql, params![rule, standing, proof, limit], |row| {
            <(i64, String)>::try_from(row)
        })?);
        total += count;
    }
    listed.sort();
    let findings = listed
        .iter()
        .map(|(_, body)| serde_json::from_str(body))
        .collect::<Result<_, _>>()?;
    Ok((findings, total - listed.len() as u64))
}

/// When the problem was first seen, which is `now` if it is new. No clock can have started in the future.
pub fn run_clock(db: Db<'_>, key: &Key, now: WatchTime, poll: u64) -> Result<WatchTime> {
    let sql = "INSERT INTO clocks (key, since, renewed, topic) VALUES (?1, ?2, ?3, ?4)
               ON CONFLICT DO UPDATE SET since = min(since, ?2), renewed = ?3 RETURNING since";
    Ok(db
        .row(sql, params![key.text, now, poll, key.topic.0], |row| {
            row.get(0)
        })?
        .unwrap_or(now))
}

pub fn stop_unseen_clocks(db: Db<'_>, topic: Option<Topic>, poll: u64) -> Result<()> {
    db.change(
        "DELETE FROM clocks WHERE renewed < ? AND topic = ifnull(?, topic)",
        params![poll, topic.map(|topic| topic.0)],
    )
}
