//! One transaction on a monitor's store. A rule's state, the cursor, findings and their alerts all go through it, so a
//! crash loses none of them without the others.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, bail};
use onlooker_evidence::documents::statement::{Acknowledgement, Finding, Standing};
use onlooker_host::time::now;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::alerts::Alerts;
use crate::clock::{Clock, WatchTime};
use crate::finding::Fault;

/// Of each rule and standing, this many findings are listed. The store keeps them all.
pub const MAX_LISTED: u64 = 100;
/// Within this time, no more warnings of a rule are alerted than are listed.
const FLOOD: Duration = Duration::from_secs(3600);
const OF_CLASS: &str = "rule = ? AND standing = ? AND proof = ?";

pub struct Ledger<'a> {
    pub db: &'a Connection,
    pub clock: Clock,
    pub(crate) alerts: &'a Alerts,
    /// Set when a finding appears or changes its standing.
    pub(crate) has_news: Cell<bool>,
}

fn label(standing: Standing) -> &'static str {
    match standing {
        Standing::Warning => "warning",
        Standing::Conflict => "conflict",
        Standing::Acknowledged => "acknowledged",
    }
}

/// The fact that holds when a lapse or a loss that is a conflict last began.
fn spell_of(fault: &Fault) -> String {
    format!("spell of {}", fault.id())
}

/// Shorthands for SQL.
impl Ledger<'_> {
    pub fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    pub fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self
            .db
            .prepare_cached(sql)?
            .query_row(params, read)
            .optional()?)
    }

    pub fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self
            .db
            .prepare_cached(sql)?
            .query_map(params, read)?
            .collect::<Result<_, _>>()?)
    }

    /// For more rows than should be held at once.
    pub fn for_each(
        &self,
        sql: &str,
        params: impl Params,
        take: impl FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        self.db
            .prepare_cached(sql)?
            .query_and_then(params, take)?
            .collect()
    }

    pub fn fact<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let text: Option<String> =
            self.row("SELECT value FROM facts WHERE name = ?", [name], |row| {
                row.get(0)
            })?;
        Ok(text.map(|text| serde_json::from_str(&text)).transpose()?)
    }

    pub fn set_fact(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.execute(
            "REPLACE INTO facts VALUES (?, ?)",
            [name, &serde_json::to_string(value)?],
        )
        .map(drop)
    }
}

