//! What one opened report or statement says of the evidence.

use std::collections::HashMap;

use onlooker_tlog::Checkpoint;

use super::advice::Obstacle;
use super::comparison::{Comparison, ReadTile, Relation, Unproved, behind, compare, relate};
use super::opinions::{CHECK, Opinions};
use super::{Subject, findings};
use crate::documents::report::{Report, utc};
use crate::documents::statement::{Standing, Statement, Tree};
use crate::trust::MonitorPin;
use crate::verify::assurance::Voucher;
use crate::verify::verdict::{Check, Problems, Status};

/// One document's judgement, before it becomes lines.
struct Reading<'a> {
    pin: &'a MonitorPin,
    origin: &'a str,
    conflicts: Problems,
    comparison: Comparison,
    /// The time of the check, if that is recent enough.
    fresh: Result<u64, Unproved>,
    /// When the watch ended, if it has.
    retired_at: Option<u64>,
    /// Why the entries do not count as checked.
    hashes_only: Option<String>,
    is_statement: bool,
    remark: &'static str,
}

/// `what` names the thing that has this `time`.
fn freshness(pin: &MonitorPin, time: u64, now: u64, what: &str) -> Result<u64, Unproved> {
    if pin.is_fresh(time, now) {
        return Ok(time);
    }
    Err(Unproved {
        obstacle: if time < now {
            Obstacle::Stale(time)
        } else {
            Obstacle::FromTheFuture
        },
        why: format!("{what} of '{}' is not fresh", utc(time)),
    })
}

/// The origin of the statement's log, then those that it had before.
fn origins(statement: &Statement) -> impl Iterator<Item = &String> {
    [&statement.origin]
        .into_iter()
        .chain(&statement.former_origins)
}

/// The tree that a note under `origin` is of. A registry is named after its log, so a renamed log renames them all.
pub(super) fn find_tree<'a>(statement: &'a Statement, origin: &str) -> Option<&'a Tree> {
    let is_own = |rest: &&str| rest.is_empty() || rest.starts_with("/registry/");
    let under_another_name = || {
        let rest =
            origins(statement).find_map(|log| origin.strip_prefix(log.as_str()).filter(is_own))?;
        origins(statement).find_map(|log| statement.tree(&format!("{log}{rest}")))
    };
    statement.tree(origin).or_else(under_another_name)
}

/// How a checkpoint stands to a statement that lacks its tree.
fn unseen_tree(statement: &Statement) -> Relation {
    if statement.is_of_one_tenant() && statement.trees.len() > 1 {
        let why = "it follows only another tenant's registry";
        Relation::Unproved(Obstacle::OtherTenant, why.into())
    } else {
        Relation::Unproved(Obstacle::Behind, "it has not checked this tree".into())
    }
}

impl Opinions {
    /// Adds what a report, opened under `pin`, says of `subject` at the time `now`.
    pub fn judge_report(&mut self, subject: &Subject, pin: &MonitorPin, report: &Report, now: u64) {
        let checkpoint = &subject.checkpoint;
        if report.origin != checkpoint.origin {
            let why = format!(
                "a report for '{:.200}', not {}",
                report.origin, checkpoint.origin
            );
            return self.ignore(pin.vkey.name(), why);
        }
        let relation = match report.checked_size {
            size if size == checkpoint.size => compare(report.checked_root, checkpoint),
            size if size < checkpoint.size => behind(size, checkpoint),
            size => Relation::Unproved(
                Obstacle::ReportAlone,
                format!(
                    "checked to size {size}, and a report alone cannot prove that the checkpoint of size {0} is a prefix \
                 of that tree; give --monitors the monitor's URL or folder, or its report.json?size={0}",
                    checkpoint.size
                ),
            ),
        };
        let mut comparison = Comparison::to_size(report.checked_size);
        comparison.add(checkpoint, &report.origin, relation);
        if !subject.registries.is_empty() && report.has_statement() {
            let why = "a report cannot prove the run-set's registry; give --monitors a URL or folder that has the \
                       monitor's statement.json";
            comparison.obstruct(Obstacle::ReportAlone, why.into());
        }
        let conflicts = report.conflicts.iter().map(|conflict| {
            let hint = if conflict.fork().is_some() {
                " (`onlooker check-fork` confirms it from the report)"
            } else {
                ""
            };
            format!("{:.100}: {:.300}{hint}", conflict.rule, conflict.detail)
        });
        self.conclude(Reading {
            pin,
            origin: &report.origin,
            conflicts: conflicts.collect(),
            comparison,
            fresh: freshness(pin, report.time, now, "the report"),
            retired_at: None,
            hashes_only: None,
            is_statement: false,
            remark: if subject.registries.is_empty() {
                ""
            } else {
                "; a report does not hold the registry's notes"
            },
        });
    }

