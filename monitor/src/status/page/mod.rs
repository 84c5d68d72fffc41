//! One log's status in words, for its page and for a terminal. Every string here is already safe to print.

mod finding;
mod overview;
mod words;

use askama::Template;
use onlooker_evidence::documents::report::utc;
use onlooker_evidence::documents::statement::Standing;

use self::finding::FindingView;
pub use self::overview::{Overview, Row};
use self::words::{counted, moment, number, relative, safe, span};
use crate::status::{Status, Verdict, WitnessStatus};

/// The statement has the rest.
const MAX_FINDINGS_ON_PAGE: usize = 50;

#[derive(Template)]
#[template(path = "status.html")]
pub struct View {
    origin: String,
    kind: String,
    verdict: Verdict,
    headline: String,
    explanation: String,
    figures: Vec<Figure>,
    /// Entries read and entries in all, during a catch-up.
    progress: Option<(u64, u64)>,
    findings: Vec<FindingView>,
    findings_omitted: u64,
    witnesses: Vec<WitnessView>,
    about: Vec<(&'static str, String)>,
    monitor: String,
    /// The size of the newest report, if reports are made by size.
    sized: Option<u64>,
    copy_failing_since: Option<String>,
    now: String,
}

struct Figure {
    label: &'static str,
    value: String,
    remark: String,
}

struct WitnessView {
    name: String,
    is_current: bool,
    standing: String,
    delay: String,
    time: String,
}

#[derive(Template)]
#[template(path = "status.txt")]
struct Terminal<'a> {
    view: &'a View,
    problems: Vec<String>,
}

impl View {
    pub fn new(status: &Status, now: u64) -> Self {
        let statement = &status.statement;
        let verdict = status.verdict(now);
        let witnesses: Vec<_> = status
            .witnesses
            .iter()
            .map(|witness| WitnessView::new(witness, status, now))
            .collect();
        let mut findings: Vec<_> = statement.findings.iter().collect();
        findings.sort_by_key(|finding| finding::urgency(finding));
        let tree = statement.trees.first();
        let about = [
            Some(("Watched since", moment(statement.watched_since, now))),
            tree.map(|tree| {
                (
                    "Checked root",
                    format!("{} at size {}", tree.root, number(tree.size)),
                )
            }),
            (status.registries > 0).then(|| ("Registries", number(status.registries))),
            statement
                .closed_at_seq
                .map(|seq| ("Closed", format!("by the log, at seq {}", number(seq)))),
            statement.end.as_ref().map(|end| {
                (
                    "Retired",
                    format!("{}: {}", utc(end.time), safe(&end.reason)),
                )
            }),
            Some(("Rules", safe(&statement.rules_checked.join("; ")))),
        ];
        let (headline, explanation) = answer(status, verdict, now);
        Self {
            origin: safe(&statement.origin),
            kind: safe(&statement.kind),
            verdict,
            headline,
            explanation,
            figures: figures(status, &witnesses, now),
            progress: (status.backlog() > 0).then_some((status.read_size, status.log_size)),
            findings: findings
                .into_iter()
                .map(|finding| FindingView::new(finding, now))
                .collect(),
            findings_omitted: statement.findings_omitted,
            witnesses,
            about: about.into_iter().flatten().collect(),
            monitor: safe(&status.monitor.to_string()),
            sized: tree
                .filter(|tree| statement.records_checked && tree.from == 0 && tree.size > 0)
                .map(|tree| tree.size),
            copy_failing_since: status
                .publish_failure
                .as_ref()
                .map(|failure| moment(failure.since, now)),
            now: utc(now),
        }
    }

    pub fn title(&self) -> String {
        format!("{}: {}", self.headline, self.origin)
    }

    fn findings_not_on_page(&self) -> u64 {
        self.findings_omitted
            .saturating_add(self.findings.len().saturating_sub(MAX_FINDINGS_ON_PAGE) as u64)
    }
}

/// For the operator alone: unlike the page, it says why a poll failed, which can name their hosts and files.
pub fn for_terminal(status: &Status, now: u64) -> askama::Result<String> {
    let copy = status
        .publish_failure
        .iter()
        .map(|failure| format!("--publish is failing: {}", failure.problem));
    let problems = status
        .polls
        .problems
        .iter()
        .cloned()
        .chain(copy)
        .map(|problem| safe(&problem))
        .collect();
    Terminal {
        view: &View::new(status, now),
        problems,
    }
    .render()
}

/// The stylesheet's class.
fn tone(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Conflict => "bad",
        Verdict::Unchecked | Verdict::Stale | Verdict::Warning => "warn",
        Verdict::Partial | Verdict::Retired => "idle",
        Verdict::Clean => "good",
    }
}