/// Raising findings. Each may be called again for the same fault.
impl Ledger<'_> {
    /// A conflict that can never be acknowledged.
    pub fn proof(&self, fault: Fault) -> Result<()> {
        self.raise(fault, Standing::Conflict, true, Some(now()), None)
    }

    /// A conflict that proves no misbehaviour.
    pub fn conflict(&self, fault: Fault) -> Result<()> {
        self.raise(fault, Standing::Conflict, false, Some(now()), None)
    }

    /// A warning that stays.
    pub fn notice(&self, fault: Fault) -> Result<()> {
        self.raise(fault, Standing::Warning, false, None, None)
    }

    /// A warning that ends at the first [`sweep`](Self::sweep) of a poll that did not raise it again.
    pub fn warn(&self, fault: Fault, conflict_at: Option<u64>) -> Result<()> {
        self.raise(
            fault,
            Standing::Warning,
            false,
            conflict_at,
            Some(self.clock.poll),
        )
    }

    /// A problem on our word: a warning at first, and a conflict if a poll still sees it after `window`.
    pub fn lapse(&self, fault: Fault, window: Duration) -> Result<()> {
        let since = self.since(&fault.key)?;
        let is_conflict = match self.standing(&fault)? {
            None | Some(Standing::Warning) => self.clock.has_outlasted(since, window),
            Some(standing) => standing == Standing::Conflict,
        };
        if is_conflict {
            self.set_fact(&spell_of(&fault), &since)?;
        }
        self.lapse_since(self.in_this_spell(fault)?, since, window)
    }

    /// A conflict at once, about something that was served and is not. It lasts until [`recovered`](Self::recovered).
    pub fn loss(&self, fault: Fault) -> Result<()> {
        let since = self.since(&fault.key)?;
        if self.standing(&fault)? != Some(Standing::Acknowledged) {
            self.set_fact(&spell_of(&fault), &since)?;
        }
        self.conflict(self.in_this_spell(fault)?)
    }

    /// Ends the spell of each loss whose key begins with `topic`. Its conflict stays.
    pub fn recovered(&self, topic: &str) -> Result<()> {
        self.execute(
            "DELETE FROM clocks WHERE key BETWEEN ?1 AND ?1 || char(0x10ffff)",
            [topic],
        )
        .map(drop)
    }

    /// An acknowledgement covers one spell of a problem. Should that end and come back, it is another finding.
    fn in_this_spell(&self, mut fault: Fault) -> Result<Fault> {
        if self.standing(&fault)? == Some(Standing::Acknowledged)
            && let Some(acknowledged) = self.fact::<WatchTime>(&spell_of(&fault))?
            && let since = self.since(&fault.key)?
            && since != acknowledged
        {
            fault.key += &format!("/again/{since}");
        }
        Ok(fault)
    }

    pub fn lapse_since(&self, fault: Fault, since: WatchTime, window: Duration) -> Result<()> {
        if self.clock.has_outlasted(since, window) {
            self.conflict(fault)
        } else {
            self.warn(fault, Some(self.clock.deadline(since, window)))
        }
    }

    /// When the problem `key` was first seen. Its clock starts now if it is new.
    pub fn since(&self, key: &str) -> Result<WatchTime> {
        let sql = "INSERT INTO clocks VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET renewed = ?3 RETURNING since";
        Ok(self
            .db
            .prepare_cached(sql)?
            .query_row(params![key, self.clock.now(), self.clock.poll], |row| {
                row.get(0)
            })?)
    }

    /// Ends the warnings and clocks whose key begins with `topic` and that this poll did not see again.
    /// Call it only when the poll has looked everywhere that they could be.
    pub fn sweep(&self, topic: &str) -> Result<()> {
        let stale =
            "WHERE renewed IS NOT NULL AND renewed < ?1 AND substr(key, 1, length(?2)) = ?2";
        self.execute(
            &format!("DELETE FROM clocks {stale}"),
            params![self.clock.poll, topic],
        )?;
        if self.execute(
            &format!("DELETE FROM findings {stale}"),
            params![self.clock.poll, topic],
        )? > 0
        {
            self.has_news.set(true);
        }
        Ok(())
    }

    fn raise(
        &self,
        fault: Fault,
        standing: Standing,
        proof: bool,
        due: Option<u64>,
        renewed: Option<u64>,
    ) -> Result<()> {
        let key = fault.key.clone();
        let mut finding = fault.into_finding(standing, proof, now(), due);
        finding.lasting = standing == Standing::Warning && renewed.is_none();
        let earlier = self.finding(&finding.id)?;
        if let Some(earlier) = &earlier {
            // Only proof outranks a conflict or its acknowledgement, and only what others can check outranks that.
            let outranks =
                (proof, finding.fork.is_some()) > (earlier.proof, earlier.fork.is_some());
            if earlier.standing != Standing::Warning && !outranks {
                return Ok(());
            }
            finding.first_seen = earlier.first_seen;
        }
        self.execute(
            "INSERT INTO findings VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
             ON CONFLICT DO UPDATE SET standing = ?4, proof = ?5, renewed = ?6, body = ?7",
            params![
                finding.id,
                key,
                finding.rule,
                label(standing),
                proof,
                renewed,
                serde_json::to_string(&finding)?
            ],
        )?;
        let is_news =
            earlier.is_none_or(|earlier| (earlier.standing, earlier.proof) != (standing, proof));
        if is_news && self.is_worth_an_alert(&finding)? {
            self.has_news.set(true);
            self.alerts.about_finding(self.db, &finding)?;
        }
        Ok(())
    }

    /// A conflict is if it is listed. Warnings pile up over the years, so they are held back only in a flood.
    fn is_worth_an_alert(&self, finding: &Finding) -> Result<bool> {
        let sql = format!(
            "SELECT body ->> 'first_seen' FROM findings WHERE {OF_CLASS} ORDER BY rowid DESC LIMIT 1 OFFSET ?"
        );
        let class = params![
            finding.rule,
            label(finding.standing),
            finding.proof,
            MAX_LISTED
        ];
        let is_long_ago = |first_seen: u64| now().saturating_sub(first_seen) > FLOOD.as_secs();
        let past_the_cap = self.row(&sql, class, |row| row.get(0))?;
        Ok(past_the_cap.is_none_or(|first_seen| {
            finding.standing == Standing::Warning && is_long_ago(first_seen)
        }))
    }
}

