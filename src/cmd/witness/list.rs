//! `onlooker witness logs list`.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use onlooker_host::text::{ascii_json, printable};
use onlooker_witness::catalog;
use onlooker_witness::refusals::Refusals;
use onlooker_witness::state::StateOptions;
use onlooker_witness::store::Logs;
use onlooker_witness::summary::{Summary, date};

const HEADINGS: [&str; 9] = [
    "SIZE", "SOURCE", "QPD", "STATE", "LEFT", "COSIGNED", "REFUSED", "REASON", "ORIGIN",
];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    state: StateOptions,

    /// Only the logs whose origin holds this text, in any letter case
    filter: Option<String>,

    /// Only the logs that have been refused since they were last cosigned
    #[arg(long)]
    refused: bool,

    /// Print one JSON object a line, with the keys, root, contact and the refusal's whole cause too
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let store = args.state.open().await?;
    let refusals = Refusals::of_witness(&args.state.state).await;
    let filter = args.filter.unwrap_or_default().trim().to_lowercase();
    let mut lines = Vec::new();
    catalog::each_log(&*store, Logs::All, |log| {
        let log = Summary::new(log, &refusals);
        if log.origin.to_lowercase().contains(&filter)
            && (!args.refused || log.refused_since.is_some())
        {
            let line = if args.json { json(&log)? } else { row(&log) };
            lines.push((log.origin, line));
        }
        Ok(())
    })
    .await?;
    lines.sort_unstable();

    let mut out = BufWriter::new(io::stdout());
    if !args.json {
        writeln!(out, "{}", columns(HEADINGS))?;
    }
    for (_, line) in lines {
        writeln!(out, "{line}")?;
    }
    Ok(out.flush()?)
}

fn row(log: &Summary) -> String {
    let state = if log.paused {
        "paused"
    } else if log.refused_since.is_some() {
        "refused"
    } else {
        "active"
    };
    let refusal = log.last_refusal.as_ref();
    columns([
        &or_dash(log.size),
        &format!("{:?}", log.source).to_lowercase(),
        &or_dash(log.qpd),
        state,
        &or_dash(log.quota_left),
        &or_dash(log.last_cosigned.map(date)),
        &or_dash(refusal.map(|refusal| date(refusal.time))),
        &or_dash(refusal.map(|refusal| printable(&refusal.reason))),
        &printable(&log.origin),
    ])
}

fn columns(
    [
        size,
        source,
        qpd,
        state,
        left,
        cosigned,
        refused,
        reason,
        origin,
    ]: [&str; 9],
) -> String {
    format!(
        "{size:>12}  {source:12}  {qpd:>10}  {state:7}  {left:>8}  {cosigned:20}  {refused:20}  {reason:14}  {origin}"
    )
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// JSON in ASCII alone, so that no origin or contact can steer a terminal.
pub fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(ascii_json(&serde_json::to_string(value)?))
}
