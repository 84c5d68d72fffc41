//! litewitness keeps a size and a root for each origin in `log`, the logs' vkeys in `key`, and in later versions their
//! bastions in `bastion`. Nothing names its own key.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use onlooker_host::listen::BastionAddress;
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
    let mut bastions = bastions(db)?;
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
            bastions: bastions.remove(&origin).unwrap_or_default(),
            ..Log::new(origin, keys, Source::Operator)
        });
    }
    Ok(Foreign {
        logs,
        is_of_another_key: false,
    })
}

fn bastions(db: &Connection) -> Result<HashMap<String, BTreeSet<String>>> {
    let mut bastions: HashMap<String, BTreeSet<_>> = HashMap::new();
    if !db.table_exists(None, "bastion")? {
        return Ok(bastions);
    }
    for row in db
        .prepare("SELECT origin, bastion FROM bastion")?
        .query_map([], |row| row.try_into())?
    {
        let (origin, address): (String, String) = row?;
        match address.parse::<BastionAddress>() {
            Ok(address) => drop(
                bastions
                    .entry(origin)
                    .or_default()
                    .insert(address.to_string()),
            ),
            Err(error) => {
                tracing::warn!("leaving out the bastion {address:?} of {origin:?}: {error}")
            }
        }
    }
    if !bastions.is_empty() {
        tracing::warn!(
            "the logs' bastions are kept. They knew litewitness by its cosigning key, and know this witness by \
             --bastion-key: unless those are one key, give each bastion's operator the key hash that the start logs"
        );
    }
    Ok(bastions)
}
