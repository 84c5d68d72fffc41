//! A statement's findings, in the words of a verdict.

use onlooker_tlog::Checkpoint;

use super::opinions::CHECK;
use crate::documents::report::utc;
use crate::documents::statement::{Finding, Parting, Standing, Statement};
use crate::trust::MonitorPin;
use crate::verify::verdict::{Check, Problems, Status};

/// How many findings of one kind get a note each. A log gathers them for years.
pub(super) const NOTED: usize = 5;

pub(super) fn describe(finding: &Finding) -> String {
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

/// The lines for all that is neither a conflict nor history.
pub(super) fn warnings(pin: &MonitorPin, statement: &Statement) -> Vec<Check> {
    let name = pin.vkey.name();
    let mut lines = Vec::new();
    for (standing, what) in [
        (Standing::Warning, "warning(s)"),
        (Standing::Acknowledged, "acknowledged conflict(s)"),
    ] {
        let current = statement
            .findings_that_are(standing)
            .filter(|finding| !finding.is_history());
        let findings: Problems = current.map(describe).collect();
        if !findings.is_empty() {
            let detail = format!(
                "{name} ({}) has {} {what} for {}",
                pin.class,
                findings.len(),
                statement.origin
            );
            lines.push(Check::warn(CHECK, detail).listing(findings, Status::Warn));
        }
    }
    if statement.findings_omitted > 0 {
        let detail = format!("{name} has {} more finding(s)", statement.findings_omitted);
        lines.push(Check::warn(CHECK, detail));
    }
    lines
}

/// The notes for findings that were acknowledged and whose causes are over, the latest first.
pub(super) fn history(pin: &MonitorPin, statement: &Statement) -> Vec<String> {
    let name = pin.vkey.name();
    let mut over = statement
        .findings
        .iter()
        .rev()
        .filter(|finding| finding.is_history());
    let noted = over.by_ref().take(NOTED);
    let mut notes: Vec<_> = noted
        .map(|finding| format!("{name} had a finding that is over: {}", describe(finding)))
        .collect();
    let earlier = over.count();
    notes.extend((earlier > 0).then(|| {
        format!("the statement of {name} has {earlier} earlier finding(s) that are over")
    }));
    notes
}

/// Where a checkpoint of the tree that forked lies. `is_followed` says whether it was proved to be a prefix of the
/// history that the monitor follows; a small checkpoint could otherwise be of a third.
pub(super) fn place(checkpoint: &Checkpoint, is_followed: bool, parting: &Parting) -> String {
    let size = checkpoint.size;
    match (is_followed, size <= parting.agreed, parting.exact) {
        (true, true, _) => format!(
            "this evidence, at tree size {size}, lies before that point, so both histories hold it"
        ),
        (true, false, true) => format!(
            "this evidence, at tree size {size}, lies past that point, in the history that the monitor follows"
        ),
        (true, false, false) => format!(
            "this evidence, at tree size {size}, may lie past the point where they part, and is in the history that the monitor follows"
        ),
        (false, ..) => format!(
            "this evidence, at tree size {size}, is not proved to be in the history that the monitor follows, or to lie before that point"
        ),
    }
}

/// Where the two histories of a fork part.
pub(super) fn describe_parting(finding: &Finding, parting: &Parting) -> String {
    let Parting {
        origin,
        agreed,
        exact,
        ..
    } = parting;
    let point = if *exact {
        format!("part at entry {agreed}")
    } else {
        format!("agree on at least their first {agreed} entries")
    };
    format!(
        "the two histories of {origin:.255} (finding {:.64}) {point}",
        finding.id
    )
}
