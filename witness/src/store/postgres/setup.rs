//! Finding the store in a database, and making it in one that has none.

use anyhow::{Context, Result, ensure};
use deadpool_postgres::{Client, GenericClient};

use super::mark::Id;

const FORMAT: i32 = 1;
/// The advisory lock that replicas take to make the tables one at a time: "onlooker" in ASCII.
const CREATION_LOCK: i64 = i64::from_be_bytes(*b"onlooker");
/// Not `to_regclass`: its cache would miss a table that was made while we waited for that lock.
const EXISTS: &str = "SELECT EXISTS (SELECT FROM pg_class WHERE relname = 'witness_store' AND pg_table_is_visible(oid))";

pub(super) struct Identity {
    pub id: Id,
    pub gone_back: bool,
}

impl Identity {
    /// `None` if the database has no store.
    pub(super) async fn read(client: &impl GenericClient) -> Result<Option<Self>> {
        let exists = client.prepare_cached(EXISTS).await?;
        if !client
            .query_one(&exists, &[])
            .await?
            .try_get::<_, bool>(0)?
        {
            return Ok(None);
        }
        let row = client
            .query_opt(
                &client.prepare_cached("SELECT * FROM witness_store").await?,
                &[],
            )
            .await?;
        let row = row.context("the store is damaged: the table witness_store is empty")?;
        let format: i32 = row.try_get("format")?;
        ensure!(
            format == FORMAT,
            "the store has format {format}, and this release reads format {FORMAT}: upgrade it"
        );
        Ok(Some(Self {
            id: row.try_get("id")?,
            gone_back: row.try_get("gone_back")?,
        }))
    }

    /// Makes the store, unless there is one.
    pub(super) async fn create(client: &mut Client) -> Result<Self> {
        let transaction = client.transaction().await?;
        transaction
            .execute("SELECT pg_advisory_xact_lock($1)", &[&CREATION_LOCK])
            .await?;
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
        transaction
            .batch_execute(include_str!("schema.sql"))
            .await?;
        transaction
            .execute("INSERT INTO witness_store VALUES ($1, $2)", &[&id, &FORMAT])
            .await?;
        transaction
            .execute("SELECT witness_commit($1, $1, 0, $1)", &[&id])
            .await?;
        transaction.commit().await?;
        Ok(Self {
            id,
            gone_back: false,
        })
    }
}

pub(super) fn random_id() -> Result<Id> {
    let mut id = [0; 8];
    aws_lc_rs::rand::fill(&mut id).context("the system gave no random bytes")?;
    Ok(Id::from_be_bytes(id))
}
