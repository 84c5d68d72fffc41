//! [`Store`] in SQL.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use tokio_postgres::types::ToSql;

use super::PostgresStore;
use super::guard::Guard;
use super::setup::FORMAT;
use crate::store::{Digest, Fact, IncidentRow, Incidents, LogId, Logs, PAGE, Row, Store};

/// Rows in one INSERT, each of which adds a timeout to the transaction's deadline.
const INSERT_CHUNK: usize = 5000;

const GET: &str = "SELECT * FROM witness_logs WHERE witness_check($1, $2, $3, $4) AND id = ANY($5)";

/// One statement, and so one round trip and one commit. If two swaps name one row, PostgreSQL applies only one.
const SWAP: &str = "
    WITH swapped AS (
        UPDATE witness_logs AS log SET expires = new.expires, digest = new.digest, record = new.record
        FROM unnest($6::integer[], $7::bytea[], $8::bytea[], $9::bigint[], $10::bytea[], $11::text[])
            AS new (place, id, was, expires, digest, record)
        WHERE log.id = new.id AND log.digest = new.was
        RETURNING new.place)
    SELECT array(SELECT place FROM swapped), witness_commit($1, $2, $3, $4, $5)";

const INSERT: &str = "
    INSERT INTO witness_logs SELECT * FROM unnest($1::bytea[], $2::bytea[], $3::bigint[], $4::bytea[], $5::text[])
    ON CONFLICT (id) DO NOTHING RETURNING id";

const DROP_EXPIRED: &str = "
    DELETE FROM witness_logs WHERE id = ANY(array(
        SELECT id FROM witness_logs WHERE sponsor IS NOT NULL AND expires < $1 FOR UPDATE SKIP LOCKED))";

const ADD_FACTS: &str = "
    INSERT INTO witness_facts SELECT $1, sha256(convert_to(value, 'UTF8')), value FROM unnest($2::text[]) AS value
    ORDER BY 2 ON CONFLICT DO NOTHING";

const HAS_ROOM: &str = "SELECT count(*) < $3 AND count(*) FILTER (WHERE id = $1) = 0 FROM witness_incidents WHERE log = $2";

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(super) async fn get(guard: Arc<Guard>, ids: Vec<LogId>) -> Result<Vec<Option<Row>>> {
    let wanted = column(&ids, |id| id.as_slice());
    let rows = guard
        .run(async |client, mark| {
            let statement = client.prepare_cached(GET).await?;
            Ok(client
                .query(
                    &statement,
                    &[&FORMAT, &mark.store, &mark.writer, &mark.commits, &wanted],
                )
                .await?)
        })
        .await?;
    let rows: HashMap<_, _> = logs_in(&rows)?
        .into_iter()
        .map(|row| (row.id, row))
        .collect();
    Ok(ids.iter().map(|id| rows.get(id).cloned()).collect())
}

pub(super) async fn swap(guard: Arc<Guard>, swaps: Vec<(Digest, Row)>) -> Result<Vec<bool>> {
    // Every replica locks rows in the same order.
    let mut sorted: Vec<_> = (0_i32..)
        .zip(&swaps)
        .map(|(place, (was, row))| (place, was, row))
        .collect();
    sorted.sort_by_key(|(_, _, row)| row.id);
    let places = column(&sorted, |(place, _, _)| *place);
    let ids = column(&sorted, |(_, _, row)| row.id.as_slice());
    let were = column(&sorted, |(_, was, _)| was.as_slice());
    let expiries = column(&sorted, |(_, _, row)| row.expires);
    let digests = column(&sorted, |(_, _, row)| row.digest.as_slice());
    let records = column(&sorted, |(_, _, row)| row.record.as_str());
    let writer = guard.writer();
    // `query_one` reads on to the server's ReadyForQuery, which follows the commit.
    let answer = guard
        .run(async |client, mark| {
            let statement = client.prepare_cached(SWAP).await?;
            let parameters: Parameters<'_> = &[
                &FORMAT,
                &mark.store,
                &mark.writer,
                &mark.commits,
                &writer,
                &places,
                &ids,
                &were,
                &expiries,
                &digests,
                &records,
            ];
            Ok(client.query_one(&statement, parameters).await?)
        })
        .await?;
    guard.committed(answer.try_get(1)?)?;
    let mut swapped: Vec<i32> = answer.try_get(0)?;
    swapped.sort_unstable();
    Ok((0..)
        .take(swaps.len())
        .map(|place| swapped.binary_search(&place).is_ok())
        .collect())
}

