//! `registry leaves`: each tenant's registry is exactly the leaves that it is owed, in record order.
//!
//! A leaf owed to one tenant is stored until it turns up. One owed to all is stored once, and each tenant has a cursor.

use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::tracekit::{Leaf, LeafType, LogId, Owed, Record, spell_hash};
use onlooker_tlog::Hash;
use rusqlite::params;
use serde_json::json;

use crate::clock::WatchTime;
use crate::finding::Fault;
use crate::ledger::Ledger;

pub(crate) const LEAVES: &str = "registry leaves";
/// The topic of the lapses of this rule.
pub(crate) const OVERDUE: &str = "leaf/";
/// A registry is normally seconds behind or ahead, which is no cause for a warning.
const GRACE: Duration = Duration::from_secs(60);

/// A fault of a registry's leaf.
pub(crate) fn leaf_fault(registry: &str, index: u64, problem: &str) -> Fault {
    Fault::new(
        LEAVES,
        format!("wrong leaf/{index}/{registry}"),
        format!("leaf {index} of {registry} {problem}"),
    )
    .with_evidence(json!({ "registry": registry, "index": index }))
}

/// A lapse that is no warning yet while a registry may only be catching up.
pub(crate) fn overdue(
    ledger: &Ledger<'_>,
    fault: Fault,
    since: WatchTime,
    window: Duration,
) -> Result<()> {
    if ledger.clock.has_outlasted(since, GRACE.min(window / 2)) {
        ledger.lapse_since(fault, since, window)
    } else {
        Ok(())
    }
}

/// A leaf whose record no record note covers, seen in a poll that read everything.
pub(crate) fn past_the_log(
    ledger: &Ledger<'_>,
    registry: &str,
    index: u64,
    window: Duration,
) -> Result<()> {
    let key = format!("{OVERDUE}ahead/{index}/{registry}");
    let since = ledger.since(&key)?;
    overdue(
        ledger,
        Fault {
            key,
            ..leaf_fault(registry, index, "points past the end of the record log")
        },
        since,
        window,
    )
}

pub(crate) fn owe(ledger: &Ledger<'_>, seq: u64, record: &Record) -> Result<()> {
    let (tenant, leaf_type) = match record.owed {
        None => return Ok(()),
        Some(Owed::EveryTenant(leaf_type)) => (EVERY_TENANT, leaf_type),
        Some(Owed::OwnTenant(leaf_type)) => {
            let sql = "SELECT id FROM tenants WHERE tenant = ?";
            let known = ledger.row(sql, [record.tenant.0], |row| row.get(0))?;
            if known.is_none() {
                ledger.execute(
                    "INSERT INTO tenants VALUES (?1, ?2, NULL, ?1, -1)",
                    params![seq, record.tenant.0],
                )?;
            }
            (known.unwrap_or(seq.try_into()?), leaf_type)
        }
    };
    let sql = "INSERT INTO owed VALUES (?, ?, ?, ?, ?, NULL)";
    ledger
        .execute(
            sql,
            params![seq, tenant, leaf_type as u8, record.hash.0, record.run.0],
        )
        .map(drop)
}

/// A tenant's id is the seq at which its registry begins, so no tenant has this one.
const EVERY_TENANT: i64 = -1;

/// One registry, as its leaves come in.
pub(crate) struct Registry<'a> {
    origin: &'a str,
    log_id: Option<LogId>,
    /// Its tenant's id, and the seq up to which leaves owed to every tenant are accounted for.
    tenant: Option<(i64, u64)>,
}

impl<'a> Registry<'a> {
    pub fn load(ledger: &Ledger<'_>, origin: &'a str, log_id: Option<LogId>) -> Result<Self> {
        let tenant = ledger.row(
            "SELECT id, cursor FROM tenants WHERE registry = ?",
            [origin],
            |row| row.try_into(),
        )?;
        Ok(Self {
            origin,
            log_id,
            tenant,
        })
    }

