//! `onlooker audit`: checks many bundles at once, and saves a folder from which anyone can repeat that offline.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use onlooker_host::client::ClientOptions;
use onlooker_host::text::{ascii_json, printable};
use onlooker_host::time::parse_duration;

use super::output::{print, print_lines, shell_word};
use crate::auditor::audit::{
    self, Audit, AuditResult, BundleResult, Outcome, Repeat, Request, describe_leaves,
};
use crate::auditor::monitors::Monitors;

/// How many runs or notes are named on the terminal. The result and the page have them all.
const SHOWN: usize = 10;
/// A longer cell pushes its own row out, and not every row.
const WIDEST_COLUMN: usize = 48;

#[derive(clap::Args)]
#[command(
    override_usage = "onlooker audit <PATH>... --trust <FILE> --monitors <PATH|URL>... --out <DIR>\n       \
                      onlooker audit --again <DIR> --trust <FILE>",
    after_help = "The exit code is the worst of the bundles': 1 failed, 2 could not be judged, 3 warnings under \
                  --strict, 0 verified."
)]
pub struct Args {
    /// Tracekit v2 bundles, or folders of them
    #[arg(value_name = "PATH", required_unless_present = "again")]
    paths: Vec<PathBuf>,
    /// A new folder for the bundles, the monitors' files, the result and a page to read
    #[arg(long, value_name = "DIR", required_unless_present = "again")]
    out: Option<PathBuf>,
    /// Repeat the audit in this folder, offline and as of its time, under your own --trust
    #[arg(long, value_name = "DIR", conflicts_with_all = ["paths", "out", "monitors", "wait"])]
    again: Option<PathBuf>,
    /// The trust config: the log, witness, monitor and issuer keys that you pin
    #[arg(long, value_name = "FILE", required_unless_present = "policy")]
    trust: Option<PathBuf>,
    /// A C2SP tlog-policy. Its witnesses and quorum replace those of --trust, and its logs are added
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Monitors' or nodes' URLs, or monitors' folders. Some pinned monitor must prove each bundle's checkpoint
    #[arg(long, value_name = "PATH|URL", num_args = 1..)]
    monitors: Vec<String>,
    /// Wait up to this long, such as 5m, for a monitor that has not yet read as far as the newest bundle
    #[arg(long, value_name = "D", value_parser = parse_duration, requires = "monitors")]
    wait: Option<Duration>,
    /// Revocations of record keys, as JSON lines (an issuer's issuance.jsonl will do)
    #[arg(long, value_name = "FILE")]
    revocations: Vec<PathBuf>,
    /// Exit 3 if any bundle has a warning
    #[arg(long)]
    strict: bool,
    /// Print the result as JSON, in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: ClientOptions,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let Audit {
        result,
        fingerprint,
        differences,
    } = match tokio::task::block_in_place(|| carry_out(args))? {
        Repeat::Done(audit) => *audit,
        Repeat::Altered(faults) => return report_altered(&faults, args.json),
    };
    let mut closing: Vec<_> = differences
        .iter()
        .map(|line| format!("Note: {line}."))
        .collect();
    closing.push(match &args.out {
        Some(out) => format!(
            "Saved in {}; open its index.html to read it.",
            shell_word(out)
        ),
        None => format!(
            "Repeated as of {}. No file of the folder was changed.",
            result.time
        ),
    });
    closing.push(format!(
        "Fingerprint of the folder: {}",
        fingerprint.to_hex()
    ));
    if args.json {
        print(&ascii_json(&format!(
            "{}\n",
            serde_json::to_string_pretty(&result)?
        )))?;
        closing
            .iter()
            .for_each(|line| eprintln!("{}", printable(line)));
    } else {
        print_lines(table(&result.bundles))?;
        print_lines(result.bundles.iter().flat_map(causes))?;
        print_lines(coverage(&result))?;
        print_lines(summary(&result).into_iter().chain(closing))?;
    }
    Ok(ExitCode::from(u8::from(result.outcome)))
}

fn carry_out(args: &Args) -> Result<Repeat> {
    let request = Request {
        trust: args.trust.as_deref(),
        policy: args.policy.as_deref(),
        revocations: &args.revocations,
        strict: args.strict,
    };
    if let Some(folder) = &args.again {
        return audit::again(&request, folder);
    }
    let out = args.out.as_ref().context("--out is required")?;
    let monitors = Monitors::new(&args.monitors, &[], &args.client)?;
    Ok(Repeat::Done(
        audit::run(&request, &args.paths, monitors, args.wait, out)?.into(),
    ))
}