#[async_trait]
impl Store for PostgresStore {
    async fn get(&self, id: LogId) -> Result<Option<Row>> {
        self.reads.ask(id).await
    }

    async fn swap(&self, was: Digest, row: Row) -> Result<bool> {
        self.swaps.ask((was, row)).await
    }

    async fn insert(&self, mut rows: Vec<Row>) -> Result<Vec<Row>> {
        rows.sort_by_key(|row| row.id);
        let chunks = u32::try_from(rows.len().div_ceil(INSERT_CHUNK))?;
        let insert = self.guard.write(chunks.max(1), async |transaction| {
            let mut stored = Vec::new();
            for rows in rows.chunks(INSERT_CHUNK) {
                let mut ids = column(rows, |row| row.id.as_slice());
                let sponsors = column(rows, |row| row.sponsor.as_ref().map(LogId::as_slice));
                let expiries = column(rows, |row| row.expires);
                let digests = column(rows, |row| row.digest.as_slice());
                let records = column(rows, |row| row.record.as_str());
                let added = transaction
                    .query(INSERT, &[&ids, &sponsors, &expiries, &digests, &records])
                    .await?;
                let added: HashSet<&[u8]> = added
                    .iter()
                    .map(|row| row.try_get(0))
                    .collect::<Result<_, _>>()?;
                ids.retain(|id| !added.contains(id));
                ids.dedup();
                let present = transaction
                    .query("SELECT * FROM witness_logs WHERE id = ANY($1)", &[&ids])
                    .await?;
                // Otherwise the caller would take that log for added.
                ensure!(
                    present.len() == ids.len(),
                    "a registration lapsed while its log was being added: try again"
                );
                stored.extend(logs_in(&present)?);
            }
            Ok(stored)
        });
        insert.await
    }

    async fn logs(&self, which: Logs, after: Option<LogId>) -> Result<Vec<Row>> {
        let (condition, sponsor) = log_condition(&which);
        let query = format!(
            "SELECT * FROM witness_logs WHERE {condition} AND id > $2 ORDER BY id LIMIT {PAGE}"
        );
        logs_in(&self.select(&query, &[&sponsor, &or_empty(&after)]).await?)
    }

    async fn count(&self, which: Logs) -> Result<u64> {
        let (condition, sponsor) = log_condition(&which);
        self.number(
            &format!("SELECT count(*) FROM witness_logs WHERE {condition}"),
            &[&sponsor],
        )
        .await
    }

    async fn drop_expired(&self, now: i64) -> Result<u64> {
        let expired = "SELECT FROM witness_logs WHERE sponsor IS NOT NULL AND expires < $1 LIMIT 1";
        if self.select(expired, &[&now]).await?.is_empty() {
            return Ok(0);
        }
        self.execute(DROP_EXPIRED, &[&now]).await
    }