    /// Adds what a statement, opened under `pin`, says of `subject` at the time `now`.
    pub fn judge_statement(
        &mut self,
        subject: &Subject,
        pin: &MonitorPin,
        statement: &Statement,
        now: u64,
        read_tile: &mut ReadTile<'_>,
    ) {
        let origin = &subject.checkpoint.origin;
        if !origins(statement).any(|own| own == origin) {
            let why = format!("a statement for '{:.200}', not {origin}", statement.origin);
            return self.ignore(pin.vkey.name(), why);
        }
        let log = find_tree(statement, origin);
        let mut comparison = Comparison::to_size(log.map_or(0, |tree| tree.size));
        // By its tree's origin in the statement, the largest checkpoint of each and whether it is a prefix of that tree.
        let mut compared = HashMap::new();
        for checkpoint in [&subject.checkpoint].into_iter().chain(&subject.registries) {
            let Some(tree) = find_tree(statement, &checkpoint.origin) else {
                // A registry that the monitor was never shown could leave out any run, so it is not taken on trust.
                comparison.add(checkpoint, origin, unseen_tree(statement));
                continue;
            };
            let relation = relate(checkpoint, tree, read_tile);
            let is_prefix = matches!(relation, Relation::Prefix);
            if is_prefix && subject.registries.last() == Some(checkpoint) {
                self.note_later_leaves(pin, checkpoint, tree.size);
            }
            compared.insert(tree.origin.as_str(), (checkpoint, is_prefix));
            comparison.add(checkpoint, origin, relation);
        }
        self.note_partings(statement, &compared);
        let from = log.map_or(0, |tree| tree.from);
        let hashes_only = if statement.is_of_one_tenant() {
            let proved = if subject.registries.is_empty() {
                "the checkpoint"
            } else {
                "the checkpoint and the registry"
            };
            Some(format!(
                "it is a tenant's monitor, which proves {proved} but reads no records"
            ))
        } else if !statement.records_checked {
            Some("it runs without records".into())
        } else if subject.kind.is_some_and(|kind| kind != statement.kind) {
            Some(format!(
                "it applies the rules of the kind {:.32}",
                statement.kind
            ))
        } else {
            (from > subject.first_entry).then(|| format!("it read entries from {from} on"))
        };
        let vouchers_before = self.vouchers.len();
        self.weigh(pin, statement, now, comparison, hashes_only);
        if statement.is_of_one_tenant() && self.vouchers.len() > vouchers_before {
            self.tenant_monitors.push(pin.vkey.name().into());
        }
    }

    /// A fork fails all of a log's evidence. These notes say whether this evidence is from before it.
    fn note_partings(
        &mut self,
        statement: &Statement,
        compared: &HashMap<&str, (&Checkpoint, bool)>,
    ) {
        let findings = statement.findings.iter();
        let mut forks: Vec<_> = findings
            .filter_map(|finding| Some((finding, finding.parting.as_ref()?)))
            .collect();
        forks.sort_by_key(|(_, parting)| parting.agreed);
        for (finding, parting) in forks.into_iter().take(findings::NOTED) {
            let tree = find_tree(statement, &parting.origin);
            let place = match tree.and_then(|tree| compared.get(tree.origin.as_str())) {
                Some(&(checkpoint, is_prefix)) => findings::place(checkpoint, is_prefix, parting),
                None => "this evidence has no checkpoint of that tree".into(),
            };
            self.notes.push(format!(
                "{}; {place}",
                findings::describe_parting(finding, parting)
            ));
        }
    }

    /// A run-set is complete only within its range, which the exporter chose.
    fn note_later_leaves(&mut self, pin: &MonitorPin, range_end: &Checkpoint, seen: u64) {
        self.registry_size = self.registry_size.max(Some(seen));
        self.notes.push(format!(
            "the run-set ends at registry size {}; {} has seen {} more leaves after it, {seen} in all",
            range_end.size,
            pin.vkey.name(),
            seen - range_end.size
        ));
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
        let fresh = match statement.checked_at {
            checked_at if statement.is_final() => Ok(checked_at.unwrap_or(statement.time)),
            Some(time) => freshness(pin, time, now, "its last finished poll"),
            None => Err(Unproved {
                obstacle: Obstacle::Behind,
                why: "it has never finished a poll".into(),
            }),
        };
        let conflicts = statement.findings_that_are(Standing::Conflict);
        self.conclude(Reading {
            pin,
            origin: &statement.origin,
            conflicts: conflicts.map(findings::describe).collect(),
            comparison,
            fresh,
            retired_at: statement.end.as_ref().map(|end| end.time),
            hashes_only,
            is_statement: true,
            remark: if statement.is_final() {
                "; its final statement, of a closed log"
            } else {
                ""
            },
        });
        self.checks.extend(findings::warnings(pin, statement));
        self.notes.extend(findings::history(pin, statement));
    }

    /// Conflicts and other roots count at any age and from any class. Only a fresh proof vouches.
    fn conclude(&mut self, reading: Reading<'_>) {
        let Reading {
            pin,
            origin,
            comparison,
            remark,
            ..
        } = reading;
        let name = pin.vkey.name();
        let class = pin.class;
        // What this very evidence shows comes first, since only the first few problems are listed.
        let mut conflicts: Problems = comparison.contradictions.into_iter().collect();
        conflicts.append(reading.conflicts);
        if !conflicts.is_empty() {
            let detail = format!("{name} ({class}) reports conflicts for {origin}");
            return self
                .checks
                .push(Check::fail(CHECK, detail).listing(conflicts, Status::Fail));
        }
        let time = match (reading.fresh, comparison.unproved) {
            (Ok(time), None) => time,
            (Err(Unproved { obstacle, why }), _) | (_, Some(Unproved { obstacle, why })) => {
                let obstacle = match (obstacle, reading.retired_at) {
                    (Obstacle::Behind | Obstacle::Stale(_), Some(time)) => Obstacle::Retired(time),
                    _ => obstacle,
                };
                return self.set_aside(obstacle, name, why);
            }
        };
        let read_entries = reading.hashes_only.is_none();
        let limit = reading
            .hashes_only
            .map(|why| format!("; {why}, so it does not raise the assurance"));
        self.checks.push(Check::pass(
            CHECK,
            format!(
                "{name} ({class}) checked {origin} {} at {}: no conflicts{remark}{}",
                comparison.extent,
                utc(time),
                limit.unwrap_or_default()
            ),
        ));
        self.vouchers.push(Voucher {
            name: name.into(),
            class,
            time,
            read_entries,
            checked_keys: read_entries && reading.is_statement,
        });
    }
}
