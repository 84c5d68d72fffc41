//! This kind's tables, and every statement on them.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use onlooker_evidence::tracekit::LeafType;
use onlooker_evidence::tracekit::chain::Run;
use onlooker_evidence::tracekit::validity::KeyFacts;
use onlooker_tlog::Hash;
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::tenant;
use crate::findings::WatchTime;
use crate::kinds::watching::MATCH_TABLES;
use crate::store::Db;

pub const MIGRATIONS: &[&str] = &[VERSION_1, VERSION_2, MATCH_TABLES, tenant::MIGRATION];

const VERSION_1: &str = "
-- Tenants and runs are known by digests alone. A finished run has no run_seq.
CREATE TABLE runs (run BLOB PRIMARY KEY, run_seq INTEGER, head BLOB) STRICT, WITHOUT ROWID;

CREATE TABLE keys (
    kid BLOB PRIMARY KEY,
    spki BLOB NOT NULL,
    certificate TEXT NOT NULL,
    retired_after INTEGER,
    last_signed INTEGER
) STRICT;

-- rules/leaves.rs. `reported` is the last seq whose missing leaf a conflict already stands for.
CREATE TABLE tenants (
    id INTEGER PRIMARY KEY,
    tenant BLOB NOT NULL UNIQUE,
    registry TEXT UNIQUE,
    cursor INTEGER NOT NULL,
    reported INTEGER NOT NULL
) STRICT;
CREATE TABLE owed (
    seq INTEGER PRIMARY KEY,
    tenant INTEGER NOT NULL,
    leaf_type INTEGER NOT NULL,
    hash BLOB NOT NULL,
    run BLOB NOT NULL,
    missing_since INTEGER
) STRICT;
CREATE INDEX owed_by_tenant ON owed (tenant, seq);
CREATE TABLE run_hashes (run BLOB PRIMARY KEY, run_hash BLOB NOT NULL) STRICT, WITHOUT ROWID;

-- rules/leaves_by_hash.rs
CREATE TABLE spans (tree INTEGER PRIMARY KEY, first_seq INTEGER NOT NULL, last_seq INTEGER NOT NULL) STRICT;
CREATE TABLE run_leaves (
    seq INTEGER PRIMARY KEY,
    run_hash BLOB NOT NULL,
    leaf_type INTEGER NOT NULL,
    UNIQUE (run_hash, leaf_type)
) STRICT;
CREATE TABLE shared_leaves (seq INTEGER PRIMARY KEY) STRICT;
CREATE TABLE lacking_leaves (seq INTEGER NOT NULL, tree INTEGER NOT NULL, PRIMARY KEY (seq, tree)) STRICT, WITHOUT ROWID;

-- rekor.rs: the lines of /anchors that verified, the shards that they are in, and entries under the publishing key.
CREATE TABLE anchors (line BLOB PRIMARY KEY, digest BLOB NOT NULL) STRICT, WITHOUT ROWID;
CREATE INDEX anchors_by_digest ON anchors (digest);
CREATE TABLE shards (origin TEXT PRIMARY KEY, id BLOB NOT NULL, first_anchor INTEGER NOT NULL) STRICT;
CREATE TABLE rekor_entries (digest BLOB PRIMARY KEY, place TEXT NOT NULL, poll INTEGER NOT NULL) STRICT, WITHOUT ROWID;
";

const VERSION_2: &str = "
-- What a rule remembers, if that is one small value.
CREATE TABLE rule_states (rule TEXT PRIMARY KEY, state TEXT NOT NULL) STRICT, WITHOUT ROWID;
INSERT INTO rule_states SELECT * FROM facts WHERE name IN ('log chain', 'log id of leaves');
DELETE FROM facts WHERE name IN (SELECT rule FROM rule_states);

ALTER TABLE keys ADD COLUMN declared_at INTEGER NOT NULL DEFAULT 0;

-- Records that were passed with a bad signature. Version 1 called each of them proof.
CREATE TABLE bad_signatures (seq INTEGER PRIMARY KEY) STRICT;
INSERT OR IGNORE INTO bad_signatures SELECT body ->> '$.evidence.seq' FROM findings
WHERE rule = 'record signatures' AND topic = 'stuck' AND proof;
UPDATE findings SET proof = 0, body = json_set(body, '$.proof', json('false'), '$.needs_repair', json('true'))
WHERE rule = 'record signatures' AND topic = 'stuck' AND proof;

