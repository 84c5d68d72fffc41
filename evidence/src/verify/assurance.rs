//! The `Assurance:` line: who besides the log stands behind a checkpoint.

use std::collections::HashSet;

use onlooker_tlog::{Cosignature, KeyType, Policy, SignedCheckpoint, VerifierKey};

use crate::documents::report::utc;
use crate::trust::{Class, Trust};
use crate::verify::verdict::{Check, Status};

/// The detail of the `keys` warning that a bundle could be withholding a key's retirement.
pub const RETIREMENTS_WARNING: &str = "retirements not proven complete";
/// The clause of the `Assurance:` line that says the same.
pub const RETIREMENTS_CLAUSE: &str = "key retirements not proven complete";
/// The clause that says that a run's own side approved one of its calls.
pub const SELF_APPROVED_CLAUSE: &str = "approvals: self";
/// The clause that says that a run's own side cleared one of its labels.
pub const SELF_CLEARED_CLAUSE: &str = "labels: self-cleared";

/// The first word of the line.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Nobody.
    Dev,
    /// Only the log's own operator, or too few others.
    Local,
    /// A quorum of witnesses that the log's operator does not run.
    Witnessed,
    /// A SealedRun run, which has no witnesses' quorum: only its agent stands behind it.
    Signed,
    /// A SealedRun run with an anchor of a listed witness.
    Anchored,
}

/// A verified entry in a Rekor log.
#[derive(Debug, Clone)]
pub struct Anchor {
    /// The origin of that Rekor log.
    pub log: String,
    /// Who runs it.
    pub class: Class,
    /// The entry's RFC 3161 time, in Unix seconds.
    pub time: u64,
}

impl Level {
    /// The level that the cosignatures and the anchor earn. An independent anchor counts as one witness toward a quorum
    /// that is a plain number.
    pub fn of(checkpoint: &SignedCheckpoint, anchor: Option<&Anchor>, trust: &Trust) -> Self {
        let independent = |key: &VerifierKey| {
            trust.witness_class(key).is_independent()
                && checkpoint
                    .cosignatures()
                    .iter()
                    .any(|line| line.key == *key)
        };
        let anchors = usize::from(anchor.is_some_and(|anchor| anchor.class.is_independent()));
        let quorum = match trust.witnesses_required {
            Some(count) => Policy::threshold(
                trust.witnesses.witness_keys().cloned(),
                count.saturating_sub(anchors),
            ),
            None => trust.witnesses.clone(),
        };
        let quorum = if anchors == 0 {
            quorum.at_least_one()
        } else {
            quorum
        };
        if quorum.is_quorum(independent) {
            Self::Witnessed
        } else if anchor.is_some() || !checkpoint.cosignatures().is_empty() {
            Self::Local
        } else {
            Self::Dev
        }
    }

    /// The word for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Dev => "dev",
            Self::Local => "local",
            Self::Witnessed => "witnessed",
            Self::Signed => "signed",
            Self::Anchored => "anchored",
        }
    }
}

/// A monitor that proved the evidence.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Voucher {
    /// The name of its key.
    pub name: String,
    /// Who runs it.
    pub class: Class,
    /// When it checked the log, in Unix seconds.
    pub time: u64,
    /// Whether it checked the entries too, and not the hashes alone.
    pub read_entries: bool,
    /// Whether its statement shows that it held each record's signature against the keys' retirements.
    pub checked_keys: bool,
}

/// Such as `at 2027-01-02T09:05:18Z`, or `with no time`.
pub fn describe_time(cosignature: &Cosignature) -> String {
    cosignature
        .signed_at()
        .map_or("with no time".into(), |time| format!("at {}", utc(time)))
}

