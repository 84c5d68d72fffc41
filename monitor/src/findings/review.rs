//! What changes findings from outside the rules: the operator's acknowledgement, a change of pins or rules, and the
//! monitor's own earlier statements.

use anyhow::{Context, Result, bail};
use onlooker_evidence::documents::statement::{Acknowledgement, Finding, Standing};

use super::fault::Fault;
use super::life::{Findings, replaces};
use super::sql::{self, Row};

pub fn check_acknowledgeable(finding: &Finding) -> Result<()> {
    let Finding { id, rule, .. } = finding;
    if finding.proof {
        bail!("{id} ({rule}) is proof, which can never be acknowledged");
    } else if finding.standing == Standing::Acknowledged {
        bail!("{id} is already acknowledged");
    } else if finding.needs_repair && finding.ended_at.is_none() {
        bail!("{id} ({rule}) can be acknowledged only once the log serves that data intact again");
    }
    Ok(())
}

impl Findings<'_> {
    pub fn acknowledge(&self, id: &str, reason: &str) -> Result<()> {
        let row = sql::find(self.db, id)?.filter(|row| !row.is_withdrawn);
        let mut row = row.with_context(|| format!("there is no finding {id:?}"))?;
        check_acknowledgeable(&row.finding)?;
        let of_warning = row.finding.standing == Standing::Warning;
        row.finding.standing = Standing::Acknowledged;
        row.finding.acknowledgement = Some(Acknowledgement {
            time: self.now(),
            reason: reason.into(),
            of_warning,
        });
        self.have_changed.set(true);
        sql::put(self.db, &row, None)
    }

    /// Puts this rule's findings in question, but for proof. Call it when all that the rule judged will be judged again.
    pub fn reconsider(&self, rule: &str) -> Result<()> {
        sql::put_in_question(self.db, rule)
    }

    /// After a poll that has read everything: withdraws the findings in question that `rules` did not raise again.
    pub fn withdraw_unconfirmed(&self, rules: &[&str]) -> Result<()> {
        for rule in rules {
            sql::in_question(self.db, rule)?
                .into_iter()
                .try_for_each(|row| self.withdraw_row(row))?;
        }
        Ok(())
    }

    /// Takes away a conflict that today's pins would not have given.
    pub fn withdraw(&self, fault: &Fault) -> Result<()> {
        let is_open = |row: &Row| {
            !row.is_withdrawn && !row.finding.proof && row.finding.standing == Standing::Conflict
        };
        sql::find(self.db, &fault.id())?
            .filter(is_open)
            .map_or(Ok(()), |row| self.withdraw_row(row))
    }

    /// A warning ends with its rule. A conflict stays, though nothing looks for its cause any more.
    pub fn end_those_of_other_rules(&self, rules: &[&str]) -> Result<()> {
        for row in sql::open_of_other_rules(self.db, rules)? {
            if row.finding.lasting {
                self.withdraw_row(row)?
            } else {
                self.end(row)?
            }
        }
        Ok(())
    }

    fn withdraw_row(&self, row: Row) -> Result<()> {
        self.tell_of_end(&row, "does not hold under today's pins and rules")?;
        sql::put(
            self.db,
            &Row {
                is_withdrawn: true,
                seen_in: None,
                ..row
            },
            None,
        )
    }

    /// Takes a finding of a statement that this monitor signed, and says whether the store lacked any of it.
    pub fn take_back(&self, signed: &Finding) -> Result<bool> {
        if signed.standing == Standing::Warning && !signed.lasting {
            return Ok(false);
        }
        // It is taken to be over once a poll has read everything without raising it.
        let goes_on = !signed.proof && !signed.lasting && signed.ended_at.is_none();
        let mut taken = Row::new(signed.clone(), goes_on.then_some(0));
        taken.finding.ended_at = signed
            .ended_at
            .or(signed.lasting.then_some(signed.first_seen));
        let row = match sql::find(self.db, &signed.id)? {
            None => taken,
            Some(ours) if ours.is_withdrawn && ours.finding.first_seen == signed.first_seen => {
                return Ok(false);
            }
            // Statements of the first release called a bad signature proof.
            Some(ours) if ours.finding.needs_repair && signed.proof => return Ok(false),
            Some(ours) if ours.is_withdrawn || replaces(signed, &ours.finding) => taken,
            Some(ours)
                if signed.acknowledgement.is_some()
                    && check_acknowledgeable(&ours.finding).is_ok() =>
            {
                Row {
                    finding: Finding {
                        ended_at: ours.finding.ended_at,
                        ..taken.finding
                    },
                    ..ours
                }
            }
            Some(ours)
                if signed.acknowledgement.is_some()
                    && ours.finding.acknowledgement.is_none()
                    && ours.finding.needs_repair =>
            {
                taken
            }
            Some(_) => return Ok(false),
        };
        self.have_changed.set(true);
        sql::put(self.db, &row, None).map(|()| true)
    }
}
