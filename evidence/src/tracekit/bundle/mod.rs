//! Verifying a `tracekit.bundle.v2`, of any format up to 1.8, by sections 9 to 11 of the format.
//!
//! The zip is read a batch of lines at a time. A batch is parsed and its signatures are checked on all cores, and then
//! its records go through the rules in order. The few runs that a rule of `conduct` applies to are then read again.

mod activity;
mod bridge;
mod checkpoint;
mod conduct;
mod coverage;
mod ext;
mod history;
mod keyring;
mod lines;
mod manifest;
mod outline;
mod reviews;
mod revocations;
mod run_set;
mod runs;
mod schema;
mod tally;
mod tiers;
mod v1_ledger;
mod version;

use std::io::{Read, Seek};

use onlooker_tlog::{KeyType, SignedCheckpoint};

use self::activity::Activity;
use self::checkpoint::Proofs;
use self::conduct::Conduct;
use self::history::MAX_NOTES;
use self::keyring::Keyring;
use self::manifest::Manifest;
pub use self::revocations::Revocations;
use self::run_set::RunSet;
pub use self::run_set::tenant_salt;
use self::runs::Runs;
pub use self::v1_ledger::{V1Ledger, V1LedgerError};
use super::{ALGORITHM, open_note};
use crate::json::{self, Json};
use crate::trust::Trust;
use crate::verify::assurance::{
    Anchor, Assurance, Level, RETIREMENTS_CLAUSE, SELF_APPROVED_CLAUSE, SELF_CLEARED_CLAUSE,
    quorum_check,
};
use crate::verify::contents::Contents;
use crate::verify::monitors::Examined;
use crate::verify::verdict::{Check, Integrity, Status, Verdict};
use crate::zip::{Archive, Limits, ZipError};

const LIMITS: Limits = Limits {
    entries: 10_000,
    entry_bytes: 64 << 20,
    total_bytes: 512 << 20,
};
const READABLE: &str = "bundle readable";

/// Why the checks could not go on.
#[derive(Debug)]
enum Stop {
    Unusable(ZipError),
    /// The manifest asks for this version, which is later than ours.
    NeedsVersion(String),
    /// The format allows it, but this verifier does not read so much.
    PastOurLimit(String),
    /// It breaks the format.
    Malformed(String),
}

impl From<ZipError> for Stop {
    fn from(error: ZipError) -> Self {
        if let ZipError::Missing(_) = error {
            Self::Malformed(error.to_string())
        } else {
            Self::Unusable(error)
        }
    }
}

impl From<json::Error> for Stop {
    fn from(error: json::Error) -> Self {
        if error.fault.is_limit() {
            Self::PastOurLimit(error.to_string())
        } else {
            Self::Malformed(error.to_string())
        }
    }
}

impl Stop {
    fn in_file(self, name: &str) -> Self {
        match self {
            Self::Malformed(problem) => Self::Malformed(format!("{name}: {problem}")),
            Self::PastOurLimit(limit) => Self::PastOurLimit(format!("{name}: {limit}")),
            other => other,
        }
    }
}

fn malformed(problem: impl ToString) -> Stop {
    Stop::Malformed(problem.to_string())
}

fn view<'a>(name: &str, text: &'a [u8]) -> Result<Json<'a>, Stop> {
    json::view(text).map_err(|error| Stop::from(error).in_file(name))
}

/// What a zip can be read from, on any thread.
pub trait Source: Read + Seek + Send {}
impl<R: Read + Seek + Send> Source for R {}

/// What an auditor brings besides the trust config. One of these serves any number of bundles.
#[derive(Debug, Default)]
pub struct Extras {
    /// The record keys that their issuers have revoked.
    pub revocations: Revocations,
    /// The format v1 ledger that the log must continue.
    pub v1_ledger: Option<V1Ledger>,
}

/// Checks everything but the monitors. The result says what to ask them, even if the records could not be read.
pub fn verify(source: impl Source, trust: &Trust, extras: &Extras) -> Examined {
    let mut archive = match archive(source) {
        Ok(archive) => archive,
        Err(error) => return unusable(&error).into(),
    };
    examine(&mut archive, trust, extras)
        .unwrap_or_else(|stop| with_reason(history::examine(&mut archive, trust), stop))
}

