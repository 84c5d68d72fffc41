//! A poll of a folder of bundles, for operators who give no access to their recorder.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use onlooker_evidence::sealedrun::{Bundle, Check, RunEntry, Violation};
use onlooker_tlog::Hash;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::rules::history::{self, History, Prepared, SIGNATURES, Stored};
use super::rules::{coverage, identity, retention};
use super::sql::{self, Reading};
use crate::findings::{Fault, Topic};
use crate::poll::{Poll, Transaction};

const MAX_FILES: usize = 500_000;

pub struct Folder {
    pub path: PathBuf,
    pub principal: String,
    pub history: Arc<History>,
    pub availability_window: Duration,
}

/// A file's name may say what its run was about, so findings give `id` in its place.
struct BundleFile {
    path: PathBuf,
    id: String,
    hint: String,
}

/// What came of reading a file.
enum Outcome {
    Done,
    Unchecked,
    /// It may fit once others are read, or once it is all there.
    Later(String),
}

/// `None` ends a run.
type Batch = Option<Result<Vec<Prepared>, Violation>>;

fn list(folder: &Path) -> Result<Vec<BundleFile>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        let name = entry.file_name().into_encoded_bytes();
        let is_zip = path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("zip"));
        // Names with a leading dot are uploads in progress, and the side files of macOS.
        let file = (is_zip && !name.starts_with(b"."))
            .then(|| fs::metadata(&path).ok())
            .flatten();
        if let Some(file) = file.filter(fs::Metadata::is_file) {
            let hint = format!(
                "{} {} {}.{}",
                file.ino(),
                file.len(),
                file.ctime(),
                file.ctime_nsec()
            );
            found.push(BundleFile {
                path,
                id: format!("{:.16}", Hash::of(name).to_hex()),
                hint,
            });
            ensure!(
                found.len() <= MAX_FILES,
                "it has more bundles than the limit of {MAX_FILES}"
            );
        }
    }
    found.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(found)
}

impl Folder {
    pub async fn read(&self, poll: &Poll<'_>) -> Result<()> {
        let mut files =
            list(&self.path).with_context(|| format!("cannot list {}", self.path.display()))?;
        poll.log_answered();
        poll.write(|tx| {
            let mut hints = HashMap::new();
            Reading::for_each(tx.db, |id, reading| _ = hints.insert(id, reading.hint))?;
            files.retain(|file| hints.remove(&file.id).is_none_or(|hint| hint != file.hint));
            hints
                .keys()
                .try_for_each(|removed| Reading::forget(tx.db, removed))
        })?;
        for (BundleFile { path, id, .. }, why) in self.read_what_fits(poll, files).await? {
            tracing::warn!("the bundle {id} is {path:?}: {why:?}");
            let detail = format!("the bundle {id} cannot be taken in");
            let evidence = json!({ "kind": "unusable_bundle", "bundle": id });
            poll.write(|tx| {
                coverage::report_withheld(tx, &id, detail, evidence, self.availability_window)
            })?;
        }
        Ok(())
    }

    /// The parts of a run can come in any order, so files are tried until none more fits. Gives the rest, and why.
    async fn read_what_fits(
        &self,
        poll: &Poll<'_>,
        mut files: Vec<BundleFile>,
    ) -> Result<Vec<(BundleFile, String)>> {
        loop {
            let tried = files.len();
            let mut later = Vec::new();
            for file in files {
                poll.advanced();
                match self.read_bundle(poll, &file).await? {
                    Outcome::Later(why) => later.push((file, why)),
                    outcome => {
                        let checked = matches!(outcome, Outcome::Done);
                        let reading = Reading {
                            hint: file.hint,
                            checked,
                            ..Reading::default()
                        };
                        poll.write(|tx| reading.save(tx.db, &file.id))?;
                    }
                }
            }
            if later.len() == tried {
                return Ok(later);
            }
            files = later.into_iter().map(|(file, _)| file).collect();
        }
    }

