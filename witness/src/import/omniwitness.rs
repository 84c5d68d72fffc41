//! omniwitness keeps whole cosigned notes in `chkpts`, and since October 2025 its logs' keys in `logs`. Before that,
//! they were only in its configuration.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use onlooker_tlog::{Checkpoint, Hash, Note, VerifierKey};
use rusqlite::Connection;

use super::foreign::Foreign;
use super::log_key;
use crate::log::{Head, Log, Source};

// `origin` is declared STRING, which to SQLite means a number wherever the text looks like one.
const LOGS: &str = "SELECT CAST(origin AS TEXT), vkey, coalesce(CAST(contact AS TEXT), ''), CAST(qpd AS REAL), \
    coalesce(disabled, 0) FROM logs";
const HEADS: &str = "SELECT rowid, CAST(logID AS TEXT), CAST(chkpt AS TEXT) FROM chkpts";

pub(super) fn read(db: &Connection, our_keys: &[VerifierKey]) -> Result<Foreign> {
    let mut logs = BTreeMap::new();
    if db.table_exists(None, "logs")? {
        for row in db.prepare(LOGS)?.query_map([], |row| row.try_into())? {
            let (origin, vkey, contact, qpd, paused): (String, String, String, Option<f64>, bool) =
                row?;
            let keys = log_key(&origin, &vkey).into_iter().collect();
            let qpd = qpd.filter(|&qpd| qpd > 0.0).map(|qpd| qpd.ceil() as u32);
            logs.insert(
                origin.clone(),
                Log {
                    contact,
                    qpd,
                    paused,
                    ..Log::new(origin, keys, Source::List)
                },
            );
        }
    }
    let mut heads = Vec::new();
    for row in db.prepare(HEADS)?.query_map([], |row| row.try_into())? {
        let (number, id, note): (i64, String, String) = row?;
        let (origin, head) =
            head(&note, our_keys).with_context(|| format!("row {number} of chkpts is damaged"))?;
        heads.push((id == Hash::of(format!("o:{origin}")).to_hex(), origin, head));
    }
    let is_of_another_key = !heads.is_empty() && heads.iter().all(|(_, _, head)| head.time == 0);
    // Its IDs changed in June 2023, and it left the rows under the earlier ones. They count only where no other does.
    heads.sort_by_key(|(is_current, _, head)| (*is_current, head.size));
    for (_, origin, head) in heads {
        let log = logs
            .entry(origin.clone())
            .or_insert_with(|| Log::new(origin, Vec::new(), Source::Operator));
        // It takes any root at size 0, from which no proof could lead on.
        log.head = Some(head).filter(|head| head.size > 0);
    }
    Ok(Foreign {
        logs: logs.into_values().collect(),
        is_of_another_key,
    })
}

/// The first signature line is the log's. omniwitness stores the others as they came in the request, which anyone can
/// send, so only our own cosignatures are kept. A head that has one keeps its time, and is served as before.
fn head(note: &str, our_keys: &[VerifierKey]) -> Result<(String, Head)> {
    let (text, lines) = note
        .rsplit_once("\n\n")
        .context("it is not a signed note")?;
    let with_line = |line: &str| format!("{text}\n\n{line}");
    let mut lines = lines.split_inclusive('\n');
    let mut kept = with_line(lines.next().unwrap_or_default());
    let tree = Checkpoint::unverified(kept.as_bytes())?;
    let mut latest = 0;
    for key in our_keys {
        let verified = |line| {
            Some((
                Note::parse(with_line(line).as_bytes())
                    .ok()?
                    .signed_by(key, &tree)
                    .ok()??
                    .1,
                line,
            ))
        };
        if let Some((time, line)) = lines.clone().filter_map(verified).max() {
            latest = latest.max(time);
            kept += line;
        }
    }
    Ok((
        tree.origin,
        Head {
            size: tree.size,
            root: tree.root,
            time: latest,
            ahead: false,
            note: Some(kept),
        },
    ))
}
