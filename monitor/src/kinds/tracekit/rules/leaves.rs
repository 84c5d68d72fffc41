//! `registry leaves`: each tenant's registry is exactly the leaves that it is owed, in record order.
//!
//! A leaf owed to one tenant is stored until it turns up. One owed to all is stored once, and each tenant has a cursor.

use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::tracekit::{Leaf, LeafType, LogId, Owed, spell_hash};
use serde_json::json;

use super::rule::{Entry, RecordRule, Rule};
use crate::findings::{Fault, Topic, WatchTime};
use crate::kinds::tracekit::sql::{self, EVERY_TENANT, MissingLeaf, OwedLeaf, Tenant};
use crate::poll::Transaction;

pub const LEAVES: &str = "registry leaves";
pub const RULE: Rule = Rule {
    names: &[LEAVES],
    load: |_, _| Ok(Box::new(Owing)),
};
const MISSING: Topic = Topic("leaf");
const AHEAD: Topic = Topic("leaf ahead");
const WRONG_LEAF: Topic = Topic("wrong leaf");
/// A registry is normally seconds behind or ahead, which is no cause for a warning.
const GRACE: Duration = Duration::from_secs(60);

/// A fault of a registry's leaf.
pub fn leaf_fault(registry: &str, index: u64, problem: &str) -> Fault {
    Fault::new(
        LEAVES,
        WRONG_LEAF.key(format!("{index}/{registry}")),
        format!("leaf {index} of {registry} {problem}"),
    )
    .with_evidence(json!({ "registry": registry, "index": index }))
}

/// Whether a registry that has been behind or ahead `since` may only be catching up.
pub fn is_in_grace(tx: &Transaction<'_>, since: WatchTime, window: Duration) -> bool {
    !tx.clock.has_outlasted(since, GRACE.min(window / 2))
}

/// One lapse for all of `problems`, in the words of the oldest. Each has a clock of its own under its fault's key.
pub fn report_oldest(
    tx: &Transaction<'_>,
    topic: Topic,
    problems: impl Iterator<Item = Fault>,
    window: Duration,
) -> Result<()> {
    let mut clocks = Vec::new();
    for fault in problems {
        clocks.push((tx.findings.since(&fault.key)?, fault));
    }
    let count = clocks.len();
    if let Some((since, fault)) = clocks.into_iter().min_by_key(|&(since, _)| since)
        && !is_in_grace(tx, since, window)
    {
        tx.findings
            .lapse_since(among(fault, count).with_key(topic.only()), since, window)?;
    }
    tx.findings.end_unseen(topic)
}

/// `fault`, as the first of `count` that are alike.
fn among(fault: Fault, count: usize) -> Fault {
    if count == 1 {
        fault
    } else {
        Fault {
            detail: format!("{}; so it is with {} more", fault.detail, count - 1),
            ..fault
        }
    }
}

/// In a poll that read everything: reports the leaves whose records no record note covers, each as its registry and index.
pub fn report_ahead(
    tx: &Transaction<'_>,
    leaves: &[(String, u64)],
    window: Duration,
) -> Result<()> {
    let fault = |(registry, index): &(String, u64)| {
        let key = AHEAD.key(format!("{index}/{registry}"));
        leaf_fault(registry, *index, "points past the end of the record log").with_key(key)
    };
    report_oldest(tx, AHEAD, leaves.iter().map(fault), window)
}

/// Notes each record that is owed a leaf.
struct Owing;

impl RecordRule for Owing {
    fn step(&mut self, tx: &Transaction<'_>, &Entry { seq, record, .. }: &Entry<'_>) -> Result<()> {
        let (tenant, leaf_type) = match record.owed {
            None => return Ok(()),
            Some(Owed::EveryTenant(leaf_type)) => (EVERY_TENANT, leaf_type),
            Some(Owed::OwnTenant(leaf_type)) => {
                (sql::tenant_id(tx.db, &record.tenant, seq)?, leaf_type)
            }
        };
        sql::add_owed(
            tx.db,
            &OwedLeaf {
                seq,
                tenant,
                leaf_type: leaf_type as u8,
                hash: record.hash,
                run: record.run,
            },
        )
    }
}

/// One registry, as its leaves come in.
pub struct Registry<'a> {
    origin: &'a str,
    log_id: Option<LogId>,
    /// Known from its first leaf on.
    tenant: Option<Tenant>,
}

impl<'a> Registry<'a> {
    pub fn load(tx: &Transaction<'_>, origin: &'a str, log_id: Option<LogId>) -> Result<Self> {
        Ok(Self {
            origin,
            log_id,
            tenant: sql::tenant_of(tx.db, origin)?,
        })
    }

