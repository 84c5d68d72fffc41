//! The store in PostgreSQL, which replicas share.

mod advice;
mod batch;
mod guard;
mod link;
mod mark;
mod moving;
mod password_file;
mod place;
mod queries;
mod roots;
mod setup;
mod tls;
mod url;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::batch::Batcher;
use self::guard::{Checks, Guard};
use self::link::Link;
pub use self::mark::MARK_FILE;
use self::mark::{KeptMark, Mark};
pub(crate) use self::moving::adopt_copy;
use self::place::Place;
use self::setup::{FORMAT, Identity};
pub use self::url::DatabaseUrl;
use super::{Access, Digest, LogId, OLDER_WITNESS_RUNS, Row};

const NO_STORE: &str = "the database holds no witness store. If the key has never cosigned, run `onlooker witness \
    init`; otherwise bring its store with `onlooker witness migrate` or `import`";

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
        let link = Link::new(url, timeout)?;
        let mark = prepare(&link, Mark::read(dir)?, access).await?;
        // Commands keep no mark, so they can share one count instead of leaving a row each.
        let writer = if access == Access::Visit {
            mark.store
        } else {
            setup::random_id()?
        };
        let mark = KeptMark::new(mark, (access != Access::Visit).then_some(dir));
        let guard = Guard::start(link, mark, writer, Checks::All).await?;
        let place = guard
            .run(async |client, _| Place::read(&*client).await)
            .await?;
        if access != Access::Visit && !place.knows_cluster {
            tracing::warn!(
                "the database's role may not read the cluster's identifier, so a dump that is restored into another \
                 cluster may go unnoticed: GRANT EXECUTE ON FUNCTION pg_control_system() to it"
            );
        }
        Ok(Self::new(guard))
    }

    /// Opens a store that may have gone back, to read what is left in it.
    pub(crate) async fn salvage(url: &DatabaseUrl, timeout: Duration) -> Result<Self> {
        let link = Link::new(url, timeout)?;
        let mark = Mark {
            store: identify(&link, false).await?.context(NO_STORE)?.id,
            ..Mark::default()
        };
        Ok(Self::new(
            Guard::start(
                link,
                KeptMark::new(mark, None),
                mark.store,
                Checks::OnlyItsId,
            )
            .await?,
        ))
    }

    fn new(guard: Arc<Guard>) -> Self {
        let reader = guard.clone();
        let writer = guard.clone();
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
                .execute(
                    "SELECT witness_commit($1, $2, $2, 0, $2)",
                    &[&FORMAT, &mark.store],
                )
                .await?;
            Ok(transaction.rollback().await?)
        });
        attempt.await
    }
}

/// Makes or migrates the store as needed, and gives the mark to hold it to. A store that is not the `remembered` one
/// is left as it is, for the guard to refuse.
async fn prepare(link: &Link, remembered: Option<Mark>, access: Access) -> Result<Mark> {
    let found = identify(link, access == Access::Create && remembered.is_none()).await?;
    let mark = match remembered {
        Some(mark) => mark,
        None => Mark {
            store: found.as_ref().context(NO_STORE)?.id,
            ..Mark::default()
        },
    };
    if found.is_some_and(|found| found.id == mark.store && found.format < FORMAT) {
        let migration = link.run(link.timeout.saturating_mul(2), async |client| {
            ensure!(
                access != Access::Visit || !setup::has_other_witnesses(client).await?,
                OLDER_WITNESS_RUNS
            );
            setup::migrate(client).await
        });
        migration
            .await
            .context("cannot migrate the store in PostgreSQL")?;
    }
    Ok(mark)
}

async fn identify(link: &Link, create: bool) -> Result<Option<Identity>> {
    let identity = link.run(link.timeout, async |client| {
        match Identity::read(&*client).await? {
            None if create => Identity::create(client).await.map(Some),
            found => Ok(found),
        }
    });
    identity.await.context("PostgreSQL")
}
