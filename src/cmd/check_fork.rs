//! `onlooker check-fork`: confirms an accusation with nothing but the log's key. The accuser need not be trusted.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::documents::report::{Accusation, utc};
use onlooker_evidence::json::{self, Json};
use onlooker_evidence::tracekit::{is_registry_origin, registry_keys};
use onlooker_evidence::{documents::statement, sealedrun};
use onlooker_host::files;
use onlooker_host::text::{ascii_json, printable};
use onlooker_tlog::{SignedCheckpoint, VerifierKey};
use serde_json::json;

/// A monitor lists 100 forks at most, and a witness keeps a few for each log.
const MAX_ACCUSATIONS: usize = 10_000;

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 a fork is proved, 1 the evidence proves none, 2 there is no evidence to check."
)]
pub struct Args {
    /// A monitor's report.json or statement.json, a file of its evidence/, or a witness's export of forks
    file: PathBuf,
    /// The accused log's verifier key. It covers the log's registries too
    #[arg(long, value_name = "VKEY", required_unless_present = "principal")]
    log_key: Vec<VerifierKey>,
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
    let trust = onlooker_evidence::trust::Trust::from_files(
        args.trust.as_deref(),
        args.policy.as_deref(),
        onlooker_host::files::read,
    )?;
    let witnesses: Vec<_> = trust.witnesses.witness_keys().cloned().collect();
    let text = files::read(&args.file, statement::MAX_BYTES as u64)?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let document = json::view(text).with_context(|| format!("{path} is not strict JSON"))?;
    let evidence: Vec<_> = match args.principal {
        Some(_) => run_accusations(document)
            .take(MAX_ACCUSATIONS + 1)
            .collect(),
        None => accusations(document).take(MAX_ACCUSATIONS + 1).collect(),
    };
    ensure!(!evidence.is_empty(), "{path} holds no evidence of a fork");
    ensure!(
        evidence.len() <= MAX_ACCUSATIONS,
        "{path} holds more than {MAX_ACCUSATIONS} accusations"
    );

    let (mut is_proved, mut results) = (false, Vec::new());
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
            lines
                .iter()
                .try_for_each(|line| writeln!(io::stdout(), "{}", printable(line)))?;
        }
    }
    if args.json {
        writeln!(
            io::stdout(),
            "{}",
            ascii_json(&serde_json::to_string_pretty(&results)?)
        )?;
    }
    Ok(ExitCode::from(u8::from(!is_proved)))
}

/// What came of one accusation, for people and for programs.
struct Outcome {
    lines: Vec<String>,
    json: serde_json::Value,
}

/// Each object that cites two signed SealedRun records.
fn run_accusations(document: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    let published = document
        .get("statement")
        .get("details")
        .get("forks")
        .members()
        .map(|(_, fork)| fork);
    published
        .chain([document])
        .filter(|evidence| evidence.get("records").is_array())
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

/// Each object that cites signed notes, wherever the three kinds of document keep them.
fn accusations(document: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    let conflicts = document.get("report").get("conflicts").items();
    let findings = document
        .get("statement")
        .get("findings")
        .items()
        .map(|finding| finding.get("fork"));
    let all = conflicts
        .chain(findings)
        .chain(document.items())
        .chain([document]);
    all.filter(|evidence| evidence.get("notes").items().count() == 2)
}

fn confirm(evidence: Json<'_>, keys: &[VerifierKey], witnesses: &[VerifierKey]) -> Result<Outcome> {
    let fork = serde_json::from_slice(evidence.as_bytes())
        .ok()
        .and_then(Accusation::into_fork);
    let fork =
        fork.context("it is not two notes of one size, and has no proof that they disagree")?;
    let origin = fork.origin()?;
    // Both notes must be by keys of one name, or one log could frame another by signing under its origin.
    let mut attempts = keys.iter().map(VerifierKey::name).map(|signer| {
        let name = if is_registry_origin(&origin, signer) {
            &origin
        } else {
            signer
        };
        let own = registry_keys(keys, signer, name)?;
        anyhow::Ok((signer, fork.verify(&origin, &own, &[])?, own))
    });
    let first = attempts.next().context("no --log-key")?;
    let proved = first.or_else(|error| attempts.find_map(Result::ok).ok_or(error));
    let (signer, mut sides, keys) = proved.with_context(|| format!("{origin:.255}"))?;
    // A witness's line that does not verify is no cosignature, and takes nothing from the proof.
    for (side, note) in sides.iter_mut().zip(&fork.notes) {
        let cosigned = |witness| SignedCheckpoint::open(note.as_bytes(), &origin, &keys, [witness]);
        witnesses
            .iter()
            .flat_map(cosigned)
            .for_each(|cosigned| side.merge(&cosigned));
    }
    Ok(Outcome {
        lines: to_lines(signer, &sides),
        json: to_json(signer, &sides),
    })
}

fn cosigned_both([first, second]: &[SignedCheckpoint; 2]) -> impl Iterator<Item = &str> {
    let keys = first
        .cosignatures()
        .iter()
        .map(|cosignature| &cosignature.key);
    keys.filter(|key| second.cosignatures().iter().any(|other| other.key == **key))
        .map(VerifierKey::name)
}

fn to_lines(signer: &str, sides: &[SignedCheckpoint; 2]) -> Vec<String> {
    let origin = &sides[0].origin;
    let mut lines = vec![format!(
        "FORK PROVED: {signer} signed two checkpoints of {origin} that cannot both be true"
    )];
    for side in sides {
        lines.push(format!("  size {}, root {}", side.size, side.root));
        let cosignatures = side.cosignatures().iter();
        lines.extend(
            cosignatures
                .map(|line| format!("    cosigned by {} at {}", line.key.name(), utc(line.time))),
        );
    }
    lines.extend(
        cosigned_both(sides).map(|witness| format!("  the witness {witness} cosigned both")),
    );
    lines
}

fn to_json(signer: &str, sides: &[SignedCheckpoint; 2]) -> serde_json::Value {
    json!({
        "proved": true,
        "signer": signer,
        "origin": sides[0].origin,
        "checkpoints": sides.each_ref().map(|side| json!({ "size": side.size, "root": side.root })),
        "cosigned_both": cosigned_both(sides).collect::<Vec<_>>(),
    })
}
