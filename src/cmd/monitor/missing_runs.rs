//! `onlooker monitor missing-runs`: which runs an `expected runs` finding is about. The finding itself names none.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use onlooker_evidence::documents::report::utc;
use onlooker_monitor::missing_runs;

#[derive(clap::Args)]
pub struct Args {
    /// The monitor's folder; the monitor need not be running
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    /// Print one JSON object for each run, on a line of its own
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let runs = missing_runs(&args.state)?;
    let mut out = std::io::stdout().lock();
    if !args.json {
        writeln!(out, "{} expected run(s) have no leaf", runs.len())?;
    }
    for run in runs {
        if args.json {
            writeln!(out, "{}", serde_json::to_string(&run)?)?;
        } else {
            let standing = if run.overdue { "overdue" } else { "waiting" };
            writeln!(out, "{} {standing} {}", utc(run.listed_at), run.run_id)?;
        }
    }
    Ok(())
}
