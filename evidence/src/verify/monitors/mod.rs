//! What a monitor's signed word means for a checkpoint that an auditor holds.
//!
//! A clean report of a larger tree says nothing about that checkpoint, which may be of another history. A monitor
//! counts only with proof that the checkpoint is a prefix of the tree that it checked.

mod comparison;

use onlooker_tlog::Checkpoint;

pub(crate) use self::comparison::Comparison;
pub use self::comparison::ReadTile;
use self::comparison::{Relation, behind, compare, relate};
use crate::documents::envelope::OpenError;
use crate::documents::report::{Report, utc};
use crate::documents::statement::{Finding, Standing, Statement};
use crate::trust::{Class, MonitorPin};
use crate::verify::assurance::Assurance;
use crate::verify::contents::Contents;
use crate::verify::verdict::{Check, Integrity, Problems, Status, Verdict};

const CHECK: &str = "monitor";

/// What the auditor holds. The log's signatures on it have been verified.
#[derive(Debug, Clone)]
pub struct Subject {
    pub checkpoint: Checkpoint,
    /// A run-set's registry checkpoints.
    pub registries: Vec<Checkpoint>,
    /// The kind of monitor whose rules cover this evidence, if it must be a certain one.
    pub kind: Option<&'static str>,
    /// The first entry that the monitor must have read.
    pub first_entry: u64,
}

/// Evidence that has been checked in all but what monitors say of it.
#[derive(Debug, Clone, Default)]
pub struct Examined {
    pub verdict: Verdict,
    /// `None` if no checkpoint verified, so that there is nothing to ask about.
    pub subject: Option<Subject>,
    /// What monitors are asked about, if that is not a checkpoint.
    pub subject_name: Option<&'static str>,
    /// Where the monitors' lines go in the verdict.
    pub monitor_line: usize,
    pub assurance: Option<Assurance>,
    /// The runs that the evidence holds.
    pub contents: Contents,
}

impl From<Verdict> for Examined {
    fn from(verdict: Verdict) -> Self {
        Self {
            verdict,
            ..Self::default()
        }
    }
}

impl Examined {
    pub fn conclude(mut self, opinions: &Opinions) -> Verdict {
        opinions.enter(
            &mut self.verdict,
            self.monitor_line,
            self.subject_name.unwrap_or("the checkpoint"),
        );
        Verdict {
            assurance: self.assurance.map(|assurance| assurance.describe(opinions)),
            ..self.verdict
        }
    }
}

/// A monitor that proved the subject.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Voucher {
    pub name: String,
    pub class: Class,
    pub time: u64,
    /// Whether it checked the entries too, and not the hashes alone.
    pub read_entries: bool,
}

/// What all the monitors that were asked have said.
#[derive(Debug, Clone, Default)]
pub struct Opinions {
    pub checks: Vec<Check>,
    vouchers: Vec<Voucher>,
    /// Whether the verdict must be withheld unless one of them proves the subject.
    pub proof_required: bool,
}

/// Opens a document under the first pinned monitor key that signed it.
pub fn open_pinned<T>(
    pins: &[MonitorPin],
    open: impl Fn(&onlooker_tlog::VerifierKey) -> Result<T, OpenError>,
) -> Result<(&MonitorPin, T), OpenError> {
    let mut attempts = pins
        .iter()
        .map(|pin| open(&pin.vkey).map(|opened| (pin, opened)));
    attempts
        .find(|attempt| !matches!(attempt, Err(OpenError::Signature)))
        .unwrap_or(Err(OpenError::Signature))
}

fn describe(finding: &Finding) -> String {
    let Finding {
        id,
        rule,
        detail,
        first_seen,
        ..
    } = finding;
    let sequel = match (
        &finding.acknowledgement,
        finding.standing,
        finding.conflict_at,
    ) {
        (Some(acknowledgement), ..) => format!("; acknowledged: {:.300}", acknowledgement.reason),
        (None, Standing::Warning, Some(time)) => format!("; a conflict from {}", utc(time)),
        _ if finding.fork.is_some() => {
            "; `onlooker check-fork` confirms it from the statement".into()
        }
        _ => String::new(),
    };
    format!(
        "{rule:.100}: {detail:.300} (finding {id:.64}, first seen {}{sequel})",
        utc(*first_seen)
    )
}

