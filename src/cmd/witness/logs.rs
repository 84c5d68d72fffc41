//! `onlooker witness logs`.

use std::io::{self, Write};
use std::num::NonZeroU32;

use anyhow::{Context, Result};
use onlooker_host::listen::BastionAddress;
use onlooker_host::time;
use onlooker_tlog::PublishedKey;
use onlooker_witness::catalog::{self, LogKey};
use onlooker_witness::log::Log;
use onlooker_witness::state::StateOptions;
use onlooker_witness::store::Store;

use super::list;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print each log's state, when it was last cosigned and why it was last refused
    List(list::Args),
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
    /// Also serve a log, and no other, through its own C2SP https-bastion
    AddBastion(LogBastion),
    /// Stop serving a log through its own bastion
    RemoveBastion(LogBastion),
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

#[derive(clap::Args)]
pub struct LogBastion {
    #[command(flatten)]
    log: Named,

    /// The bastion's address
    #[arg(value_name = "HOST[:PORT]")]
    bastion: BastionAddress,
}

impl Command {
    pub async fn run(self) -> Result<()> {
        let changed = match self {
            Self::List(args) => return list::run(args).await,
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
            Self::AddBastion(LogBastion { log, bastion }) => {
                catalog::add_bastion(&*log.state.open().await?, &log.origin, &bastion).await
            }
            Self::RemoveBastion(LogBastion { log, bastion }) => {
                catalog::remove_bastion(&*log.state.open().await?, &log.origin, &bastion).await
            }
        };
        changed.map(drop)
    }
}
