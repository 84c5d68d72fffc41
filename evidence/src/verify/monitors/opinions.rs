//! Gathering what monitors say of one piece of evidence, and entering it in the verdict.

use std::fmt::Display;

use super::advice::{Access, Obstacle};
use crate::verify::assurance::Voucher;
use crate::verify::verdict::{Check, Integrity, Status, Verdict};

pub(super) const CHECK: &str = "monitor";

/// What all the monitors that were asked have said.
#[derive(Debug, Clone, Default)]
pub struct Opinions {
    /// The `monitor` lines.
    pub checks: Vec<Check>,
    /// Whether the verdict must be withheld unless one of them proves the subject.
    pub proof_required: bool,
    /// For a run-set, the most leaves that a monitor has seen in a registry that extends the run-set's.
    pub registry_size: Option<u64>,
    /// The names of the tenants' monitors that prove the subject.
    pub tenant_monitors: Vec<String>,
    pub(super) notes: Vec<String>,
    pub(super) vouchers: Vec<Voucher>,
    /// How the monitor that is being asked was reached.
    pub(super) access: Access,
    obstacles: Vec<(Obstacle, Access)>,
}

impl Opinions {
    /// Sets aside a document of a pinned monitor that is about another log.
    pub fn ignore(&mut self, source: impl Display, why: impl Display) {
        self.set_aside(Obstacle::OtherLog, source, why);
    }

    pub(super) fn set_aside(
        &mut self,
        obstacle: Obstacle,
        source: impl Display,
        why: impl Display,
    ) {
        self.checks
            .push(Check::warn(CHECK, format!("{source}: {why} (ignored)")));
        if !self.obstacles.contains(&(obstacle, self.access)) {
            self.obstacles.push((obstacle, self.access));
        }
    }

    /// Whether a monitor holds a conflict against the log, or saw another history than the evidence shows.
    pub fn has_conflict(&self) -> bool {
        self.checks.iter().any(Check::is_failure)
    }

    /// Whether a monitor has yet to read as far as the evidence, so that asking again later may give another verdict.
    pub fn is_worth_waiting(&self) -> bool {
        let may_catch_up = |&(obstacle, access): &(Obstacle, Access)| {
            obstacle == Obstacle::Behind && access != Access::Saved
        };
        !self.has_conflict() && self.obstacles.iter().any(may_catch_up)
    }

    /// The monitors that checked the entries of this very history. None count once any of them objects.
    pub fn monitored_by(&self) -> impl Iterator<Item = &Voucher> {
        let objection = self.has_conflict();
        self.vouchers
            .iter()
            .filter(move |voucher| voucher.read_entries && !objection)
    }

    /// The log's own operator is the party that would withhold a record, so its monitor does not count.
    pub(super) fn that_read_every_record(&self) -> Option<&Voucher> {
        self.monitored_by()
            .find(|voucher| voucher.checked_keys && voucher.class.is_independent())
    }

    /// Puts the lines into `verdict` before its line number `at`, and withholds `VERIFIED` if proof is lacking.
    pub(super) fn enter(&self, verdict: &mut Verdict, at: usize, subject: &str) {
        let mut checks = self.checks.clone();
        // If the evidence itself is at fault, advice on monitors would mislead.
        let could_pass = matches!(
            verdict.integrity,
            Integrity::Verified(_) | Integrity::Unverifiable(_)
        ) && !verdict.has_failure();
        if self.has_conflict() {
            // A signed checkpoint of another history is bad evidence, however little else of the bundle could be read.
            if matches!(verdict.integrity, Integrity::Refused(_)) {
                verdict.integrity = Integrity::Unfinished;
            }
        } else if self.proof_required && could_pass && self.vouchers.is_empty() {
            let advice = self
                .obstacles
                .iter()
                .map(|(obstacle, access)| obstacle.advice(*access));
            let lack = format!("no pinned monitor proves {subject}");
            checks.push(Check::warn(CHECK, &lack).listing(advice.collect(), Status::Warn));
            verdict.make_unverifiable(&lack);
        }
        let at = at.min(verdict.checks.len());
        verdict.checks.splice(at..at, checks);
        verdict.notes.extend(self.notes.iter().cloned());
    }
}
