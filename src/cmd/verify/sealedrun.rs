//! `onlooker verify` on a SealedRun bundle.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::documents::statement;
use onlooker_evidence::sealedrun::{self, Runs, Trust};
use onlooker_evidence::trust::{self, MonitorPin};
use onlooker_evidence::verify::monitors::Opinions;
use onlooker_evidence::verify::verdict::Verdict;
use onlooker_host::files;

use super::monitors::{Monitors, unusable};
use super::published::Published;

/// Gives why the file is no SealedRun bundle. It leaves a pipe alone, whose bytes would be lost.
pub fn recognise(path: &Path) -> Result<()> {
    ensure!(path.metadata()?.is_file(), "it is not a plain file");
    Ok(sealedrun::recognise(File::open(path)?)?)
}

pub fn judge(
    path: &Path,
    trust: &Path,
    required_runs: &[String],
    monitors: Monitors<'_>,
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
    monitors.conclude_with(examined, |source, now, opinions| {
        if let Some(Err(error)) = runs
            .as_ref()
            .map(|runs| ask(source, runs, &trust.monitors, now, opinions))
        {
            opinions.ignore(&source, format_args!("{error:#}"));
        }
    })
}

pub fn read_trust(path: &Path) -> Result<Trust> {
    let trust = Trust::parse(&files::read(path, trust::MAX_BYTES as u64)?);
    let trust = trust.with_context(|| format!("{}, for a SealedRun bundle", path.display()))?;
    ensure!(
        !trust.principals.is_empty(),
        "{}: `principals` is missing or empty",
        path.display()
    );
    Ok(trust)
}

/// For this kind, `report.json` is a statement too, but `statement.json` is never the older of the two.
fn ask(
    source: &mut Published,
    runs: &Runs,
    pins: &[MonitorPin],
    now: u64,
    opinions: &mut Opinions,
) -> Result<()> {
    let document = source.named_document().unwrap_or_else(|| {
        source
            .document(statement::FILE_NAME)
            .or_else(|_| source.document(onlooker_evidence::documents::report::FILE_NAME))
    })?;
    source.keep_document(statement::FILE_NAME, &document);
    runs.judge(&document, pins, now, opinions).map_err(unusable)
}
