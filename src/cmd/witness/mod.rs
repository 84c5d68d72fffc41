//! `onlooker witness`: run a witness, or administer one.

mod custody;
mod list;
mod logs;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use onlooker_host::signal;
use onlooker_witness::log::log_id;
use onlooker_witness::state::{Identity, StateOptions};
use onlooker_witness::store::Incidents;
use onlooker_witness::{Options, catalog, incident};

#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    options: Option<Options>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make the store for a key that has never cosigned, and print the vkeys
    Init(Identity),
    /// List and change the logs, also while the witness runs
    #[command(subcommand)]
    Logs(logs::Command),
    /// Print the kept proofs of forks, as JSON for `onlooker check-fork`
    Forks {
        #[command(flatten)]
        state: StateOptions,

        /// Only this log's
        origin: Option<String>,
    },
    #[command(flatten)]
    Custody(custody::Command),
}

pub async fn run(args: Args) -> Result<ExitCode> {
    match args.command {
        None => {
            let options = args.options.context("give --state, --name and --listen")?;
            let stop = signal::shutdown();
            if let Some(started) = stop
                .run_until_cancelled(onlooker_witness::start(options))
                .await
            {
                started?.run(stop).await?;
            }
        }
        Some(Command::Init(identity)) => custody::print(identity.init().await?.verifier_keys())?,
        Some(Command::Custody(command)) => command.run().await?,
        Some(Command::Logs(command)) => command.run().await.or_else(unless_reader_left)?,
        Some(Command::Forks { state, origin }) => print_forks(&state, origin.as_deref()).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// As in `logs list | head`.
fn unless_reader_left(error: anyhow::Error) -> Result<()> {
    let has_left = error
        .downcast_ref()
        .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe);
    if has_left { Ok(()) } else { Err(error) }
}

async fn print_forks(state: &StateOptions, origin: Option<&str>) -> Result<()> {
    let store = state.open().await?;
    let mut out = BufWriter::new(io::stdout());
    let mut separator = "";
    if let Some(origin) = origin {
        // An empty answer must not pass for a clean record when the origin is mistyped.
        catalog::find(&*store, origin).await?;
    }
    let which = origin.map_or(Incidents::All, |origin| Incidents::Of(log_id(origin)));
    write!(out, "[")?;
    let print = |fork| {
        Ok(write!(
            out,
            "{}{}",
            std::mem::replace(&mut separator, ",\n"),
            list::json(&fork)?
        )?)
    };
    incident::each_fork(&*store, which, print).await?;
    writeln!(out, "]")?;
    Ok(out.flush()?)
}
