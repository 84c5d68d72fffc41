//! The rule that each key statement leads on from a pinned key.

use anyhow::{Result, ensure};
use onlooker_evidence::behavry::{Keys, Statement};
use serde_json::Value;

use super::fault::fault;
use crate::findings::Topic;
use crate::kinds::behavry::sql;
use crate::poll::Transaction;

pub const KEY_HISTORY: &str = "key history";
const BAD_STATEMENT: Topic = Topic("bad_key_statement");
const MAX_STATEMENTS: u64 = 1000;
/// The fact that the last poll got a key history.
const WAS_READ: &str = "key history";

/// The keys that follow from `pinned`, from every statement that was stored, and from the key history `document`.
pub fn current_keys(tx: &Transaction<'_>, pinned: &Keys, document: &Value) -> Result<Keys> {
    let mut keys = pinned.clone();
    // Stored statements come first, so that a stolen old key cannot displace one with another that is dated earlier.
    for statement in sql::statements(tx.db)? {
        // One that no longer applies is overruled by the operator's newer trust anchor.
        let _ = keys.apply(&statement, &Value::Null);
    }
    let offered = Statement::all(document).ok();
    tx.db.set_fact(WAS_READ, &offered.is_some())?;
    for statement in offered.iter().flatten() {
        match keys.apply(statement, document) {
            Ok(false) => {}
            Ok(true) => ensure!(
                sql::add_statement(tx.db, statement)? <= MAX_STATEMENTS,
                "there are more key statements than the limit of {MAX_STATEMENTS}"
            ),
            Err(error) => {
                let id = statement.id.to_hex();
                let fault = fault(
                    KEY_HISTORY,
                    BAD_STATEMENT,
                    &[],
                    format!("{error} (its SHA-256 is {id})"),
                );
                tx.findings
                    .conflict(fault.with_key(BAD_STATEMENT.key(id)))?;
            }
        }
    }
    Ok(keys)
}

pub fn describe(tx: &Transaction<'_>) -> Result<&'static str> {
    let was_read = tx.db.fact(WAS_READ)? == Some(true);
    Ok(if was_read {
        "read"
    } else {
        "skipped: none was served"
    })
}
