//! One log's status in words, for its page and for a terminal. Every string here is already safe to print.

mod answer;
mod figures;
mod finding;
mod overview;
mod picture;

use std::path::Path;

use askama::Template;
use onlooker_evidence::documents::report::utc;

use self::answer::{Answer, Notice, tone};
use self::figures::{Figure, WitnessView};
use self::finding::FindingView;
pub use self::overview::{Overview, Row};
use self::picture::Strip;
use crate::status::next_step::{acknowledge, flag, for_shell};
use crate::status::words::{moment, number, safe, span};
use crate::status::{Action, NextStep, Status, Verdict};

/// The statement has the rest.
const MAX_FINDINGS_ON_PAGE: usize = 50;
/// Stands for the monitor's folder in commands, where that is not known or not to be shown.
pub const SOME_FOLDER: &str = "DIR";

/// The other pages of a node. A monitor that runs alone has none.
#[derive(Default)]
pub struct Links {
    pub overview: Option<String>,
    pub witness: Option<String>,
}

#[derive(Template)]
#[template(path = "status.html")]
pub struct View {
    origin: String,
    kind: String,
    verdict: Verdict,
    answer: Answer,
    notices: Vec<Notice>,
    /// The step for the watch as a whole.
    next: Option<StepView>,
    figures: Vec<Figure>,
    /// Entries read and entries in all, during a catch-up.
    progress: Option<(u64, u64)>,
    findings: Vec<FindingView>,
    findings_omitted: u64,
    last_day: Vec<Strip>,
    witnesses: Vec<WitnessView>,
    about: Vec<(&'static str, String)>,
    monitor: String,
    /// The monitor's key as `onlooker pin` takes it.
    monitor_flag: String,
    /// The size of the newest report, if reports are made by size.
    sized: Option<u64>,
    links: Links,
    now: String,
}

struct StepView {
    text: String,
    command: Option<String>,
    is_acknowledgement: bool,
}

#[derive(Template)]
#[template(path = "status.txt")]
struct Terminal<'a> {
    view: &'a View,
    problems: Vec<String>,
    /// One command for all the findings that can be acknowledged, if there are several.
    acknowledge_all: Option<String>,
}

impl View {
    pub fn for_page(status: &Status, now: u64, links: Links) -> Self {
        Self {
            links,
            last_day: picture::strips(status, now),
            ..Self::new(status, Path::new(SOME_FOLDER), now)
        }
    }

    fn new(status: &Status, folder: &Path, now: u64) -> Self {
        let statement = &status.statement;
        let mut findings: Vec<_> = statement.findings.iter().collect();
        findings.sort_by_key(|finding| finding::urgency(finding));
        let finding_view =
            |finding| FindingView::new(finding, &status.step_for(finding, folder), status, now);
        let witness_view = |witness| WitnessView::new(witness, status, now);
        let monitor = status.monitor.to_string();
        Self {
            origin: safe(&statement.origin),
            kind: safe(&statement.kind),
            verdict: status.verdict(now),
            answer: Answer::new(status, now),
            notices: Notice::all(status, now),
            next: status
                .step_for_watch(folder, now)
                .as_ref()
                .map(StepView::new),
            figures: Figure::all(status, now),
            progress: (status.backlog() > 0).then_some((status.read_size, status.log_size)),
            findings: findings.into_iter().map(finding_view).collect(),
            findings_omitted: statement.findings_omitted,
            last_day: Vec::new(),
            witnesses: status.witnesses.iter().map(witness_view).collect(),
            about: about(status, now),
            monitor: safe(&monitor),
            monitor_flag: for_shell(&flag("--monitor", &monitor)),
            sized: Some(status.checked_size())
                .filter(|&size| statement.records_checked && status.first_read() == 0 && size > 0),
            links: Links::default(),
            now: utc(now),
        }
    }

    pub fn title(&self) -> String {
        format!("{}: {}", self.answer.headline, self.origin)
    }

    fn findings_not_on_page(&self) -> u64 {
        self.findings_omitted
            .saturating_add(self.findings.len().saturating_sub(MAX_FINDINGS_ON_PAGE) as u64)
    }
}

impl StepView {
    fn new(step: &NextStep) -> Self {
        Self {
            text: safe(&step.text),
            command: (!step.command.is_empty()).then(|| for_shell(&step.command)),
            is_acknowledgement: step.action == Action::Acknowledge,
        }
    }
}

fn about(status: &Status, now: u64) -> Vec<(&'static str, String)> {
    let statement = &status.statement;
    let mut rows = vec![("Watched since", moment(statement.watched_since, now))];
    if let Some(tree) = statement.trees.first() {
        let root = format!("{} at size {}", tree.root, number(tree.size));
        rows.push(("Checked root", root));
    }
    if status.registries > 0 {
        rows.push(("Registries", number(status.registries)));
    }
    if let Some(seq) = statement.closed_at_seq {
        rows.push(("Closed", format!("by the log, at seq {}", number(seq))));
    }
    if let Some(end) = &statement.end {
        rows.push((
            "Retired",
            format!("{}: {}", utc(end.time), safe(&end.reason)),
        ));
    }
    if let Some(rereading) = status.rereading {
        let since = status.all_read_since().unwrap_or(statement.watched_since);
        let mut text = format!(
            "Each entry that counts as read has been read since {}.",
            moment(since, now)
        );
        if statement.end.is_none() {
            text += &format!(" A round is set to take {}.", span(rereading.every_s));
        }
        if rereading.pruned_before > 0 {
            text += &format!(
                " The log has deleted the entries before {}.",
                number(rereading.pruned_before)
            );
        }
        rows.push(("Reading again", text));
    }
    if let Some(signed_at) = status.quorum_signed_at() {
        rows.push(("Quorum cosigned", moment(signed_at, now)));
    }
    let parties = status.third_parties.iter();
    let parties: Vec<_> = parties
        .map(|party| format!("{} {}", party.role, party.name))
        .collect();
    if !parties.is_empty() {
        rows.push(("Also asks", safe(&parties.join("; "))));
    }
    if let Some(key) = &status.log_key {
        rows.push(("Log's key", safe(&key.to_string())));
    }
    rows.push(("Rules", safe(&statement.rules_checked.join("; "))));
    rows
}

/// For the operator alone: unlike the page, it says why a poll failed, which can name their hosts and files. `folder` is
/// the monitor's, as the commands are to name it.
pub fn for_terminal(status: &Status, folder: &Path, now: u64) -> askama::Result<String> {
    let copy = status
        .publish_failure
        .iter()
        .map(|failure| format!("--publish is failing: {}", failure.problem));
    let parties = status
        .troubles()
        .map(|(party, trouble)| format!("{}: {}", party.name, trouble.problem));
    let problems = status
        .polls
        .problems
        .iter()
        .cloned()
        .chain(copy)
        .chain(parties);
    let steps = status.next_steps(folder, now);
    let ids: Vec<_> = steps
        .iter()
        .filter(|step| step.action == Action::Acknowledge)
        .filter_map(|step| step.finding.as_deref())
        .collect();
    Terminal {
        view: &View::new(status, folder, now),
        problems: problems.map(|problem| safe(&problem)).collect(),
        acknowledge_all: (ids.len() > 1).then(|| for_shell(&acknowledge(folder, ids))),
    }
    .render()
}
