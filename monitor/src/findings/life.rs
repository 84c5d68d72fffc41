//! A finding's life as the rules see it: raised as a warning or a conflict, seen again, and ended.
//!
//! A warning leaves the statement when its cause is over. A conflict stays, with the time of that end, until the operator
//! acknowledges it; then it is history. Should its cause come back after that, it is a new finding.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::documents::statement::{Finding, Standing};
use onlooker_host::alert::Severity;

use super::alerts::Alerts;
use super::fault::{AVAILABILITY, CONSISTENCY, Fault, Key, Topic};
use super::sql::{self, Row};
use super::windows::{WatchTime, WindowClock};
use crate::store::Db;

/// Of each rule and standing, this many findings are listed. The store keeps them all.
pub const MAX_LISTED: u64 = 100;
/// Within this time, no more warnings of a rule are alerted than are listed.
const FLOOD_S: u64 = 3600;

pub struct Findings<'a> {
    pub(super) db: Db<'a>,
    pub(super) alerts: &'a Alerts,
    pub(super) clock: &'a WindowClock,
    since_epoch: Duration,
    pub(super) have_changed: Cell<bool>,
}

/// How long a fault's cause lasts.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// It is one event.
    Once,
    /// For as long as each poll raises it again.
    WhileSeen,
    /// The same for a set of items. An acknowledgement covers those that were overdue, and later ones are a new finding.
    WhileAnySeen,
    /// Until its rule says that it is over.
    UntilEnded,
}

impl<'a> Findings<'a> {
    pub fn new(
        db: Db<'a>,
        alerts: &'a Alerts,
        clock: &'a WindowClock,
        since_epoch: Duration,
    ) -> Self {
        Self {
            db,
            alerts,
            clock,
            since_epoch,
            have_changed: Cell::new(false),
        }
    }

    /// Whether there is something to publish or to alert.
    pub fn have_changed(&self) -> bool {
        self.have_changed.get()
    }

    pub(super) fn now(&self) -> u64 {
        self.since_epoch.as_secs()
    }

    pub fn watch_time(&self) -> WatchTime {
        self.clock.at(self.since_epoch)
    }

    /// Tells the operator of something that is no finding, and so is not published. Each `id` is sent once.
    pub fn alert(&self, id: String, severity: Severity, kind: &str, summary: String) -> Result<()> {
        self.have_changed.set(true);
        self.alerts
            .raise(self.db, id, severity, kind, summary, self.now())
    }
}

