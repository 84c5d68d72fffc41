//! The verdict as a headline and a sentence, and the trouble that a verdict on the log does not cover.

use onlooker_evidence::documents::statement::Standing;

use crate::status::next_step::Accused;
use crate::status::words::{ago_or_never, counted, moment, number, relative, safe};
use crate::status::{Status, Verdict};

pub(super) struct Answer {
    pub headline: &'static str,
    pub explanation: String,
}

/// Something that needs the operator, whatever the verdict is.
pub(super) struct Notice {
    /// A few words, for a list of logs.
    pub label: &'static str,
    pub text: String,
}

/// The stylesheet's class.
pub(super) fn tone(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Conflict => "bad",
        Verdict::Unchecked | Verdict::Stale | Verdict::Warning => "warn",
        Verdict::Partial | Verdict::Retired => "idle",
        Verdict::Clean => "good",
    }
}

impl Answer {
    pub fn new(status: &Status, now: u64) -> Self {
        let last_check = ago_or_never(status.polls.checked_at, now);
        let cause = match (status.polls.problems.is_empty(), status.backlog()) {
            (false, _) => "The last poll could not read everything.",
            (true, 0) => "No poll has finished lately.",
            (true, _) => "The monitor was catching up when it last reported.",
        };
        let (headline, explanation) = match status.verdict(now) {
            Verdict::Conflict => conflict(status),
            Verdict::Retired => (
                "Retired",
                format!("The watch has ended. The last full check was {last_check}."),
            ),
            Verdict::Unchecked => (
                "Not checked yet",
                format!("The monitor vouches for nothing so far. {cause}"),
            ),
            Verdict::Stale => (
                "Out of date",
                format!("Nothing is known past the last full check, {last_check}. {cause}"),
            ),
            Verdict::Warning => ("Needs attention", warning(status, now)),
            Verdict::Partial => {
                let unread = if status.statement.records_checked {
                    format!(
                        "entries before {} were not read",
                        number(status.first_read())
                    )
                } else if status.checkpoints_only {
                    "this monitor reads checkpoints, not entries".into()
                } else {
                    "this monitor reads hashes, not entries".into()
                };
                (
                    "Checked in part",
                    format!(
                        "At the last check, {last_check}, the log showed one history, but {unread}."
                    ),
                )
            }
            Verdict::Clean => clean(status, &last_check),
        };
        Self {
            headline,
            explanation,
        }
    }
}

fn conflict(status: &Status) -> (&'static str, String) {
    let conflicts = counted(status.count(Standing::Conflict), "conflict", "conflicts");
    let fails =
        format!("The monitor reports {conflicts}, so evidence from this log fails verification.");
    if status
        .proofs()
        .any(|proof| Accused::of(proof, status).is_some())
    {
        let fork = "The log signed two histories that cannot both be true.";
        ("Fork caught", format!("{fork} {fails}"))
    } else if status.proofs().next().is_some() {
        (
            "Misbehaviour caught",
            format!("The log broke its rules. {fails}"),
        )
    } else {
        (
            "In conflict",
            format!("{fails} None of it proves misbehaviour."),
        )
    }
}

fn warning(status: &Status, now: u64) -> String {
    let warnings = counted(status.count(Standing::Warning), "warning", "warnings");
    match status.next_conflict_at() {
        Some(due) => format!(
            "No conflict, but {warnings}. The first becomes a conflict {}, if it lasts.",
            relative(due.max(now + 1), now)
        ),
        None => format!("No conflict, but {warnings}."),
    }
}

fn clean(status: &Status, last_check: &str) -> (&'static str, String) {
    let held = format!(
        "At the last check, {last_check}, the monitor had read to the log's end, and every rule had held"
    );
    let acknowledged = status.statement.findings_that_are(Standing::Acknowledged);
    match acknowledged.filter(|finding| !finding.is_history()).count() {
        0 => ("Clean", format!("{held}.")),
        lasting => (
            "Clean, with exceptions",
            format!(
                "{held}, but for {} that the operator acknowledged and whose cause is not over.",
                counted(lasting as u64, "finding", "findings")
            ),
        ),
    }
}

impl Notice {
    /// None of them names a host or a file.
    pub fn all(status: &Status, now: u64) -> Vec<Self> {
        let publishing = status.publish_failure.iter().map(|failure| Self {
            label: "not published",
            text: format!(
                "The published copy has not been kept up since {}, so its readers see an older statement.",
                moment(failure.since, now)
            ),
        });
        let parties = status.troubles().map(|(party, trouble)| Self {
            label: "third party failing",
            text: safe(&format!(
                "The {} {} {}, since {}. That is not held against the log, but a split view is harder to see.",
                party.role,
                party.name,
                trouble.kind.in_words(),
                moment(trouble.since, now)
            )),
        });
        let quorum = status.is_quorum_stale(now).then(|| Self {
            label: "quorum stale",
            text: match status.quorum_signed_at() {
                Some(time) => format!(
                    "A quorum of witnesses last cosigned {}, although this monitor asks for fresh cosignatures.",
                    relative(time, now)
                ),
                None => "No quorum of witnesses has cosigned, although this monitor asks for cosignatures.".into(),
            },
        });
        publishing.chain(parties).chain(quorum).collect()
    }
}
