//! `onlooker run` and `onlooker check-config`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::node;
use crate::node::config::ConfigFile;

#[derive(clap::Args)]
pub struct Args {
    /// The node's TOML file; paths in it are relative to its folder
    #[arg(long, value_name = "FILE", default_value = "onlooker.toml")]
    config: PathBuf,
}

pub fn check(args: &Args) -> Result<ExitCode> {
    let config = node::load(&ConfigFile::enter(&args.config)?)?;
    writeln!(
        io::stdout(),
        "The configuration is valid: {}.",
        config.summary()
    )?;
    Ok(ExitCode::SUCCESS)
}

pub async fn run(args: Args) -> Result<ExitCode> {
    node::run(&args.config).await?;
    Ok(ExitCode::SUCCESS)
}