/// One document's judgement, before it becomes lines.
struct Reading<'a> {
    pin: &'a MonitorPin,
    origin: &'a str,
    conflicts: Problems,
    comparison: Comparison,
    /// The time of the check, if that is recent enough, or why it is not.
    fresh: Result<u64, String>,
    /// Why the entries do not count as checked.
    hashes_only: Option<String>,
    remark: &'static str,
}

impl Opinions {
    /// A source that could not be read, or that holds nothing of a pinned monitor.
    pub fn ignore(&mut self, source: impl std::fmt::Display, why: impl std::fmt::Display) {
        self.checks
            .push(Check::warn(CHECK, format!("{source}: {why} (ignored)")));
    }

    pub fn judge_report(&mut self, subject: &Subject, pin: &MonitorPin, report: &Report, now: u64) {
        let checkpoint = &subject.checkpoint;
        if report.origin != checkpoint.origin {
            return self.ignore(
                pin.vkey.name(),
                format!(
                    "a report for '{:.200}', not {}",
                    report.origin, checkpoint.origin
                ),
            );
        }
        let relation = match report.checked_size {
            size if size == checkpoint.size => compare(report.checked_root, checkpoint),
            size if size < checkpoint.size => behind(size, checkpoint),
            size => Relation::Unproved(format!(
                "checked to size {size}, and a report alone cannot prove that the checkpoint of size {0} is a prefix \
                 of that tree; give --monitors the monitor's URL or folder, or its report.json?size={0}",
                checkpoint.size
            )),
        };
        let conflicts = report.conflicts.iter().map(|conflict| {
            let hint = if conflict.fork().is_some() {
                " (`onlooker check-fork` confirms it from the report)"
            } else {
                ""
            };
            format!("{:.100}: {:.300}{hint}", conflict.rule, conflict.detail)
        });
        let mut comparison = Comparison::of_trees(
            &report.origin,
            report.checked_size,
            [(checkpoint, relation)],
        );
        if !subject.registries.is_empty() && report.has_statement() {
            let advice = "give --monitors a URL or folder that has the monitor's statement.json";
            comparison.cannot_prove(format!(
                "a report cannot prove the run-set's registry; {advice}"
            ));
        }
        let stale = || format!("the report of '{}' is not fresh", utc(report.time));
        self.conclude(Reading {
            pin,
            conflicts: conflicts.collect(),
            origin: &report.origin,
            comparison,
            fresh: pin
                .is_fresh(report.time, now)
                .then_some(report.time)
                .ok_or_else(stale),
            hashes_only: None,
            remark: if subject.registries.is_empty() {
                ""
            } else {
                "; a report does not hold the registry's notes"
            },
        });
    }

    pub fn judge_statement(
        &mut self,
        subject: &Subject,
        pin: &MonitorPin,
        statement: &Statement,
        now: u64,
        read_tile: &mut ReadTile<'_>,
    ) {
        let (name, origin) = (pin.vkey.name(), &subject.checkpoint.origin);
        if statement.origin != *origin {
            return self.ignore(
                name,
                format!("a statement for '{:.200}', not {origin}", statement.origin),
            );
        }
        // A registry that the monitor was never shown could leave out any run, so it is not taken on trust.
        let relations = [&subject.checkpoint]
            .into_iter()
            .chain(&subject.registries)
            .map(|checkpoint| {
                let unseen = || Relation::Unproved("it has not checked this tree".into());
                (
                    checkpoint,
                    statement
                        .tree(&checkpoint.origin)
                        .map_or_else(unseen, |tree| relate(checkpoint, tree, read_tile)),
                )
            });
        let (from, size) = statement
            .tree(origin)
            .map_or((0, 0), |tree| (tree.from, tree.size));
        let hashes_only = if !statement.records_checked {
            Some("it runs without records".into())
        } else if subject.kind.is_some_and(|kind| kind != statement.kind) {
            Some(format!(
                "it applies the rules of the kind {:.32}",
                statement.kind
            ))
        } else {
            (from > subject.first_entry).then(|| format!("it read entries from {from} on"))
        };
        self.weigh(
            pin,
            statement,
            now,
            Comparison::of_trees(origin, size, relations),
            hashes_only,
        );
    }

