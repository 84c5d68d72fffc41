//! `onlooker monitor`, and the operator's commands for a monitor's folder.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Subcommand;
use onlooker_host::signal;
use onlooker_monitor::inbox::{self, Delivery};
use onlooker_monitor::{Environment, Monitor, Options, Outcome, sized_report};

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
    /// Accept a conflict that proves no misbehaviour; it leaves the report and stays in the statement
    Acknowledge {
        #[command(flatten)]
        folder: Folder,
        /// The finding's id, as `onlooker status` shows it
        id: String,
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
    /// Have a signed note, a tlog-proof or a bundle compared with the history that the monitor follows
    Submit {
        #[command(flatten)]
        folder: Folder,
        file: PathBuf,
    },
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

pub async fn run(args: Args) -> Result<ExitCode> {
    let (folder, order) = match args.command {
        None => {
            return watch(
                args.options.context("--log and --state are required")?,
                args.once,
            )
            .await;
        }
        Some(Command::Report { folder, size, key }) => {
            std::io::stdout().write_all(&sized_report(&folder.state, key.as_deref(), size)?)?;
            return Ok(ExitCode::SUCCESS);
        }
        Some(Command::Acknowledge { folder, id, reason }) => (
            folder,
            inbox::Command::Acknowledge {
                id: id.trim().to_ascii_lowercase(),
                reason,
            },
        ),
        Some(Command::Retire { folder, reason }) => (folder, inbox::Command::Retire { reason }),
        Some(Command::Submit { folder, file }) => (
            folder,
            inbox::Command::Submit {
                notes: crate::auditor::evidence_file::notes_in(&file)?,
            },
        ),
    };
    let outcome = match (order.send(&folder.state).await?, order) {
        (Delivery::Waiting, _) => {
            "No monitor is running there. It carries this out when it next starts."
        }
        (Delivery::Done, inbox::Command::Submit { .. }) => {
            "The monitor is comparing it; `onlooker status` shows any finding."
        }
        (Delivery::Done, _) => "Done, and published.",
    };
    writeln!(std::io::stdout(), "{outcome}")?;
    Ok(ExitCode::SUCCESS)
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