fn unusable(error: &ZipError) -> Verdict {
    Verdict::unusable(READABLE, format!("cannot read bundle: {error}"))
}

/// Adds to a bundle's history why nothing else was checked.
fn with_reason(mut examined: Examined, stop: Stop) -> Examined {
    let verdict = &mut examined.verdict;
    let has_failed = verdict
        .checks
        .iter()
        .any(|line| line.status == Status::Fail);
    let reason = match stop {
        Stop::Unusable(error) => unusable(&error),
        Stop::NeedsVersion(version) => {
            let integrity = format!("UNVERIFIABLE (needs tracekit >= {version})");
            let advice = format!("check it with `tracekit verify` of version {version} or later");
            Verdict {
                checks: vec![Check::fail(READABLE, &integrity).with_problem(advice)],
                integrity: if has_failed {
                    Integrity::Unfinished
                } else {
                    Integrity::Refused(integrity)
                },
                ..Verdict::default()
            }
        }
        Stop::PastOurLimit(limit) => Verdict {
            checks: vec![
                Check::warn(READABLE, limit).with_problem("check it with `tracekit verify`"),
            ],
            integrity: Integrity::Unverifiable("past a limit of this verifier".into()),
            ..Verdict::default()
        },
        Stop::Malformed(problem) => Verdict {
            checks: vec![structure_check(&problem)],
            ..Verdict::default()
        },
    };
    examined.monitor_line += reason.checks.len();
    verdict.checks.splice(..0, reason.checks);
    verdict.integrity = reason.integrity;
    examined
}

fn structure_check(problem: &str) -> Check {
    let problem = format!("malformed and could not be fully checked: {problem}");
    Check::fail("bundle structure", "").with_problem(problem)
}

fn examine<R: Source>(
    archive: &mut Archive<R>,
    trust: &Trust,
    extras: &Extras,
) -> Result<Examined, Stop> {
    archive.check_canonical_layout()?;
    let manifest = Manifest::read(archive).map_err(Stop::Unusable)?;
    if let Some(version) = manifest.needed_version {
        return Err(Stop::NeedsVersion(version));
    }
    let mut examined = Examined::default();
    match check_contents(archive, &manifest, trust, extras, &mut examined) {
        Err(Stop::Malformed(problem)) => examined.verdict.push(structure_check(&problem)),
        other => other?,
    }
    // It comes first in the report, but last here, when most files have been hashed in passing.
    examined.verdict.checks.insert(0, manifest.check(archive)?);
    examined.monitor_line += 1;
    Ok(examined)
}

/// A bundle's files, within the limits of the format and with nothing verified.
pub fn archive<S: Source>(source: S) -> Result<Archive<S>, ZipError> {
    Archive::open(source, LIMITS)
}

/// Every checkpoint note in a bundle, with nothing verified.
pub fn notes(source: impl Source) -> Result<Vec<Vec<u8>>, ZipError> {
    let mut archive = archive(source)?;
    let names: Vec<_> = archive
        .names()
        .filter(|name| checkpoint::is_note(name))
        .map(str::to_owned)
        .collect();
    if names.len() > MAX_NOTES {
        return Err(ZipError::Archive(format!(
            "more than {MAX_NOTES} checkpoints"
        )));
    }
    names
        .iter()
        .map(|name| checkpoint::read_note(&mut archive, name))
        .collect()
}

/// What every later check leans on.
struct Basis<'a> {
    trust: &'a Trust,
    note: &'a [u8],
    checkpoint: &'a SignedCheckpoint,
    proofs: &'a Proofs,
}

