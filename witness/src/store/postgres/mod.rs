//! The store in PostgreSQL, which replicas share.

mod batch;
mod guard;
mod link;
mod mark;
mod queries;
mod setup;
mod tls;
mod url;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use self::batch::Batcher;
use self::guard::{Guard, IfGoneBack};
use self::link::Link;
pub use self::mark::MARK_FILE;
use self::mark::{KeptMark, Mark};
use self::setup::Identity;
pub use self::url::DatabaseUrl;
use super::{Digest, LogId, Row};

#[derive(Clone, Debug, clap::Args)]
pub struct DatabaseOptions {
    /// Keep the state in this PostgreSQL database, which replicas can share, instead of in DIR
    #[arg(
        long,
        value_name = "URL",
        env = "ONLOOKER_DATABASE",
        hide_env_values = true
    )]
    pub database: Option<DatabaseUrl>,

    /// How long to wait for PostgreSQL before answering 503
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = onlooker_host::time::parse_duration)]
    pub database_timeout: Duration,
}

impl Default for DatabaseOptions {
    fn default() -> Self {
        Self {
            database: None,
            database_timeout: Duration::from_secs(5),
        }
    }
}

impl DatabaseOptions {
    /// Reads the URL and the files that it names, without connecting.
    pub fn check(&self) -> Result<()> {
        self.database
            .iter()
            .try_for_each(|url| Link::new(url, self.database_timeout).map(drop))
    }
}

/// What the caller may do with a database and the state directory that goes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It holds the directory's lock, and may make the store if the directory has never had one.
    Create,
    /// It holds the directory's lock.
    Own,
    /// A witness may be running there, so the directory is only read.
    Visit,
}

pub struct PostgresStore {
    guard: Arc<Guard>,
    reads: Batcher<LogId, Option<Row>>,
    swaps: Batcher<(Digest, Row), bool>,
}

impl PostgresStore {
    pub async fn open(
        url: &DatabaseUrl,
        timeout: Duration,
        dir: &Path,
        access: Access,
    ) -> Result<Self> {
        let (link, remembered) = (Link::new(url, timeout)?, Mark::read(dir)?);
        let mark = match remembered {
            Some(mark) => mark,
            None => Mark {
                store: identify(&link, access == Access::Create).await?,
                ..Mark::default()
            },
        };
        // Commands keep no mark, so they can share one count instead of leaving a row each.
        let writer = if access == Access::Visit {
            mark.store
        } else {
            setup::random_id()?
        };
        let mark = KeptMark::new(mark, (access != Access::Visit).then_some(dir));
        Ok(Self::new(
            Guard::start(link, mark, writer, IfGoneBack::Refuse).await?,
        ))
    }

    /// Opens a store that may have gone back, to read what is left in it.
    pub(crate) async fn salvage(url: &DatabaseUrl, timeout: Duration) -> Result<Self> {
        let link = Link::new(url, timeout)?;
        let mark = Mark {
            store: identify(&link, false).await?,
            ..Mark::default()
        };
        Ok(Self::new(
            Guard::start(
                link,
                KeptMark::new(mark, None),
                mark.store,
                IfGoneBack::Read,
            )
            .await?,
        ))
    }

    fn new(guard: Arc<Guard>) -> Self {
        let (reader, writer) = (guard.clone(), guard.clone());
        Self {
            reads: Batcher::start(move |ids| queries::get(reader.clone(), ids)),
            swaps: Batcher::start(move |swaps| queries::swap(writer.clone(), swaps)),
            guard,
        }
    }

    /// Tells this store from every other. A backup or a standby of it has the same.
    pub(crate) fn id(&self) -> String {
        format!("{:016x}", self.guard.store_id())
    }

    /// Shows that the database takes a write, and undoes it.
    pub(crate) async fn try_write(&self) -> Result<()> {
        let attempt = self.guard.run(async |client, mark| {
            let transaction = client.transaction().await?;
            transaction
                .execute("SELECT witness_commit($1, $1, 0, $1)", &[&mark.store])
                .await?;
            Ok(transaction.rollback().await?)
        });
        attempt.await
    }
}

async fn identify(link: &Link, create: bool) -> Result<mark::Id> {
    let identity = link.run(link.timeout, async |client| {
        match Identity::read(&*client).await? {
            None if create => Identity::create(client).await.map(Some),
            found => Ok(found),
        }
    });
    let identity = identity.await.context("PostgreSQL")?.context(
        "the database holds no witness store. If the key has never cosigned, run `onlooker witness init`; otherwise \
         bring its store with `onlooker witness migrate` or `import`",
    )?;
    Ok(identity.id)
}
