//! A finding and its evidence in words.

use onlooker_evidence::documents::statement::{Finding, Standing};
use onlooker_host::text::shorten;
use onlooker_tlog::{Checkpoint, Note};
use serde::Deserialize;
use serde_json::Value;

use super::StepView;
use crate::status::next_step::{self, Accused};
use crate::status::words::{moment, number, safe};
use crate::status::{NextStep, Status};

/// The statement has the whole.
const MAX_EXHIBIT_CHARACTERS: usize = 4000;

pub(super) struct FindingView {
    pub id: String,
    pub standing: &'static str,
    pub tone: &'static str,
    pub rule: String,
    pub detail: String,
    pub facts: Vec<(String, String)>,
    /// The two checkpoints of a fork.
    pub histories: Vec<History>,
    /// Evidence of several lines.
    pub exhibits: Vec<String>,
    /// Where the histories of a fork part.
    pub parting: Option<String>,
    /// The end of the `onlooker check-fork` command that confirms it, if one does.
    pub accused: Option<String>,
    /// Whether its proof holds content, so that the statement has it only if the operator chose so.
    pub has_private_proof: bool,
    pub next: StepView,
}

pub(super) struct History {
    pub size: String,
    pub root: String,
    pub signers: String,
}

/// Sorts forks first, then other proof, conflicts, warnings, what was acknowledged, and history.
pub(super) fn urgency(finding: &Finding) -> impl Ord + use<> {
    let standing = finding.standing;
    (
        standing != Standing::Conflict,
        standing != Standing::Warning,
        finding.is_history(),
        finding.fork.is_none(),
        !finding.proof,
    )
}

impl FindingView {
    pub fn new(finding: &Finding, step: &NextStep, status: &Status, now: u64) -> Self {
        let (standing, tone) = match finding.standing {
            Standing::Conflict if finding.proof => ("proof", "bad"),
            Standing::Conflict => ("conflict", "bad"),
            Standing::Warning => ("warning", "warn"),
            Standing::Acknowledged if finding.is_history() => ("history", "idle"),
            Standing::Acknowledged => ("acknowledged", "idle"),
        };
        let mut facts = vec![("first seen".into(), moment(finding.first_seen, now))];
        if let Some(due) = finding
            .conflict_at
            .filter(|_| finding.standing == Standing::Warning)
        {
            facts.push(("a conflict from".into(), moment(due, now)));
        }
        if let Some(ended) = finding.ended_at {
            facts.push(("cause over".into(), moment(ended, now)));
        }
        if let Some(accepted) = &finding.acknowledgement {
            facts.extend([
                ("acknowledged".into(), moment(accepted.time, now)),
                ("reason".into(), safe(&accepted.reason)),
            ]);
        }
        let cited = finding
            .evidence
            .get("notes")
            .and_then(|notes| <[String; 2]>::deserialize(notes).ok());
        let notes = finding
            .fork
            .as_ref()
            .map(|fork| &fork.notes)
            .or(cited.as_ref());
        let mut exhibits: Vec<_> = notes
            .into_iter()
            .flatten()
            .map(|note| safe_lines(note))
            .collect();
        for (name, value) in finding
            .evidence
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| *name != "notes")
        {
            let label = safe(&name.replace('_', " "));
            match value {
                Value::Null => {}
                Value::String(text) => facts.push((label, safe(text))),
                Value::Bool(_) | Value::Number(_) => facts.push((label, value.to_string())),
                Value::Array(_) | Value::Object(_) => {
                    exhibits.push(safe_lines(&format!("{label}: {value:#}")))
                }
            }
        }
        let accused = Accused::of(finding, status);
        Self {
            id: safe(&finding.id),
            standing,
            tone,
            rule: safe(&finding.rule),
            detail: safe(&finding.detail),
            facts,
            histories: notes
                .into_iter()
                .flatten()
                .filter_map(|note| History::of(note))
                .collect(),
            exhibits,
            parting: finding.parting.as_ref().map(next_step::describe_parting),
            has_private_proof: matches!(accused, Some(Accused::Principal(_))),
            accused: accused.map(|accused| next_step::for_shell(&accused.flag())),
            next: StepView::new(step),
        }
    }
}

fn safe_lines(text: &str) -> String {
    shorten(text, MAX_EXHIBIT_CHARACTERS)
        .lines()
        .map(safe)
        .collect::<Vec<_>>()
        .join("\n")
}

impl History {
    /// A finding's notes hold only lines that verified.
    fn of(text: &str) -> Option<Self> {
        let note = Note::parse(text.as_bytes()).ok()?;
        let checkpoint = Checkpoint::parse(note.text).ok()?;
        let mut signers: Vec<_> = note.signatures.iter().map(|line| line.name).collect();
        signers.dedup();
        Some(Self {
            size: number(checkpoint.size),
            root: checkpoint.root.to_string(),
            signers: safe(&signers.join(", ")),
        })
    }
}
