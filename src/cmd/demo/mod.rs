//! `onlooker demo`: a log lies twice, and is caught twice. Only the log is a stand-in, and each outcome is checked.

mod stage;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use onlooker_evidence::documents::report::Report;
use onlooker_host::signal;
use serde_json::json;

use self::stage::{Answer, Stage};

const TENANT: &str = "acme";

#[derive(clap::Args)]
pub struct Args {
    /// Afterwards, serve the monitor's status page on loopback until interrupted
    #[arg(long)]
    serve: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (stop, mut hangups) = signal::shutdown_and_hangups()?;
    // The demo belongs to its terminal, and ends with it.
    let hung_up = stop.clone();
    tokio::spawn(async move {
        hangups.recv().await;
        hung_up.cancel();
    });
    let folder = tempfile::Builder::new()
        .prefix("onlooker-demo-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let mut stage = Stage::start(folder.path(), args.serve, &stop).await?;
    open_honestly(&mut stage).await?;
    drop_a_leaf(&mut stage).await?;
    fork(&mut stage).await?;
    tell(
        Voice::Heading,
        "\nFrom now on `onlooker verify --monitors` fails every bundle of this log.",
    )?;
    match stage.monitor.local_addr() {
        Some(address) => {
            tell(
                Voice::Plain,
                &format!(
                    "The monitor's status page is at http://{address}/ until you press Ctrl-C."
                ),
            )?;
            stage.monitor.run(stop).await;
        }
        None => tell(
            Voice::Plain,
            "To see the monitor's status page, run `onlooker demo --serve`.",
        )?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn open_honestly(stage: &mut Stage) -> Result<()> {
    tell(
        Voice::Heading,
        "1. A log records two runs of an AI agent. A witness and a monitor watch it.\n",
    )?;
    ["first", "second"]
        .into_iter()
        .for_each(|run| stage.log().run(TENANT, run, 3));
    let note = stage.cosigned_note().await?;
    tell(
        Voice::Good,
        "   The witness cosigns the log's checkpoint:\n",
    )?;
    for line in note.lines() {
        tell(
            Voice::Plain,
            format!("     {}", onlooker_host::text::shorten(line, 64)).trim_end(),
        )?;
    }
    let report = stage.poll().await?;
    ensure!(
        report.conflicts.is_empty(),
        "the monitor accused an honest log"
    );
    let checked = format!(
        "\n   The monitor checks all {} records and signs a clean report.",
        report.checked_size
    );
    tell(Voice::Good, &checked)
}

async fn drop_a_leaf(stage: &mut Stage) -> Result<()> {
    tell(
        Voice::Heading,
        "\n2. The log hides a run: it drops the run's leaf from the customer's registry.\n",
    )?;
    stage.log().register(TENANT, "hidden");
    stage.log().drop_leaf(TENANT);
    stage.log().run(TENANT, "fourth", 1);
    stage.cosigned_note().await?;
    tell(
        Voice::Plain,
        "   The witness cosigns, as the log has only grown. But the monitor reads every record:",
    )?;
    show_conflict(&stage.poll().await?, "registry leaves")
}

async fn fork(stage: &mut Stage) -> Result<()> {
    tell(
        Voice::Heading,
        "\n3. The log forks: it rewrites a record that others have seen, and signs again.\n",
    )?;
    let mut rewritten = stage.log().clone();
    stage.log().write(
        TENANT,
        "hidden",
        "tool.call",
        json!({ "tool": "delete_backups" }),
    );
    stage.cosigned_note().await?;
    stage.poll().await?;
    for tool in ["list_backups", "say_goodbye"] {
        rewritten.write(TENANT, "hidden", "tool.call", json!({ "tool": tool }));
    }
    *stage.log() = rewritten;
    let Answer::Refused(refusal) = stage.ask_witness().await? else {
        bail!("the witness cosigned a fork")
    };
    tell(Voice::Plain, "   The witness refuses:")?;
    tell(Voice::Bad, &format!("     {refusal}"))?;
    tell(
        Voice::Plain,
        "\n   The monitor publishes both signed checkpoints, as proof that anyone can check:",
    )?;
    show_conflict(&stage.poll().await?, "checkpoint consistency")
}

fn show_conflict(report: &Report, rule: &str) -> Result<()> {
    let conflict = report
        .conflicts
        .iter()
        .find(|conflict| conflict.rule == rule);
    let conflict =
        conflict.with_context(|| format!("the monitor missed a fault under the rule {rule}"))?;
    tell(
        Voice::Bad,
        &format!("     conflict ({rule}): {}", conflict.detail),
    )
}

#[derive(Clone, Copy)]
enum Voice {
    Plain = 0,
    Heading = 1,
    Bad = 31,
    Good = 32,
}

/// Each voice is its ANSI code.
fn tell(voice: Voice, text: &str) -> Result<()> {
    let mut out = io::stdout();
    if out.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) {
        return Ok(writeln!(out, "\x1b[{}m{text}\x1b[0m", voice as u8)?);
    }
    Ok(writeln!(out, "{text}")?)
}
