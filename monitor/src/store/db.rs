//! Shorthands for SQL within a transaction, and facts: small values that are kept as JSON under a name.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Params, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Copy)]
pub struct Db<'a>(pub &'a Connection);

impl Db<'_> {
    /// Gives how many rows changed.
    pub fn execute(self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(params)?)
    }

    /// For a change whose count does not matter.
    pub fn change(self, sql: &str, params: impl Params) -> Result<()> {
        self.execute(sql, params).map(drop)
    }

    pub fn execute_batch(self, sql: &str) -> Result<()> {
        Ok(self.0.execute_batch(sql)?)
    }

    pub fn exists(self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.0.prepare_cached(sql)?.exists(params)?)
    }

    pub fn row<T>(
        self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self
            .0
            .prepare_cached(sql)?
            .query_row(params, read)
            .optional()?)
    }

    pub fn rows<T>(
        self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self
            .0
            .prepare_cached(sql)?
            .query_map(params, read)?
            .collect::<Result<_, _>>()?)
    }

    /// For more rows than should be in memory at once.
    pub fn for_each(
        self,
        sql: &str,
        params: impl Params,
        take: impl FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        self.0
            .prepare_cached(sql)?
            .query_and_then(params, take)?
            .collect()
    }

    pub fn fact<T: DeserializeOwned>(self, name: &str) -> Result<Option<T>> {
        let text: Option<String> =
            self.row("SELECT value FROM facts WHERE name = ?", [name], |row| {
                row.get(0)
            })?;
        Ok(text.map(|text| serde_json::from_str(&text)).transpose()?)
    }

    /// Writes nothing if the fact already has this value.
    pub fn set_fact(self, name: &str, value: &impl Serialize) -> Result<()> {
        let sql = "INSERT INTO facts VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value <> ?2";
        self.change(sql, [name, &serde_json::to_string(value)?])
    }

    pub fn forget_fact(self, name: &str) -> Result<()> {
        self.change("DELETE FROM facts WHERE name = ?", [name])
    }
}