-- The conflict about a missing leaf goes on until the leaf comes.
UPDATE findings SET renewed = 0, body = json_remove(body, '$.ended_at')
WHERE key LIKE 'leaf/missing/%' AND standing <> 'warning';

-- The registries, by id, that a conflict stands for since they cannot be read.
CREATE TABLE lost_registries (id TEXT PRIMARY KEY, acknowledged INTEGER NOT NULL) STRICT, WITHOUT ROWID;

-- The registries that the last poll could not read, which the next one asks for again.
CREATE TABLE unsettled_registries (origin TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

-- Bundles and signers' stores that may have entries which the log no longer serves.
CREATE TABLE handed_in (path BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;
";

/// Forgets all that the rules have made of the records, before they are read again. A tenant keeps its id, and with
/// it the mark of which missing leaves have been reported.
pub fn forget_records(db: Db<'_>) -> Result<()> {
    db.execute_batch(
        "DELETE FROM rule_states; DELETE FROM unsettled_registries; DELETE FROM runs; DELETE FROM keys;
         UPDATE tenants SET registry = NULL, cursor = id; DELETE FROM owed; DELETE FROM run_hashes;
         DELETE FROM spans; DELETE FROM run_leaves; DELETE FROM shared_leaves; DELETE FROM lacking_leaves",
    )
}

pub fn rule_state<T: DeserializeOwned + Default>(db: Db<'_>, rule: &str) -> Result<T> {
    let state: Option<String> = db.row(
        "SELECT state FROM rule_states WHERE rule = ?",
        [rule],
        |row| row.get(0),
    )?;
    Ok(state
        .map(|state| serde_json::from_str(&state))
        .transpose()?
        .unwrap_or_default())
}

pub fn put_rule_state(db: Db<'_>, rule: &str, state: &impl Serialize) -> Result<()> {
    db.change(
        "REPLACE INTO rule_states VALUES (?, ?)",
        [rule, &serde_json::to_string(state)?],
    )
}

// Runs.

pub fn run(db: Db<'_>, digest: &Hash) -> Result<Run> {
    Ok(
        match db.row(
            "SELECT run_seq, head FROM runs WHERE run = ?",
            [digest.0],
            |row| row.try_into(),
        )? {
            None => Run::New,
            Some((Some(run_seq), Some(head))) => Run::Open {
                run_seq,
                head: Hash(head),
            },
            Some(_) => Run::Finished,
        },
    )
}

pub fn put_run(db: Db<'_>, digest: &Hash, run: Run) -> Result<()> {
    match run {
        Run::Open { run_seq, head } => db.change(
            "REPLACE INTO runs VALUES (?, ?, ?)",
            (digest.0, run_seq, head.0),
        ),
        Run::New | Run::Finished => {
            db.change("REPLACE INTO runs VALUES (?, NULL, NULL)", [digest.0])
        }
    }
}

// Record keys.

pub struct Key {
    pub facts: KeyFacts,
    pub last_signed: Option<u64>,
}

/// The first key that is declared under a kid stays.
pub fn add_key(db: Db<'_>, kid: &Hash, spki: &[u8], seq: u64) -> Result<()> {
    db.change(
        "INSERT OR IGNORE INTO keys VALUES (?, ?, 'null', NULL, NULL, ?)",
        params![kid.0, spki, seq],
    )
}

pub fn add_bad_signature(db: Db<'_>, seq: u64) -> Result<()> {
    db.change("INSERT OR IGNORE INTO bad_signatures VALUES (?)", [seq])
}

/// The first from `seq` on.
pub fn next_bad_signature(db: Db<'_>, seq: u64) -> Result<Option<u64>> {
    db.row(
        "SELECT seq FROM bad_signatures WHERE seq >= ? ORDER BY seq LIMIT 1",
        [seq],
        |row| row.get(0),
    )
}

pub fn forget_bad_signature(db: Db<'_>, seq: u64) -> Result<()> {
    db.change("DELETE FROM bad_signatures WHERE seq = ?", [seq])
}

pub fn spki(db: Db<'_>, kid: &Hash) -> Result<Option<Vec<u8>>> {
    db.row("SELECT spki FROM keys WHERE kid = ?", [kid.0], |row| {
        row.get(0)
    })
}

pub fn key(db: Db<'_>, kid: &Hash) -> Result<Option<Key>> {
    let sql = "SELECT certificate, retired_after, last_signed, declared_at FROM keys WHERE kid = ?";
    let Some((certificate, retired_after, last_signed, declared_at)) =
        db.row(sql, [kid.0], |row| <(String, _, _, _)>::try_from(row))?
    else {
        return Ok(None);
    };
    let facts = KeyFacts {
        certificate: serde_json::from_str(&certificate)?,
        retired_after,
        declared_at,
        revoked_after: None,
    };
    Ok(Some(Key { facts, last_signed }))
}

pub fn put_key(db: Db<'_>, kid: &Hash, key: &Key) -> Result<()> {
    let certificate = serde_json::to_string(&key.facts.certificate)?;
    let sql = "UPDATE keys SET certificate = ?, retired_after = ?, last_signed = ? WHERE kid = ?";
    db.change(
        sql,
        params![certificate, key.facts.retired_after, key.last_signed, kid.0],
    )
}

// Leaves that are owed.

/// A tenant's id is the seq at which its registry begins, so no tenant has this one.
pub const EVERY_TENANT: i64 = -1;

#[derive(Clone, Copy)]
pub struct Tenant {
    pub id: i64,
    /// The seq up to which the leaves that are owed to every tenant are accounted for.
    pub cursor: u64,
}

pub struct OwedLeaf {
    pub seq: u64,
    pub tenant: i64,
    pub leaf_type: u8,
    pub hash: Hash,
    pub run: Hash,
}

/// The id of a tenant, which is added if `seq` is its first record that is owed a leaf.
pub fn tenant_id(db: Db<'_>, digest: &Hash, seq: u64) -> Result<i64> {
    if let Some(id) = db.row(
        "SELECT id FROM tenants WHERE tenant = ?",
        [digest.0],
        |row| row.get(0),
    )? {
        return Ok(id);
    }
    db.change(
        "INSERT INTO tenants VALUES (?1, ?2, NULL, ?1, -1)",
        params![seq, digest.0],
    )?;
    Ok(seq.try_into()?)
}

pub fn tenant_of(db: Db<'_>, registry: &str) -> Result<Option<Tenant>> {
    let sql = "SELECT id, cursor FROM tenants WHERE registry = ?";
    db.row(sql, [registry], |row| {
        Ok(Tenant {
            id: row.get(0)?,
            cursor: row.get(1)?,
        })
    })
}

/// False if the tenant has a registry already.
pub fn give_registry(db: Db<'_>, tenant: i64, registry: &str) -> Result<bool> {
    let sql = "UPDATE tenants SET registry = ? WHERE id = ? AND registry IS NULL";
    Ok(db.execute(sql, params![registry, tenant])? > 0)
}

pub fn put_tenant(db: Db<'_>, tenant: Tenant) -> Result<()> {
    db.change(
        "UPDATE tenants SET cursor = ? WHERE id = ?",
        params![tenant.cursor, tenant.id],
    )
}

pub fn add_owed(db: Db<'_>, leaf: &OwedLeaf) -> Result<()> {
    let sql = "INSERT INTO owed VALUES (?, ?, ?, ?, ?, NULL)";
    db.change(
        sql,
        params![
            leaf.seq,
            leaf.tenant,
            leaf.leaf_type,
            leaf.hash.0,
            leaf.run.0
        ],
    )
}

pub fn owed(db: Db<'_>, seq: u64) -> Result<Option<OwedLeaf>> {
    db.row(
        "SELECT tenant, leaf_type, hash, run FROM owed WHERE seq = ?",
        [seq],
        |row| {
            let (tenant, leaf_type, hash, run) = row.try_into()?;
            Ok(OwedLeaf {
                seq,
                tenant,
                leaf_type,
                hash: Hash(hash),
                run: Hash(run),
            })
        },
    )
}

/// The seq of the leaf that must come next in the tenant's registry.
pub fn next_owed(db: Db<'_>, tenant: Tenant) -> Result<Option<u64>> {
    let sql = "SELECT (SELECT min(seq) FROM owed WHERE tenant = ?1),
                      (SELECT min(seq) FROM owed WHERE tenant = ?2 AND seq > ?3)";
    let next = db.row(
        sql,
        params![tenant.id, EVERY_TENANT, tenant.cursor],
        |row| <(Option<u64>, Option<u64>)>::try_from(row),
    )?;
    Ok(next.and_then(|(own, shared)| own.into_iter().chain(shared).min()))
}

pub fn settle_owed(db: Db<'_>, tenant: i64, up_to_seq: u64) -> Result<()> {
    db.change(
        "DELETE FROM owed WHERE tenant = ? AND seq <= ?",
        params![tenant, up_to_seq],
    )
}

pub fn put_run_hash(db: Db<'_>, run: &Hash, run_hash: &Hash) -> Result<()> {
    db.change("REPLACE INTO run_hashes VALUES (?, ?)", [run.0, run_hash.0])
}

pub fn take_run_hash(db: Db<'_>, run: &Hash) -> Result<Option<Hash>> {
    db.row(
        "DELETE FROM run_hashes WHERE run = ? RETURNING run_hash",
        [run.0],
        |row| row.get(0).map(Hash),
    )
}

/// Of a row with the column `registry`.
const NOT_LOST: &str =
    "ifnull(substr(registry, -32), '') NOT IN (SELECT id FROM lost_registries WHERE acknowledged)";

/// Of a row of `tenants`. A lost registry cannot be read again to learn whose it is. So each that has no tenant is taken
/// to be that of the oldest tenant without a registry.
const NOT_OF_A_LOST_ONE: &str = "id NOT IN (
    SELECT id FROM tenants WHERE registry IS NULL ORDER BY id LIMIT (
        SELECT count(*) FROM lost_registries WHERE acknowledged
        AND id NOT IN (SELECT substr(registry, -32) FROM tenants WHERE registry NOT NULL)))";

pub struct MissingLeaf {
    pub tenant: i64,
    pub registry: Option<String>,
    pub seq: u64,
    pub hash: Hash,
    /// `None` until a poll that read everything has missed it.
    pub since: Option<WatchTime>,
}

/// For each tenant, the first leaf that it is owed and that no conflict stands for. Lost registries are left out.
pub fn oldest_missing(db: Db<'_>) -> Result<Vec<MissingLeaf>> {
    let sql = "SELECT id, registry, seq, hash, missing_since FROM tenants JOIN owed ON seq = (
        SELECT min(seq) FROM (
            SELECT min(seq) AS seq FROM owed WHERE tenant = id AND seq > reported
            UNION ALL SELECT min(seq) FROM owed WHERE tenant = ? AND seq > max(cursor, reported)))";
    db.rows(
        &format!("{sql} WHERE {NOT_LOST} AND {NOT_OF_A_LOST_ONE}"),
        [EVERY_TENANT],
        |row| {
            let (tenant, registry, seq, hash, since) = row.try_into()?;
            Ok(MissingLeaf {
                tenant,
                registry,
                seq,
                hash: Hash(hash),
                since,
            })
        },
    )
}

