//! The `onlooker` command. Each subcommand is one module of `cmd`, with its `Args` and its `run`.

mod auditor;
mod cmd;
mod environment;
mod logging;
mod node;
mod secrets;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use onlooker_host::text::printable;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::level_filters::LevelFilter;

use crate::cmd::{
    audit, check_fork, demo, manual, monitor, pin, run, status, test_alert, verify, vkey, witness,
};

/// A witness, monitor and verifier for transparency logs
#[derive(Parser)]
#[command(name = "onlooker", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[allow(
    clippy::large_enum_variant,
    reason = "there is one value, for the whole run"
)]
enum Command {
    /// Watch a witness and a monitor catch a lying log, on this machine
    Demo(demo::Args),
    /// Cosign checkpoints as a C2SP tlog-witness
    Witness(witness::Args),
    /// Read a whole log, check it, and publish signed reports
    #[command(mut_args = manual::hide_rare_monitor_flag, after_help = manual::MONITOR_EXAMPLE)]
    Monitor(monitor::Args),
    /// Add the keys of logs, witnesses, monitors and issuers to a trust config
    Pin(pin::Args),
    /// Check a bundle or a proof under pinned keys, and against what monitors saw
    Verify(verify::Args),
    /// Check many bundles at once, and save a folder from which anyone can repeat that offline
    Audit(audit::Args),
    /// Confirm the evidence of a fork with only the log's key
    CheckFork(check_fork::Args),
    /// Print a log's public key as a verifier key
    Vkey(vkey::Args),
    /// Say how a monitor or a node is doing and what to do next, from its folder or its URL
    Status(status::Args),
    /// Run a witness, many monitors or both from one file; SIGHUP reloads it
    Run(run::Args),
    /// Check such a file and the files that it names, without starting anything
    CheckConfig(run::Args),
    /// Send one alert through each configured channel, to see that it arrives
    TestAlert(test_alert::Args),
    /// Print a completion script for a shell
    Completions(manual::CompletionsArgs),
    /// Print the manual page, or write one for every command
    Man(manual::ManArgs),
}

impl Command {
    async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Demo(args) => demo::run(args).await,
            Self::Witness(args) => witness::run(args).await,
            Self::Monitor(args) => monitor::run(args).await,
            Self::Pin(args) => pin::run(args).await,
            Self::Verify(args) => verify::run(args).await,
            Self::Audit(args) => audit::run(&args),
            Self::CheckFork(args) => check_fork::run(args).await,
            Self::Vkey(args) => vkey::run(&args),
            Self::Status(args) => status::run(&args).await,
            Self::Run(args) => run::run(args).await,
            Self::CheckConfig(args) => run::check(&args),
            Self::TestAlert(args) => test_alert::run(args).await,
            Self::Completions(args) => manual::completions(&args),
            Self::Man(args) => manual::man(&args),
        }
    }
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    let cli = environment::ignore_empty(Cli::command())
        .try_get_matches_from(&arguments)
        .and_then(|matches| Cli::from_arg_matches(&matches))
        .unwrap_or_else(|error| secrets::unquote(error, &arguments).exit());
    run(cli.command).unwrap_or_else(|error| {
        eprintln!("onlooker: {}", printable(&secrets::describe(&error)));
        ExitCode::from(2)
    })
}

fn run(command: Command) -> Result<ExitCode> {
    // The demo tells its own story.
    logging::start(if matches!(command, Command::Demo(_)) {
        LevelFilter::OFF
    } else {
        LevelFilter::INFO
    })?;
    raise_file_limit();
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let outcome = runtime.block_on(command.run());
    // A name lookup or a signing device that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

/// The usual soft limit of 1,024 descriptors is too few for a busy listener or for many logs.
fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    // macOS reports no hard limit, but refuses more than this.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum.or(Some(10_240)),
            ..limit
        },
    );
}
