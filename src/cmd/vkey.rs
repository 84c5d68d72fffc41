//! `onlooker vkey`: prints a log's key as the verifier key that policies, lists and other tools want.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use onlooker_host::files;
use onlooker_tlog::{PublishedKey, VerifierKey};

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Kind {
    TlogTiles,
    Sumdb,
    Sigsum,
    StaticCt,
    Rekor,
}

#[derive(clap::Args)]
pub struct Args {
    /// The log's public key: a vkey, PEM, base64, hex or an ssh-ed25519 line, or a file of one
    #[arg(value_parser = parse_key, allow_hyphen_values = true)]
    key: PublishedKey,
    /// The first line of the log's checkpoints; a Sigsum log's follows from its key
    #[arg(long)]
    origin: Option<String>,
    /// The kind of log. An ECDSA or RSA key needs it, because static CT logs sign in another way
    #[arg(long, value_enum, ignore_case = true)]
    kind: Option<Kind>,
}

/// Fits clap's `value_parser`.
pub fn parse_key(text: &str) -> Result<PublishedKey, String> {
    files::value_or_file(text, PublishedKey::from_file)
}

pub fn run(args: &Args) -> Result<ExitCode> {
    writeln!(std::io::stdout(), "{}", verifier_key(args)?)?;
    Ok(ExitCode::SUCCESS)
}

fn verifier_key(Args { key, origin, kind }: &Args) -> Result<VerifierKey> {
    let origin = origin.clone().or_else(|| key.default_origin());
    let origin = origin.context("this key has no name: give the log's --origin, or --kind sigsum");
    Ok(match (kind, key) {
        (Some(Kind::Sigsum), _) => key.for_sigsum()?,
        (Some(Kind::StaticCt), _) => key.for_static_ct(&origin?)?,
        (None, PublishedKey::Spki(_)) => {
            bail!("this key could be of two types: give --kind static-ct, rekor or tlog-tiles")
        }
        _ => key.for_notes(&origin?)?,
    })
}
