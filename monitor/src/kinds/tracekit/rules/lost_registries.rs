//! `data availability` for registries. One finding stands for all that cannot be read. Once the operator acknowledges it,
//! they count as lost: only their own tenants' run-sets go without proof, until they are served again.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::findings::{AVAILABILITY, Fault, Topic};
use crate::kinds::tracekit::sql;
use crate::poll::Transaction;

const FAILING: Topic = Topic("failing registries");
/// The finding names this many.
const NAMED: usize = 20;

pub struct Failing {
    pub origin: String,
    /// The entry that it cannot be read past.
    pub position: u64,
    pub detail: String,
}

/// The registries that a conflict stands for, by id, and whether that has been acknowledged.
pub struct Standing(HashMap<String, bool>);

impl Standing {
    pub fn load(tx: &Transaction<'_>) -> Result<Self> {
        if !tx.findings.has_conflict(AVAILABILITY, FAILING)? {
            sql::acknowledge_lost(tx.db)?;
        }
        Ok(Self(sql::lost(tx.db)?.into_iter().collect()))
    }

    pub fn is_reported(&self, origin: &str) -> bool {
        self.0.contains_key(sql::registry_id(origin))
    }

    pub fn is_lost(&self, origin: &str) -> bool {
        self.0.get(sql::registry_id(origin)) == Some(&true)
    }
}

/// For a poll that tried every registry. `failing` leaves out those that are lost.
pub fn report(tx: &Transaction<'_>, failing: &[Failing], window: Duration) -> Result<()> {
    let mut clocks = Vec::new();
    for registry in failing {
        let key = FAILING.key(format!(
            "{}/{}",
            registry.position,
            sql::registry_id(&registry.origin)
        ));
        clocks.push((tx.findings.since(&key)?, registry));
    }
    clocks.sort_by_key(|&(since, registry)| (since, &registry.origin));
    if let Some(&(since, oldest)) = clocks.first() {
        let detail = match failing.len() {
            1 => oldest.detail.clone(),
            count => format!(
                "{count} registries cannot be read; for one, {}",
                oldest.detail
            ),
        };
        let named: Vec<_> = clocks
            .iter()
            .take(NAMED)
            .map(|(_, registry)| &registry.origin)
            .collect();
        let fault = Fault::new(AVAILABILITY, FAILING.only(), detail)
            .with_evidence(json!({ "registries": named }));
        if tx.findings.lapse_of_many(fault, since, window)? {
            for (_, registry) in clocks
                .iter()
                .filter(|&&(since, _)| tx.clock.has_outlasted(since, window))
            {
                sql::add_lost(tx.db, &registry.origin)?;
            }
        }
    }
    tx.findings.end_unseen(FAILING)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::poll::testing::TestStore;

    #[test]
    fn an_acknowledgement_loses_only_the_registries_that_were_overdue() {
        let window = Duration::from_secs(100);
        let failing = |ids: &[u8]| -> Vec<Failing> {
            let one = |id| Failing {
                origin: format!("log/registry/{id:032x}"),
                position: 0,
                detail: "gone".into(),
            };
            ids.iter().map(one).collect()
        };
        let mut store = TestStore::new(sql::MIGRATIONS);
        store.poll_after(0, |tx| report(tx, &failing(&[1, 2]), window));
        store.poll_after(101, |tx| report(tx, &failing(&[1, 2, 3]), window));
        let [conflict] = store.findings().try_into().unwrap();
        let lost = |tx: &Transaction<'_>| {
            let standing = Standing::load(tx)?;
            Ok(failing(&[1, 2, 3])
                .iter()
                .map(|registry| standing.is_lost(&registry.origin))
                .collect::<Vec<_>>())
        };
        assert_eq!(store.poll_after(1, lost), [false; 3]);

        store
            .writer
            .write(|tx| tx.findings.acknowledge(&conflict.id, "Erased"))
            .unwrap();
        assert_eq!(store.poll_after(1, lost), [true, true, false]);
        store.poll_after(1, |tx| report(tx, &failing(&[3]), window));
        let [history, warning] = store.findings().try_into().unwrap();
        assert!(history.is_history() && warning.acknowledgement.is_none());
    }
}