pub fn registries_owed_a_leaf(db: Db<'_>) -> Result<Vec<String>> {
    let sql = "SELECT registry FROM tenants WHERE registry IS NOT NULL AND (
        id IN (SELECT tenant FROM owed) OR cursor < (SELECT max(seq) FROM owed WHERE tenant = ?))";
    db.rows(sql, [EVERY_TENANT], |row| row.get(0))
}

/// Whether a leaf that a conflict stands for is still missing.
pub fn is_any_reported_missing(db: Db<'_>) -> Result<bool> {
    let sql = "SELECT 1 FROM tenants WHERE reported >= 0 AND (
        EXISTS (SELECT 1 FROM owed WHERE tenant = id AND seq <= reported)
        OR EXISTS (SELECT 1 FROM owed WHERE tenant = ? AND seq > cursor AND seq <= reported))";
    db.exists(
        &format!("{sql} AND {NOT_LOST} AND {NOT_OF_A_LOST_ONE}"),
        [EVERY_TENANT],
    )
}

/// No clock can have started in the future.
pub fn start_clocks_of_owed(db: Db<'_>, now: WatchTime) -> Result<()> {
    db.change(
        "UPDATE owed SET missing_since = ?1 WHERE missing_since IS NULL OR missing_since > ?1",
        [now],
    )
}

