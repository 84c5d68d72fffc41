//! The result of an audit, as `result.json` holds it. `docs/audit.md` describes its members.

use std::collections::HashMap;

use onlooker_evidence::documents::report::utc;
use onlooker_evidence::verify::assurance::{SELF_APPROVED_CLAUSE, SELF_CLEARED_CLAUSE};
use onlooker_evidence::verify::contents::Contents;
use onlooker_evidence::verify::monitors::{Examined, Opinions};
use onlooker_evidence::verify::verdict::{Check, Status};
use onlooker_tlog::{Checkpoint, Hash};
use serde::{Deserialize, Serialize};

use super::coverage::{self, Registry};
use crate::auditor::inputs::Inputs;
use crate::auditor::monitors::Answers;

pub const FORMAT: &str = "onlooker.audit.v1";

/// The exit codes of `verify`, from the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "u8")]
pub enum Outcome {
    Verified,
    /// Verified, with a warning that `--strict` refuses.
    Refused,
    NotJudged,
    Failed,
}

impl Outcome {
    fn of(exit_code: u8) -> Self {
        match exit_code {
            0 => Self::Verified,
            3 => Self::Refused,
            2 => Self::NotJudged,
            _ => Self::Failed,
        }
    }
}

impl From<Outcome> for u8 {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Verified => 0,
            Outcome::Failed => 1,
            Outcome::NotJudged => 2,
            Outcome::Refused => 3,
        }
    }
}

#[derive(Serialize)]
pub struct AuditResult {
    format: &'static str,
    /// Of onlooker.
    pub version: &'static str,
    pub time: String,
    unix_time: u64,
    pub trust_sha256: Option<String>,
    pub policy_sha256: Option<String>,
    pub strict: bool,
    pub monitors: Vec<String>,
    #[serde(rename = "exit_code")]
    pub outcome: Outcome,
    /// Pairs of bundles that cannot both be true.
    pub forks: Vec<String>,
    pub notes: Vec<String>,
    pub registries: Vec<Registry>,
    pub bundles: Vec<BundleResult>,
}

#[derive(Serialize)]
pub struct BundleResult {
    pub name: String,
    pub sha256: String,
    #[serde(rename = "exit_code")]
    pub outcome: Outcome,
    pub integrity: String,
    pub assurance: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub findings: Option<String>,
    /// `None` unless the pinned log signed one.
    pub checkpoint: Option<Head>,
    #[serde(flatten)]
    pub contents: Contents,
    /// The lines of `verify` that did not pass.
    pub checks: Vec<Check>,
    pub notes: Vec<String>,
    /// The tenants' monitors that prove its checkpoint and, for a run-set, its registry.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tenant_monitors: Vec<String>,
    /// For a run-set, the most leaves that a monitor has seen in its registry.
    #[serde(skip)]
    pub registry_size: Option<u64>,
    /// For a run-set, its registry's signed checkpoints.
    #[serde(skip)]
    registry_heads: Vec<Head>,
}

#[derive(Serialize)]
pub struct Head {
    pub origin: String,
    pub size: u64,
    pub root: Hash,
}

impl From<&Checkpoint> for Head {
    fn from(checkpoint: &Checkpoint) -> Self {
        Self {
            origin: checkpoint.origin.clone(),
            size: checkpoint.size,
            root: checkpoint.root,
        }
    }
}

impl AuditResult {
    /// An audit of no bundle yet, which passes nothing until it is [concluded](Self::conclude).
    pub fn new(inputs: &Inputs, now: u64, strict: bool, monitors: Vec<String>) -> Self {
        Self {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION"),
            time: utc(now),
            unix_time: now,
            trust_sha256: inputs.trust_hash.as_ref().map(Hash::to_hex),
            policy_sha256: inputs.policy_hash.as_ref().map(Hash::to_hex),
            strict,
            monitors,
            outcome: Outcome::NotJudged,
            forks: Vec::new(),
            notes: Vec::new(),
            registries: Vec::new(),
            bundles: Vec::new(),
        }
    }

    /// Works out what the bundles show between them.
    pub fn conclude(&mut self, answers: &mut Answers<'_>) {
        self.registries = coverage::of(&self.bundles, answers);
        self.forks = forks(&self.bundles);
        let outcomes = self.bundles.iter().map(|bundle| bundle.outcome);
        let forked = self.forks.iter().map(|_| Outcome::Failed);
        self.outcome = outcomes.chain(forked).max().unwrap_or(Outcome::NotJudged);
    }