/// Raising findings. Each may be called again for the same fault.
impl Findings<'_> {
    /// A conflict that can never be acknowledged.
    pub fn proof(&self, fault: Fault) -> Result<()> {
        self.raise(
            &fault,
            Finding {
                proof: true,
                ..self.as_conflict(&fault)
            },
            Cause::Once,
        )
    }

    /// A conflict about one event that proves no misbehaviour.
    pub fn conflict(&self, fault: Fault) -> Result<()> {
        self.raise(&fault, self.as_conflict(&fault), Cause::Once)
    }

    /// A conflict whose cause is over at the first [`end_unseen`](Self::end_unseen) of a poll that did not raise it.
    pub fn conflict_while_seen(&self, fault: Fault) -> Result<()> {
        self.raise(&fault, self.as_conflict(&fault), Cause::WhileSeen)
    }

    /// A conflict about something that was served and is not. It lasts until it is [`recovered`](Self::recovered).
    pub fn loss(&self, fault: Fault) -> Result<()> {
        self.raise(&fault, self.as_conflict(&fault), Cause::UntilEnded)
    }

    /// A conflict about something that was passed unverified. It cannot be acknowledged until it is
    /// [`repaired`](Self::repaired).
    pub fn unverified(&self, fault: Fault) -> Result<()> {
        self.raise(
            &fault,
            Finding {
                needs_repair: true,
                ..self.as_conflict(&fault)
            },
            Cause::UntilEnded,
        )
    }

    /// A warning about one event. It stays until it is acknowledged.
    pub fn lasting_warning(&self, fault: Fault) -> Result<()> {
        self.raise(
            &fault,
            Finding {
                lasting: true,
                ..fault.finding(Standing::Warning, self.now(), None)
            },
            Cause::Once,
        )
    }

    /// A warning that ends at the first [`end_unseen`](Self::end_unseen) of a poll that did not raise it.
    pub fn warning(&self, fault: Fault, conflict_at: Option<u64>) -> Result<()> {
        self.raise(
            &fault,
            fault.finding(Standing::Warning, self.now(), conflict_at),
            Cause::WhileSeen,
        )
    }

    /// A problem on our word: a warning at first, and a conflict if a poll still sees it after `window`.
    pub fn lapse(&self, fault: Fault, window: Duration) -> Result<()> {
        let since = self.since(&fault.key)?;
        self.lapse_since(fault, since, window)
    }

    pub fn lapse_since(&self, fault: Fault, since: WatchTime, window: Duration) -> Result<()> {
        self.raise_lapse(&fault, since, window, Cause::WhileSeen)
            .map(drop)
    }

    /// One lapse for all the items that no conflict stands for yet, the oldest of which has been a problem `since`.
    /// Says whether a conflict now stands for those that are overdue.
    pub fn lapse_of_many(&self, fault: Fault, since: WatchTime, window: Duration) -> Result<bool> {
        self.raise_lapse(&fault, since, window, Cause::WhileAnySeen)
    }

    /// When the problem `key` was first seen. Its clock starts now if it is new.
    pub fn since(&self, key: &Key) -> Result<WatchTime> {
        sql::run_clock(self.db, key, self.watch_time(), self.clock.poll)
    }

    /// The causes of this topic's conflicts go on, though they are not raised again.
    pub fn still_seen(&self, topic: Topic) -> Result<()> {
        sql::mark_conflicts_seen(self.db, topic, self.clock.poll)
    }

    fn as_conflict(&self, fault: &Fault) -> Finding {
        fault.finding(Standing::Conflict, self.now(), Some(self.now()))
    }

    fn raise_lapse(
        &self,
        fault: &Fault,
        since: WatchTime,
        window: Duration,
        cause: Cause,
    ) -> Result<bool> {
        // A log that has forked need not keep up the history that we follow. It would be the same cause again.
        if self.has_proved_fork()? {
            return Ok(false);
        }
        let is_conflict = self.clock.has_outlasted(since, window);
        let finding = match is_conflict {
            true => self.as_conflict(fault),
            false => fault.finding(
                Standing::Warning,
                self.now(),
                Some(self.clock.deadline(since, window)),
            ),
        };
        self.raise(fault, finding, cause).map(|()| is_conflict)
    }

    fn raise(&self, fault: &Fault, mut new: Finding, cause: Cause) -> Result<()> {
        let (id, earlier) = self.current(fault, new.standing, cause)?;
        new.id = id;
        new.ended_at = (cause == Cause::Once && !new.proof).then(|| self.now());
        let seen_in =
            matches!(cause, Cause::WhileSeen | Cause::WhileAnySeen).then_some(self.clock.poll);
        let mut row = Row::new(new, seen_in);
        let Some(earlier) = earlier else {
            return self.announce(row, &fault.key);
        };
        row.finding.first_seen = earlier.finding.first_seen;
        row.was_alerted = earlier.was_alerted;

        if !replaces(&row.finding, &earlier.finding) {
            return self.confirm(earlier, &row, &fault.key);
        }
        if (earlier.finding.standing, earlier.finding.proof)
            != (row.finding.standing, row.finding.proof)
        {
            return self.announce(row, &fault.key);
        }
        self.have_changed
            .set(self.have_changed() || row.finding.standing != Standing::Warning);
        sql::put(self.db, &row, Some(&fault.key))
    }

    /// The id under which `fault` is reported now, and its row if it has one.
    fn current(
        &self,
        fault: &Fault,
        standing: Standing,
        cause: Cause,
    ) -> Result<(String, Option<Row>)> {
        let is_settled = |finding: &Finding| match &finding.acknowledgement {
            None => false,
            Some(_) if cause == Cause::Once => false,
            Some(_) if finding.ended_at.is_some() => true,
            Some(acknowledgement) if acknowledgement.of_warning => standing == Standing::Conflict,
            Some(_) => cause == Cause::WhileAnySeen,
        };
        let mut spell = 0;
        loop {
            let id = fault.id_of_spell(spell);
            match sql::find(self.db, &id)?.filter(|row| !row.is_withdrawn) {
                Some(row) if is_settled(&row.finding) => spell += 1,
                row => return Ok((id, row)),
            }
        }
    }

    /// A finding that stays as it is has been raised again, as `raised`.
    fn confirm(&self, mut row: Row, raised: &Row, key: &Key) -> Result<()> {
        let is_passing_warning =
            raised.finding.standing == Standing::Warning && !raised.finding.lasting;
        // A conflict whose cause was over goes on only once the problem has outlasted its window again.
        if row.finding.proof || is_passing_warning && row.finding.ended_at.is_some() {
            return Ok(());
        }
        let before = (row.finding.ended_at, row.finding.needs_repair);
        row.finding.ended_at = raised
            .finding
            .ended_at
            .map(|now| row.finding.ended_at.unwrap_or(now));
        row.finding.needs_repair |= raised.finding.needs_repair;
        row.seen_in = raised.seen_in;
        self.have_changed
            .set(self.have_changed() || before != (row.finding.ended_at, row.finding.needs_repair));
        sql::put(self.db, &row, Some(key))
    }

    /// Stores a finding that is new or weighs more than it did, and alerts it.
    fn announce(&self, mut row: Row, key: &Key) -> Result<()> {
        row.was_alerted = true;
        sql::put(self.db, &row, Some(key))?;
        // A conflict is alerted if it is listed. Warnings pile up over the years, so they are held back only in a flood.
        let is_long_ago = |first_seen: u64| self.now().saturating_sub(first_seen) > FLOOD_S;
        let past_the_cap = sql::first_seen_before_newest(self.db, &row.finding, MAX_LISTED)?;
        if past_the_cap.is_some_and(|first_seen| {
            row.finding.standing != Standing::Warning || !is_long_ago(first_seen)
        }) {
            return sql::put(
                self.db,
                &Row {
                    was_alerted: false,
                    ..row
                },
                None,
            );
        }
        self.have_changed.set(true);
        self.alerts
            .about_finding(self.db, &row.finding, self.clock.poll, self.now())
    }
}

