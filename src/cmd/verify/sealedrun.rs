//! `onlooker verify` on a SealedRun bundle.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::sealedrun::{self, Trust};
use onlooker_evidence::trust;
use onlooker_evidence::verify::verdict::Verdict;
use onlooker_host::files;

use super::monitors::Asking;
use crate::auditor::evidence_file::claimed_checkpoints;

/// Gives why the file is no SealedRun bundle. It leaves a pipe alone, whose bytes would be lost.
pub fn recognise(path: &Path, has_sealedrun_trust: bool) -> Result<()> {
    ensure!(path.metadata()?.is_file(), "it is not a plain file");
    sealedrun::recognise(File::open(path)?)?;
    // A Tracekit bundle's manifest is not signed, so a fork must not escape its monitors by copying SealedRun's.
    ensure!(
        has_sealedrun_trust || claimed_checkpoints(path).is_empty(),
        "it holds a Tracekit checkpoint"
    );
    Ok(())
}

pub fn is_trust_file(path: &Path) -> bool {
    path.is_file() && read_trust(path).is_ok()
}

pub fn judge(
    path: &Path,
    trust: &Path,
    required_runs: &[String],
    monitors: Asking<'_>,
) -> Result<Verdict> {
    let trust = match read_trust(trust) {
        Ok(trust) => trust,
        Err(error) => {
            return Ok(Verdict::unusable(
                "trust config",
                crate::secrets::describe(&error),
            ));
        }
    };
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (examined, runs) = sealedrun::examine(file, &trust, required_runs);
    let pins = &trust.monitors;
    monitors.conclude_with(examined, pins, |monitor, now, opinions| {
        if let Some(runs) = &runs {
            let judge =
                |statement: &[u8], opinions: &mut _| runs.judge(statement, pins, now, opinions);
            monitor.ask_with(runs.principal_id(), opinions, judge);
        }
    })
}

fn read_trust(path: &Path) -> Result<Trust> {
    let trust = Trust::parse(&files::read(path, trust::MAX_BYTES as u64)?);
    let trust = trust.with_context(|| format!("{}, for a SealedRun bundle", path.display()))?;
    ensure!(
        !trust.principals.is_empty(),
        "{}: `principals` is missing or empty",
        path.display()
    );
    Ok(trust)
}
