//! `onlooker status`: what the status pages say, and what to do next.

mod subject;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use onlooker_host::client::ClientOptions;
use onlooker_host::text::{ascii_json, printable};
use onlooker_host::time::now;
use onlooker_monitor::status::{NextStep, Status, Verdict, page};
use onlooker_monitor::{Matches, is_monitors_folder};
use serde::Serialize;
use serde_json::{Value, json};

use self::subject::{Folders, Subject};
use super::output;
use crate::node::status::NodeStatus;

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a monitor or a node, which need not be running, or the URL of its page or published copy
    #[arg(value_name = "DIR|URL", required_unless_present = "state")]
    place: Option<PathBuf>,
    /// The same, as the other commands spell it
    #[arg(long, value_name = "DIR", conflicts_with = "place")]
    state: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Exit 1 if there is a conflict, and 2 if a log is unchecked or stale, or a role has stopped
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    client: ClientOptions,
}

#[derive(Serialize)]
struct Answer<'a> {
    verdict: Verdict,
    next_steps: Vec<NextStep>,
    #[serde(flatten)]
    status: &'a Status,
}

pub async fn run(args: &Args) -> Result<ExitCode> {
    let place = args.place.as_ref().or(args.state.as_ref());
    let subject = Subject::at(place.context("name a folder or a URL")?, &args.client).await?;
    let now = now();
    let text = match (&subject, args.json) {
        (Subject::Monitor(status, folder), false) => {
            page::for_terminal(status, folder, now)? + &matches_text(folder)?
        }
        (Subject::Monitor(status, folder), true) => json_text(&answer(status, folder, now))?,
        (Subject::Node(node, folders), false) => node_text(node, folders, now)?,
        (Subject::Node(node, folders), true) => json_text(&node_json(node, folders, now))?,
    };
    output::print(&text)?;
    let verdict = match &subject {
        Subject::Monitor(status, _) => Some(status.verdict(now)),
        Subject::Node(node, _) => worst_verdict(node, now),
    };
    Ok(match verdict {
        Some(Verdict::Conflict) if args.check => ExitCode::from(1),
        Some(Verdict::Unchecked | Verdict::Stale) if args.check => ExitCode::from(2),
        _ => ExitCode::SUCCESS,
    })
}

fn answer<'a>(status: &'a Status, folder: &Path, now: u64) -> Answer<'a> {
    Answer {
        verdict: status.verdict(now),
        next_steps: status.next_steps(folder, now),
        status,
    }
}

/// Matches are private, so only a monitor's folder has them.
fn matches_text(folder: &Path) -> Result<String> {
    let matches = is_monitors_folder(folder)
        .then(|| Matches::open(folder).ok())
        .flatten()
        .flatten();
    let Some(matches) = matches else {
        return Ok(String::new());
    };
    Ok(format!(
        "\n{} watch(es) and {} match(es): onlooker monitor matches --state {}\n",
        matches.watches()?.len(),
        matches.count()?,
        output::shell_word(folder)
    ))
}

fn json_text(value: &impl Serialize) -> Result<String> {
    Ok(ascii_json(&serde_json::to_string_pretty(value)?) + "\n")
}

/// The witness's proof of a fork counts as a conflict, and a role that is down as stale.
fn worst_verdict(node: &NodeStatus, now: u64) -> Option<Verdict> {
    let logs = node.logs.values().map(|status| status.verdict(now));
    logs.chain((!node.forked().is_empty()).then_some(Verdict::Conflict))
        .chain(node.is_degraded().then_some(Verdict::Stale))
        .min()
}

fn node_json(node: &NodeStatus, folders: &Folders, now: u64) -> Value {
    let mut whole = json!(node);
    whole["verdict"] = json!(worst_verdict(node, now));
    for (name, status) in &node.logs {
        whole["logs"][name] = json!(answer(status, folders.of(name), now));
    }
    whole
}

/// A line for each role, then the whole status of each log that needs its operator.
fn node_text(node: &NodeStatus, folders: &Folders, now: u64) -> Result<String> {
    let mut lines = Vec::new();
    for origin in node.forked() {
        lines.push(format!(
            "The witness has proof that {origin} forked. Next: export it with `onlooker witness forks`."
        ));
    }
    for (table, cause) in &node.failed {
        lines.push(format!("[{table}] has stopped: {cause}"));
    }
    lines.extend(node.blind_spots());
    let remarks = [
        node.is_starting
            .then_some("The node is starting, so some logs are not listed yet."),
        node.reload_failed
            .then_some("The last reload was refused. The node's log says why."),
        match &node.witness {
            Some(witness) if witness.is_ready => Some("The witness is cosigning."),
            Some(_) => Some("The witness's store does not answer."),
            None if folders.has_witness => Some("The witness is shown only from the node's URL."),
            None => None,
        },
    ];
    lines.extend(remarks.into_iter().flatten().map(String::from));
    let mut text: String = lines
        .iter()
        .map(|line| format!("{}\n", printable(line)))
        .collect();
    let overview = node.overview(now);
    text += &overview.for_terminal()?;
    for name in overview.in_need() {
        if let Some(status) = node.logs.get(name) {
            let details = page::for_terminal(status, folders.of(name), now)?;
            text += &format!("\n== {name} ==\n{details}");
        }
    }
    for name in node.logs.keys() {
        text += &matches_text(folders.of(name))?;
    }
    Ok(text)
}
