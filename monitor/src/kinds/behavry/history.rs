//! The tenant's key history: what the server or the operator gives today, on top of every statement taken before.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use onlooker_evidence::behavry::{Keys, Statement};
use onlooker_evidence::{json, trust};
use serde_json::Value;

use super::{KEY_HISTORY, fault, read_json};
use crate::fetch::{Remote, Unreadable};
use crate::findings::Topic;
use crate::poll::Poll;
use crate::poll::Transaction;

const LAST_READ: &str = "key history";
const MAX_STATEMENTS: u64 = 1000;

pub(super) enum History {
    File(PathBuf),
    /// A path on the server.
    Served(String),
}

pub(super) struct CurrentKeys {
    pub keys: Keys,
    /// Why a key that we do not know may only be one that we could not learn of.
    pub outage: Option<Unreadable>,
}

impl History {
    pub fn new(file: Option<&Path>, tenant: &str) -> Result<Self> {
        let Some(path) = file else {
            return Ok(Self::Served(format!(
                "api/v1/public/tenants/{tenant}/signing-keys"
            )));
        };
        read_file(path).map(|_| Self::File(path.into()))
    }

    pub async fn keys(
        &self,
        poll: &Poll<'_>,
        remote: &Remote,
        pinned: &Keys,
    ) -> Result<CurrentKeys> {
        let (mut document, mut outage) = (Value::Null, None);
        match self {
            Self::File(path) => document = read_file(path)?,
            Self::Served(path) => match remote.get(path, trust::MAX_BYTES).await {
                Ok(body) => document = json::parse(&body).unwrap_or_default(),
                // Whether every deployment serves it, and to whom, is not known.
                Err(Unreadable::Fetch { error, .. })
                    if error.status().is_some() && !error.is_transient() => {}
                Err(problem) => outage = Some(problem),
            },
        }
        let keys = poll.write(|tx| {
            let offered = Statement::all(&document).ok();
            tx.db.set_fact(LAST_READ, &offered.is_some())?;
            let mut keys = held_keys(tx, pinned)?;
            offered
                .iter()
                .flatten()
                .try_for_each(|statement| take(tx, &mut keys, statement, &document))?;
            Ok(keys)
        })?;
        Ok(CurrentKeys { keys, outage })
    }
}

fn read_file(path: &Path) -> Result<Value> {
    let document = read_json(path)?;
    Statement::all(&document)
        .with_context(|| path.display().to_string())
        .map(|_| document)
}

/// Held statements come first, so that a stolen old key cannot displace one with another that is dated earlier.
fn held_keys(tx: &Transaction<'_>, pinned: &Keys) -> Result<Keys> {
    let mut keys = pinned.clone();
    for text in tx
        .db
        .rows("SELECT text FROM statements ORDER BY rowid", [], |row| {
            row.get::<_, String>(0)
        })?
    {
        // One that no longer applies is overruled by the operator's newer trust anchor.
        let _ = keys.apply(&Statement::new(serde_json::from_str(&text)?), &Value::Null);
    }
    Ok(keys)
}

fn take(
    tx: &Transaction<'_>,
    keys: &mut Keys,
    statement: &Statement,
    document: &Value,
) -> Result<()> {
    match keys.apply(statement, document) {
        Ok(false) => Ok(()),
        Ok(true) => {
            tx.db.execute(
                "INSERT INTO statements VALUES (?)",
                [statement.members.to_string()],
            )?;
            let count = tx.db.0.last_insert_rowid().unsigned_abs();
            ensure!(
                count <= MAX_STATEMENTS,
                "there are more key statements than the limit of {MAX_STATEMENTS}"
            );
            Ok(())
        }
        Err(error) => {
            let id = statement.id.to_hex();
            let fault = fault(
                KEY_HISTORY,
                "bad_key_statement",
                &[],
                format!("{error} (its SHA-256 is {id})"),
            );
            tx.findings
                .conflict(fault.with_key(Topic("bad_key_statement").key(id)))
        }
    }
}

pub(super) fn describe(tx: &Transaction<'_>) -> Result<&'static str> {
    Ok(if tx.db.fact(LAST_READ)? == Some(true) {
        "read"
    } else {
        "skipped: none was served"
    })
}