/// Whether `new` takes the place of `earlier`. Only proof outranks a conflict or its acknowledgement, and only fuller
/// evidence outranks proof.
pub(super) fn replaces(new: &Finding, earlier: &Finding) -> bool {
    let weight = |finding: &Finding| {
        (
            finding.proof,
            finding.fork.is_some(),
            finding.parting.is_some(),
        )
    };
    let is_passing_warning = earlier.standing == Standing::Warning && !earlier.lasting;
    is_passing_warning || weight(new) > weight(earlier)
}

/// Ending findings.
impl Findings<'_> {
    /// Ends the causes and clocks of `topic` that this poll did not see again.
    /// Call it only when the poll has looked everywhere that they could be.
    pub fn end_unseen(&self, topic: Topic) -> Result<()> {
        self.end_unseen_of(Some(topic))
    }

    /// The same for every topic, after a poll that has read everything.
    pub fn end_all_unseen(&self) -> Result<()> {
        self.end_unseen_of(None)
    }

    /// Ends each loss of `topic` whose key goes on with `start`.
    pub fn recovered(&self, topic: Topic, start: &str) -> Result<()> {
        sql::going_on_under(self.db, &topic.key(start))?
            .into_iter()
            .try_for_each(|row| self.end(row))
    }

    /// All that `rule` had passed [`unverified`](Self::unverified) has now been verified.
    pub fn repaired(&self, rule: &str) -> Result<()> {
        let rows = sql::going_on_of(self.db, rule)?;
        rows.into_iter()
            .filter(|row| row.finding.needs_repair)
            .try_for_each(|row| self.end(row))
    }

    fn end_unseen_of(&self, topic: Option<Topic>) -> Result<()> {
        sql::stop_unseen_clocks(self.db, topic, self.clock.poll)?;
        sql::unseen(self.db, topic, self.clock.poll)?
            .into_iter()
            .try_for_each(|row| self.end(row))
    }

    pub(super) fn end(&self, mut row: Row) -> Result<()> {
        let sequel = match row.finding.standing {
            Standing::Warning => "is over",
            Standing::Conflict => "has lost its cause, and fails bundles until it is acknowledged",
            Standing::Acknowledged => "is now history",
        };
        self.tell_of_end(&row, sequel)?;
        if row.finding.standing == Standing::Warning {
            return sql::delete(self.db, &row.finding.id);
        }
        row.finding.ended_at = Some(self.now());
        sql::put(
            self.db,
            &Row {
                seen_in: None,
                ..row
            },
            None,
        )
    }

    pub(super) fn tell_of_end(
        &self,
        Row {
            finding,
            was_alerted,
            ..
        }: &Row,
        sequel: &str,
    ) -> Result<()> {
        self.have_changed.set(true);
        if !was_alerted {
            return Ok(());
        }
        let Finding {
            id, rule, detail, ..
        } = finding;
        let summary = format!("finding {id} {sequel}: {detail}");
        self.alert(
            format!("{id}-{}-end", self.clock.poll),
            Severity::Info,
            rule,
            summary,
        )
    }
}

