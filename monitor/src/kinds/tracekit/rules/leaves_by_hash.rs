//! `registry leaves` for a monitor that may not read records. Hash tiles show that a leaf names a real record, and the
//! registries can be held against each other. They cannot show a record that is in no registry at all.

use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::tracekit::{Leaf, LeafType, LogId};
use onlooker_tlog::Hash;
use onlooker_tlog::merkle::leaf_hash;

use super::leaves::{LEAVES, leaf_fault, report_oldest};
use crate::findings::{Fault, Topic};
use crate::kinds::tracekit::sql;
use crate::poll::Transaction;

const LOG_ID: &str = "log id of leaves";
const LACKING: Topic = Topic("leaf lacking");
/// Of more than this many, the first have their clocks running.
const MAX_LACKING: u64 = 10_000;

pub struct Registry<'a> {
    origin: &'a str,
    tree: i64,
    /// The seqs of its first and last leaves.
    span: Option<(u64, u64)>,
    log_id: Option<LogId>,
}

impl<'a> Registry<'a> {
    pub fn load(tx: &Transaction<'_>, origin: &'a str, tree: i64) -> Result<Self> {
        let span = sql::span(tx.db, tree)?;
        Ok(Self {
            origin,
            tree,
            span,
            log_id: sql::rule_state(tx.db, LOG_ID)?,
        })
    }

    /// `in_tree` is the record tree's leaf hash at the leaf's seq.
    pub fn step(
        &mut self,
        tx: &Transaction<'_>,
        index: u64,
        leaf: &Leaf,
        in_tree: Hash,
    ) -> Result<()> {
        let seq = leaf.seq;
        let origin = self.origin;
        let wrong = |problem: &str| tx.findings.proof(leaf_fault(origin, index, problem));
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
            sql::put_span(tx.db, self.tree, (seq, seq))?;
            sql::owe_shared_leaves_after(tx.db, self.tree, seq)?;
        }
        self.span = Some((self.span.map_or(seq, |(first, _)| first), seq));
        match leaf.leaf_type {
            LeafType::RunRegistered | LeafType::RunFinal => {
                if !sql::add_run_leaf(tx.db, seq, &leaf.run_hash, leaf.leaf_type)? {
                    return wrong(&format!(
                        "is a second leaf for seq {seq}, or a second of its type for its run"
                    ));
                }
                if !sql::has_run_leaf(tx.db, &leaf.run_hash, LeafType::RunRegistered)? {
                    wrong("ends a run that no leaf registered")?;
                }
            }
            LeafType::KeyRetire | LeafType::LogClosed | LeafType::Tamper => {
                sql::add_shared_leaf(tx.db, self.tree, seq)?;
            }
            // It may be owed to one tenant or to all.
            LeafType::Gap => {}
        }
        Ok(())
    }

    pub fn save(self, tx: &Transaction<'_>) -> Result<()> {
        let Some(span) = self.span else { return Ok(()) };
        sql::put_rule_state(tx.db, LOG_ID, &self.log_id)?;
        sql::put_span(tx.db, self.tree, span)
    }
}

/// In a poll that read everything: reports each leaf that one registry has, that all are owed, and that another lacks.
pub fn report_missing(tx: &Transaction<'_>, window: Duration) -> Result<()> {
    let fault = |(seq, registry): (u64, String)| {
        Fault::new(
            LEAVES,
            LACKING.key(format!("{seq}/{registry}")),
            format!("seq {seq} has no leaf in {registry}"),
        )
    };
    report_oldest(
        tx,
        LACKING,
        sql::lacking_leaves(tx.db, MAX_LACKING)?
            .into_iter()
            .map(fault),
        window,
    )
}

#[cfg(test)]
mod tests {
    use super::super::testing::*;
    use super::*;
    use crate::poll::testing::TestStore;

    #[test]
    fn a_run_that_ends_without_having_begun_is_proof() {
        let log = sample_log();
        let ending = Leaf::parse(&log.registries[TENANT].entries[1][2..]).unwrap();
        let mut store = TestStore::new(sql::MIGRATIONS);
        store.poll_after(0, |tx| {
            Registry::load(tx, "registry", 1)?.step(
                tx,
                0,
                &ending,
                leaf_hash(&ending.record_hash.0),
            )
        });
        assert_eq!(
            details(&store),
            ["leaf 0 of registry ends a run that no leaf registered"]
        );
    }
}
