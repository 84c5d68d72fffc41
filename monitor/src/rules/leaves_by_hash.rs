//! `registry leaves` for a monitor that may not read records. Hash tiles show that a leaf names a real record, and the
//! registries can be held against each other. They cannot show a record that is in no registry at all.

use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::tracekit::{Leaf, LeafType, LogId};
use onlooker_tlog::Hash;
use onlooker_tlog::merkle::leaf_hash;
use rusqlite::params;

use super::leaves::{LEAVES, OVERDUE, leaf_fault, overdue};
use crate::finding::Fault;
use crate::ledger::Ledger;

const LOG_ID: &str = "log id of leaves";
/// Far more than are ever listed.
const MAX_LACKING: u64 = 10_000;

pub(crate) struct Registry<'a> {
    origin: &'a str,
    tree: i64,
    /// The seqs of its first and last leaves.
    span: Option<(u64, u64)>,
    log_id: Option<LogId>,
}

impl<'a> Registry<'a> {
    pub fn load(ledger: &Ledger<'_>, origin: &'a str, tree: i64) -> Result<Self> {
        let span = ledger.row(
            "SELECT first_seq, last_seq FROM spans WHERE tree = ?",
            [tree],
            |row| row.try_into(),
        )?;
        Ok(Self {
            origin,
            tree,
            span,
            log_id: ledger.fact(LOG_ID)?,
        })
    }

    /// `in_tree` is the record tree's leaf hash at the leaf's seq.
    pub fn step(
        &mut self,
        ledger: &Ledger<'_>,
        index: u64,
        leaf: &Leaf,
        in_tree: Hash,
    ) -> Result<()> {
        let (seq, origin) = (leaf.seq, self.origin);
        let wrong = |problem: &str| ledger.proof(leaf_fault(origin, index, problem));
        if leaf_hash(&leaf.record_hash.0) != in_tree {
            return wrong(&format!(
                "gives another hash than the record at seq {seq} has"
            ));
        }
        if *self.log_id.get_or_insert(leaf.log_id) != leaf.log_id {
            wrong("gives another log id than the other leaves")?;
        }
        if self.span.is_some_and(|(_, last)| seq <= last) {
            return wrong(&format!("points to seq {seq}, out of record order"));
        }
        if self.span.is_none() {
            // Its first note may come polls after other registries showed leaves that it is owed too.
            ledger.execute(
                "INSERT INTO spans VALUES (?1, ?2, ?2)",
                params![self.tree, seq],
            )?;
            let sql = "INSERT INTO lacking_leaves SELECT seq, ? FROM shared_leaves WHERE seq > ?";
            ledger.execute(sql, params![self.tree, seq])?;
        }
        self.span = Some((self.span.map_or(seq, |(first, _)| first), seq));
        match leaf.leaf_type {
            LeafType::RunRegistered | LeafType::RunFinal => {
                let sql = "INSERT OR IGNORE INTO run_leaves VALUES (?, ?, ?)";
                if ledger.execute(sql, params![seq, leaf.run_hash.0, leaf.leaf_type as u8])? == 0 {
                    return wrong(&format!(
                        "is a second leaf for seq {seq}, or a second of its type for its run"
                    ));
                }
                let sql = "SELECT 1 FROM run_leaves WHERE run_hash = ? AND leaf_type = ?";
                if ledger
                    .row(
                        sql,
                        params![leaf.run_hash.0, LeafType::RunRegistered as u8],
                        |_| Ok(()),
                    )?
                    .is_none()
                {
                    wrong("ends a run that no leaf registered")?;
                }
            }
            LeafType::KeyRetire | LeafType::LogClosed | LeafType::Tamper => {
                if ledger.execute("INSERT OR IGNORE INTO shared_leaves VALUES (?)", [seq])? > 0 {
                    ledger
                        .execute("INSERT INTO lacking_leaves SELECT ?1, tree FROM spans WHERE first_seq < ?1", [seq])?;
                }
                ledger.execute(
                    "DELETE FROM lacking_leaves WHERE seq = ? AND tree = ?",
                    params![seq, self.tree],
                )?;
            }
            // It may be owed to one tenant or to all.
            LeafType::Gap => {}
        }
        Ok(())
    }

    pub fn save(self, ledger: &Ledger<'_>) -> Result<()> {
        let Some((first, last)) = self.span else {
            return Ok(());
        };
        ledger.set_fact(LOG_ID, &self.log_id)?;
        ledger
            .execute(
                "REPLACE INTO spans VALUES (?, ?, ?)",
                params![self.tree, first, last],
            )
            .map(drop)
    }
}

/// In a poll that read everything: reports each leaf that one registry has, that all are owed, and that another lacks.
pub(crate) fn report_missing(ledger: &Ledger<'_>, window: Duration) -> Result<()> {
    let lacking =
        "SELECT seq, origin FROM lacking_leaves JOIN trees ON id = tree ORDER BY seq, tree LIMIT ?";
    for (seq, registry) in
        ledger.rows(lacking, [MAX_LACKING], |row| <(u64, String)>::try_from(row))?
    {
        let key = format!("{OVERDUE}missing/{seq}/{registry}");
        let since = ledger.since(&key)?;
        overdue(
            ledger,
            Fault::new(LEAVES, key, format!("seq {seq} has no leaf in {registry}")),
            since,
            window,
        )?;
    }
    Ok(())
}
