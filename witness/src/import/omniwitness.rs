//! omniwitness keeps whole cosigned notes in `chkpts`. Its table `logs` has only the logs that it took from public
//! lists; the keys of the others are in its configuration.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use onlooker_tlog::{Checkpoint, Note, VerifierKey};
use rusqlite::Connection;

use super::foreign::Foreign;
use super::log_key;
use crate::log::{Head, Log, Source};

// `origin` is declared STRING, which to SQLite means a number wherever the text looks like one.
const LOGS: &str = "SELECT CAST(origin AS TEXT), vkey, coalesce(CAST(contact AS TEXT), ''), CAST(qpd AS REAL), \
    coalesce(disabled, 0) FROM logs";

pub(super) fn read(db: &Connection, our_keys: &[VerifierKey]) -> Result<Foreign> {
    let mut listed = BTreeMap::new();
    if db.table_exists(None, "logs")? {
        for row in db.prepare(LOGS)?.query_map([], |row| row.try_into())? {
            let (origin, vkey, contact, qpd, paused): (String, String, String, Option<f64>, bool) = row?;
            let keys = log_key(&origin, &vkey).into_iter().collect();
            let qpd = qpd.filter(|&qpd| qpd > 0.0).map(|qpd| qpd.ceil() as u32);
            listed.insert(origin.clone(), Log { contact, qpd, paused, ..Log::new(origin, keys, Source::List) });
        }
    }
    let (mut logs, mut is_ours) = (Vec::new(), false);
    for row in db.prepare("SELECT rowid, CAST(chkpt AS TEXT) FROM chkpts")?.query_map([], |row| row.try_into())? {
        let (number, note): (i64, String) = row?;
        let (origin, head) = head(note, our_keys).with_context(|| format!("row {number} of chkpts is damaged"))?;
        is_ours |= head.time > 0;
        let log = listed.remove(&origin).unwrap_or_else(|| Log::new(origin, Vec::new(), Source::Operator));
        logs.push(Log { head: Some(head), ..log });
    }
    let is_of_another_key = !logs.is_empty() && !is_ours;
    logs.extend(listed.into_values());
    Ok(Foreign { logs, is_of_another_key })
}

/// A note that one of our keys cosigned keeps its time, and so is served as before.
fn head(note: String, our_keys: &[VerifierKey]) -> Result<(String, Head)> {
    let parsed = Note::parse(note.as_bytes())?;
    let tree = Checkpoint::parse(parsed.text)?;
    let mut time = 0;
    for key in our_keys {
        time = time.max(parsed.signed_by(key, &tree)?.map_or(0, |(_, time)| time));
    }
    Ok((tree.origin, Head { size: tree.size, root: tree.root, time, note: Some(note) }))
}
