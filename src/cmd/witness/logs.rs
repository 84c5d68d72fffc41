//! `onlooker witness logs`.

use std::io::{self, BufWriter, Write};
use std::num::NonZeroU32;

use anyhow::{Context, Result};
use onlooker_host::text::printable;
use onlooker_host::time;
use onlooker_tlog::PublishedKey;
use onlooker_witness::catalog::{self, LogKey, Summary};
use onlooker_witness::log::Log;
use onlooker_witness::state::StateOptions;
use onlooker_witness::store::{Logs, Store};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print each log's size, source, quota and origin
    List {
        #[command(flatten)]
        state: StateOptions,

        /// Print one JSON object a line, with the keys, root and contact too
        #[arg(long)]
        json: bool,
    },
    /// Pin a log, as --log does, or change the quota or contact of a known one
    Add {
        #[command(flatten)]
        log: Keyed,

        /// Checkpoints a day [default for a new log: no limit]
        #[arg(long, value_name = "N")]
        qpd: Option<NonZeroU32>,

        /// How to reach the log's operator
        #[arg(long, value_name = "TEXT")]
        contact: Option<String>,
    },
    /// Stop cosigning a log, and keep its head
    Pause(Named),
    /// Cosign a paused log again
    Resume(Named),
    /// Trust another key for a known log and its registries
    AddKey(Keyed),
    /// Stop trusting a key for a log and its registries, and keep their heads
    RemoveKey(Keyed),
    /// Let cosignature times go back to the clock's, after it was set far ahead by mistake
    ResetTimes(StateOptions),
}

#[derive(clap::Args)]
pub struct Named {
    #[command(flatten)]
    state: StateOptions,

    /// The first line of the log's checkpoints
    origin: String,
}

#[derive(clap::Args)]
pub struct Keyed {
    #[command(flatten)]
    state: StateOptions,

    /// The log's public key: a vkey, PEM, base64, hex or an ssh-ed25519 line, or a file of one
    #[arg(value_parser = crate::cmd::vkey::parse_key)]
    key: PublishedKey,

    /// The first line of the log's checkpoints [default: a vkey's name, or what follows from a Sigsum key]
    #[arg(long)]
    origin: Option<String>,
}

impl Keyed {
    /// Applies `change` to each verifier key that the given key can stand for.
    async fn change(&self, change: impl AsyncFn(&dyn Store, &LogKey) -> Result<Log>) -> Result<()> {
        let origin = self.origin.clone().or_else(|| self.key.default_origin());
        let origin = origin.context("this key has no name: give the log's --origin")?;
        let store = self.state.open().await?;
        for vkey in self.key.readings(&origin)? {
            let origin = Some(origin.clone());
            change(&*store, &LogKey { vkey, origin }).await?;
        }
        Ok(())
    }
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let changed = match self {
            Self::List { state, json } => return list(&state, json).await,
            Self::ResetTimes(state) => {
                let count =
                    catalog::reset_times(&*state.open().await?, &state.state, time::now()).await?;
                return Ok(writeln!(io::stdout(), "reset the times of {count} logs")?);
            }
            Self::Add { log, qpd, contact } => {
                return log
                    .change(async |store, key| {
                        catalog::add(store, key, qpd, contact.as_deref()).await
                    })
                    .await;
            }
            Self::Pause(log) => {
                catalog::set_paused(&*log.state.open().await?, &log.origin, true).await
            }
            Self::Resume(log) => {
                catalog::set_paused(&*log.state.open().await?, &log.origin, false).await
            }
            Self::AddKey(log) => {
                return log
                    .change(async |store, key| catalog::add_key(store, key).await)
                    .await;
            }
            Self::RemoveKey(log) => {
                return log
                    .change(async |store, key| catalog::remove_key(store, key).await)
                    .await;
            }
        };
        changed.map(drop)
    }
}

async fn list(state: &StateOptions, as_json: bool) -> Result<()> {
    let (store, mut out) = (state.open().await?, BufWriter::new(io::stdout()));
    let columns = |[size, source, qpd, state, origin]: [&str; 5]| {
        format!("{size:>12}  {source:12}  {qpd:>10}  {state:6}  {origin}")
    };
    if !as_json {
        writeln!(
            out,
            "{}",
            columns(["SIZE", "SOURCE", "QPD", "STATE", "ORIGIN"])
        )?;
    }
    let print = |log: Log| {
        let log = Summary::from(log);
        let line = if as_json {
            json(&log)?
        } else {
            let Summary {
                origin,
                source,
                qpd,
                paused,
                size,
                ..
            } = log;
            let [size, qpd] = [size, qpd.map(u64::from)]
                .map(|number| number.map_or("-".into(), |n| n.to_string()));
            let source = format!("{source:?}").to_lowercase();
            columns([
                &size,
                &source,
                &qpd,
                if paused { "paused" } else { "active" },
                &printable(&origin),
            ])
        };
        Ok(writeln!(out, "{line}")?)
    };
    catalog::each_log(&*store, Logs::All, print).await?;
    Ok(out.flush()?)
}

/// JSON in ASCII alone, so that no origin or contact can steer a terminal.
pub fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(onlooker_host::text::ascii_json(&serde_json::to_string(
        value,
    )?))
}
