//! `onlooker verify`: checks a bundle or a proof under pinned keys, and against what monitors saw.

mod monitors;
mod published;
mod sealedrun;
mod tlog_proof;

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use onlooker_evidence::tracekit::bundle::{self, Revocations};
use onlooker_evidence::trust::Trust;
use onlooker_evidence::verify::monitors::Examined;
use onlooker_evidence::verify::verdict::Verdict;
use onlooker_host::files;
use onlooker_host::text::{ascii_json, printable};
use onlooker_tlog::note;

use self::monitors::{MonitorArgs, Monitors};

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 verified, 1 failed, 2 could not be judged, 3 warnings under --strict."
)]
pub struct Args {
    /// A Tracekit v2 bundle, a SealedRun bundle, or a C2SP tlog-proof
    #[arg(value_name = "BUNDLE")]
    file: PathBuf,
    /// The trust config: the log, witness, monitor and issuer keys that you pin, or SealedRun's principals
    #[arg(long, value_name = "FILE", required_unless_present = "policy")]
    trust: Option<PathBuf>,
    /// A C2SP tlog-policy. Its witnesses and quorum replace those of --trust, and its logs are added
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Revocations of record keys, as JSON lines (an issuer's issuance.jsonl will do)
    #[arg(long, value_name = "FILE")]
    revocations: Vec<PathBuf>,
    /// A run that a SealedRun bundle must hold
    #[arg(long, value_name = "ID", value_parser = |id: &str| Ok::<_, String>(id.trim().to_ascii_lowercase()))]
    run: Vec<String>,
    /// Exit 3 if there is any warning
    #[arg(long)]
    strict: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    leaf: tlog_proof::LeafArgs,
    #[command(flatten)]
    monitors: MonitorArgs,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let verdict = tokio::task::block_in_place(|| judge(&args))?;
    let report = if args.json {
        ascii_json(&format!("{:#}\n", verdict.to_json(args.strict)))
    } else {
        verdict.to_text(|line| printable(line).into_owned())
    };
    match std::io::stdout().write_all(report.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the report")
        }
        _ => Ok(ExitCode::from(verdict.conclusion(args.strict).1)),
    }
}

fn judge(args: &Args) -> Result<Verdict> {
    let monitors = Monitors::open(&args.monitors)?;
    let is_proof = tlog_proof::is_one(&args.file);
    ensure!(
        is_proof || !args.leaf.is_given(),
        "--entry and --leaf-hash are for a tlog-proof, which this file is not"
    );
    let Err(why_not) = sealedrun::recognise(&args.file) else {
        let trust = args
            .trust
            .as_ref()
            .filter(|_| args.policy.is_none() && args.revocations.is_empty());
        let trust = trust
            .context("a SealedRun bundle takes --trust, and neither --policy nor --revocations")?;
        return sealedrun::judge(&args.file, trust, &args.run, monitors);
    };
    let is_sealedruns = |trust: &Path| trust.is_file() && sealedrun::read_trust(trust).is_ok();
    if args.trust.as_deref().is_some_and(is_sealedruns) {
        let problem = format!(
            "--trust is for SealedRun, and {} is no bundle of that: {why_not}",
            args.file.display()
        );
        return Ok(Verdict::unusable("bundle readable", problem));
    }
    ensure!(
        args.run.is_empty(),
        "--run is for a SealedRun bundle, which this file is not"
    );
    let trust = match onlooker_evidence::trust::Trust::from_files(
        args.trust.as_deref(),
        args.policy.as_deref(),
        onlooker_host::files::read,
    ) {
        Ok(trust) => trust,
        Err(error) => {
            return Ok(Verdict::unusable(
                "trust config",
                crate::secrets::describe(&error),
            ));
        }
    };
    let examined = if is_proof {
        ensure!(
            args.policy.is_some(),
            "a tlog-proof needs --policy, which names its log and witnesses"
        );
        ensure!(
            args.revocations.is_empty(),
            "--revocations is for a Tracekit bundle, and this file is a tlog-proof"
        );
        tlog_proof::examine(&args.file, &args.leaf, &trust)?
    } else {
        examine_bundle(args, &trust)
    };
    monitors.conclude(examined, &trust.monitors)
}

fn examine_bundle(args: &Args, trust: &Trust) -> Examined {
    let mut revocations = Revocations::default();
    for path in &args.revocations {
        let text = files::read_text(path).map_err(|error| format!("{error:#}"));
        revocations.add_file(&path.display().to_string(), text, trust);
    }
    match File::open(&args.file) {
        Ok(file) => bundle::verify(file, trust, &revocations),
        Err(error) => Verdict::unusable(
            "bundle readable",
            format!("cannot read {}: {error}", args.file.display()),
        )
        .into(),
    }
}

/// The signed notes in a file, none of them verified: a bare note, a tlog-proof's, or all of a bundle's.
pub fn notes_in(path: &Path) -> Result<Vec<String>> {
    if tlog_proof::is_one(path) {
        return tlog_proof::note(path).map(|note| vec![note]);
    }
    let notes = if starts_with(path, b"PK\x03\x04") {
        bundle::notes(File::open(path)?)
            .with_context(|| format!("cannot read the bundle {}", path.display()))?
    } else {
        vec![files::read(path, note::MAX_BYTES as u64)?]
    };
    if notes.is_empty() {
        bail!("{} holds no checkpoint", path.display());
    }
    let texts = notes
        .into_iter()
        .map(String::from_utf8)
        .collect::<Result<_, _>>();
    texts.with_context(|| format!("a note in {} is not UTF-8", path.display()))
}

/// It leaves a pipe alone, whose first bytes would be lost.
fn starts_with(path: &Path, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    path.is_file()
        && File::open(path)
            .and_then(|mut file| file.read_exact(&mut start))
            .is_ok()
        && start == magic
}
