//! The commands that change a witness's keys, or move what it remembers.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use onlooker_witness::import::{self, Moved};
use onlooker_witness::keys::{KeyOptions, change};
use onlooker_witness::state::{Identity, StateOptions};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Rotate or add keys; each change takes effect at the witness's next start
    #[command(subcommand)]
    Keys(Keys),
    /// Take over the logs and heads of a stopped litewitness, omniwitness or Tracekit witness, to keep its key
    Import {
        /// Its SQLite file, or Tracekit's home folder
        store: PathBuf,

        /// Take from this logs/v0 list the keys of logs for which the store has none (repeatable)
        #[arg(long = "logs", value_name = "FILE")]
        lists: Vec<PathBuf>,

        #[command(flatten)]
        identity: Identity,
    },
    /// Move a stopped witness from SQLite to --database, and seal the old store
    Migrate(StateOptions),
    /// Finish a planned move: let the key sign on a copy of the stopped witness's store, and seal the old one
    Move {
        /// The state folder, or the postgresql:// URL, that was copied. It is compared with the copy, and sealed
        #[arg(long, value_name = "OLD", required_unless_present = "trust_this_copy")]
        from: Option<String>,

        /// If the old store is out of reach: vouch that it has cosigned nothing since the copy, and never will. That is
        /// never so for a backup
        #[arg(long, conflicts_with = "from")]
        trust_this_copy: bool,

        #[command(flatten)]
        state: StateOptions,
    },
    /// Start a new key with the logs and heads of an old store, such as a backup
    CarryOver {
        /// The old state folder, its witness.db, or a postgresql:// URL
        old: String,

        #[command(flatten)]
        identity: Identity,
    },
}

#[derive(clap::Subcommand)]
pub enum Keys {
    /// Make a new key to sign beside each of DIR's, and print the new vkeys
    Rotate(StateOptions),
    /// End the overlap, so that only the new keys sign, and print the retired vkeys
    Retire {
        /// The folder with the witness's keys
        #[arg(long, value_name = "DIR")]
        state: PathBuf,
    },
    /// Let a --key that has never cosigned sign on this store, and print its vkey
    Add {
        #[command(flatten)]
        state: StateOptions,

        #[command(flatten)]
        keys: KeyOptions,
    },
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Keys(command) => command.run().await,
            Self::Import {
                store,
                lists,
                identity,
            } => report(&import::import(&identity, &store, &lists).await?),
            Self::CarryOver { old, identity } => {
                report(&import::carry_over(&identity, &old).await?)
            }
            Self::Move { from, state, .. } => {
                import::adopt_copy(&state, from.as_deref()).await?;
                match from {
                    Some(_) => {
                        tracing::info!("the old store is sealed; run the witness on the new one")
                    }
                    None => tracing::warn!(
                        "the old store is not sealed: delete it, then run the witness on the new one"
                    ),
                }
                Ok(())
            }
            Self::Migrate(state) => {
                let logs = import::migrate(&state).await?;
                tracing::info!(
                    "logs moved: {logs}. The old store is sealed; run the witness with --database"
                );
                Ok(())
            }
        }
    }
}

impl Keys {
    async fn run(self) -> Result<()> {
        let (vkeys, next_step) = match self {
            Self::Rotate(state) => (
                change::rotate(&state.state, &*state.open().await?).await?,
                "restart the witness to sign with the old keys and the new",
            ),
            Self::Retire { state } => (
                change::retire(&state)?,
                "restart the witness to stop signing with the old keys",
            ),
            Self::Add { state, keys } => (
                change::add(&keys, &state.state, &*state.open().await?).await?,
                "restart the witness with a --key for each key that is to sign",
            ),
        };
        tracing::info!("{next_step}");
        print(&vkeys)
    }
}

fn report(moved: &Moved) -> Result<()> {
    tracing::info!("logs taken over: {}", moved.logs);
    print(moved.keyring.verifier_keys())
}

pub fn print(vkeys: &[impl Display]) -> Result<()> {
    Ok(vkeys
        .iter()
        .try_for_each(|vkey| writeln!(io::stdout(), "{vkey}"))?)
}
