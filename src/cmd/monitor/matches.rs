//! `onlooker monitor matches`: the entries that a monitor's watches have found.

use std::io::{BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use onlooker_evidence::documents::report::utc;
use onlooker_host::text::{ascii_json, printable};
use onlooker_monitor::status::Status;
use onlooker_monitor::{Match, Matches, is_monitors_folder};
use serde::Serialize;

use crate::node::folders::Roster;

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a monitor, or of a node; neither need be running
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    /// Print one JSON object for each match, on a line of its own
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    origin: &'a str,
    #[serde(flatten)]
    found: Match,
}

pub fn run(args: &Args) -> Result<()> {
    let folders = match Roster::read(&args.state)? {
        Some(node) if !is_monitors_folder(&args.state) => {
            node.folders_with_former_shards(&args.state)
        }
        _ => [args.state.clone()].into(),
    };
    let mut has_watches = false;
    for folder in folders.iter().filter(|folder| is_monitors_folder(folder)) {
        if let Some(matches) = Matches::open(folder)? {
            has_watches = true;
            match print(folder, &matches, args.json) {
                Err(error)
                    if error.downcast_ref().map(std::io::Error::kind)
                        == Some(ErrorKind::BrokenPipe) =>
                {
                    break;
                }
                outcome => outcome?,
            }
        }
    }
    ensure!(
        has_watches,
        "no monitor with a --watch or --expect-runs has used {}",
        args.state.display()
    );
    Ok(())
}

fn print(folder: &Path, matches: &Matches, as_json: bool) -> Result<()> {
    let status = Status::read(folder)
        .with_context(|| format!("no monitor's status is in {}", folder.display()))?;
    let origin = &status.statement.origin;
    let mut out = BufWriter::new(std::io::stdout().lock());
    if !as_json {
        writeln!(
            out,
            "{}: {} match(es) up to entry {}",
            printable(origin),
            matches.count()?,
            status.read_size
        )?;
        for (watch, since) in matches.watches()? {
            let since = since.map_or("once the log answers".into(), |entry| {
                format!("from entry {entry}")
            });
            writeln!(out, "  {} is watched {since}", printable(&watch))?;
        }
    }
    matches.for_each(|found| {
        let line = if as_json {
            ascii_json(&serde_json::to_string(&Line { origin, found })?)
        } else {
            let watch = found
                .watch
                .map(|watch| format!("matches {watch}: "))
                .unwrap_or_default();
            printable(&format!(
                "{} entry {} {watch}{}",
                utc(found.found_at),
                found.index,
                found.description
            ))
            .into_owned()
        };
        Ok(writeln!(out, "{line}")?)
    })?;
    Ok(out.flush()?)
}
