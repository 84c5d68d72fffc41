//! Finding the store in a database, making it in one that has none, and migrating an older one.

use anyhow::{Context, Result, ensure};
use deadpool_postgres::{Client, GenericClient, Transaction};

use super::mark::Id;
use crate::store::Untrusted;

/// The SQL that takes a store from format N to N + 1 is at index N. A released migration is never edited.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
];
pub(super) const FORMAT: i32 = MIGRATIONS.len() as i32;

/// The advisory lock that replicas take to change the tables one at a time: "onlooker" in ASCII.
const SCHEMA_LOCK: i64 = i64::from_be_bytes(*b"onlooker");
/// Waits for the writes under way. Later ones wait for this transaction, and then meet what it changed.
pub(super) const HOLD_WRITERS: &str =
    "LOCK witness_logs, witness_facts, witness_incidents IN EXCLUSIVE MODE";
/// Not `to_regclass`: its cache would miss a table that was made while we waited for the advisory lock.
const EXISTS: &str = "SELECT EXISTS (SELECT FROM pg_class WHERE relname = 'witness_store' AND pg_table_is_visible(oid))";
const OTHER_WITNESSES: &str = "
    SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
        AND application_name IN ('onlooker', current_setting('application_name')))";

pub(super) struct Identity {
    pub id: Id,
    pub format: i32,
    pub gone_back: bool,
}

impl Identity {
    /// `None` if the database has no store. One of a newer format is refused.
    pub(super) async fn read(client: &impl GenericClient) -> Result<Option<Self>> {
        if !is_true(client, EXISTS).await? {
            return Ok(None);
        }
        let select = client.prepare_cached("SELECT * FROM witness_store").await?;
        let row = client.query_opt(&select, &[]).await?;
        let row = row.context("the store is damaged: the table witness_store is empty")?;
        let format: i32 = row.try_get("format")?;
        ensure!(
            format <= FORMAT,
            Untrusted::Other(format!(
                "the store has format {format}, and this release reads format {FORMAT}: upgrade it"
            ))
        );
        Ok(Some(Self {
            id: row.try_get("id")?,
            format,
            gone_back: row.try_get("gone_back")?,
        }))
    }

    /// Makes the store, unless there is one.
    pub(super) async fn create(client: &mut Client) -> Result<Self> {
        let transaction = schema_transaction(client).await?;
        if let Some(identity) = Self::read(&transaction).await? {
            return Ok(identity);
        }
        let encoding: String = transaction
            .query_one("SHOW server_encoding", &[])
            .await?
            .try_get(0)?;
        ensure!(
            matches!(&*encoding, "UTF8" | "SQL_ASCII"),
            "the database's encoding is {encoding}, and must be UTF8"
        );
        let id = random_id()?;
        for migration in MIGRATIONS {
            transaction.batch_execute(migration).await?;
        }
        transaction
            .execute("INSERT INTO witness_store VALUES ($1, $2)", &[&id, &FORMAT])
            .await?;
        transaction
            .execute("SELECT witness_commit($1, $2, $2, 0, $2)", &[&FORMAT, &id])
            .await?;
        transaction.commit().await?;
        Ok(Self {
            id,
            format: FORMAT,
            gone_back: false,
        })
    }
}

/// Each migration is one transaction, so a kill leaves the store whole at one format or the next. None counts as a
/// commit, which could make a restored store catch up with a replica's mark.
pub(super) async fn migrate(client: &mut Client) -> Result<()> {
    loop {
        let transaction = schema_transaction(client).await?;
        // Read under the lock, since another replica may have migrated meanwhile.
        let identity = Identity::read(&transaction).await?;
        let format = identity.context("the store has gone")?.format;
        let Some(migration) = MIGRATIONS.get(usize::try_from(format)?) else {
            return Ok(transaction.rollback().await?);
        };
        transaction.batch_execute(HOLD_WRITERS).await?;
        transaction.batch_execute(migration).await?;
        transaction
            .batch_execute("UPDATE witness_store SET format = format + 1")
            .await?;
        transaction.commit().await?;
    }
}

pub(super) async fn has_other_witnesses(client: &Client) -> Result<bool> {
    is_true(client, OTHER_WITNESSES).await
}

async fn schema_transaction(client: &mut Client) -> Result<Transaction<'_>> {
    let transaction = client.transaction().await?;
    transaction
        .execute("SELECT pg_advisory_xact_lock($1)", &[&SCHEMA_LOCK])
        .await?;
    Ok(transaction)
}

async fn is_true(client: &impl GenericClient, query: &str) -> Result<bool> {
    let query = client.prepare_cached(query).await?;
    Ok(client.query_one(&query, &[]).await?.try_get(0)?)
}

pub(super) fn random_id() -> Result<Id> {
    let mut id = [0; 8];
    aws_lc_rs::rand::fill(&mut id).context("the system gave no random bytes")?;
    Ok(Id::from_be_bytes(id))
}