    /// Adds a statement's findings, and what `comparison` makes of it.
    pub(crate) fn weigh(
        &mut self,
        pin: &MonitorPin,
        statement: &Statement,
        now: u64,
        comparison: Comparison,
        hashes_only: Option<String>,
    ) {
        let (name, origin) = (pin.vkey.name(), &statement.origin);
        let fresh = match statement.checked_at {
            checked_at if statement.is_final() => Ok(checked_at.unwrap_or(statement.time)),
            Some(time) if pin.is_fresh(time, now) => Ok(time),
            Some(time) => Err(format!(
                "its last finished poll, of '{}', is not fresh",
                utc(time)
            )),
            None => Err("it has never finished a poll".into()),
        };
        self.conclude(Reading {
            pin,
            conflicts: statement
                .findings_that_are(Standing::Conflict)
                .map(describe)
                .collect(),
            origin,
            comparison,
            fresh,
            hashes_only,
            remark: if statement.is_final() {
                "; its final statement, of a closed log"
            } else {
                ""
            },
        });
        for (standing, what) in [
            (Standing::Warning, "warning(s)"),
            (Standing::Acknowledged, "acknowledged conflict(s)"),
        ] {
            let findings: Problems = statement
                .findings_that_are(standing)
                .map(describe)
                .collect();
            if !findings.is_empty() {
                let detail = format!(
                    "{name} ({}) has {} {what} for {origin}",
                    pin.class,
                    findings.len()
                );
                self.checks
                    .push(Check::warn(CHECK, detail).listing(findings, Status::Warn));
            }
        }
        if statement.findings_omitted > 0 {
            self.checks.push(Check::warn(
                CHECK,
                format!("{name} has {} more finding(s)", statement.findings_omitted),
            ));
        }
    }

    /// Conflicts and other roots count at any age and from any class. Only a fresh proof vouches.
    fn conclude(&mut self, reading: Reading<'_>) {
        let Reading {
            pin,
            origin,
            mut conflicts,
            comparison,
            fresh,
            hashes_only,
            remark,
        } = reading;
        let (name, class) = (pin.vkey.name(), pin.class);
        let Comparison {
            contradictions,
            unproved,
            extent,
        } = comparison;
        conflicts.extend(contradictions);
        if !conflicts.is_empty() {
            let detail = format!("{name} ({class}) reports conflicts for {origin}");
            return self
                .checks
                .push(Check::fail(CHECK, detail).listing(conflicts, Status::Fail));
        }
        let time = match (fresh, unproved) {
            (Err(why), _) | (_, Some(why)) => return self.ignore(name, why),
            (Ok(time), None) => time,
        };
        let limit = hashes_only
            .as_ref()
            .map(|why| format!("; {why}, which earns no +monitored"))
            .unwrap_or_default();
        let checked = format!(
            "{name} ({class}) checked {origin} {extent} at {}",
            utc(time)
        );
        self.checks.push(Check::pass(
            CHECK,
            format!("{checked}: no conflicts{remark}{limit}"),
        ));
        self.vouchers.push(Voucher {
            name: name.into(),
            class,
            time,
            read_entries: hashes_only.is_none(),
        });
    }

    pub fn has_conflict(&self) -> bool {
        self.checks.iter().any(|check| check.status == Status::Fail)
    }

    fn has_proof(&self) -> bool {
        !self.vouchers.is_empty()
    }

    pub fn merge(&mut self, other: Self) {
        self.checks.extend(other.checks);
        self.vouchers.extend(other.vouchers);
    }

    /// The monitors that checked the entries of this very history. None count once any of them objects.
    pub fn monitored_by(&self) -> impl Iterator<Item = &Voucher> {
        let objection = self.has_conflict();
        self.vouchers
            .iter()
            .filter(move |voucher| voucher.read_entries && !objection)
    }

    /// Puts the lines into `verdict` before its line number `at`, and withholds `VERIFIED` if proof is lacking.
    fn enter(&self, verdict: &mut Verdict, at: usize, subject: &str) {
        let mut checks = self.checks.clone();
        // Otherwise the evidence itself is at fault, and advice on monitors would mislead.
        let was_examined = matches!(
            verdict.integrity,
            Integrity::Verified(_) | Integrity::Unverifiable(_)
        );
        if self.proof_required && was_examined && !self.has_proof() && !self.has_conflict() {
            let advice = [
                "if a monitor is behind or stale, run this again after its next poll; if it stays behind, the log may \
                 be showing it another history, so hand its operator this evidence",
                "if none could be read, check the address, and that `monitors` in the trust config pins its monitor.vkey",
            ];
            let lack = format!("no pinned monitor proves {subject}");
            let line = Check::warn(CHECK, &lack);
            checks.push(line.listing(advice.into_iter().collect(), Status::Warn));
            verdict.make_unverifiable(&lack);
        }
        let at = at.min(verdict.checks.len());
        verdict.checks.splice(at..at, checks);
    }
}
