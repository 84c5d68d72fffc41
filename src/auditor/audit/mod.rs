//! An audit: many bundles, checked against one reading of the monitors, and a folder from which to repeat it.
//!
//! Both the first run and a repeat check the copies in that folder, so what is handed on is what was checked.

mod claims;
mod coverage;
mod folder;
pub mod gather;
mod page;
mod progress;
mod result;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use onlooker_host::time;
use onlooker_tlog::Hash;

use self::claims::Claims;
pub use self::coverage::describe_leaves;
use self::folder::{Folder, Sums};
use self::gather::Found;
use self::progress::Progress;
pub use self::result::{AuditResult, BundleResult, Outcome};
use self::result::{FORMAT, Recorded};
use super::inputs::Inputs;
use super::monitors::{Answers, Monitors, ensure_unused};

/// What the auditor asks of a first run and of a repeat alike.
pub struct Request<'a> {
    pub trust: Option<&'a Path>,
    pub policy: Option<&'a Path>,
    pub revocations: &'a [PathBuf],
    pub strict: bool,
}

/// A finished audit.
pub struct Audit {
    pub result: AuditResult,
    /// The hash of the folder's list of files, which stands for all of them.
    pub fingerprint: Hash,
    /// For a repeat, how it differs from the first run.
    pub differences: Vec<String>,
}

/// What came of repeating an audit.
pub enum Repeat {
    Done(Box<Audit>),
    /// The folder is not as it was written. Holds a line for each file.
    Altered(Vec<String>),
}

/// Checks the bundles at `paths`, and writes the folder `out`.
pub fn run(
    request: &Request<'_>,
    paths: &[PathBuf],
    monitors: Monitors,
    wait: Option<Duration>,
    out: &Path,
) -> Result<Audit> {
    ensure_unused(out, "--out")?;
    let mut inputs = Inputs::read(request.trust, request.policy)?;
    inputs.add_revocations(request.revocations)?;
    let Found { bundles, notes } = gather::find(paths)?;
    let pins = &inputs.trust.monitors;
    let claims = if monitors.names().is_empty() {
        Claims::default()
    } else {
        Claims::of(bundles.iter().map(|(_, path)| path))
    };
    if let Some(longest) = wait {
        let newest = claims.newest(&inputs);
        monitors.wait(longest, pins, |monitor, now, opinions| {
            newest
                .iter()
                .for_each(|subject| monitor.ask(subject, now, opinions));
        });
    }

    let folder = Folder::at(out);
    folder.add_revocations(request.revocations)?;
    let now = time::now();
    let mut result = AuditResult::new(&inputs, now, request.strict, monitors.names());
    result.notes = notes;
    let mut answers = monitors.open(pins, now, Some(&folder.monitors()))?;
    // A running monitor soon removes the partial tiles of the statement that was read. Asking about the oldest
    // checkpoints saves those now, so that they are still there for the last bundle of a long audit.
    for subject in claims.oldest(&inputs) {
        answers.gather(|monitor, now, opinions| monitor.ask(&subject, now, opinions));
    }
    let progress = Progress::start(bundles.len());
    for (name, source) in bundles {
        let hash = folder.add_bundle(&name, &source)?;
        result.bundles.push(check(
            &folder,
            name,
            hash,
            &inputs,
            &mut answers,
            request.strict,
        ));
        progress.advance();
    }
    drop(progress);
    result.conclude(&mut answers);
    answers.finish()?;
    let fingerprint = folder.seal(&result)?;
    Ok(Audit {
        result,
        fingerprint,
        differences: Vec::new(),
    })
}

/// Repeats the audit in `path` as of its own time. It reads no network, and no key from that folder.
pub fn again(request: &Request<'_>, path: &Path) -> Result<Repeat> {
    let folder = Folder::at(path);
    for own in [request.trust, request.policy].into_iter().flatten() {
        ensure!(
            !folder.holds(own),
            "{} is inside the audit's folder, so whoever made the folder could have chosen its keys; give a file of your own",
            own.display()
        );
    }
    let mut inputs = Inputs::read(request.trust, request.policy)?;
    let sums = match folder.check()? {
        Ok(sums) => sums,
        Err(faults) => return Ok(Repeat::Altered(faults)),
    };
    let recorded = folder.read_result()?;
    ensure!(
        recorded.format == FORMAT,
        "the audit's format is not {FORMAT}; repeat it with a later onlooker"
    );
    if !lists_the_same_bundles(&recorded, &sums) {
        return Ok(Repeat::Altered(vec![
            "result.json does not list the bundles that the folder holds".into(),
        ]));
    }
    // Revocations are signed by the issuers that the reader pins, so the folder's copies need no trust.
    inputs.add_revocations(&folder.revocations(&sums))?;
    inputs.add_revocations(request.revocations)?;

    let strict = request.strict || recorded.strict;
    let mut result = AuditResult::new(
        &inputs,
        recorded.unix_time,
        strict,
        recorded.monitors.clone(),
    );
    let monitors = Monitors::saved_in(&folder.monitors(), recorded.monitors.len());
    let mut answers = monitors.open(&inputs.trust.monitors, recorded.unix_time, None)?;
    let progress = Progress::start(recorded.bundles.len());
    for bundle in &recorded.bundles {
        let hash = sums.bundle(&bundle.name).unwrap_or_default();
        result.bundles.push(check(
            &folder,
            bundle.name.clone(),
            hash,
            &inputs,
            &mut answers,
            strict,
        ));
        progress.advance();
    }
    drop(progress);
    result.notes.clone_from(&recorded.notes);
    result.conclude(&mut answers);
    Ok(Repeat::Done(Box::new(Audit {
        differences: recorded.differences(&result),
        fingerprint: sums.fingerprint(),
        result,
    })))
}

fn check(
    folder: &Folder,
    name: String,
    hash: Hash,
    inputs: &Inputs,
    answers: &mut Answers<'_>,
    strict: bool,
) -> BundleResult {
    let examined = inputs.examine(&folder.bundle(&name));
    let opinions = answers.gather(|monitor, now, opinions| {
        if let Some(subject) = &examined.subject {
            monitor.ask(subject, now, opinions);
        }
    });
    BundleResult::new(name, hash, examined, &opinions, strict)
}

fn lists_the_same_bundles(recorded: &Recorded, sums: &Sums) -> bool {
    let mut listed: Vec<_> = recorded
        .bundles
        .iter()
        .map(|bundle| (bundle.name.as_str(), bundle.sha256.clone()))
        .collect();
    listed.sort_unstable();
    !listed.is_empty()
        && listed
            .into_iter()
            .eq(sums.bundles().map(|(name, hash)| (name, hash.to_hex())))
}