fn answer(status: &Status, verdict: Verdict, now: u64) -> (String, String) {
    let statement = &status.statement;
    let count = |standing, one, several| counted(status.count(standing) as u64, one, several);
    let last_check = status
        .polls
        .checked_at
        .map_or("never".into(), |time| relative(time, now));
    let cause = match (status.polls.problems.is_empty(), status.backlog()) {
        (false, _) => "The last poll could not read everything.",
        (true, 0) => "No poll has finished lately.",
        (true, _) => "The monitor is catching up.",
    };
    let proofs = || {
        statement
            .findings_that_are(Standing::Conflict)
            .filter(|finding| finding.proof)
    };
    let fails = format!(
        "The monitor reports {}, so evidence from this log fails verification.",
        count(Standing::Conflict, "conflict", "conflicts")
    );
    let (headline, explanation) = match verdict {
        Verdict::Conflict if proofs().any(|proof| proof.fork.is_some()) => (
            "Fork caught",
            format!("The log signed two histories that cannot both be true. {fails}"),
        ),
        Verdict::Conflict if proofs().next().is_some() => (
            "Misbehaviour caught",
            format!("The log broke its rules. {fails}"),
        ),
        Verdict::Conflict => (
            "In conflict",
            format!("{fails} None of it proves misbehaviour."),
        ),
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
        Verdict::Warning => {
            let due = statement
                .findings_that_are(Standing::Warning)
                .filter_map(|warning| warning.conflict_at)
                .min();
            let due = due.map(|due| {
                format!(
                    " The first becomes a conflict {}, if it lasts.",
                    relative(due.max(now + 1), now)
                )
            });
            (
                "Needs attention",
                format!(
                    "No conflict, but {}.{}",
                    count(Standing::Warning, "warning", "warnings"),
                    due.unwrap_or_default()
                ),
            )
        }
        Verdict::Partial => {
            let unread = match statement
                .trees
                .first()
                .filter(|_| statement.records_checked)
            {
                Some(tree) => format!("entries before {} were not read", number(tree.from)),
                None => "this monitor reads hashes, not entries".into(),
            };
            (
                "Checked in part",
                format!("The log shows one history, but {unread}."),
            )
        }
        Verdict::Clean if status.count(Standing::Acknowledged) > 0 => {
            let accepted = count(Standing::Acknowledged, "conflict", "conflicts");
            (
                "Clean, with exceptions",
                format!(
                    "Every rule held {last_check}, but for {accepted} that the operator acknowledged."
                ),
            )
        }
        Verdict::Clean => (
            "Clean",
            format!("The whole log was checked {last_check}, and every rule held."),
        ),
    };
    (headline.into(), explanation)
}

fn figures(status: &Status, witnesses: &[WitnessView], now: u64) -> Vec<Figure> {
    let figure = |label, value, remark| Figure {
        label,
        value,
        remark,
    };
    let count = |standing| status.count(standing) as u64;
    let mut figures = vec![figure(
        "Conflicts",
        number(count(Standing::Conflict)),
        format!(
            "and {}",
            counted(count(Standing::Warning), "warning", "warnings")
        ),
    )];
    if !status.statement.trees.is_empty() || status.log_size > 0 {
        let behind = match status.backlog() {
            0 if status.is_fresh(now) => "none behind".into(),
            0 => "the log may have more".into(),
            backlog => format!("{} behind", number(backlog)),
        };
        figures.push(figure("Entries read", number(status.read_size), behind));
    }
    let pace = match status.statement.end {
        Some(_) => "polls have ended".into(),
        None => format!("polls every {}", span(status.every_s.ceil() as u64)),
    };
    figures.push(figure(
        "Last full check",
        status
            .polls
            .checked_at
            .map_or("never".into(), |time| relative(time, now)),
        pace,
    ));
    if !witnesses.is_empty() {
        let current = witnesses
            .iter()
            .filter(|witness| witness.is_current)
            .count();
        figures.push(figure(
            "Witnesses",
            format!("{current} of {}", witnesses.len()),
            format!("cosigned size {}", number(status.log_size)),
        ));
    }
    figures
}

impl WitnessView {
    fn new(witness: &WitnessStatus, status: &Status, now: u64) -> Self {
        let last = witness.last;
        let lag = last.map(|last| status.log_size.saturating_sub(last.size));
        Self {
            name: safe(witness.vkey.name()),
            is_current: lag == Some(0),
            standing: match lag {
                None => "none seen".into(),
                Some(0) => "current".into(),
                Some(lag) => format!("{} behind", number(lag)),
            },
            delay: last.map_or("-".into(), |last| span(last.delay_s)),
            time: last.map_or("-".into(), |last| {
                format!("size {}, {}", number(last.size), relative(last.time, now))
            }),
        }
    }
}
