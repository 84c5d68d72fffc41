//! A statement's findings, in the words of a verdict.

use super::opinions::CHECK;
use crate::documents::report::utc;
use crate::documents::statement::{Finding, Standing, Statement};
use crate::trust::MonitorPin;
use crate::verify::verdict::{Check, Problems, Status};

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

/// The lines for all that is not a conflict.
pub(super) fn warnings(pin: &MonitorPin, statement: &Statement) -> Vec<Check> {
    let name = pin.vkey.name();
    let mut lines = Vec::new();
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
