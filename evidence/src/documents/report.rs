//! The monitor report that `tracekit verify --monitor-report` reads. The format is closed: with one more key at
//! either level, the reference ignores the report. Only a conflict may hold more.

use jiff::Timestamp;
use onlooker_tlog::{Checkpoint, Fork, Hash, Signer, VerifierKey};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::documents::envelope::{Envelope, OpenError};
use crate::time;

/// The `format` of a report's body.
pub const FORMAT: &str = "tracekit.monitor.report.v1";
/// Its name in a monitor's public folder.
pub const FILE_NAME: &str = "report.json";
/// How it is signed.
pub const ENVELOPE: Envelope = Envelope {
    name: "report",
    context: "tracekit monitor report v1\n",
    format: FORMAT,
};

/// A monitor's word on one tree of a log.
#[derive(Debug, Clone, PartialEq)]
pub struct Report {
    /// The log's origin.
    pub origin: String,
    /// The size of the tree of which every record was checked.
    pub checked_size: u64,
    /// That tree's root.
    pub checked_root: Hash,
    /// When the check was made, in Unix seconds.
    pub time: u64,
    /// What the monitor holds against the log. Any of them fails every bundle.
    pub conflicts: Vec<Conflict>,
    /// The names of the rules that ran.
    pub rules_checked: Vec<String>,
}

/// One fault that a report holds against a log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Conflict {
    /// The name of the rule that found it.
    #[serde(default, deserialize_with = "any_as_text")]
    pub rule: String,
    /// The fault, in words.
    pub detail: String,
    /// For a fork, the members of a [`Fork`]. Tracekit's own monitor gives its `notes` alone.
    #[serde(flatten)]
    pub evidence: Map<String, Value>,
}

/// As lenient as the reference, so that no signed conflict is ignored for a flaw elsewhere in its report.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Body {
    #[serde(rename = "format")]
    _format: String,
    origin: String,
    checked_size: i64,
    checked_root: String,
    time: String,
    conflicts: Vec<Conflict>,
    rules_checked: Value,
}

fn any_as_text<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Value::deserialize(deserializer).map(|value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    })
}

/// Unix seconds as `2027-01-02T09:05:18Z`.
pub fn utc(seconds: u64) -> String {
    let time = i64::try_from(seconds)
        .ok()
        .and_then(|seconds| Timestamp::from_second(seconds).ok());
    time.map_or_else(|| format!("Unix time {seconds}"), |time| time.to_string())
}

/// A rule that every monitor of ours checks, and Tracekit's does not.
pub const AVAILABILITY: &str = "data availability";

impl Report {
    /// Whether its monitor also publishes a statement, which holds the registries and the warnings.
    pub fn has_statement(&self) -> bool {
        self.rules_checked.iter().any(|rule| rule == AVAILABILITY)
    }

    /// The signed document.
    pub fn sign(&self, signer: &Signer) -> Vec<u8> {
        let body = json!({
            "format": FORMAT,
            "origin": self.origin,
            "checked_size": self.checked_size,
            "checked_root": self.checked_root,
            "time": utc(self.time),
            "conflicts": self.conflicts,
            "rules_checked": self.rules_checked,
        });
        ENVELOPE.sign(body, signer)
    }

    /// Reads a report that `key` signed. A size, root or time that cannot be read becomes zero, which covers no
    /// checkpoint and is never fresh.
    pub fn open(document: &[u8], key: &VerifierKey) -> Result<Self, OpenError> {
        let body: Body = serde_json::from_value(ENVELOPE.open(document, key)?)?;
        let time = time::parse(&body.time).map(time::unix_seconds);
        Ok(Self {
            origin: body.origin,
            checked_size: body.checked_size.try_into().unwrap_or_default(),
            checked_root: Hash::from_base64(body.checked_root).unwrap_or_default(),
            time: time
                .filter(|&time| utc(time) == body.time)
                .unwrap_or_default(),
            conflicts: body.conflicts,
            rules_checked: serde_json::from_value(body.rules_checked).unwrap_or_default(),
        })
    }
}

impl Conflict {
    /// A conflict whose evidence is `fork`, if there is one.
    pub fn new(rule: impl Into<String>, detail: impl Into<String>, fork: Option<&Fork>) -> Self {
        let evidence = json!(fork).as_object().cloned().unwrap_or_default();
        Self {
            rule: rule.into(),
            detail: detail.into(),
            evidence,
        }
    }

    /// Its evidence of a fork, not yet verified.
    pub fn fork(&self) -> Option<Fork> {
        Accusation::deserialize(&self.evidence).ok()?.into_fork()
    }
}

/// The members of a [`Fork`], or its notes alone.
#[derive(Deserialize)]
pub struct Accusation {
    notes: [String; 2],
    prefix_root: Option<Hash>,
    proof: Option<Vec<Hash>>,
}

impl Accusation {
    /// Two bare notes can prove a fork only if they are of one size.
    pub fn into_fork(self) -> Option<Fork> {
        let Self {
            notes,
            prefix_root,
            proof,
        } = self;
        let (prefix_root, proof) = prefix_root.zip(proof).or_else(|| {
            let [first, second] = notes
                .each_ref()
                .map(|note| Checkpoint::unverified(note.as_bytes()).ok());
            let (first, second) = first.zip(second)?;
            (first.size == second.size).then_some((second.root, Vec::new()))
        })?;
        Some(Fork {
            notes,
            prefix_root,
            proof,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signer(seed: u8) -> Signer {
        Signer::new("monitor.example", &[seed; 32]).unwrap()
    }

    fn report(conflicts: Vec<Conflict>) -> Report {
        Report {
            origin: "log.example".into(),
            checked_size: 7,
            checked_root: Hash::of("root"),
            time: 1_798_880_718,
            conflicts,
            rules_checked: vec!["log chain".into()],
        }
    }

    #[test]
    fn opens_only_unchanged_and_under_its_own_key() {
        let fork = Fork {
            notes: ["a".into(), "b".into()],
            prefix_root: Hash::of("a"),
            proof: vec![Hash::of("b")],
        };
        let report = report(vec![Conflict::new(
            "checkpoint consistency",
            "two roots",
            Some(&fork),
        )]);
        let signed = String::from_utf8(report.sign(&signer(1))).unwrap();
        assert!(signed.contains("2027-01-02T09:05:18Z"));
        let opened = Report::open(signed.as_bytes(), signer(1).vkey()).unwrap();
        assert_eq!((&opened, opened.conflicts[0].fork()), (&report, Some(fork)));

        let changed = signed.replace("two roots", "one root");
        for (document, seed) in [(&signed, 2), (&changed, 1)] {
            assert!(matches!(
                Report::open(document.as_bytes(), signer(seed).vkey()),
                Err(OpenError::Signature)
            ));
        }
    }

    #[test]
    fn a_signature_holds_for_one_kind_of_document() {
        let other = Envelope {
            context: "something else\n",
            ..ENVELOPE
        };
        let signed = other.sign(json!({ "format": FORMAT }), &signer(1));
        assert!(matches!(
            ENVELOPE.open(&signed, signer(1).vkey()),
            Err(OpenError::Signature)
        ));
    }

    #[test]
    fn a_huge_number_in_a_conflict_leaves_the_report_readable() {
        let mut conflict = Conflict::new("log chain", "seq", None);
        conflict
            .evidence
            .insert("seq".into(), json!([u64::MAX, 1u64 << 53, 1e20]));
        let opened =
            Report::open(&report(vec![conflict]).sign(&signer(1)), signer(1).vkey()).unwrap();
        assert_eq!(opened.conflicts[0].detail, "seq");
    }
}
