//! The counts at the top of a status, and the table of witnesses.

use onlooker_evidence::documents::statement::Standing;

use crate::status::words::{ago_or_never, counted, number, relative, safe, span};
use crate::status::{Status, WitnessStatus};

pub(super) struct Figure {
    pub label: &'static str,
    pub value: String,
    pub remark: String,
    /// Too long for the figure's own box.
    pub footnote: Option<String>,
}

pub(super) struct WitnessView {
    pub name: String,
    pub tone: &'static str,
    pub standing: String,
    pub delay: String,
    pub time: String,
}

impl Figure {
    pub fn all(status: &Status, now: u64) -> Vec<Self> {
        let warnings = counted(status.count(Standing::Warning), "warning", "warnings");
        let conflicts = Self {
            label: "Conflicts",
            value: number(status.count(Standing::Conflict)),
            remark: format!("and {warnings}"),
            footnote: None,
        };
        let last_check = Self {
            label: "Last full check",
            footnote: None,
            value: ago_or_never(status.polls.checked_at, now),
            remark: match status.statement.end {
                Some(_) => "polls have ended".into(),
                None if status.is_from_copy => "as its published copy says".into(),
                None => format!("polls every {}", span(status.every_s.ceil() as u64)),
            },
        };
        let figures = [
            Some(conflicts),
            Self::entries(status, now),
            Some(last_check),
            Self::witnesses(status),
        ];
        figures.into_iter().flatten().collect()
    }

    fn entries(status: &Status, now: u64) -> Option<Self> {
        let behind = match status.backlog() {
            0 if status.is_fresh(now) => "none behind".into(),
            0 => "the log may have more".into(),
            backlog => format!("{} behind", number(backlog)),
        };
        let skipped = match status.first_read() {
            0 => String::new(),
            first => format!("{} skipped; ", number(first)),
        };
        let hashes = if status.statement.records_checked {
            String::new()
        } else if status.checkpoints_only {
            "checkpoints only; ".into()
        } else {
            let count = status.read_size.saturating_sub(status.first_read());
            format!("{} checked; ", counted(count, "hash", "hashes"))
        };
        (!status.statement.trees.is_empty() || status.log_size > 0).then(|| Self {
            label: "Entries read",
            value: number(status.entries_read()),
            remark: format!("{hashes}{skipped}{behind}"),
            footnote: None,
        })
    }

    fn witnesses(status: &Status) -> Option<Self> {
        let all = &status.witnesses;
        let same =
            |one: &WitnessStatus, other: &WitnessStatus| one.vkey.is_same_witness(&other.vkey);
        // A witness that has several keys counts once, and is current if any of them is.
        let distinct = all.iter().enumerate().filter_map(|(index, witness)| {
            let mut earlier = all.iter().take(index);
            (!earlier.any(|other| same(witness, other))).then_some(witness)
        });
        let (current, missing): (Vec<_>, Vec<_>) = distinct.partition(|witness| {
            let mut keys = all.iter().filter(|other| same(witness, other));
            keys.any(|key| lag(key, status) == Some(0))
        });
        let mut remark = format!("cosigned size {}", number(status.log_size));
        if let Some(quorum) = status.quorum {
            remark += &format!("; {} required", quorum.required);
            // With groups, not every set of that many will do.
            if !quorum.is_met && current.len() >= quorum.required {
                remark += ", but these make no quorum";
            }
        }
        let names: Vec<_> = missing.iter().map(|witness| witness.vkey.name()).collect();
        (!all.is_empty()).then(|| Self {
            label: "Witnesses",
            value: format!("{} of {}", current.len(), current.len() + missing.len()),
            remark,
            footnote: (!names.is_empty())
                .then(|| format!("Missing witnesses: {}", safe(&names.join(", ")))),
        })
    }
}

/// How many entries the log has past the witness's last cosignature.
fn lag(witness: &WitnessStatus, status: &Status) -> Option<u64> {
    Some(status.log_size.saturating_sub(witness.last?.size))
}

impl WitnessView {
    pub fn new(witness: &WitnessStatus, status: &Status, now: u64) -> Self {
        let (tone, standing) = match lag(witness, status) {
            None => ("warn", "none seen".into()),
            Some(0) if status.is_fresh(now) => ("good", "current".into()),
            Some(0) => ("idle", "was current".into()),
            Some(lag) => ("warn", format!("{} behind", number(lag))),
        };
        // Some witnesses put no time in a cosignature.
        let dated = witness.last.filter(|last| last.time > 0);
        Self {
            name: safe(witness.vkey.name()),
            tone,
            standing,
            delay: dated.map_or("-".into(), |last| span(last.delay_s)),
            time: match (witness.last, dated) {
                (_, Some(last)) => {
                    format!("size {}, {}", number(last.size), relative(last.time, now))
                }
                (Some(last), None) => format!("size {}", number(last.size)),
                (None, None) => "-".into(),
            },
        }
    }
}
