//! `onlooker check-fork`: confirms an accusation with nothing but the log's key. The accuser need not be trusted.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::json::{self, Json};
use onlooker_evidence::report::{Conflict, utc};
use onlooker_evidence::tracekit::{is_registry_origin, registry_keys};
use onlooker_evidence::{sealedrun, statement};
use onlooker_host::files;
use onlooker_host::text::{ascii_json, printable};
use onlooker_tlog::{Fork, SignedCheckpoint, VerifierKey};
use serde_json::json;

/// Two notes of 1 MiB each, with room for escapes.
const MAX_EVIDENCE_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 a fork is proved, 1 the evidence proves none, 2 there is no evidence to check.")]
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
    let trust = onlooker_monitor::read_trust(args.trust.as_deref(), args.policy.as_deref())?;
    let witnesses: Vec<_> = trust.witnesses.witness_keys().cloned().collect();
    let text = files::read(&args.file, statement::MAX_BYTES as u64)?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let document = json::view(text).with_context(|| format!("{path} is not strict JSON"))?;
    let results: Vec<_> = match &args.principal {
        Some(principal) => run_accusations(document).map(|evidence| confirm_run(evidence, principal)).collect(),
        None => accusations(document).map(|evidence| confirm(evidence, &args.log_key, &witnesses)).collect(),
    };
    ensure!(!results.is_empty(), "{path} holds no evidence of a fork");

    let is_proved = results.iter().any(Result::is_ok);
    let (lines, json): (Vec<_>, Vec<_>) = (results.into_iter())
        .map(|result| match result {
            Ok(Proved { lines, json }) => (lines, json),
            Err(error) => {
                (vec![format!("NOT PROVED: {error:#}")], json!({ "proved": false, "reason": format!("{error:#}") }))
            }
        })
        .unzip();
    if args.json {
        writeln!(io::stdout(), "{}", ascii_json(&format!("{:#}", json!(json))))?;
    } else {
        lines.iter().flatten().try_for_each(|line| writeln!(io::stdout(), "{}", printable(line)))?;
    }
    Ok(ExitCode::from(u8::from(!is_proved)))
}

/// A fork that is confirmed, for people and for programs.
struct Proved {
    lines: Vec<String>,
    json: serde_json::Value,
}

/// Each object that cites two signed SealedRun records.
fn run_accusations(document: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    let published = document.get("statement").get("details").get("forks").members().map(|(_, fork)| fork);
    published.chain([document]).filter(|evidence| evidence.get("records").is_array())
}

fn confirm_run(evidence: Json<'_>, principal: &str) -> Result<Proved> {
    let records = serde_json::from_slice::<sealedrun::Fork>(evidence.as_bytes())?.verify(principal)?;
    let run_id = &records[0].run_id;
    let mut lines = vec![format!("FORK PROVED: agents of {principal} signed two histories of run {run_id}")];
    lines.extend(records.iter().map(|record| format!("  seq {}, hash {}", record.seq, record.hash())));
    let records = records.each_ref().map(|record| json!({ "seq": record.seq, "hash": record.hash() }));
    Ok(Proved {
        lines,
        json: json!({ "proved": true, "principal_id": principal, "run_id": run_id, "records": records }),
    })
}

/// Each object that cites signed notes, wherever the three kinds of document keep them.
fn accusations(document: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    let conflicts = document.get("report").get("conflicts").items();
    let findings = document.get("statement").get("findings").items().map(|finding| finding.get("fork"));
    let all = conflicts.chain(findings).chain(document.items()).chain([document]);
    all.filter(|evidence| evidence.get("notes").items().count() == 2)
}

fn confirm(evidence: Json<'_>, keys: &[VerifierKey], witnesses: &[VerifierKey]) -> Result<Proved> {
    ensure!(evidence.as_bytes().len() <= MAX_EVIDENCE_BYTES, "the evidence is larger than 8 MiB");
    let evidence = evidence.to_value().as_object().cloned().unwrap_or_default();
    let conflict = Conflict { rule: String::new(), detail: String::new(), evidence };
    let fork: Fork = conflict.fork().context("it is not two notes of one size, and has no proof that they disagree")?;
    let origin = fork.origin()?;
    // Both notes must be by keys of one name, or one log could frame another by signing under its origin.
    let mut attempts = keys.iter().map(VerifierKey::name).map(|signer| {
        let name = if is_registry_origin(&origin, signer) { &origin } else { signer };
        let own = registry_keys(keys, signer, name)?;
        anyhow::Ok((signer, fork.verify(&origin, &own, &[])?, own))
    });
    let first = attempts.next().context("no --log-key")?;
    let proved = first.or_else(|error| attempts.find_map(Result::ok).ok_or(error));
    let (signer, mut sides, keys) = proved.with_context(|| format!("{origin:.255}"))?;
    // A witness's line that does not verify is no cosignature, and takes nothing from the proof.
    for (side, note) in sides.iter_mut().zip(&fork.notes) {
        let cosigned = |witness| SignedCheckpoint::open(note.as_bytes(), &origin, &keys, [witness]);
        witnesses.iter().flat_map(cosigned).for_each(|cosigned| side.merge(&cosigned));
    }
    Ok(Proved { lines: to_lines(signer, &sides), json: to_json(signer, &sides) })
}

fn cosigned_both([first, second]: &[SignedCheckpoint; 2]) -> impl Iterator<Item = &str> {
    let keys = first.cosignatures().iter().map(|cosignature| &cosignature.key);
    keys.filter(|key| second.cosignatures().iter().any(|other| other.key == **key)).map(VerifierKey::name)
}

fn to_lines(signer: &str, sides: &[SignedCheckpoint; 2]) -> Vec<String> {
    let origin = &sides[0].origin;
    let mut lines = vec![format!("FORK PROVED: {signer} signed two checkpoints of {origin} that cannot both be true")];
    for side in sides {
        lines.push(format!("  size {}, root {}", side.size, side.root));
        let cosignatures = side.cosignatures().iter();
        lines.extend(cosignatures.map(|line| format!("    cosigned by {} at {}", line.key.name(), utc(line.time))));
    }
    lines.extend(cosigned_both(sides).map(|witness| format!("  the witness {witness} cosigned both")));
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
