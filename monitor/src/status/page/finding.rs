//! A finding and its evidence in words.

use onlooker_evidence::documents::statement::{Finding, Standing};
use onlooker_host::text::shorten;
use onlooker_tlog::{Checkpoint, Note};
use serde::Deserialize;
use serde_json::Value;

use super::words::{moment, number, safe};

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
    /// Whether `onlooker check-fork` can confirm it.
    pub proves_fork: bool,
}

pub(super) struct History {
    pub size: String,
    pub root: String,
    pub signers: String,
}

/// Sorts forks first, then other proof, conflicts, warnings and what was acknowledged.
pub(super) fn urgency(finding: &Finding) -> impl Ord + use<> {
    let standing = finding.standing;
    (
        standing != Standing::Conflict,
        standing != Standing::Warning,
        finding.fork.is_none(),
        !finding.proof,
    )
}

impl FindingView {
    pub fn new(finding: &Finding, now: u64) -> Self {
        let (standing, tone) = match finding.standing {
            Standing::Conflict if finding.proof => ("proof", "bad"),
            Standing::Conflict => ("conflict", "bad"),
            Standing::Warning => ("warning", "warn"),
            Standing::Acknowledged => ("acknowledged", "idle"),
        };
        let mut facts = vec![("first seen".into(), moment(finding.first_seen, now))];
        if let Some(due) = finding
            .conflict_at
            .filter(|_| finding.standing == Standing::Warning)
        {
            facts.push(("a conflict from".into(), moment(due, now)));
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
            proves_fork: finding.fork.is_some(),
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
