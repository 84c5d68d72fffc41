//! Many logs at a glance: how many have each verdict, then a row for each, the most urgent first.

use askama::Template;
use onlooker_evidence::documents::statement::Standing;

use super::answer::{Notice, tone};
use crate::status::words::{ago_or_never, number, safe};
use crate::status::{Status, Verdict};

#[derive(Template)]
#[template(path = "overview.html")]
pub struct Overview {
    totals: Vec<Total>,
    rows: Vec<Row>,
}

#[derive(Template)]
#[template(path = "overview.txt")]
struct Terminal<'a> {
    rows: &'a [Row],
    name_width: usize,
}

struct Total {
    label: String,
    tone: &'static str,
    count: String,
}

/// It links to `logs/<name>/`.
pub struct Row {
    name: String,
    origin: String,
    verdict: Verdict,
    has_proof: bool,
    notices: Vec<&'static str>,
    conflicts: String,
    warnings: String,
    entries_read: String,
    behind: String,
    checked: String,
}

impl Overview {
    pub fn new(rows: impl IntoIterator<Item = Row>) -> Self {
        let mut rows: Vec<_> = rows.into_iter().collect();
        rows.sort_by_cached_key(|row| (row.urgency(), row.name.clone()));
        let total = |same: &[Row]| {
            Some(Total {
                label: same.first()?.group(),
                tone: same.first()?.tone(),
                count: number(same.len() as u64),
            })
        };
        Self {
            totals: rows
                .chunk_by(|one, other| one.group() == other.group())
                .filter_map(total)
                .collect(),
            rows,
        }
    }

    /// Such as "1 proof, 4 clean".
    pub fn summary(&self) -> String {
        let totals = self.totals.iter();
        let parts = totals.map(|total| format!("{} {}", total.count, total.label));
        parts.collect::<Vec<_>>().join(", ")
    }

    /// The names of the logs that need their operator, the most urgent first.
    pub fn in_need(&self) -> impl Iterator<Item = &str> {
        let rows = self.rows.iter().filter(|row| row.is_in_need());
        rows.map(|row| row.name.as_str())
    }

    pub fn for_terminal(&self) -> askama::Result<String> {
        let widths = self.rows.iter().map(|row| row.name.len());
        Terminal {
            rows: &self.rows,
            name_width: widths.max().unwrap_or(0),
        }
        .render()
    }
}

impl Row {
    pub fn new(name: &str, status: &Status, now: u64) -> Self {
        let mut notices: Vec<_> = Notice::all(status, now)
            .iter()
            .map(|notice| notice.label)
            .collect();
        notices.dedup();
        Self {
            name: safe(name),
            origin: safe(&status.statement.origin),
            verdict: status.verdict(now),
            has_proof: status.proofs().next().is_some(),
            notices,
            conflicts: number(status.count(Standing::Conflict)),
            warnings: number(status.count(Standing::Warning)),
            entries_read: number(status.entries_read()),
            behind: number(status.backlog()),
            checked: ago_or_never(status.polls.checked_at, now),
        }
    }

    /// For a log that the node's witness has proved to fork, whatever its monitor was shown.
    pub fn mark_as_forked(&mut self) {
        self.verdict = Verdict::Conflict;
        self.has_proof = true;
        self.notices.insert(0, "seen by the witness");
    }

    fn urgency(&self) -> impl Ord + use<> {
        let verdict = (!self.has_only_notices()).then_some(self.verdict);
        (
            !self.is_in_need(),
            !self.has_proof,
            verdict.is_none(),
            verdict,
        )
    }

    fn is_in_need(&self) -> bool {
        self.verdict <= Verdict::Warning || !self.notices.is_empty()
    }

    fn has_only_notices(&self) -> bool {
        self.verdict > Verdict::Warning && !self.notices.is_empty()
    }

    fn label(&self) -> String {
        if self.has_proof {
            "proof".into()
        } else {
            self.verdict.name()
        }
    }

    /// What the totals count it as.
    fn group(&self) -> String {
        if self.has_only_notices() {
            "needing attention".into()
        } else {
            self.label()
        }
    }

    fn tone(&self) -> &'static str {
        if self.has_only_notices() {
            "warn"
        } else {
            tone(self.verdict)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::{Fault, Topic};
    use crate::status::PublishFailure;
    use crate::status::verdict::tests::clean_status;

    #[test]
    fn proof_comes_first_and_a_log_in_trouble_is_not_counted_as_clean() {
        let row = |name, change: &dyn Fn(&mut Status)| {
            let mut status = clean_status();
            change(&mut status);
            Row::new(name, &status, 1000)
        };
        let conflict = |proof| {
            let mut finding =
                Fault::new("rule", Topic("key").only(), "").finding(Standing::Conflict, 0, None);
            finding.proof = proof;
            finding
        };
        let overview = Overview::new([
            row("a", &|status| {
                status.statement.origin = "<b>\u{202e}".into()
            }),
            row("b", &|_| {}),
            row("c", &|status| {
                status.publish_failure = Some(PublishFailure {
                    since: 0,
                    problem: String::new(),
                });
            }),
            row("d", &|status| status.polls.checked_at = Some(0)),
            row("e", &|status| {
                status.statement.findings.push(conflict(false))
            }),
            row("f", &|status| {
                status.statement.findings.push(conflict(true))
            }),
        ]);
        assert_eq!(overview.in_need().collect::<String>(), "fedc");
        assert_eq!(
            overview.summary(),
            "1 proof, 1 conflict, 1 stale, 1 needing attention, 2 clean"
        );
        let html = overview.render().unwrap();
        assert!(
            !html.contains("<b>") && !html.contains('\u{202e}'),
            "{html}"
        );
    }
}