fn report_altered(faults: &[String], json: bool) -> Result<ExitCode> {
    let exit_code = u8::from(Outcome::Failed);
    if json {
        let result = serde_json::json!({ "exit_code": exit_code, "altered": faults });
        print(&ascii_json(&format!("{result:#}\n")))?;
    } else {
        let heading = "FAILED: the folder is not as the audit wrote it.".to_owned();
        print_lines(
            [heading]
                .into_iter()
                .chain(faults.iter().map(|fault| format!("  {fault}"))),
        )?;
    }
    Ok(ExitCode::from(exit_code))
}

fn table(bundles: &[BundleResult]) -> impl Iterator<Item = String> {
    let header = ["BUNDLE", "INTEGRITY", "ASSURANCE", "RUNS", "WARNINGS"].map(String::from);
    let rows = bundles.iter().map(|bundle| {
        let runs = if bundle.is_verified() {
            bundle.contents.runs.len().to_string()
        } else {
            "-".into()
        };
        // The reason follows the table.
        let integrity = match bundle.outcome {
            Outcome::NotJudged => bundle.integrity.split(" (").next().unwrap_or_default(),
            _ => &bundle.integrity,
        };
        [
            bundle.name.clone(),
            integrity.into(),
            bundle.level().into(),
            runs,
            bundle.warnings().to_string(),
        ]
    });
    let rows = [header].into_iter().chain(rows);
    let mut widths = [0; 5];
    for row in rows.clone() {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().clamp(*width, WIDEST_COLUMN);
        }
    }
    rows.map(move |row| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().into()
    })
}

/// Why a bundle did not pass.
fn causes(bundle: &BundleResult) -> Vec<String> {
    if bundle.outcome == Outcome::Verified {
        return Vec::new();
    }
    let heading = [
        String::new(),
        format!("{}: {}", bundle.name, bundle.integrity),
    ];
    let lines = bundle
        .checks
        .iter()
        .flat_map(|check| check.lines())
        .map(|line| format!("  {line}"));
    heading.into_iter().chain(lines).collect()
}

fn coverage(result: &AuditResult) -> Vec<String> {
    let mut lines = Vec::new();
    for registry in &result.registries {
        lines.extend([String::new(), format!("{}:", registry.title())]);
        for set in &registry.run_sets {
            lines.push(format!(
                "  {}, {}: covers {}",
                set.bundle,
                describe_leaves(&set.leaves),
                list_runs(&set.covered)
            ));
            if !set.not_covered.is_empty() {
                lines.push(format!(
                    "    no bundle shows the end of {}",
                    list_runs(&set.not_covered)
                ));
            }
        }
        match (registry.describe_unaccounted(), registry.monitored_size) {
            (Some(unaccounted), _) => {
                lines.push(format!("  Note: no bundle accounts for {unaccounted}."))
            }
            (None, Some(size)) => lines.push(format!(
                "  All {size} leaves that a monitor has seen are accounted for."
            )),
            (None, None) => {}
        }
        if registry.monitored_size.is_none() {
            lines.push(
                "  Note: no monitor showed this registry, so it may go on past the last run-set."
                    .into(),
            );
        }
    }
    lines
}

fn list_runs(runs: &[String]) -> String {
    let shown = runs[..runs.len().min(SHOWN)].join(", ");
    match runs.len() {
        0 => "no run".into(),
        count @ 1..=SHOWN => format!("{count} run(s): {shown}"),
        count => format!("{count} runs: {shown} and {} more", count - SHOWN),
    }
}

fn summary(result: &AuditResult) -> Vec<String> {
    let mut lines = vec![String::new()];
    if result.monitors.is_empty() {
        lines.push(
            "Note: no monitor was asked, so nothing shows that others see this history of the log."
                .into(),
        );
    }
    if result.registries.is_empty() {
        lines.push(
            "Note: no run-set passed, so nothing shows whether other runs were left out.".into(),
        );
    }
    lines.extend(
        result
            .describe_tenant_monitors()
            .map(|text| format!("Note: {text}")),
    );
    lines.extend(
        result
            .notes
            .iter()
            .take(SHOWN)
            .map(|note| format!("Note: {note}.")),
    );
    if result.notes.len() > SHOWN {
        lines.push(format!(
            "Note: result.json has {} more such notes.",
            result.notes.len() - SHOWN
        ));
    }
    lines.extend(result.forks.iter().map(|fork| format!("FAILED: {fork}.")));
    let refused = if result.strict {
        format!(", {} with warnings", result.count(Outcome::Refused))
    } else {
        String::new()
    };
    lines.push(format!(
        "{} bundle(s): {} verified, {} failed, {} not judged{refused}.",
        result.bundles.len(),
        result.count(Outcome::Verified),
        result.count(Outcome::Failed),
        result.count(Outcome::NotJudged)
    ));
    lines
}
