//! litewitness keeps a size and a root for each origin in `log`, and the logs' vkeys in `key`. Nothing names its own key.

use std::collections::HashMap;

use anyhow::{Context, Result};
use onlooker_tlog::Hash;
use rusqlite::Connection;

use super::foreign::Foreign;
use super::log_key;
use crate::log::{Head, Log, Source};

pub(super) fn read(db: &Connection) -> Result<Foreign> {
    let mut keys: HashMap<String, Vec<_>> = HashMap::new();
    for row in db
        .prepare("SELECT DISTINCT origin, key FROM key")?
        .query_map([], |row| row.try_into())?
    {
        let (origin, vkey): (String, String) = row?;
        let key = log_key(&origin, &vkey);
        keys.entry(origin).or_default().extend(key);
    }
    let mut logs = Vec::new();
    for row in db
        .prepare("SELECT origin, tree_size, tree_hash FROM log")?
        .query_map([], |row| row.try_into())?
    {
        let (origin, size, root): (String, u64, String) = row?;
        let root = Hash::from_base64(root)
            .with_context(|| format!("the root of {origin:?} is damaged"))?;
        let keys = keys.remove(&origin).unwrap_or_default();
        logs.push(Log {
            head: Head::bare(size, root),
            ..Log::new(origin, keys, Source::Operator)
        });
    }
    Ok(Foreign {
        logs,
        is_of_another_key: false,
    })
}
