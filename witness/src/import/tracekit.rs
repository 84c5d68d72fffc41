//! Tracekit's public witness keeps a vkey, a size and a root for each origin in `origins`. All its logs came by open
//! registration, and are taken over as such.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use onlooker_host::{files, time};
use onlooker_tlog::{Hash, VerifierKey};
use rusqlite::Connection;

use super::foreign::Foreign;
use super::log_key;
use crate::log::{Head, Log, Source, log_id, parent_of};
use crate::options::REGISTERED_QPD;

pub(super) const STORE_FILE: &str = "state.db";
/// As long as Tracekit keeps a registration that is never cosigned.
const UNUSED_SECONDS: u64 = 86_400;

pub(super) fn read(db: &Connection, path: &Path, our_keys: &[VerifierKey]) -> Result<Foreign> {
    let mut logs = Vec::new();
    for row in db
        .prepare("SELECT origin, vkey, size, root FROM origins")?
        .query_map([], |row| row.try_into())?
    {
        let (origin, vkey, size, root): (String, String, u64, Vec<u8>) = row?;
        let root = Hash::from_slice(&root)
            .with_context(|| format!("the root of {origin:?} is damaged"))?;
        let keys = log_key(&origin, &vkey).into_iter().collect();
        logs.push(Log {
            head: Head::bare(size, root),
            qpd: Some(REGISTERED_QPD),
            expires: (size == 0).then(|| time::now().saturating_add(UNUSED_SECONDS).cast_signed()),
            ..Log::new(origin, keys, Source::Registration)
        });
    }
    let by_origin: HashMap<_, _> = logs.iter().map(|log| (log.origin.as_str(), log)).collect();
    let sponsor = |log: &Log| {
        let parent = parent_of(&log.origin).and_then(|parent| by_origin.get(parent));
        let parent = parent.filter(|parent| log.keys.iter().all(|key| parent.has_public_key(key)));
        Hash(log_id(&parent.map_or(log, |parent| parent).origin))
    };
    let sponsors: Vec<_> = logs.iter().map(sponsor).collect();
    logs.iter_mut()
        .zip(sponsors)
        .for_each(|(log, sponsor)| log.sponsor = Some(sponsor));

    let vkey_file = path.with_file_name("witness.vkey");
    let owner = vkey_file
        .exists()
        .then(|| files::read_text(&vkey_file))
        .transpose()?;
    let is_of_another_key =
        owner.is_some_and(|owner| our_keys.iter().all(|key| key.to_string() != owner.trim()));
    Ok(Foreign {
        logs,
        is_of_another_key,
    })
}