/// A conflict now stands for the tenant's leaves that have been missing since `cutoff` or longer.
pub fn mark_reported(db: Db<'_>, tenant: i64, cutoff: WatchTime) -> Result<()> {
    let sql = "UPDATE tenants SET reported = (SELECT max(seq) FROM owed WHERE tenant IN (id, ?) AND missing_since <= ?)
               WHERE id = ?";
    db.change(sql, params![EVERY_TENANT, cutoff, tenant])
}

// Leaves, where records are not read.

/// The seqs of a registry's first and last leaves.
pub fn span(db: Db<'_>, tree: i64) -> Result<Option<(u64, u64)>> {
    db.row(
        "SELECT first_seq, last_seq FROM spans WHERE tree = ?",
        [tree],
        |row| row.try_into(),
    )
}

pub fn put_span(db: Db<'_>, tree: i64, (first, last): (u64, u64)) -> Result<()> {
    db.change(
        "REPLACE INTO spans VALUES (?, ?, ?)",
        params![tree, first, last],
    )
}

/// A registry that begins at `seq` is owed every later leaf that all are owed.
pub fn owe_shared_leaves_after(db: Db<'_>, tree: i64, seq: u64) -> Result<()> {
    db.change(
        "INSERT INTO lacking_leaves SELECT seq, ? FROM shared_leaves WHERE seq > ?",
        params![tree, seq],
    )
}