/// Such as `2 pinned cosignature(s), 1 required`.
pub fn describe_quorum(checkpoint: &SignedCheckpoint, trust: &Trust) -> String {
    let required = trust
        .witnesses_required
        .map_or("the policy's quorum".into(), |count| count.to_string());
    let lines = checkpoint.cosignatures();
    let witnesses: HashSet<_> = lines.iter().map(|line| line.key.name()).collect();
    let by = if witnesses.len() < lines.len() {
        format!(" by {} witness(es)", witnesses.len())
    } else {
        String::new()
    };
    format!(
        "{} pinned cosignature(s){by}, {required} required",
        lines.len()
    )
}

/// The `witness quorum` line.
pub fn quorum_check(checkpoint: &SignedCheckpoint, trust: &Trust) -> Check {
    let line = Check::pass("witness quorum", describe_quorum(checkpoint, trust));
    line.unless(trust.witnesses.is_met_by(checkpoint), Status::Fail)
}

/// The line, but for the monitors, which are asked last.
#[derive(Debug, Clone)]
pub struct Assurance {
    /// The level without monitors.
    pub level: Level,
    /// The clauses that come before the monitors'.
    pub before: Vec<String>,
    /// The clauses that come after them.
    pub after: Vec<String>,
}

impl Assurance {
    /// `basis` names what the log's own signatures rest on. `note` orders cosignatures of the same second.
    pub fn new(
        basis: String,
        checkpoint: &SignedCheckpoint,
        note: &str,
        anchor: Option<&Anchor>,
        trust: &Trust,
    ) -> Self {
        let mut cosignatures: Vec<_> = checkpoint.cosignatures().iter().collect();
        cosignatures.sort_by_key(|cosignature| (cosignature.time, note.find(&cosignature.line)));
        let class = |cosignature: &Cosignature| trust.witness_class(&cosignature.key);
        let mut before = vec![basis];
        for (kind, algorithm) in [
            (KeyType::Cosignature, "ed25519"),
            (KeyType::MlDsa44, "ml-dsa-44"),
        ] {
            let of_kind = cosignatures.iter().filter(|line| line.key.kind() == kind);
            let by: Vec<_> = of_kind
                .map(|line| {
                    format!(
                        "{} ({}) {}",
                        line.key.name(),
                        class(line),
                        describe_time(line)
                    )
                })
                .collect();
            before.extend(
                (!by.is_empty()).then(|| format!("cosigned {algorithm} by {}", by.join(", "))),
            );
        }
        before.extend(
            cosignatures
                .is_empty()
                .then(|| "no witness cosignature".into()),
        );
        before.extend(anchor.map(|Anchor { log, class, time }| {
            format!(
                "anchored in Rekor {log} ({class}) at {} (ECDSA P-256 entry, RFC 3161 time)",
                utc(*time)
            )
        }));
        let times = cosignatures
            .iter()
            .filter_map(|line| Some((class(line), line.signed_at()?)));
        let times = times.chain(anchor.map(|anchor| (anchor.class, anchor.time)));
        let earliest = times
            .filter(|(class, _)| class.is_independent())
            .map(|(_, time)| time)
            .min();
        before.extend(earliest.map(|time| format!("earliest independent anchor {}", utc(time))));
        Self {
            level: Level::of(checkpoint, anchor, trust),
            before,
            after: Vec::new(),
        }
    }

    /// The whole line, given the monitors that checked the entries of this history.
    pub fn describe(self, monitored_by: &[&Voucher]) -> String {
        let independent = monitored_by
            .iter()
            .any(|voucher| voucher.class.is_independent());
        let suffix = if !matches!(self.level, Level::Dev | Level::Local) && independent {
            "+monitored"
        } else {
            ""
        };
        let monitors = monitored_by.iter().map(|by| {
            format!(
                "monitored by {} ({}) at {}",
                by.name,
                by.class,
                utc(by.time)
            )
        });
        let clauses = [format!("{}{suffix}", self.level.name())]
            .into_iter()
            .chain(self.before)
            .chain(monitors);
        clauses.chain(self.after).collect::<Vec<_>>().join("; ")
    }
}
