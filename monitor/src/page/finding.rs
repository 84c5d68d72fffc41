//! A finding and its evidence in words.

use onlooker_evidence::statement::{Finding, Standing};
use onlooker_tlog::{Checkpoint, Note};
use serde_json::Value;

use super::words::{moment, number, safe};

pub(super) struct FindingView {
    pub id: String,
    pub standing: &'static str,
    pub tone: &'static str,
    pub rule: String,
    pub detail: String,
    pub facts: Vec<(String, String)>,
    /// The two checkpoints of a fork.
    pub histories: Vec<History>,
}

pub(super) struct History {
    pub size: String,
    pub root: String,
    pub signers: String,
    pub note: String,
}

/// Sorts forks first, then other proof, conflicts, warnings and what was acknowledged.
pub(super) fn urgency(finding: &Finding) -> impl Ord + use<> {
    let standing = finding.standing;
    (standing != Standing::Conflict, standing != Standing::Warning, finding.fork.is_none(), !finding.proof)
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
        if let Some(due) = finding.conflict_at.filter(|_| finding.standing == Standing::Warning) {
            facts.push(("a conflict from".into(), moment(due, now)));
        }
        if let Some(accepted) = &finding.acknowledgement {
            facts.extend([
                ("acknowledged".into(), moment(accepted.time, now)),
                ("reason".into(), safe(&accepted.reason)),
            ]);
        }
        let evidence = finding.evidence.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        facts.extend(evidence.map(|(name, value)| (safe(&name.replace('_', " ")), in_words(value))));
        Self {
            id: safe(&finding.id),
            standing,
            tone,
            rule: safe(&finding.rule),
            detail: safe(&finding.detail),
            facts,
            histories: finding.fork.iter().flat_map(|fork| &fork.notes).filter_map(|note| History::of(note)).collect(),
        }
    }
}

fn in_words(value: &Value) -> String {
    value.as_str().map_or_else(|| safe(&value.to_string()), safe)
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
            note: text.lines().map(safe).collect::<Vec<_>>().join("\n"),
        })
    }
}