/// False if that seq, or that run and type, has a leaf already.
pub fn add_run_leaf(db: Db<'_>, seq: u64, run_hash: &Hash, leaf_type: LeafType) -> Result<bool> {
    let sql = "INSERT OR IGNORE INTO run_leaves VALUES (?, ?, ?)";
    Ok(db.execute(sql, params![seq, run_hash.0, leaf_type as u8])? > 0)
}

pub fn has_run_leaf(db: Db<'_>, run_hash: &Hash, leaf_type: LeafType) -> Result<bool> {
    db.exists(
        "SELECT 1 FROM run_leaves WHERE run_hash = ? AND leaf_type = ?",
        params![run_hash.0, leaf_type as u8],
    )
}

/// `tree` has the leaf for `seq`, which every registry that began earlier is owed too.
pub fn add_shared_leaf(db: Db<'_>, tree: i64, seq: u64) -> Result<()> {
    if db.execute("INSERT OR IGNORE INTO shared_leaves VALUES (?)", [seq])? > 0 {
        db.change(
            "INSERT INTO lacking_leaves SELECT ?1, tree FROM spans WHERE first_seq < ?1",
            [seq],
        )?;
    }
    db.change(
        "DELETE FROM lacking_leaves WHERE seq = ? AND tree = ?",
        params![seq, tree],
    )
}

/// Each as its seq and the origin of the registry that lacks it.
pub fn lacking_leaves(db: Db<'_>, limit: u64) -> Result<Vec<(u64, String)>> {
    let sql = format!(
        "SELECT seq, origin AS registry FROM lacking_leaves JOIN trees ON id = tree WHERE {NOT_LOST} ORDER BY seq, tree LIMIT ?"
    );
    db.rows(&sql, [limit], |row| row.try_into())
}

// Registries that cannot be read.

/// The end of a registry's origin, which stays when the log changes its own.
pub fn registry_id(origin: &str) -> &str {
    origin.rsplit('/').next().unwrap_or_default()
}

/// Those of which the store has a note. Another is asked for as long as it is listed.
pub fn unsettled_registries(db: Db<'_>) -> Result<Vec<String>> {
    let sql = "SELECT origin FROM unsettled_registries JOIN trees USING (origin)";
    db.rows(sql, [], |row| row.get(0))
}

