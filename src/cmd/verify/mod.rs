//! `onlooker verify`: checks a bundle or a proof under pinned keys, and against what monitors saw.

mod monitors;
mod sealedrun;
mod tlog_proof;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::verify::verdict::Verdict;
use onlooker_host::text::{ascii_json, printable};

use self::monitors::{Asking, MonitorArgs};
use super::output::print;
use crate::auditor::evidence_file;
use crate::auditor::inputs::Inputs;

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 verified, 1 failed, 2 could not be judged, 3 warnings under --strict."
)]
pub struct Args {
    /// A Tracekit v2 bundle, a SealedRun bundle, a C2SP tlog-proof or a Sigsum proof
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
    /// The format v1 ledger.jsonl that the bundle's log continues, to check the bridge between them
    #[arg(long, value_name = "FILE", requires = "v1_key")]
    v1_ledger: Option<PathBuf>,
    /// The signer.pub of that ledger
    #[arg(long, value_name = "FILE", requires = "v1_ledger")]
    v1_key: Option<PathBuf>,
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
    print(&report)?;
    Ok(ExitCode::from(verdict.conclusion(args.strict).1))
}

fn judge(args: &Args) -> Result<Verdict> {
    let monitors = Asking::new(&args.monitors)?;
    let is_proof =
        evidence_file::is_tlog_proof(&args.file) || evidence_file::is_sigsum_proof(&args.file);
    ensure!(
        is_proof || !args.leaf.is_given(),
        "--origin, --signer, --entry and --leaf-hash are for a tlog-proof or a Sigsum proof, which this file is not"
    );
    let has_sealedrun_trust = args.trust.as_deref().is_some_and(sealedrun::is_trust_file);
    let as_sealedrun = sealedrun::recognise(&args.file, has_sealedrun_trust);
    ensure!(
        args.v1_ledger.is_none() || !is_proof && as_sealedrun.is_err(),
        "--v1-ledger is for a Tracekit bundle, which this file is not"
    );
    let Err(why_not) = as_sealedrun else {
        let trust = args
            .trust
            .as_ref()
            .filter(|_| args.policy.is_none() && args.revocations.is_empty());
        let trust = trust
            .context("a SealedRun bundle takes --trust, and neither --policy nor --revocations")?;
        return sealedrun::judge(&args.file, trust, &args.run, monitors);
    };
    if has_sealedrun_trust {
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
    let mut inputs = match Inputs::read(args.trust.as_deref(), args.policy.as_deref()) {
        Ok(inputs) => inputs,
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
            "a proof needs --policy, which names its log and witnesses"
        );
        ensure!(
            args.revocations.is_empty(),
            "--revocations is for a Tracekit bundle, and this file is a proof"
        );
        tlog_proof::examine(&args.file, &args.leaf, &inputs.trust)?
    } else {
        inputs.add_revocations(&args.revocations)?;
        if let Some((ledger, key)) = args.v1_ledger.as_ref().zip(args.v1_key.as_ref()) {
            inputs.add_v1_ledger(ledger, key)?;
        }
        inputs.examine(&args.file)
    };
    monitors.conclude(examined, &inputs.trust.monitors)
}
