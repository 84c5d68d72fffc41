//! Verifying a `tracekit.bundle.v2`, by sections 9 to 11 of the format.
//!
//! The zip is read once, a batch of lines at a time. A batch is parsed and its signatures are checked on all cores, and
//! then its records go through the rules in order.

mod activity;
mod bodies;
mod checkpoint;
mod coverage;
mod ext;
mod keyring;
mod lines;
mod manifest;
mod reviews;
mod run_set;
mod runs;
mod schema;
mod shape;
mod tally;
mod tiers;

use std::io::{Read, Seek};

use onlooker_tlog::{KeyType, SignedCheckpoint};

use self::activity::Activity;
use self::checkpoint::Proofs;
use self::keyring::Keyring;
use self::manifest::Manifest;
use self::run_set::RunSet;
use self::runs::Runs;
use super::certificate::Revocation;
use super::{ALGORITHM, open_note};
use crate::json::{self, Json};
use crate::trust::Trust;
use crate::verify::assurance::{Assurance, Level, quorum_check};
use crate::verify::contents::Contents;
use crate::verify::monitors::{Examined, Subject};
use crate::verify::verdict::{Check, Integrity, Problems, Status, Verdict};
use crate::zip::{Archive, Limits, ZipError};

const LIMITS: Limits = Limits {
    entries: 10_000,
    entry_bytes: 64 << 20,
    total_bytes: 512 << 20,
};
/// A bundle needs three at most.
const MAX_NOTES: usize = 16;

/// Why the checks could not go on.
#[derive(Debug)]
enum Stop {
    Unusable(ZipError),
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

fn malformed(problem: impl ToString) -> Stop {
    Stop::Malformed(problem.to_string())
}

fn view<'a>(name: &str, text: &'a [u8]) -> Result<Json<'a>, Stop> {
    json::view(text).map_err(|error| malformed(format_args!("{name}: {error}")))
}

/// What a zip can be read from, on any thread.
pub trait Source: Read + Seek + Send {}
impl<R: Read + Seek + Send> Source for R {}

/// The revocations that the auditor knows of, and the lines that reading them gave.
#[derive(Debug, Default)]
pub struct Revocations {
    known: Vec<Revocation>,
    checks: Vec<Check>,
}

impl Revocations {
    /// Adds a file of JSON lines. One that cannot be read fails the bundle, since it may have revoked a key.
    pub fn add_file(&mut self, name: &str, text: Result<String, String>, trust: &Trust) {
        let text = match text {
            Ok(text) => text,
            Err(error) => return self.checks.push(Check::fail("revocations", error)),
        };
        let mut ignored = Problems::default();
        for (line, number) in text
            .lines()
            .zip(1..)
            .filter(|(line, _)| !line.trim_ascii().is_empty())
        {
            match json::view(line.as_bytes())
                .map(|document| Revocation::open(document, &trust.issuers))
            {
                Ok(Some(Ok(revocation))) => self.known.push(revocation),
                Ok(Some(Err(error))) => ignored.push(format_args!("line {number}: {error}")),
                Ok(None) => {}
                Err(error) => {
                    return self.checks.push(Check::fail(
                        "revocations",
                        format!("{name}: line {number}: {error}"),
                    ));
                }
            }
        }
        if !ignored.is_empty() {
            let line = Check::warn(
                "revocations",
                format!("{name}: {} revocation(s) ignored", ignored.len()),
            );
            self.checks.push(line.listing(ignored, Status::Warn));
        }
    }
}

/// Checks everything but the monitors, which the result says what to ask.
pub fn verify(source: impl Source, trust: &Trust, revocations: &Revocations) -> Examined {
    let examine = || {
        let mut archive = Archive::open(source, LIMITS)?;
        archive.check_canonical_layout()?;
        let manifest = Manifest::read(&mut archive)?;
        if let Some(version) = &manifest.needed_version {
            let integrity = format!("UNVERIFIABLE (needs tracekit >= {version})");
            let advice = format!("check it with `tracekit verify` of version {version} or later");
            let line = Check::fail("bundle readable", &integrity).with_problem(advice);
            return Ok(Verdict {
                checks: vec![line],
                integrity: Integrity::Refused(integrity),
                ..Verdict::default()
            }
            .into());
        }
        let mut examined = Examined::default();
        match check_contents(&mut archive, &manifest, trust, revocations, &mut examined) {
            Ok(()) => {}
            Err(Stop::Unusable(error)) => return Err(error),
            Err(Stop::Malformed(problem)) => {
                let problem = format!("malformed and could not be fully checked: {problem}");
                examined
                    .verdict
                    .push(Check::fail("bundle structure", "").with_problem(problem));
            }
        }
        // It comes first in the report, but last here, when most files have been hashed in passing.
        examined
            .verdict
            .checks
            .insert(0, manifest.check(&mut archive)?);
        examined.monitor_line += 1;
        Ok(examined)
    };
    examine().unwrap_or_else(|error| {
        Verdict::unusable("bundle readable", format!("cannot read bundle: {error}")).into()
    })
}