    /// What tenants' monitors add to the bundles that passed, since no assurance level shows it.
    pub fn describe_tenant_monitors(&self) -> Option<String> {
        let proved = self
            .bundles
            .iter()
            .filter(|bundle| bundle.is_verified() && !bundle.tenant_monitors.is_empty());
        let checkpoints = proved.clone().count();
        let run_sets = proved
            .filter(|bundle| bundle.contents.run_set.is_some())
            .count();
        (checkpoints > 0).then(|| {
            format!(
                "A tenant's monitor proves the checkpoint of {checkpoints} bundle(s) and the registry of {run_sets} \
                 run-set(s). It reads no records, so it does not raise the assurance."
            )
        })
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.bundles
            .iter()
            .filter(|bundle| bundle.outcome == outcome)
            .count()
    }
}

/// Two signed roots for one size of the log or of a registry show a fork, even if no monitor was asked.
fn forks(bundles: &[BundleResult]) -> Vec<String> {
    let mut first_seen = HashMap::new();
    let mut forks = Vec::new();
    let heads = bundles.iter().flat_map(|bundle| {
        let heads = bundle.checkpoint.iter().chain(&bundle.registry_heads);
        heads.map(move |head| (bundle, head))
    });
    for (bundle, Head { origin, size, root }) in heads {
        let (name, first_root) = *first_seen
            .entry((origin, size))
            .or_insert((&bundle.name, root));
        if first_root != root {
            forks.push(format!(
                "{name} and {} show two histories: {origin} signed two roots for tree size {size}",
                bundle.name
            ));
        }
    }
    forks
}

impl BundleResult {
    pub fn new(
        name: String,
        hash: Hash,
        mut examined: Examined,
        opinions: &Opinions,
        strict: bool,
    ) -> Self {
        let contents = std::mem::take(&mut examined.contents);
        let subject = examined.subject.as_ref();
        let checkpoint = subject.map(|subject| Head::from(&subject.checkpoint));
        let registries = subject.iter().flat_map(|subject| &subject.registries);
        let registry_heads = registries.map(Head::from).collect();
        let verdict = examined.conclude(opinions);
        let (integrity, exit_code) = verdict.conclusion(strict);
        let not_passed = verdict
            .checks
            .iter()
            .filter(|check| check.status != Status::Pass);
        Self {
            name,
            sha256: hash.to_hex(),
            outcome: Outcome::of(exit_code),
            integrity,
            assurance: verdict.assurance().into(),
            checks: not_passed.cloned().collect(),
            findings: verdict.findings,
            checkpoint,
            contents,
            notes: verdict.notes,
            tenant_monitors: opinions.tenant_monitors.clone(),
            registry_size: opinions.registry_size,
            registry_heads,
        }
    }

    /// Whether its contents can be believed.
    pub fn is_verified(&self) -> bool {
        self.outcome <= Outcome::Refused
    }

    /// Such as `witnessed+monitored`.
    pub fn level(&self) -> &str {
        level(&self.assurance)
    }

    /// Whether a run's own side approved one of its calls or cleared one of its labels, which lowers the level to `dev`.
    pub fn is_self_approved(&self) -> bool {
        let mut clauses = self.assurance.split("; ");
        clauses.any(|clause| [SELF_APPROVED_CLAUSE, SELF_CLEARED_CLAUSE].contains(&clause))
    }

    pub fn warnings(&self) -> usize {
        self.checks
            .iter()
            .filter(|check| check.status == Status::Warn)
            .count()
    }
}

fn level(assurance: &str) -> &str {
    assurance.split(';').next().unwrap_or_default()
}

/// What a repeat reads of `result.json`. Every later release must go on reading these members.
#[derive(Deserialize)]
pub struct Recorded {
    pub format: String,
    version: String,
    pub unix_time: u64,
    trust_sha256: Option<String>,
    policy_sha256: Option<String>,
    pub strict: bool,
    pub monitors: Vec<String>,
    pub notes: Vec<String>,
    pub bundles: Vec<RecordedBundle>,
}

#[derive(Deserialize)]
pub struct RecordedBundle {
    pub name: String,
    pub sha256: String,
    integrity: String,
    assurance: String,
}

impl Recorded {
    /// How `repeat`, which has the same bundles in the same order, differs from this.
    pub fn differences(&self, repeat: &AuditResult) -> Vec<String> {
        let mut lines = Vec::new();
        if self.trust_sha256 != repeat.trust_sha256 || self.policy_sha256 != repeat.policy_sha256 {
            lines.push("the first run had another trust config or policy than yours".into());
        }
        if self.version != repeat.version {
            lines.push(format!(
                "the first run was by onlooker {:.40}",
                self.version
            ));
        }
        for (first, now) in self.bundles.iter().zip(&repeat.bundles) {
            if first.integrity != now.integrity || level(&first.assurance) != now.level() {
                lines.push(format!(
                    "{} was recorded as {:.200} ({:.40}), and is now {} ({})",
                    now.name,
                    first.integrity,
                    level(&first.assurance),
                    now.integrity,
                    now.level()
                ));
            }
        }
        lines
    }
}
