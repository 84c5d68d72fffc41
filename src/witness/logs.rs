//! `onlooker witness logs`.

use std::io::{self, BufWriter, Write};

use anyhow::{Result, ensure};
use onlooker_host::text::printable;
use onlooker_host::time;
use onlooker_tlog::VerifierKey;
use onlooker_witness::catalog;
use onlooker_witness::log::Log;
use onlooker_witness::state::StateOptions;
use onlooker_witness::store::Logs;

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
        key: LogKey,

        /// Checkpoints a day [default for a new log: no limit]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        qpd: Option<u32>,

        /// How to reach the log's operator
        #[arg(long, value_name = "TEXT")]
        contact: Option<String>,
    },
    /// Stop cosigning a log, and keep its head
    Pause(Named),
    /// Cosign a paused log again
    Resume(Named),
    /// Trust another key for a known log and its registries
    AddKey(LogKey),
    /// Stop trusting a key for a log and its registries, and keep their heads
    RemoveKey(LogKey),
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
pub struct LogKey {
    #[command(flatten)]
    state: StateOptions,

    /// The log's verifier key
    vkey: VerifierKey,

    /// The first line of the log's checkpoints [default: the key's name]
    #[arg(long)]
    origin: Option<String>,
}

impl LogKey {
    fn origin(&self) -> &str {
        self.origin.as_deref().unwrap_or(self.vkey.name())
    }
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::List { state, json } => list(&state, json).await,
            Self::Add { key, qpd, contact } => add(&key, qpd, contact).await,
            Self::Pause(log) => catalog::set_paused(&*log.state.open().await?, &log.origin, true).await,
            Self::Resume(log) => catalog::set_paused(&*log.state.open().await?, &log.origin, false).await,
            Self::AddKey(key) => catalog::add_key(&*key.state.open().await?, key.origin(), &key.vkey).await,
            Self::RemoveKey(key) => catalog::remove_key(&*key.state.open().await?, key.origin(), &key.vkey).await,
            Self::ResetTimes(state) => {
                let count = catalog::reset_times(&*state.open().await?, time::now()).await?;
                Ok(writeln!(io::stdout(), "reset the times of {count} logs")?)
            }
        }
    }
}

async fn add(key: &LogKey, qpd: Option<u32>, contact: Option<String>) -> Result<()> {
    let store = key.state.open().await?;
    let pinned = catalog::pin(&*store, key.origin(), &key.vkey).await?;
    ensure!(pinned.keys.contains(&key.vkey), "that key was removed; `onlooker witness logs add-key` restores it");
    if let Some(qpd) = qpd {
        catalog::set_quota(&*store, key.origin(), qpd).await?;
    }
    let change = |log: &mut Log| {
        contact.iter().for_each(|contact| log.contact.clone_from(contact));
        Ok(())
    };
    catalog::amend(&*store, key.origin(), change).await.map(drop)
}

async fn list(state: &StateOptions, as_json: bool) -> Result<()> {
    let (store, mut out) = (state.open().await?, BufWriter::new(io::stdout()));
    let columns = |[size, source, qpd, state, origin]: [&str; 5]| {
        format!("{size:>12}  {source:12}  {qpd:>10}  {state:6}  {origin}")
    };
    if !as_json {
        writeln!(out, "{}", columns(["SIZE", "SOURCE", "QPD", "STATE", "ORIGIN"]))?;
    }
    let print = |log: Log| {
        let Log { origin, keys, source, qpd, contact, paused, head, .. } = log;
        let (size, root) = head.map(|head| (head.size, head.root)).unzip();
        let line = if as_json {
            json(&serde_json::json!({
                "origin": origin, "keys": keys, "source": source, "qpd": qpd, "contact": contact, "paused": paused,
                "size": size, "root": root,
            }))?
        } else {
            let [size, qpd] = [size, qpd.map(u64::from)].map(|number| number.map_or("-".into(), |n| n.to_string()));
            let source = format!("{source:?}").to_lowercase();
            columns([&size, &source, &qpd, if paused { "paused" } else { "active" }, &printable(&origin)])
        };
        Ok(writeln!(out, "{line}")?)
    };
    catalog::each_log(&*store, Logs::All, print).await?;
    Ok(out.flush()?)
}

/// JSON in ASCII alone, so that no origin or contact can steer a terminal.
pub fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(onlooker_host::text::ascii_json(&serde_json::to_string(value)?))
}