    /// Takes leaf `index`, whose record has been read.
    pub fn step(&mut self, ledger: &Ledger<'_>, index: u64, leaf: &Leaf) -> Result<()> {
        let (seq, origin) = (leaf.seq, self.origin);
        let wrong = |problem: &str| ledger.proof(leaf_fault(origin, index, problem));
        let sql = "SELECT tenant, leaf_type, hash, run FROM owed WHERE seq = ?";
        let owed = ledger.row(sql, [seq], |row| {
            <(i64, u8, [u8; 32], [u8; 32])>::try_from(row)
        })?;
        let Some((owed_to, leaf_type, hash, run)) = owed else {
            return wrong(&format!(
                "points to seq {seq}, which is owed no leaf, or no second one"
            ));
        };
        if self.tenant.is_none() && owed_to != EVERY_TENANT {
            let sql = "UPDATE tenants SET registry = ? WHERE id = ? AND registry IS NULL";
            if ledger.execute(sql, params![origin, owed_to])? == 0 {
                return wrong(&format!(
                    "begins a second registry for the tenant of seq {seq}"
                ));
            }
            self.tenant = Some((owed_to, owed_to.try_into()?));
        }
        let is_owed = |&(tenant, cursor): &(i64, u64)| {
            owed_to == tenant || owed_to == EVERY_TENANT && seq > cursor
        };
        let Some((tenant, cursor)) = self.tenant.filter(is_owed) else {
            return wrong(&format!(
                "points to seq {seq}, whose leaf this registry is not owed"
            ));
        };

        let sql = "SELECT (SELECT min(seq) FROM owed WHERE tenant = ?1), (SELECT min(seq) FROM owed WHERE tenant = ?2 AND seq > ?3)";
        let next = ledger.row(sql, params![tenant, EVERY_TENANT, cursor], |row| {
            <(Option<u64>, Option<u64>)>::try_from(row)
        })?;
        let skipped = next
            .and_then(|(own, shared)| own.into_iter().chain(shared).min())
            .filter(|&next| next < seq);
        if let Some(skipped) = skipped {
            wrong(&format!(
                "points to seq {seq}, passing over the leaf owed for seq {skipped}"
            ))?;
        } else if (leaf.leaf_type as u8, leaf.record_hash.0, Some(leaf.log_id))
            != (leaf_type, hash, self.log_id)
        {
            wrong(&format!(
                "gives another type, log id or hash than the record at seq {seq} has"
            ))?;
        } else if !pairs_up(ledger, &run, leaf)? {
            wrong(&format!(
                "gives the run that ends at seq {seq} another run hash than its first leaf does"
            ))?;
        }
        self.tenant = Some((tenant, cursor.max(seq)));
        ledger
            .execute(
                "DELETE FROM owed WHERE tenant = ? AND seq <= ?",
                params![tenant, seq],
            )
            .map(drop)
    }

    pub fn save(self, ledger: &Ledger<'_>) -> Result<()> {
        let Some((tenant, cursor)) = self.tenant else {
            return Ok(());
        };
        ledger
            .execute(
                "UPDATE tenants SET cursor = ? WHERE id = ?",
                params![cursor, tenant],
            )
            .map(drop)
    }
}

/// Whether a run's two leaves agree in run hash, as far as they have been seen.
fn pairs_up(ledger: &Ledger<'_>, run: &[u8; 32], leaf: &Leaf) -> Result<bool> {
    match leaf.leaf_type {
        LeafType::RunRegistered => ledger
            .execute(
                "REPLACE INTO run_hashes VALUES (?, ?)",
                [run, &leaf.run_hash.0],
            )
            .map(|_| true),
        LeafType::RunFinal => {
            let first = ledger.row(
                "DELETE FROM run_hashes WHERE run = ? RETURNING run_hash",
                [run],
                |row| row.get(0),
            )?;
            Ok(first.is_none_or(|first| Hash(first) == leaf.run_hash))
        }
        _ => Ok(true),
    }
}

/// For each tenant, the first leaf that it is owed and that no conflict stands for.
const OLDEST_OWED: &str =
    "SELECT id, registry, seq, hash, missing_since FROM tenants JOIN owed ON seq = (
    SELECT min(seq) FROM (
        SELECT min(seq) AS seq FROM owed WHERE tenant = id AND seq > reported
        UNION ALL SELECT min(seq) FROM owed WHERE tenant = ? AND seq > max(cursor, reported)))";

pub(crate) fn is_any_owed(ledger: &Ledger<'_>) -> Result<bool> {
    Ok(ledger
        .row(OLDEST_OWED, [EVERY_TENANT], |_| Ok(()))?
        .is_some())
}

/// In a poll that read everything: starts the clock of each leaf that is still owed, and reports for each tenant the
/// one that has waited longest.
pub(crate) fn report_missing(ledger: &Ledger<'_>, window: Duration) -> Result<()> {
    ledger.execute(
        "UPDATE owed SET missing_since = ? WHERE missing_since IS NULL",
        [ledger.clock.now()],
    )?;
    for row in ledger.rows(OLDEST_OWED, [EVERY_TENANT], |row| {
        <(i64, Option<String>, u64, [u8; 32], u64)>::try_from(row)
    })? {
        let (tenant, registry, seq, hash, since) = row;
        let place = registry
            .clone()
            .unwrap_or_else(|| format!("the registry that seq {tenant} should begin"));
        let fault = Fault::new(
            LEAVES,
            format!("{OVERDUE}missing/{seq}/{tenant}"),
            format!("seq {seq} has no leaf in {place}"),
        );
        let evidence = json!({ "seq": seq, "hash": spell_hash(&Hash(hash)), "registry": registry });
        overdue(ledger, fault.with_evidence(evidence), since, window)?;
        if ledger.clock.has_outlasted(since, window) {
            // That conflict stands for all that are overdue by now. Later ones get their own, should it be acknowledged.
            let sql = "UPDATE tenants SET reported = (SELECT max(seq) FROM owed WHERE tenant IN (id, ?) AND missing_since <= ?)
                       WHERE id = ?";
            ledger.execute(
                sql,
                params![EVERY_TENANT, ledger.clock.cutoff(window), tenant],
            )?;
        }
    }
    Ok(())
}
