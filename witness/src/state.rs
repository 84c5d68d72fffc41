//! The state directory: a key may sign only together with the store that holds all it has cosigned.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use onlooker_host::files::DirLock;
use onlooker_host::sqlite::Database;

use crate::keys::{FirstUse, KeyOptions, Keyring, LoadedKeys};
use crate::store::postgres::{DatabaseOptions, MARK_FILE, PostgresStore};
use crate::store::sqlite::tables::{self, SCHEMA};
use crate::store::sqlite::{self, SqliteStore};
use crate::store::{Access, Fact, Store};

#[derive(Clone, Debug, clap::Args)]
pub struct StateOptions {
    /// The folder for the witness's key and store
    #[arg(long, value_name = "DIR")]
    pub state: PathBuf,

    #[command(flatten)]
    pub database: DatabaseOptions,
}

impl StateOptions {
    /// Opens the store, even while a witness runs on it. It never makes one.
    pub async fn open(&self) -> Result<Arc<dyn Store>> {
        self.open_with(Access::Visit).await
    }

    /// A directory belongs to one store, whatever the flags say: another would lack what its key cosigned there.
    async fn open_with(&self, access: Access) -> Result<Arc<dyn Store>> {
        let path = self.sqlite_path();
        let has_sqlite = path.try_exists()?;
        let moves = || {
            tables::facts(&Database::inspect(&path, &SCHEMA)?, Fact::MovedTo)
                .with_context(|| format!("cannot read the store {}", path.display()))
        };
        let is_sealed = has_sqlite && !moves()?.is_empty();
        if let Some(url) = &self.database.database {
            ensure!(
                !has_sqlite || is_sealed,
                "{} is this witness's store. `onlooker witness migrate` moves it to --database",
                path.display()
            );
            return Ok(Arc::new(
                PostgresStore::open(url, self.database.database_timeout, &self.state, access)
                    .await?,
            ));
        }
        ensure!(
            !is_sealed,
            "{} is sealed, as the witness has moved to PostgreSQL: give --database",
            path.display()
        );
        ensure!(
            !self.state.join(MARK_FILE).try_exists()?,
            "this witness keeps its state in PostgreSQL: give --database"
        );
        if has_sqlite || access == Access::Visit {
            return Ok(Arc::new(SqliteStore::open(&path, access).await?));
        }
        ensure!(
            access == Access::Create,
            "the key exists but its store {} is missing, and a witness that forgot would cosign a fork. If the key has \
             never cosigned, run `onlooker witness init`; if another witness used it, `onlooker witness import`",
            path.display()
        );
        Ok(Arc::new(SqliteStore::create(&path).await?))
    }

    pub(crate) fn sqlite_path(&self) -> PathBuf {
        self.state.join(sqlite::FILE)
    }
}

/// Who the witness is.
#[derive(Clone, Debug, clap::Args)]
pub struct Identity {
    #[command(flatten)]
    pub state: StateOptions,

    /// The name in the witness's keys and cosignatures, such as witness.example.org/w1
    #[arg(long, value_name = "NAME")]
    pub name: String,

    #[command(flatten)]
    pub keys: KeyOptions,
}

/// A state directory that this process holds, with keys that its store may not know yet.
pub struct Held {
    pub store: Arc<dyn Store>,
    pub keys: LoadedKeys,
    first_use: FirstUse,
    lock: DirLock,
}

impl Identity {
    pub async fn hold(&self, first_use: FirstUse) -> Result<Held> {
        let lock = DirLock::acquire(&self.state.state)?;
        let keys = Keyring::load(&self.keys, &self.state.state, &self.name).await?;
        let may_create = keys.is_new() || first_use == FirstUse::Declared;
        let store = self
            .state
            .open_with(if may_create {
                Access::Create
            } else {
                Access::Own
            })
            .await?;
        Ok(Held {
            store,
            keys,
            first_use,
            lock,
        })
    }

    /// Makes the store for keys that have never cosigned.
    pub async fn init(&self) -> Result<Keyring> {
        let held = self.hold(FirstUse::Declared).await?;
        ensure!(
            held.store.facts(Fact::WitnessKey).await?.is_empty(),
            "the store exists and already has a key"
        );
        Ok(held.activate().await?.0)
    }
}

impl Held {
    /// Binds the keys to the store and publishes their vkeys.
    pub async fn activate(self) -> Result<(Keyring, DirLock)> {
        let new = self
            .keys
            .admit(&self.store.facts(Fact::WitnessKey).await?, self.first_use)?;
        self.store.add_facts(Fact::WitnessKey, new).await?;
        Ok((self.keys.activate()?, self.lock))
    }
}