/// Reading and acknowledging findings.
impl Ledger<'_> {
    fn finding(&self, id: &str) -> Result<Option<Finding>> {
        let body: Option<String> =
            self.row("SELECT body FROM findings WHERE id = ?", [id], |row| {
                row.get(0)
            })?;
        Ok(body.map(|body| serde_json::from_str(&body)).transpose()?)
    }

    fn standing(&self, fault: &Fault) -> Result<Option<Standing>> {
        Ok(self.finding(&fault.id())?.map(|finding| finding.standing))
    }

    pub fn is_acknowledged(&self, fault: &Fault) -> Result<bool> {
        Ok(self.standing(&self.in_this_spell(fault.clone())?)? == Some(Standing::Acknowledged))
    }

    /// Of each rule, the oldest conflicts and the newest warnings; every acknowledgement; and the count of the rest.
    pub(crate) fn findings(&self) -> Result<(Vec<Finding>, u64)> {
        let classes = "SELECT rule, standing, proof, count(*) FROM findings GROUP BY 1, 2, 3";
        let (mut listed, mut total) = (Vec::<(i64, String)>::new(), 0);
        for class in self.rows(classes, [], |row| {
            <(String, String, bool, u64)>::try_from(row)
        })? {
            let (rule, standing, proof, count) = class;
            let limit = if standing == label(Standing::Acknowledged) {
                count
            } else {
                MAX_LISTED
            };
            let order = if standing == label(Standing::Warning) {
                "DESC"
            } else {
                "ASC"
            };
            let sql = format!(
                "SELECT rowid, body FROM findings WHERE {OF_CLASS} ORDER BY 1 {order} LIMIT ?"
            );
            listed.extend(
                self.rows(&sql, params![rule, standing, proof, limit], |row| {
                    <(i64, String)>::try_from(row)
                })?,
            );
            total += count;
        }
        listed.sort();
        let findings = listed
            .iter()
            .map(|(_, body)| serde_json::from_str(body))
            .collect::<Result<_, _>>()?;
        Ok((findings, total - listed.len() as u64))
    }

    pub(crate) fn acknowledge(&self, id: &str, reason: &str) -> Result<()> {
        let Some(mut finding) = self.finding(id)? else {
            bail!("there is no finding {id:?}")
        };
        check_acknowledgeable(&finding)?;
        finding.standing = Standing::Acknowledged;
        finding.acknowledgement = Some(Acknowledgement {
            time: now(),
            reason: reason.into(),
        });
        let body = serde_json::to_string(&finding)?;
        self.execute(
            "UPDATE findings SET standing = ?, body = ? WHERE id = ?",
            [label(finding.standing), &body, id],
        )?;
        self.has_news.set(true);
        Ok(())
    }
}

pub(crate) fn check_acknowledgeable(finding: &Finding) -> Result<()> {
    let id = &finding.id;
    match finding.standing {
        Standing::Conflict if finding.proof => {
            bail!(
                "{id} ({}) is proof, which can never be acknowledged",
                finding.rule
            )
        }
        Standing::Conflict => Ok(()),
        Standing::Warning => bail!("{id} is a warning; only a conflict can be acknowledged"),
        Standing::Acknowledged => bail!("{id} is already acknowledged"),
    }
}
