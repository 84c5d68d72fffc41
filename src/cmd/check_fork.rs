//! `onlooker check-fork`: confirms an accusation with nothing but the log's key. The accuser need not be trusted.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::documents::statement;
use onlooker_evidence::json::{self, Json};
use onlooker_evidence::sealedrun;
use onlooker_evidence::tracekit::is_registry_origin;
use onlooker_evidence::trust::Trust;
use onlooker_evidence::verify::assurance::describe_time;
use onlooker_evidence::verify::forks::{self, ProvedFork};
use onlooker_host::files;
use onlooker_host::text::ascii_json;
use onlooker_tlog::{PublishedKey, VerifierKey};
use serde_json::json;

use super::output::{print, print_lines};

/// A monitor lists 100 forks at most, and a witness keeps a few for each log.
const MAX_ACCUSATIONS: usize = 10_000;

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 a fork is proved, 1 the evidence proves none, 2 there is no evidence to check."
)]
pub struct Args {
    /// A monitor's report.json or statement.json, a file of its evidence/, or a witness's export of forks
    file: PathBuf,
    /// The accused log's public key, in any form or in a file. It covers the log's registries too
    #[arg(long, value_name = "KEY", value_parser = super::vkey::parse_key, required_unless_present = "principal")]
    log_key: Vec<PublishedKey>,
    /// The accused SealedRun principal, in place of a log's key
    #[arg(long, value_name = "ID", allow_hyphen_values = true, value_parser = sealedrun::parse_principal)]
    #[arg(conflicts_with_all = ["log_key", "trust", "policy"])]
    principal: Option<String>,
    /// A trust config, to name the witnesses that cosigned each side
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
    /// A C2SP tlog-policy, for the same
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let path = args.file.display();
    let trust = Trust::from_files(args.trust.as_deref(), args.policy.as_deref(), files::read)?;
    let witnesses: Vec<_> = trust.witnesses.witness_keys().cloned().collect();
    let text = files::read(&args.file, statement::MAX_BYTES as u64)?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let document = json::view(text).with_context(|| format!("{path} is not strict JSON"))?;
    let evidence: Vec<_> = match args.principal {
        Some(_) => forks::record_accusations(document)
            .take(MAX_ACCUSATIONS + 1)
            .collect(),
        None => forks::accusations(document)
            .take(MAX_ACCUSATIONS + 1)
            .collect(),
    };
    ensure!(!evidence.is_empty(), "{path} holds no evidence of a fork");
    ensure!(
        evidence.len() <= MAX_ACCUSATIONS,
        "{path} holds more than {MAX_ACCUSATIONS} accusations"
    );

    let mut is_proved = false;
    let mut results = Vec::new();
    for evidence in evidence {
        let result = match &args.principal {
            Some(principal) => confirm_run(evidence, principal),
            None => confirm(evidence, &args.log_key, &witnesses),
        };
        is_proved |= result.is_ok();
        let Outcome { lines, json } = result.unwrap_or_else(|error| Outcome {
            lines: vec![format!("NOT PROVED: {error:#}")],
            json: json!({ "proved": false, "reason": format!("{error:#}") }),
        });
        if args.json {
            results.push(json);
        } else {
            print_lines(lines)?;
        }
    }
    if args.json {
        print(&ascii_json(&format!("{:#}\n", json!(results))))?;
    }
    Ok(ExitCode::from(u8::from(!is_proved)))
}

/// What came of one accusation, for people and for programs.
struct Outcome {
    lines: Vec<String>,
    json: serde_json::Value,
}

fn confirm_run(evidence: Json<'_>, principal: &str) -> Result<Outcome> {
    let records =
        serde_json::from_slice::<sealedrun::Fork>(evidence.as_bytes())?.verify(principal)?;
    let run_id = &records[0].run_id;
    let mut lines = vec![format!(
        "FORK PROVED: agents of {principal} signed two histories of run {run_id}"
    )];
    lines.extend(
        records
            .iter()
            .map(|record| format!("  seq {}, hash {}", record.seq, record.hash())),
    );
    let records = records
        .each_ref()
        .map(|record| json!({ "seq": record.seq, "hash": record.hash() }));
    Ok(Outcome {
        lines,
        json: json!({ "proved": true, "principal_id": principal, "run_id": run_id, "records": records }),
    })
}

fn confirm(
    evidence: Json<'_>,
    keys: &[PublishedKey],
    witnesses: &[VerifierKey],
) -> Result<Outcome> {
    let fork = forks::confirm(evidence, keys, witnesses, is_registry_origin)?;
    Ok(Outcome {
        lines: to_lines(&fork),
        json: to_json(&fork),
    })
}

fn to_lines(fork: &ProvedFork) -> Vec<String> {
    let mut lines = vec![format!(
        "FORK PROVED: {} signed two checkpoints of {} that cannot both be true",
        fork.signer, fork.sides[0].origin
    )];
    for side in &fork.sides {
        lines.push(format!("  size {}, root {}", side.size, side.root));
        for line in side.cosignatures() {
            lines.push(format!(
                "    cosigned by {} {}",
                line.key.name(),
                describe_time(line)
            ));
        }
    }
    for witness in fork.cosigned_both() {
        lines.push(format!("  the witness {witness} cosigned both"));
    }
    lines
}

fn to_json(fork: &ProvedFork) -> serde_json::Value {
    json!({
        "proved": true,
        "signer": fork.signer,
        "origin": fork.sides[0].origin,
        "checkpoints": fork.sides.each_ref().map(|side| json!({ "size": side.size, "root": side.root })),
        "cosigned_both": fork.cosigned_both(),
    })
}
