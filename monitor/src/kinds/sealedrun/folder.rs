//! A poll of a folder of bundles, for operators who give no access to their recorder.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use onlooker_evidence::sealedrun::{Bundle, Check, RunEntry, Violation};
use onlooker_tlog::Hash;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::held::{HeldRun, Reading};
use super::history::{self, History, Offered, SIGNATURES, Taken};
use super::{SealedRun, WITHHELD, identity};
use crate::findings::{AVAILABILITY, Fault, Topic};
use crate::poll::Poll;
use crate::poll::Transaction;

const MAX_FILES: usize = 500_000;

/// A bundle's file. Its name may say what the run was about, so findings give `id` in its place.
struct Candidate {
    path: PathBuf,
    id: String,
    hint: String,
}

/// What came of reading a file.
enum Read {
    Done,
    Unchecked,
    /// It may fit once others are read, or once it is all there.
    Later(String),
}

/// `None` ends a run.
type Batch = Option<Result<Vec<Offered>, Violation>>;

fn list(folder: &Path) -> Result<Vec<Candidate>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name().into_encoded_bytes());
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
            found.push(Candidate {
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

impl SealedRun {
    pub(super) async fn poll_folder(&self, poll: &Poll<'_>, folder: &Path) -> Result<()> {
        let mut files =
            list(folder).with_context(|| format!("cannot list {}", folder.display()))?;
        poll.log_answered();
        poll.write(|tx| {
            let mut hints = HashMap::new();
            Reading::for_each(tx, |id, reading| _ = hints.insert(id, reading.hint))?;
            files.retain(|file| hints.remove(&file.id).is_none_or(|hint| hint != file.hint));
            hints
                .keys()
                .try_for_each(|removed| Reading::forget(tx, removed))
        })?;

        // The parts of a run can come in any order, so those that do not fit yet are tried until none more does.
        let later = loop {
            let (mut later, tried) = (Vec::new(), files.len());
            for file in files {
                poll.advanced();
                match self.read_bundle(poll, &file).await? {
                    Read::Later(why) => later.push((file, why)),
                    read => {
                        let (hint, checked) = (file.hint, matches!(read, Read::Done));
                        poll.write(|tx| {
                            Reading {
                                hint,
                                checked,
                                poll: 0,
                                whole_at: 0,
                            }
                            .save(tx, &file.id)
                        })?;
                    }
                }
            }
            if later.len() == tried {
                break later;
            }
            files = later.into_iter().map(|(file, _)| file).collect();
        };
        for (Candidate { path, id, .. }, why) in later {
            tracing::warn!("the bundle {id} is {path:?}: {why:?}");
            let fault = Fault::new(
                AVAILABILITY,
                WITHHELD.key(id.as_str()),
                format!("the bundle {id} cannot be taken in"),
            );
            let fault = fault.with_evidence(json!({ "kind": "unusable_bundle", "bundle": id }));
            poll.write(|tx| tx.findings.lapse(fault, self.availability_window))?;
        }
        Ok(())
    }

    async fn read_bundle(&self, poll: &Poll<'_>, file: &Candidate) -> Result<Read> {
        let opened = match File::open(&file.path) {
            Ok(opened) => opened,
            Err(error) => return Ok(Read::Later(error.to_string())),
        };
        let bundle = match spawn_blocking(|| Bundle::open(opened)).await? {
            Ok(bundle) => bundle,
            Err(violation) => return poll.write(|tx| refuse(tx, file, violation)),
        };
        let principal = &bundle.manifest.principal_id;
        if *principal != self.principal {
            let what = format!("the bundle {}", bundle.manifest.bundle_id);
            return poll
                .write(|tx| identity::report_principal(tx, &what, principal))
                .map(|()| Read::Done);
        }
        poll.write(|tx| {
            bundle
                .delegations
                .iter()
                .try_for_each(|own| identity::keep(tx, own).map(drop))
        })?;

        let (runs, whole_at, history) = (
            bundle.manifest.runs.clone(),
            bundle.whole_at(),
            self.history.clone(),
        );
        let (sender, mut batches) = mpsc::channel(4);
        spawn_blocking(move || verify_runs(bundle, &history, &sender));
        let mut read = Read::Done;
        for entry in &runs {
            match self
                .take_run(poll, file, entry, whole_at, &mut batches)
                .await?
            {
                Read::Done => {}
                other => read = other,
            }
        }
        Ok(read)
    }

    /// Takes all of a run's batches off the channel, whatever comes of them.
    async fn take_run(
        &self,
        poll: &Poll<'_>,
        file: &Candidate,
        entry: &RunEntry,
        whole_at: Timestamp,
        batches: &mut mpsc::Receiver<Batch>,
    ) -> Result<Read> {
        let (mut tip, mut taken) = (entry.tip(), Ok(Taken::All));
        while let Some(batch) = batches
            .recv()
            .await
            .context("a bundle was not read to its end")?
        {
            poll.advanced();
            taken = match (taken, batch) {
                (Ok(Taken::All), Ok(offered)) => {
                    Ok(poll.write(|tx| self.history.take(tx, &mut tip, &offered))?)
                }
                (Ok(Taken::All), Err(violation)) => Err(violation),
                (stopped, _) => stopped,
            };
        }
        poll.write(|tx| match (taken, entry.check_end(&tip)) {
            (Ok(Taken::All), Ok(())) => judge_length(tx, entry, whole_at).map(|()| Read::Done),
            (Err(violation), _) | (Ok(Taken::All), Err(violation)) => {
                refuse(tx, file, violation.in_run(&entry.run_id))
            }
            (Ok(Taken::Faulty), _) => Ok(Read::Done),
            (Ok(Taken::Detached), _) => Ok(Read::Later(format!(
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
    for entry in bundle.manifest.runs.clone() {
        match bundle.read_run(&entry) {
            Ok(run) => run
                .batches()
                .try_for_each(|batch| send(Some(batch.map(|records| history.prepare(records)))))?,
            Err(violation) => send(Some(Err(violation)))?,
        }
        send(None)?;
    }
    Some(())
}

fn refuse(tx: &Transaction<'_>, file: &Candidate, violation: Violation) -> Result<Read> {
    if violation.check == Check::Bundle {
        return Ok(Read::Later(violation.to_string()));
    }
    tracing::warn!("the bundle {} is {:?}", file.id, file.path);
    if !violation.check.is_fault() {
        return Ok(Read::Unchecked);
    } else if violation.run_id.is_some() {
        history::report(tx, violation)?;
    } else {
        let fault = history::fault(SIGNATURES, &violation);
        let key = Topic("bundle").key(&file.id);
        let detail = format!("the bundle {}: {violation}", file.id);
        tx.findings.conflict(Fault {
            key,
            detail,
            ..fault
        })?;
    }
    Ok(Read::Done)
}

/// A bundle that is shorter than what we hold may just be older.
fn judge_length(tx: &Transaction<'_>, entry: &RunEntry, whole_at: Timestamp) -> Result<()> {
    let Some(held) = HeldRun::find(tx, &entry.run_id)? else {
        return Ok(());
    };
    if held.last_seq == entry.last_seq {
        let whole_ms = held.whole_ms.max(Some(whole_at.as_millisecond()));
        tx.db.execute(
            "UPDATE runs SET whole_ms = ? WHERE id = ?",
            (whole_ms, held.id),
        )?;
    } else if let Some(missing) = held
        .record_at(tx, entry.last_seq + 1)?
        .filter(|next| next.occurred_at < whole_at)
    {
        history::report_cut_bundle(tx, &missing)?;
    }
    Ok(())
}