    async fn facts(&self, kind: Fact) -> Result<Vec<String>> {
        let rows = self
            .select(
                "SELECT value FROM witness_facts WHERE kind = $1",
                &[&kind.name()],
            )
            .await?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    async fn add_facts(&self, kind: Fact, values: Vec<String>) -> Result<()> {
        self.execute(ADD_FACTS, &[&kind.name(), &values])
            .await
            .map(drop)
    }

    async fn keep(&self, incident: IncidentRow, most: u64) -> Result<bool> {
        let id = incident.id.as_slice();
        let log = incident.log.as_slice();
        let most = i64::try_from(most).unwrap_or(i64::MAX);
        if !self
            .select(HAS_ROOM, &[&id, &log, &most])
            .await?
            .first()
            .context("no count")?
            .try_get(0)?
        {
            return Ok(false);
        }
        let insert = format!(
            "INSERT INTO witness_incidents SELECT $1::bytea, $2::bytea, $4, $5 WHERE ({HAS_ROOM}) ON CONFLICT DO NOTHING"
        );
        let delivered = i16::from(incident.delivered);
        let keep = self.guard.write(1, async |transaction| {
            transaction
                .batch_execute("LOCK witness_incidents IN SHARE ROW EXCLUSIVE MODE")
                .await?;
            Ok(transaction
                .execute(&insert, &[&id, &log, &most, &incident.record, &delivered])
                .await?
                == 1)
        });
        keep.await
    }

    async fn incidents(&self, which: Incidents, after: Option<Digest>) -> Result<Vec<IncidentRow>> {
        let (condition, log, bit) = match &which {
            Incidents::All => ("$1::bytea IS NULL", None, 0),
            Incidents::Of(log) => ("log = $1", Some(log.as_slice()), 0),
            Incidents::Undelivered(bit) => ("$1::bytea IS NULL", None, i16::from(*bit)),
        };
        let query = format!(
            "SELECT * FROM witness_incidents WHERE {condition} AND delivered & $2 = 0 AND id > $3 ORDER BY id LIMIT {PAGE}"
        );
        let incident = |row: &tokio_postgres::Row| {
            Ok(IncidentRow {
                id: hash(row.try_get("id")?)?,
                log: hash(row.try_get("log")?)?,
                record: row.try_get("record")?,
                delivered: row.try_get::<_, i16>("delivered")?.try_into()?,
            })
        };
        self.select(&query, &[&log, &bit, &or_empty(&after)])
            .await?
            .iter()
            .map(incident)
            .collect()
    }

    async fn count_incidents(&self) -> Result<u64> {
        self.number("SELECT count(*) FROM witness_incidents", &[])
            .await
    }

    async fn mark_delivered(&self, id: Digest, bit: u8) -> Result<()> {
        let update = "UPDATE witness_incidents SET delivered = delivered | $2 WHERE id = $1";
        self.execute(update, &[&id.as_slice(), &i16::from(bit)])
            .await
            .map(drop)
    }

    async fn mark_gone_back(&self, proof: String) {
        let _ = tokio::spawn(self.guard.clone().mark_gone_back(proof)).await;
    }

    async fn lost(&self) -> anyhow::Error {
        self.guard.lost().await
    }
}

impl PostgresStore {
    async fn select(
        &self,
        query: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<tokio_postgres::Row>> {
        self.guard
            .run(async |client, _| {
                Ok(client
                    .query(&client.prepare_cached(query).await?, parameters)
                    .await?)
            })
            .await
    }

    async fn number(&self, query: &str, parameters: Parameters<'_>) -> Result<u64> {
        Ok(self
            .select(query, parameters)
            .await?
            .first()
            .context("no count")?
            .try_get::<_, i64>(0)?
            .try_into()?)
    }

    async fn execute(&self, statement: &str, parameters: Parameters<'_>) -> Result<u64> {
        self.guard
            .write(1, async |transaction| {
                Ok(transaction.execute(statement, parameters).await?)
            })
            .await
    }
}

/// A condition that takes one parameter, and that parameter.
fn log_condition(which: &Logs) -> (&'static str, Option<&[u8]>) {
    match which {
        Logs::All => ("$1::bytea IS NULL", None),
        Logs::Registered => ("$1::bytea IS NULL AND sponsor IS NOT NULL", None),
        Logs::SponsoredBy(sponsor) => ("sponsor = $1", Some(sponsor)),
    }
}

/// The empty string sorts before every id.
fn or_empty(id: &Option<[u8; 32]>) -> &[u8] {
    id.as_ref().map_or(&[], |id| id)
}

fn column<'a, T, F>(rows: &'a [T], field: impl Fn(&'a T) -> F) -> Vec<F> {
    rows.iter().map(field).collect()
}

fn logs_in(rows: &[tokio_postgres::Row]) -> Result<Vec<Row>> {
    let log = |row: &tokio_postgres::Row| {
        Ok(Row {
            id: hash(row.try_get("id")?)?,
            sponsor: row
                .try_get::<_, Option<_>>("sponsor")?
                .map(hash)
                .transpose()?,
            expires: row.try_get("expires")?,
            record: row.try_get("record")?,
            digest: hash(row.try_get("digest")?)?,
        })
    };
    rows.iter().map(log).collect()
}

fn hash(bytes: &[u8]) -> Result<[u8; 32]> {
    bytes
        .try_into()
        .context("the store is damaged: a hash does not have 32 bytes")
}
