//! `onlooker monitor`, and the operator's commands for a monitor's folder.

mod matches;
mod missing_runs;
mod retire;
mod submit;

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Subcommand;
use onlooker_host::signal;
use onlooker_host::text::printable;
use onlooker_monitor::inbox::{self, Delivery};
use onlooker_monitor::status::Status;
use onlooker_monitor::{
    Environment, Monitor, Options, Outcome, RecoverOptions, rotate_key, sized_report,
};

const PUBLISHED: &str = "Done, and published.";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Poll once. Exit 0 if clean, 1 if there is a conflict, 2 if something could not be checked
    #[arg(long, conflicts_with_all = ["listen", "bastion"])]
    once: bool,
    #[command(flatten)]
    options: Option<Options>,
}

#[derive(clap::Args)]
struct Folder {
    /// The monitor's folder
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
}

#[derive(Subcommand)]
enum Command {
    /// Accept warnings, or conflicts that prove no misbehaviour; they leave the report and stay in the statement
    Acknowledge {
        #[command(flatten)]
        folder: Folder,
        /// The findings' ids, as `onlooker status` shows them
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// Why; this is published
        #[arg(long)]
        reason: String,
    },
    /// End the watch of a log that has ended, with a final statement
    Retire {
        #[command(flatten)]
        folder: Folder,
        /// Why; this is published
        #[arg(long)]
        reason: String,
    },
    /// Undo `retire`, and watch the log again
    Resume {
        #[command(flatten)]
        folder: Folder,
    },
    /// Have checkpoints compared with the history that the monitor follows, and the end of a closed log read
    Submit {
        #[command(flatten)]
        folder: Folder,
        /// Signed notes, tlog-proofs, bundles, folders of bundles, or the store of a stopped Tracekit signer
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// List the runs of --expect-runs that have no leaf
    MissingRuns(missing_runs::Args),
    /// Make a lost or damaged store again, from the monitor's key and what it published
    Recover(RecoverOptions),
    /// The monitor's own key
    #[command(subcommand)]
    Keys(Keys),
    /// List the entries that the monitor's watches have found
    Matches(matches::Args),
    /// Print the signed report for one tree size, as /report.json?size=N does
    Report {
        #[command(flatten)]
        folder: Folder,
        /// The tree size [default: all that is checked]
        #[arg(long, value_name = "N")]
        size: Option<u64>,
        /// The monitor's key [default: DIR/monitor.key]
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
    },
}

#[derive(Subcommand)]
enum Keys {
    /// Give a stopped monitor a new key, and keep all that it knows; prints the new vkey
    Rotate {
        #[command(flatten)]
        folder: Folder,
        /// The key file to replace [default: DIR/monitor.key]
        #[arg(long, value_name = "FILE", conflicts_with = "new_key")]
        key: Option<PathBuf>,
        /// Take the key in this file, made if it is missing; start the monitor with --key FILE afterwards
        #[arg(long, value_name = "FILE")]
        new_key: Option<PathBuf>,
        /// The name in the new vkey [default: the old one]
        #[arg(long)]
        name: Option<String>,
    },
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let Some(command) = args.command else {
        let options = args.options.context("--log and --state are required")?;
        return watch(options, args.once).await;
    };
    match command {
        Command::Matches(args) => matches::run(&args)?,
        Command::MissingRuns(args) => missing_runs::run(&args)?,
        Command::Report { folder, size, key } => {
            std::io::stdout().write_all(&sized_report(&folder.state, key.as_deref(), size)?)?;
        }
        Command::Acknowledge {
            folder,
            ids,
            reason,
        } => {
            let acknowledge = |id: &String| inbox::Command::Acknowledge {
                id: id.trim().to_ascii_lowercase(),
                reason: reason.clone(),
            };
            let commands: Vec<_> = ids.iter().map(acknowledge).collect();
            send(&folder.state, &commands, PUBLISHED).await?;
        }
        Command::Retire { folder, reason } => {
            send(
                &folder.state,
                &[inbox::Command::Retire { reason }],
                PUBLISHED,
            )
            .await?;
            say(&retire::not_covered(&Status::read(&folder.state)?).join("\n"))?;
        }
        Command::Resume { folder } => {
            send(&folder.state, &[inbox::Command::Resume {}], PUBLISHED).await?;
        }
        Command::Submit { folder, paths } => {
            let done = "The monitor is comparing it; `onlooker status` shows any finding.";
            send(&folder.state, &submit::commands(&paths)?, done).await?;
            say(
                "Leave bundles and stores where they are until the monitor's next poll has finished.",
            )?;
        }
        Command::Recover(options) => {
            let statement = options.recover(Environment::default()).await?;
            say(&format!(
                "Recovered {} finding(s) and {} tree(s) of {}. Start the monitor as before: it reads the log again.",
                statement.findings.len(),
                statement.trees.len(),
                printable(&statement.origin)
            ))?;
        }
        Command::Keys(Keys::Rotate {
            folder,
            key,
            new_key,
            name,
        }) => {
            let vkey = rotate_key(
                &folder.state,
                key.as_deref(),
                new_key.as_deref(),
                name.as_deref(),
            )?;
            say(&vkey.to_string())?;
            tracing::info!(
                "give this vkey to verifiers, who pin it in the old one's place, and start the monitor"
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Says `done` if a running monitor has carried the commands out.
async fn send(folder: &Path, commands: &[inbox::Command], done: &str) -> Result<()> {
    say(match inbox::send(folder, commands).await? {
        Delivery::Done => done,
        Delivery::Waiting => {
            "No monitor has taken it yet. One that is busy does so after its poll, and a stopped one when it next starts."
        }
    })
}

fn say(line: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{line}")?)
}

async fn watch(options: Options, once: bool) -> Result<ExitCode> {
    let stop = signal::shutdown();
    if !once {
        let service = options.start().await?;
        announce(service.monitor());
        service.run(stop).await;
        return Ok(ExitCode::SUCCESS);
    }
    let monitor = options.open(Environment::default()).await?;
    announce(&monitor);
    Ok(match monitor.once(&stop).await? {
        Outcome::Clean => ExitCode::SUCCESS,
        Outcome::Conflicts => ExitCode::from(1),
        Outcome::Unfinished => ExitCode::from(2),
    })
}

fn announce(monitor: &Monitor) {
    if std::io::stderr().is_terminal() {
        monitor.show_progress_bar();
    }
    tracing::info!("monitor {}", monitor.vkey());
}
