//! A finding's life: raised as a warning or a conflict, seen again, ended or acknowledged.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, bail};
use onlooker_evidence::documents::statement::{Acknowledgement, Finding, Standing};
use onlooker_host::alert::Severity;
use rusqlite::params;

use super::{Alerts, Fault, Key, Topic, WatchTime, WindowClock};
use crate::store::Db;

/// Of each rule and standing, this many findings are listed. The store keeps them all.
pub const MAX_LISTED: u64 = 100;
/// Within this time, no more warnings of a rule are alerted than are listed.
const FLOOD: Duration = Duration::from_secs(3600);
const OF_CLASS: &str = "rule = ? AND standing = ? AND proof = ?";

pub struct Findings<'a> {
    db: Db<'a>,
    alerts: &'a Alerts,
    clock: &'a WindowClock,
    now: Duration,
    have_changed: Cell<bool>,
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

impl<'a> Findings<'a> {
    pub fn new(db: Db<'a>, alerts: &'a Alerts, clock: &'a WindowClock, now: Duration) -> Self {
        Self {
            db,
            alerts,
            clock,
            now,
            have_changed: Cell::new(false),
        }
    }

    /// Whether there is something to publish or to alert.
    pub fn have_changed(&self) -> bool {
        self.have_changed.get()
    }

    pub fn watch_time(&self) -> WatchTime {
        self.clock.at(self.now)
    }

    /// Tells the operator of something that is no finding, and so is not published. Each `id` is sent once.
    pub fn alert(&self, id: String, severity: Severity, kind: &str, summary: String) -> Result<()> {
        self.have_changed.set(true);
        self.alerts
            .raise(self.db, id, severity, kind, summary, self.now.as_secs())
    }
}