/// Every checkpoint note in a bundle, with nothing verified.
pub fn notes(source: impl Source) -> Result<Vec<Vec<u8>>, ZipError> {
    let mut archive = Archive::open(source, LIMITS)?;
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
    checkpoint: &'a SignedCheckpoint,
    proofs: &'a Proofs,
}

fn check_contents<R: Source>(
    archive: &mut Archive<R>,
    manifest: &Manifest,
    trust: &Trust,
    revocations: &Revocations,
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
        checkpoint: &checkpoint,
        proofs: &proofs,
    };
    verdict
        .checks
        .extend([basis.checkpoint_check(), quorum_check(&checkpoint, trust)]);
    let anchor = basis.check_anchor(archive, &note, verdict)?;
    examined.monitor_line = verdict.checks.len();
    let subject = examined.subject.insert(Subject {
        checkpoint: (*checkpoint).clone(),
        registries: Vec::new(),
        kind: Some("tracekit"),
        first_entry: 0,
    });
    verdict.checks.extend(revocations.checks.iter().cloned());

    let mut activity = Activity::default();
    let mut keyring = Keyring::read(archive, &basis, &revocations.known, &mut activity)?;
    let mut run_set = RunSet::read(archive, &basis, &keyring, &mut activity)?;
    subject.registries.extend(
        run_set
            .iter()
            .flat_map(|set| &set.notes)
            .map(|note| (**note).clone()),
    );
    let runs = Runs::read(archive, &basis, &keyring, &mut activity)?;
    if run_set.is_none() && !runs.are_about_one() {
        return Err(malformed(
            "a v2 bundle holds exactly one run, one run with its findings and replay runs, or a run-set",
        ));
    }
    if let Some(run_set) = &mut run_set {
        run_set.report(&runs, checkpoint.size, verdict);
        keyring.require_retirements(&run_set.retirements);
    }
    examined.contents = Contents {
        runs: runs.contents(),
        run_set: run_set.as_ref().and_then(RunSet::contents),
    };
    let relied_on = runs.last_seq.max(keyring.last_seq);
    let retirements_proven = run_set.as_ref().and_then(|set| set.proven_to) >= Some(relied_on);
    keyring.report(retirements_proven, relied_on, verdict);
    runs.report(checkpoint.size, verdict);
    manifest::check_policy_names(archive, verdict)?;

    let reviews = activity.reviews.check(archive, &runs, &trust.analyzers)?;
    activity.report(
        &runs,
        reviews,
        keyring.assurance_check(),
        manifest.advised_version.as_deref(),
        verdict,
    );

    let hybrid = trust
        .logs
        .iter()
        .any(|key| key.kind() == KeyType::SlhDsa && key.name() == checkpoint.origin);
    let algorithms = if hybrid {
        "Ed25519 + SLH-DSA-SHA2-128s"
    } else {
        "Ed25519 only"
    };
    let rests_on = format!(
        "records {ALGORITHM}; checkpoint {algorithms} ({})",
        checkpoint.origin
    );
    let mut assurance = Assurance::new(
        rests_on,
        &checkpoint,
        &String::from_utf8_lossy(&note),
        anchor.as_ref(),
        trust,
    );
    if activity.self_approved {
        assurance.level = Level::Dev;
    }
    let registry_level = run_set
        .iter()
        .flat_map(|set| &set.notes)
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
        .extend(activity.self_approved.then(|| "approvals: self".into()));
    assurance
        .after
        .extend((!retirements_proven).then(|| "key retirements not proven complete".into()));
    examined.assurance = Some(assurance);
    Ok(())
}