    /// Takes leaf `index`, whose record has been read.
    pub fn step(&mut self, tx: &Transaction<'_>, index: u64, leaf: &Leaf) -> Result<()> {
        let seq = leaf.seq;
        let wrong = |problem: &str| tx.findings.proof(leaf_fault(self.origin, index, problem));
        let Some(owed) = sql::owed(tx.db, seq)? else {
            return wrong(&format!(
                "points to seq {seq}, which is owed no leaf, or no second one"
            ));
        };
        if self.tenant.is_none() && owed.tenant != EVERY_TENANT {
            if !sql::give_registry(tx.db, owed.tenant, self.origin)? {
                return wrong(&format!(
                    "begins a second registry for the tenant of seq {seq}"
                ));
            }
            self.tenant = Some(Tenant {
                id: owed.tenant,
                cursor: owed.tenant.try_into()?,
            });
        }
        let is_owed = |tenant: &Tenant| {
            owed.tenant == tenant.id || owed.tenant == EVERY_TENANT && seq > tenant.cursor
        };
        let Some(tenant) = self.tenant.filter(is_owed) else {
            return wrong(&format!(
                "points to seq {seq}, whose leaf this registry is not owed"
            ));
        };

        let is_of_that_record = leaf.leaf_type as u8 == owed.leaf_type
            && leaf.record_hash == owed.hash
            && Some(leaf.log_id) == self.log_id;
        if let Some(skipped) = sql::next_owed(tx.db, tenant)?.filter(|&next| next < seq) {
            wrong(&format!(
                "points to seq {seq}, passing over the leaf owed for seq {skipped}"
            ))?;
        } else if !is_of_that_record {
            wrong(&format!(
                "gives another type, log id or hash than the record at seq {seq} has"
            ))?;
        } else if !pairs_up(tx, &owed, leaf)? {
            wrong(&format!(
                "gives the run that ends at seq {seq} another run hash than its first leaf does"
            ))?;
        }
        self.tenant = Some(Tenant {
            cursor: tenant.cursor.max(seq),
            ..tenant
        });
        sql::settle_owed(tx.db, tenant.id, seq)
    }

    pub fn save(self, tx: &Transaction<'_>) -> Result<()> {
        self.tenant
            .map_or(Ok(()), |tenant| sql::put_tenant(tx.db, tenant))
    }
}

/// Whether a run's two leaves agree in run hash, as far as they have been seen.
fn pairs_up(tx: &Transaction<'_>, owed: &OwedLeaf, leaf: &Leaf) -> Result<bool> {
    match leaf.leaf_type {
        LeafType::RunRegistered => {
            sql::put_run_hash(tx.db, &owed.run, &leaf.run_hash).map(|()| true)
        }
        LeafType::RunFinal => {
            Ok(sql::take_run_hash(tx.db, &owed.run)?.is_none_or(|first| first == leaf.run_hash))
        }
        _ => Ok(true),
    }
}

pub fn is_any_owed(tx: &Transaction<'_>) -> Result<bool> {
    Ok(!sql::oldest_missing(tx.db)?.is_empty() || sql::is_any_reported_missing(tx.db)?)
}

/// In a poll that read everything: starts the clock of each leaf that is still owed, and gives one finding for them all.
pub fn report_missing(tx: &Transaction<'_>, window: Duration) -> Result<()> {
    let now = tx.findings.watch_time();
    sql::start_clocks_of_owed(tx.db, now)?;
    let since = |leaf: &MissingLeaf| leaf.since.unwrap_or(now);
    let mut missing = sql::oldest_missing(tx.db)?;
    missing.retain(|leaf| !is_in_grace(tx, since(leaf), window));
    if let Some(
        oldest @ MissingLeaf {
            tenant,
            registry,
            seq,
            hash,
            ..
        },
    ) = missing.iter().min_by_key(|leaf| (since(leaf), leaf.seq))
    {
        let place = registry
            .clone()
            .unwrap_or_else(|| format!("the registry that seq {tenant} should begin"));
        let fault = Fault::new(
            LEAVES,
            MISSING.key("missing"),
            format!("seq {seq} has no leaf in {place}"),
        )
        .with_evidence(json!({ "seq": seq, "hash": spell_hash(hash), "registry": registry }));
        if tx
            .findings
            .lapse_of_many(among(fault, missing.len()), since(oldest), window)?
        {
            for leaf in missing
                .iter()
                .filter(|leaf| tx.clock.has_outlasted(since(leaf), window))
            {
                sql::mark_reported(tx.db, leaf.tenant, tx.clock.cutoff(window).max(since(leaf)))?;
            }
        }
    }
    if sql::is_any_reported_missing(tx.db)? {
        tx.findings.still_seen(MISSING)?;
    }
    tx.findings.end_unseen(MISSING)
}

#[cfg(test)]
mod tests {
    use onlooker_evidence::documents::statement::Standing;

    use super::super::testing::*;
    use super::*;
    use crate::poll::testing::TestStore;

    const HOUR: Duration = Duration::from_secs(3600);

    /// The store after the sample log's records, and those of its three leaves that are `served`.
    fn after_leaves(served: &[usize]) -> TestStore {
        let log = sample_log();
        let mut store = apply(&RULE, &config(), &log);
        let leaves = served
            .iter()
            .map(|&index| Leaf::parse(&log.registries[TENANT].entries[index][2..]).unwrap());
        for (index, leaf) in (0..).zip(leaves) {
            store.poll_after(0, |tx| {
                let mut registry = Registry::load(tx, "registry", Some(leaf.log_id))?;
                registry.step(tx, index, &leaf)?;
                registry.save(tx)
            });
        }
        store
    }

    #[test]
    fn a_leaf_that_is_passed_over_is_proof() {
        assert!(details(&after_leaves(&[0, 1, 2])).is_empty());
        let expected = "leaf 1 of registry points to seq 4, passing over the leaf owed for seq 3";
        assert_eq!(details(&after_leaves(&[0, 2])), [expected]);
    }

    #[test]
    fn a_missing_leaf_is_a_warning_after_a_minute_and_a_conflict_after_its_window() {
        let mut store = after_leaves(&[0, 1]);
        for (seconds, expected) in [
            (0, None),
            (61, Some(Standing::Warning)),
            (3540, Some(Standing::Conflict)),
        ] {
            store.poll_after(seconds, |tx| report_missing(tx, HOUR));
            assert_eq!(
                store.findings().pop().map(|finding| finding.standing),
                expected
            );
        }
    }
}