pub fn set_unsettled_registries(db: Db<'_>, origins: &[String]) -> Result<()> {
    let origins = serde_json::to_string(origins)?;
    db.change(
        "DELETE FROM unsettled_registries WHERE origin NOT IN (SELECT value FROM json_each(?))",
        [&origins],
    )?;
    db.change(
        "INSERT OR IGNORE INTO unsettled_registries SELECT value FROM json_each(?)",
        [&origins],
    )
}

/// Each as its id, and whether its loss is acknowledged.
pub fn lost(db: Db<'_>) -> Result<Vec<(String, bool)>> {
    db.rows("SELECT id, acknowledged FROM lost_registries", [], |row| {
        row.try_into()
    })
}

pub fn add_lost(db: Db<'_>, origin: &str) -> Result<()> {
    db.change(
        "INSERT OR IGNORE INTO lost_registries VALUES (?, 0)",
        [registry_id(origin)],
    )
}

pub fn acknowledge_lost(db: Db<'_>) -> Result<()> {
    db.change(
        "UPDATE lost_registries SET acknowledged = 1 WHERE NOT acknowledged",
        [],
    )
}

pub fn forget_lost(db: Db<'_>, origin: &str) -> Result<()> {
    db.change(
        "DELETE FROM lost_registries WHERE id = ?",
        [registry_id(origin)],
    )
}

// The operator's files.

pub fn handed_in(db: Db<'_>) -> Result<Vec<PathBuf>> {
    db.rows("SELECT path FROM handed_in", [], |row| {
        row.get(0).map(|path| OsString::from_vec(path).into())
    })
}

pub fn add_handed_in(db: Db<'_>, path: &Path) -> Result<()> {
    db.change(
        "INSERT OR IGNORE INTO handed_in VALUES (?)",
        [path.as_os_str().as_bytes()],
    )
}

pub fn forget_handed_in(db: Db<'_>, path: &Path) -> Result<()> {
    db.change(
        "DELETE FROM handed_in WHERE path = ?",
        [path.as_os_str().as_bytes()],
    )
}

// Rekor.

pub struct Shard {
    pub origin: String,
    pub id: Hash,
    pub first_anchor: u64,
}

/// Has every anchor verified again.
pub fn forget_anchors(db: Db<'_>) -> Result<()> {
    db.change("DELETE FROM anchors", [])
}

/// The digest that this line of the list anchors, if it has been verified before.
pub fn anchored_digest(db: Db<'_>, line: &Hash) -> Result<Option<Hash>> {
    db.row(
        "SELECT digest FROM anchors WHERE line = ?",
        [line.0],
        |row| row.get(0).map(Hash),
    )
}

pub fn add_anchor(db: Db<'_>, line: &Hash, digest: &Hash, shard: &Shard) -> Result<()> {
    db.change("INSERT INTO anchors VALUES (?, ?)", [line.0, digest.0])?;
    let sql = "INSERT INTO shards VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET first_anchor = min(first_anchor, ?3)";
    db.change(sql, params![shard.origin, shard.id.0, shard.first_anchor])
}

pub fn shards(db: Db<'_>) -> Result<Vec<Shard>> {
    db.rows("SELECT origin, id, first_anchor FROM shards", [], |row| {
        Ok(Shard {
            origin: row.get(0)?,
            id: Hash(row.get(1)?),
            first_anchor: row.get(2)?,
        })
    })
}

pub fn add_rekor_entry(db: Db<'_>, digest: &[u8; 32], place: &str, poll: u64) -> Result<()> {
    db.change(
        "INSERT OR IGNORE INTO rekor_entries VALUES (?, ?, ?)",
        params![digest, place, poll],
    )
}

/// The places of the first entries that were seen before `poll` and that no served anchor accounts for.
pub fn entries_without_anchor(db: Db<'_>, poll: u64) -> Result<Vec<String>> {
    db.change(
        "DELETE FROM rekor_entries WHERE digest IN (SELECT digest FROM anchors)",
        [],
    )?;
    db.rows(
        "SELECT place FROM rekor_entries WHERE poll < ? ORDER BY poll LIMIT 100",
        [poll],
        |row| row.get(0),
    )
}
