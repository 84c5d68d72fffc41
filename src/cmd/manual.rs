//! `onlooker completions` and `onlooker man`, both made from the command line's own definition, and the short help of
//! `onlooker monitor`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::Cli;

/// What `onlooker monitor -h` lists.
const COMMON_MONITOR_FLAGS: &[&str] = &[
    "kind",
    "log",
    "log-key",
    "state",
    "every",
    "once",
    "listen",
    "trust",
    "publish",
    "alert-webhook",
];

pub const MONITOR_EXAMPLE: &str = "\
Example:
  onlooker monitor --log http://127.0.0.1:9464 --log-key \"$LOG_VKEY\" \\
    --state monitor --listen 127.0.0.1:7381

`onlooker monitor --help` lists every flag.";

/// Leaves a flag to `--help`, unless most monitors need it.
pub fn hide_rare_monitor_flag(flag: clap::Arg) -> clap::Arg {
    let name = flag.get_long().unwrap_or_default();
    let is_common = COMMON_MONITOR_FLAGS.contains(&name);
    flag.hide_short_help(!is_common)
}

#[derive(clap::Args)]
pub struct CompletionsArgs {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Write a page for every command into this folder, such as /usr/local/share/man/man1
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn completions(args: &CompletionsArgs) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "onlooker", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub fn man(args: &ManArgs) -> Result<ExitCode> {
    match &args.out {
        Some(dir) => {
            onlooker_host::files::create_dir(dir)?;
            clap_mangen::generate_to(Cli::command(), dir)
                .with_context(|| format!("cannot write to {}", dir.display()))?;
        }
        None => clap_mangen::Man::new(Cli::command()).render(&mut std::io::stdout())?,
    }
    Ok(ExitCode::SUCCESS)
}
