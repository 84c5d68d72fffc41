//! `onlooker status`: what the status page says, from a monitor's folder.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use onlooker_host::text::ascii_json;
use onlooker_host::time::now;
use onlooker_monitor::status::{Status, Verdict, page};
use serde::Serialize;

#[derive(clap::Args)]
pub struct Args {
    /// The monitor's folder; the monitor need not be running
    #[arg(required_unless_present = "state")]
    dir: Option<PathBuf>,
    /// The same, as the other commands spell it
    #[arg(long, value_name = "DIR", conflicts_with = "dir")]
    state: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Exit 1 if there is a conflict, and 2 if the log is unchecked or the check is stale
    #[arg(long)]
    check: bool,
}

#[derive(Serialize)]
struct Answer<'a> {
    verdict: Verdict,
    #[serde(flatten)]
    status: &'a Status,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let dir = args
        .dir
        .as_ref()
        .or(args.state.as_ref())
        .context("name the monitor's folder")?;
    let status = Status::read(dir)
        .with_context(|| format!("no monitor's status is in {}", dir.display()))?;
    let now = now();
    let verdict = status.verdict(now);
    let text = if args.json {
        ascii_json(&serde_json::to_string_pretty(&Answer {
            verdict,
            status: &status,
        })?) + "\n"
    } else {
        page::for_terminal(&status, now)?
    };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(match verdict {
        Verdict::Conflict if args.check => ExitCode::from(1),
        Verdict::Unchecked | Verdict::Stale if args.check => ExitCode::from(2),
        _ => ExitCode::SUCCESS,
    })
}