/// Asking about findings.
impl Findings<'_> {
    /// Those that the statement lists, oldest first, and the count of the rest.
    pub fn list(&self) -> Result<(Vec<Finding>, u64)> {
        sql::list(self.db, MAX_LISTED)
    }

    /// Listed or not.
    pub fn count_conflicts(&self) -> Result<u64> {
        sql::count(self.db, Standing::Conflict)
    }

    /// The finding about a fault that is one event.
    pub fn find(&self, fault: &Fault) -> Result<Option<Finding>> {
        Ok(sql::find(self.db, &fault.id())?
            .filter(|row| !row.is_withdrawn)
            .map(|row| row.finding))
    }

    /// Whether the operator has accepted, as a conflict, the spell of this problem that is going on.
    pub fn is_acknowledged(&self, fault: &Fault) -> Result<bool> {
        let (_, row) = self.current(fault, Standing::Conflict, Cause::WhileSeen)?;
        Ok(row.is_some_and(|row| row.finding.standing == Standing::Acknowledged))
    }

    pub fn has_proved_fork(&self) -> Result<bool> {
        sql::has_conflict(self.db, CONSISTENCY, true)
    }

    /// Whether this rule has a conflict that is no proof and is not acknowledged.
    pub fn has_any_conflict(&self, rule: &str) -> Result<bool> {
        sql::has_conflict(self.db, rule, false)
    }

    pub fn has_conflict(&self, rule: &str, topic: Topic) -> Result<bool> {
        sql::has_conflict_of_topic(self.db, rule, topic)
    }

    /// Whether there is any but warnings that pass.
    pub fn has_any_that_stays(&self) -> Result<bool> {
        sql::has_any_that_stays(self.db)
    }

    /// Whether the operator has been alerted to a reason why polls cannot finish.
    pub fn explain_a_stall(&self) -> Result<bool> {
        Ok(self.has_proved_fork()? || !sql::going_on_of(self.db, AVAILABILITY)?.is_empty())
    }
}