fn check_contents<R: Source>(
    archive: &mut Archive<R>,
    manifest: &Manifest,
    trust: &Trust,
    extras: &Extras,
    examined: &mut Examined,
) -> Result<(), Stop> {
    let verdict = &mut examined.verdict;
    let proofs = Proofs::read(archive)?;
    let note = checkpoint::read_note(archive, &proofs.note_name)?;
    let checkpoint = match open_note(&note, &trust.logs, &trust.witnesses) {
        Ok(checkpoint) => checkpoint,
        Err(error) => {
            verdict.push(Check::fail("checkpoint", error));
            return Ok(());
        }
    };
    let basis = Basis {
        trust,
        note: &note,
        checkpoint: &checkpoint,
        proofs: &proofs,
    };
    verdict.push(basis.checkpoint_check());
    verdict.push(quorum_check(&checkpoint, trust));
    let anchor = basis.check_anchor(archive, verdict)?;
    examined.monitor_line = verdict.checks.len();
    let subject = examined.subject.insert(history::subject_of(&checkpoint));
    verdict
        .checks
        .extend(extras.revocations.checks.iter().cloned());

    let mut activity = Activity::new(manifest.stated_version);
    let mut keyring = Keyring::read(archive, &basis, &extras.revocations.known, &mut activity)?;
    let mut run_set = RunSet::read(archive, &basis, &keyring, &mut activity)?;
    let registry_notes = run_set
        .as_ref()
        .map(|set| set.notes.clone())
        .unwrap_or_default();
    subject.registries = registry_notes.iter().map(|note| (**note).clone()).collect();
    let runs = Runs::read(archive, &basis, &keyring, &mut activity)?;
    if run_set.is_none() && runs.all.len() != 1 && !runs.are_one_and_its_findings() {
        return Err(malformed(
            "a v2 bundle holds exactly one run, one run with its findings and replay runs, or a run-set",
        ));
    }
    if let Some(run_set) = &mut run_set {
        run_set.report(&runs, checkpoint.size, verdict);
        keyring.require_retirements(&run_set.retirements);
    }
    let relied_on = runs.last_seq.max(keyring.last_seq);
    let retirements_proven = run_set.as_ref().and_then(|set| set.proven_to) >= Some(relied_on);
    keyring.report(retirements_proven, relied_on, verdict);
    keyring.bridges.report(extras.v1_ledger.as_ref(), verdict);
    runs.report(checkpoint.size, verdict);
    manifest::check_policy_names(archive, verdict)?;

    let reviews = activity.reviews.check(archive, &runs, &trust.analyzers)?;
    // A bundle with a bad record has failed already, and its runs may say anything.
    let conduct = if runs.are_sound() {
        Conduct::check(archive, &runs, trust, activity.needed.shows_run_labels())?
    } else {
        Conduct::default()
    };
    activity.report(
        &runs,
        reviews,
        &conduct,
        keyring.assurance_check(),
        manifest.advised_version.as_deref(),
        verdict,
    );
    conduct.withhold_if_in_doubt(verdict);
    extras.revocations.withhold_unless_whole(verdict);

    let mut assurance = assurance(&basis, anchor.as_ref(), &registry_notes, &activity);
    assurance
        .after
        .extend((!retirements_proven).then(|| RETIREMENTS_CLAUSE.into()));
    examined.assurance = Some(assurance);
    examined.contents = Contents {
        runs: runs.contents(|run_id, record| {
            run_set
                .as_ref()
                .is_some_and(|set| set.has_leaf(run_id, record))
        }),
        run_set: run_set.map(|set| set.contents()),
    };
    Ok(())
}

fn assurance(
    basis: &Basis<'_>,
    anchor: Option<&Anchor>,
    registry_notes: &[SignedCheckpoint],
    activity: &Activity,
) -> Assurance {
    let Basis {
        trust, checkpoint, ..
    } = basis;
    let origin = &checkpoint.origin;
    let is_hybrid = trust
        .logs
        .iter()
        .any(|key| key.kind() == KeyType::SlhDsa && key.name() == origin);
    let algorithms = if is_hybrid {
        "Ed25519 + SLH-DSA-SHA2-128s"
    } else {
        "Ed25519 only"
    };
    let rests_on = format!("records {ALGORITHM}; checkpoint {algorithms} ({origin})");
    let note = String::from_utf8_lossy(basis.note);
    let mut assurance = Assurance::new(rests_on, checkpoint, &note, anchor, trust);
    if activity.self_approved || activity.self_cleared {
        assurance.level = Level::Dev;
    }
    let registry_level = registry_notes
        .iter()
        .map(|note| Level::of(note, None, trust))
        .min();
    if let Some(capped) = registry_level.filter(|level| *level < assurance.level) {
        assurance.level = capped;
        assurance.after.push(format!(
            "capped by the run-set's registry notes ({})",
            capped.name()
        ));
    }
    assurance
        .after
        .extend(activity.self_approved.then(|| SELF_APPROVED_CLAUSE.into()));
    assurance
        .after
        .extend(activity.self_cleared.then(|| SELF_CLEARED_CLAUSE.into()));
    assurance
}