    async fn read_bundle(&self, poll: &Poll<'_>, file: &BundleFile) -> Result<Outcome> {
        let opened = match File::open(&file.path) {
            Ok(opened) => opened,
            Err(error) => return Ok(Outcome::Later(error.to_string())),
        };
        let bundle = match spawn_blocking(|| Bundle::open(opened)).await? {
            Ok(bundle) => bundle,
            Err(violation) => return poll.write(|tx| refuse(tx, file, &violation)),
        };
        let principal = &bundle.manifest.principal_id;
        if *principal != self.principal {
            let what = format!("the bundle {}", bundle.manifest.bundle_id);
            poll.write(|tx| identity::report_principal(tx, &what, principal))?;
            return Ok(Outcome::Done);
        }
        poll.write(|tx| {
            bundle
                .delegations
                .iter()
                .try_for_each(|own| sql::add_delegation(tx.db, own).map(drop))
        })?;

        let runs = bundle.manifest.runs.clone();
        let whole_at = bundle.whole_at();
        let history = self.history.clone();
        let (sender, mut batches) = mpsc::channel(4);
        spawn_blocking(move || verify_runs(bundle, &history, &sender));
        let mut outcome = Outcome::Done;
        for entry in &runs {
            match self
                .read_run(poll, file, entry, whole_at, &mut batches)
                .await?
            {
                Outcome::Done => {}
                other => outcome = other,
            }
        }
        Ok(outcome)
    }

    /// Takes all of a run's batches off the channel, whatever comes of them.
    async fn read_run(
        &self,
        poll: &Poll<'_>,
        file: &BundleFile,
        entry: &RunEntry,
        whole_at: Timestamp,
        batches: &mut mpsc::Receiver<Batch>,
    ) -> Result<Outcome> {
        let mut tip = entry.tip();
        let mut stored = Ok(Stored::All);
        while let Some(batch) = batches
            .recv()
            .await
            .context("a bundle was not read to its end")?
        {
            poll.advanced();
            stored = match (stored, batch) {
                (Ok(Stored::All), Ok(records)) => {
                    Ok(poll.write(|tx| self.history.append(tx, &mut tip, &records))?)
                }
                (Ok(Stored::All), Err(violation)) => Err(violation),
                (stopped, _) => stopped,
            };
        }
        poll.write(|tx| match (stored, entry.check_end(&tip)) {
            (Ok(Stored::All), Ok(())) => {
                retention::judge_bundled_run(tx, entry, whole_at).map(|()| Outcome::Done)
            }
            (Err(violation), _) | (Ok(Stored::All), Err(violation)) => {
                refuse(tx, file, &violation.in_run(&entry.run_id))
            }
            (Ok(Stored::Faulty), _) => Ok(Outcome::Done),
            (Ok(Stored::Detached), _) => Ok(Outcome::Later(format!(
                "no bundle has run {} up to its start",
                entry.run_id
            ))),
        })
    }
}

/// Verifies ahead of the store. It stops when nobody listens.
fn verify_runs(
    mut bundle: Bundle<File>,
    history: &History,
    sender: &mpsc::Sender<Batch>,
) -> Option<()> {
    let send = |batch| sender.blocking_send(batch).ok();
    let prepare = |records: Vec<_>| {
        records
            .into_iter()
            .map(|record| history.prepare(record))
            .collect()
    };
    for entry in bundle.manifest.runs.clone() {
        match bundle.read_run(&entry) {
            Ok(run) => run
                .batches()
                .try_for_each(|batch| send(Some(batch.map(prepare))))?,
            Err(violation) => send(Some(Err(violation)))?,
        }
        send(None)?;
    }
    Some(())
}

fn refuse(tx: &Transaction<'_>, file: &BundleFile, violation: &Violation) -> Result<Outcome> {
    if violation.check == Check::Bundle {
        return Ok(Outcome::Later(violation.to_string()));
    }
    tracing::warn!("the bundle {} is {:?}", file.id, file.path);
    if !violation.check.is_fault() {
        return Ok(Outcome::Unchecked);
    } else if violation.run_id.is_some() {
        history::report_violation(tx, violation)?;
    } else {
        tx.findings.conflict(Fault {
            key: Topic("bundle").key(&file.id),
            detail: format!("the bundle {}: {violation}", file.id),
            ..history::fault(SIGNATURES, violation)
        })?;
    }
    Ok(Outcome::Done)
}