/// Raising findings. Each may be called again for the same fault.
impl Findings<'_> {
    /// A conflict that can never be acknowledged.
    pub fn proof(&self, fault: Fault) -> Result<()> {
        self.raise(
            fault,
            Standing::Conflict,
            true,
            Some(self.now.as_secs()),
            None,
        )
    }

    /// A conflict that proves no misbehaviour.
    pub fn conflict(&self, fault: Fault) -> Result<()> {
        self.raise(
            fault,
            Standing::Conflict,
            false,
            Some(self.now.as_secs()),
            None,
        )
    }

    /// A warning that stays.
    pub fn lasting_warning(&self, fault: Fault) -> Result<()> {
        self.raise(fault, Standing::Warning, false, None, None)
    }

    /// A warning that ends at the first [`end_unseen`](Self::end_unseen) of a poll that did not raise it again.
    pub fn warning(&self, fault: Fault, conflict_at: Option<u64>) -> Result<()> {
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
            self.db.set_fact(&spell_of(&fault), &since)?;
        }
        self.lapse_since(self.in_this_spell(fault)?, since, window)
    }

    /// A conflict at once, about something that was served and is not. It lasts until [`recovered`](Self::recovered).
    pub fn loss(&self, fault: Fault) -> Result<()> {
        let since = self.since(&fault.key)?;
        if self.standing(&fault)? != Some(Standing::Acknowledged) {
            self.db.set_fact(&spell_of(&fault), &since)?;
        }
        self.conflict(self.in_this_spell(fault)?)
    }

    /// Ends the spell of each loss of `topic` whose key goes on with `start`. Its conflict stays.
    pub fn recovered(&self, topic: Topic, start: &str) -> Result<()> {
        self.db
            .execute(
                "DELETE FROM clocks WHERE key BETWEEN ?1 AND ?1 || char(0x10ffff)",
                [topic.key(start).text],
            )
            .map(drop)
    }

    /// An acknowledgement covers one spell of a problem. Should that end and come back, it is another finding.
    fn in_this_spell(&self, mut fault: Fault) -> Result<Fault> {
        if self.standing(&fault)? == Some(Standing::Acknowledged)
            && let Some(acknowledged) = self.db.fact::<WatchTime>(&spell_of(&fault))?
            && let since = self.since(&fault.key)?
            && since != acknowledged
        {
            fault.key.text += &format!("/again/{since}");
        }
        Ok(fault)
    }

    pub fn lapse_since(&self, fault: Fault, since: WatchTime, window: Duration) -> Result<()> {
        if self.clock.has_outlasted(since, window) {
            self.conflict(fault)
        } else {
            self.warning(fault, Some(self.clock.deadline(since, window)))
        }
    }

    /// When the problem `key` was first seen. Its clock starts now if it is new.
    pub fn since(&self, key: &Key) -> Result<WatchTime> {
        let sql = "INSERT INTO clocks VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET renewed = ?3 RETURNING since";
        Ok(self.db.0.prepare_cached(sql)?.query_row(
            params![key.text, self.watch_time(), self.clock.poll, key.topic.0],
            |row| row.get(0),
        )?)
    }

    /// Ends the warnings and clocks of `topic` that this poll did not see again.
    /// Call it only when the poll has looked everywhere that they could be.
    pub fn end_unseen(&self, Topic(topic): Topic) -> Result<()> {
        let stale = "WHERE renewed IS NOT NULL AND renewed < ?1 AND topic = ?2";
        self.db.execute(
            &format!("DELETE FROM clocks {stale}"),
            params![self.clock.poll, topic],
        )?;
        if self.db.execute(
            &format!("DELETE FROM findings {stale}"),
            params![self.clock.poll, topic],
        )? > 0
        {
            self.have_changed.set(true);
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
        let mut finding = fault.into_finding(standing, proof, self.now.as_secs(), due);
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
        self.db.execute(
            "INSERT INTO findings VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
             ON CONFLICT DO UPDATE SET standing = ?4, proof = ?5, renewed = ?6, body = ?7",
            params![
                finding.id,
                key.text,
                finding.rule,
                label(standing),
                proof,
                renewed,
                serde_json::to_string(&finding)?,
                key.topic.0
            ],
        )?;
        let is_news =
            earlier.is_none_or(|earlier| (earlier.standing, earlier.proof) != (standing, proof));
        if is_news && self.is_worth_an_alert(&finding)? {
            self.have_changed.set(true);
            self.alerts
                .about_finding(self.db, &finding, self.now.as_secs())?;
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
        let is_long_ago =
            |first_seen: u64| self.now.as_secs().saturating_sub(first_seen) > FLOOD.as_secs();
        let past_the_cap = self.db.row(&sql, class, |row| row.get(0))?;
        Ok(past_the_cap.is_none_or(|first_seen| {
            finding.standing == Standing::Warning && is_long_ago(first_seen)
        }))
    }
}

/// Reading and acknowledging findings.
impl Findings<'_> {
    fn finding(&self, id: &str) -> Result<Option<Finding>> {
        let body: Option<String> =
            self.db
                .row("SELECT body FROM findings WHERE id = ?", [id], |row| {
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
    pub fn list(&self) -> Result<(Vec<Finding>, u64)> {
        let classes = "SELECT rule, standing, proof, count(*) FROM findings GROUP BY 1, 2, 3";
        let (mut listed, mut total) = (Vec::<(i64, String)>::new(), 0);
        for class in self.db.rows(classes, [], |row| {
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
                self.db
                    .rows(&sql, params![rule, standing, proof, limit], |row| {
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

    pub fn acknowledge(&self, id: &str, reason: &str) -> Result<()> {
        let Some(mut finding) = self.finding(id)? else {
            bail!("there is no finding {id:?}")
        };
        check_acknowledgeable(&finding)?;
        finding.standing = Standing::Acknowledged;
        finding.acknowledgement = Some(Acknowledgement {
            time: self.now.as_secs(),
            reason: reason.into(),
            of_warning: false,
        });
        let body = serde_json::to_string(&finding)?;
        self.db.execute(
            "UPDATE findings SET standing = ?, body = ? WHERE id = ?",
            [label(finding.standing), &body, id],
        )?;
        self.have_changed.set(true);
        Ok(())
    }
}

pub fn check_acknowledgeable(finding: &Finding) -> Result<()> {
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
