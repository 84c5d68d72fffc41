//! Moving our own store: to PostgreSQL or another place under the same key, or anywhere under a new key.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use onlooker_host::files::DirLock;
use onlooker_host::sqlite::Database;
use onlooker_tlog::VerifierKey;
use rusqlite::Connection;

use super::Moved;
use crate::keys::{FirstUse, Keyring};
use crate::state::{Identity, StateOptions};
use crate::store::postgres::{self, DatabaseUrl, PostgresStore};
use crate::store::sqlite::{self, SqliteStore, tables};
use crate::store::{Access, Digest, Fact, IncidentRow, Incidents, LogId, Logs, Row, Store};

/// Moves the SQLite store to `--database`, and counts its logs. If it is cut short, running it again finishes it.
///
/// The old store is sealed before the first row is copied, and the new one learns the keys after the last. So at no
/// time can the key sign on both, or on a part.
pub async fn migrate(options: &StateOptions) -> Result<usize> {
    let url = options
        .database
        .database
        .as_ref()
        .context("name the PostgreSQL database with --database")?;
    let path = options.sqlite_path();
    let old = Database::inspect(&path, &tables::SCHEMA)?;
    let _lock = DirLock::acquire(&options.state)?;
    let source = SqliteStore::open(&path, Access::Own).await?;
    tables::audit(&old)?;

    let target = PostgresStore::open(
        url,
        options.database.database_timeout,
        &options.state,
        Access::Create,
    )
    .await?;
    let has_keys = !target.facts(Fact::WitnessKey).await?.is_empty();
    match source.facts(Fact::MovedTo).await?.first() {
        Some(id) => {
            ensure!(
                *id == target.id(),
                "{} is sealed: it was moved to another database",
                path.display()
            );
            ensure!(!has_keys, "the witness has moved to this database already");
        }
        None => {
            ensure!(
                !has_keys && target.count(Logs::All).await? == 0,
                "the database holds a witness already"
            );
            // Better to learn that the database takes no writes while the old store is still good.
            target.try_write().await?;
            source.add_facts(Fact::MovedTo, vec![target.id()]).await?;
        }
    }
    let finish = async {
        let logs = Old::Sqlite(old)
            .copy_to(&target, |row| Ok(Some(row)))
            .await?;
        ensure!(
            target.count(Logs::All).await? == logs as u64,
            "the database holds logs that the old store does not"
        );
        for kind in [Fact::AppliedList, Fact::TakenOverAt, Fact::WitnessKey] {
            target.add_facts(kind, source.facts(kind).await?).await?;
        }
        Ok(logs)
    };
    finish
        .await
        .context("the old store is sealed, but the move is not finished: run this command again")
}

/// Makes a copy of a stopped witness's store the one that its key signs on. `old` is the folder or the database's URL
/// that it was copied from, to compare and seal. Without it, the operator vouches that the copy is the latest.
pub async fn adopt_copy(options: &StateOptions, old: Option<&str>) -> Result<()> {
    let Some(url) = &options.database.database else {
        ensure!(
            !old.is_some_and(is_url),
            "--from is a database, so name its copy with --database"
        );
        return sqlite::adopt_copy(&options.sqlite_path(), old.map(Path::new));
    };
    ensure!(
        old.is_none_or(is_url),
        "with --database, --from must be the old database's URL. A replica's folder can simply be copied, and \
         `onlooker witness migrate` moves an SQLite store to PostgreSQL"
    );
    let Ok(old) = old.map(str::parse::<DatabaseUrl>).transpose();
    let timeout = options.database.database_timeout;
    postgres::adopt_copy(url, old.as_ref(), timeout, &options.state).await
}

fn is_url(place: &str) -> bool {
    place.contains("://")
}

/// Gives a new key the logs, heads and evidence of `old`: a state directory, its store, or a database's URL.
/// That store may be out of date or sealed, as the new key has cosigned nothing that it could lack.
pub async fn carry_over(identity: &Identity, old: &str) -> Result<Moved> {
    let old = Old::open(old, &identity.state).await?;
    let keys = Keyring::load(&identity.keys, &identity.state.state, &identity.name).await?;
    for used in old.witness_keys().await? {
        let used: VerifierKey = used.parse()?;
        ensure!(
            keys.verifier_keys()
                .all(|key| key.public() != used.public()),
            "the key has cosigned on the old store, which may lack some of that. Use an empty DIR, or a new --key"
        );
    }
    drop(keys);
    let held = identity.hold(FirstUse::Declared).await?;
    ensure!(
        held.store.facts(Fact::WitnessKey).await?.is_empty(),
        "the new store is in use: give an empty one"
    );
    let not_cosigned_yet = |row: Row| match row.open() {
        Ok(mut log) => {
            log.head.iter_mut().for_each(|head| head.time = 0);
            Ok(Some(Row::of(&log)?))
        }
        Err(damage) => {
            tracing::warn!("leaving out a log: {damage}");
            Ok(None)
        }
    };
    let logs = old.copy_to(&*held.store, not_cosigned_yet).await?;
    Ok(Moved {
        logs,
        keyring: held.activate().await?.0,
    })
}

/// A store that is only read, with no question of whether it is up to date.
enum Old {
    Sqlite(Connection),
    Postgres(PostgresStore),
}

impl Old {
    async fn open(place: &str, options: &StateOptions) -> Result<Self> {
        if is_url(place) {
            let Ok(url) = place.parse::<DatabaseUrl>();
            return Ok(Self::Postgres(
                PostgresStore::salvage(&url, options.database.database_timeout).await?,
            ));
        }
        let place = Path::new(place);
        let path = if place.is_dir() {
            place.join(sqlite::FILE)
        } else {
            place.into()
        };
        Ok(Self::Sqlite(Database::inspect(&path, &tables::SCHEMA)?))
    }

    async fn copy_to(
        &self,
        target: &dyn Store,
        adapt: impl Fn(Row) -> Result<Option<Row>>,
    ) -> Result<usize> {
        let mut after = None;
        let mut count = 0_usize;
        while let page = self.logs(after).await?
            && let Some(last) = page.last()
        {
            after = Some(last.id);
            let rows: Vec<_> = page
                .into_iter()
                .filter_map(|row| adapt(row).transpose())
                .collect::<Result<_>>()?;
            count = count.saturating_add(rows.len());
            target.insert(rows).await?;
        }
        after = None;
        while let page = self.incidents(after).await?
            && let Some(last) = page.last()
        {
            after = Some(last.id);
            for incident in page {
                target.keep(incident, u64::MAX).await?;
            }
        }
        Ok(count)
    }

    async fn logs(&self, after: Option<LogId>) -> Result<Vec<Row>> {
        match self {
            Self::Sqlite(db) => tables::logs(db, Logs::All, after),
            Self::Postgres(store) => store.logs(Logs::All, after).await,
        }
    }

    async fn incidents(&self, after: Option<Digest>) -> Result<Vec<IncidentRow>> {
        match self {
            Self::Sqlite(db) => tables::incidents(db, Incidents::All, after),
            Self::Postgres(store) => store.incidents(Incidents::All, after).await,
        }
    }

    async fn witness_keys(&self) -> Result<Vec<String>> {
        match self {
            Self::Sqlite(db) => tables::facts(db, Fact::WitnessKey),
            Self::Postgres(store) => store.facts(Fact::WitnessKey).await,
        }
    }
}
