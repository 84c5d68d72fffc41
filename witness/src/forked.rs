//! Which logs the witness has proved to fork, for a node's overview. It is listed in the background, so that no request
//! has to read the evidence.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use onlooker_host::alert::Severity;
use tokio::time::sleep;

use crate::Witness;
use crate::incident::alert_of;
use crate::store::{Incidents, Store};

const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Default, Clone)]
pub struct ForkedLogs {
    /// The origins of those that the operator or a list vouches for.
    pub known: BTreeSet<String>,
    /// How many others there are.
    pub strangers: usize,
}

impl ForkedLogs {
    async fn of(store: &dyn Store) -> Result<Self> {
        let mut known = BTreeSet::new();
        let mut strangers = BTreeSet::new();
        let mut after = None;
        while let page = store.incidents(Incidents::All, after).await?
            && let Some(last) = page.last()
        {
            after = Some(last.id);
            for row in &page {
                let alert = alert_of(row)?;
                match (&*alert.kind, alert.severity) {
                    ("fork", Severity::Critical) => known.insert(alert.origin),
                    ("fork", _) => strangers.insert(row.log),
                    _ => false,
                };
            }
        }
        Ok(Self {
            known,
            strangers: strangers.len(),
        })
    }
}

impl Witness {
    /// A fork that another replica has proved shows within about a minute.
    pub fn forked_logs(&self) -> ForkedLogs {
        self.forked.lock().clone()
    }

    pub(crate) async fn keep_listing_forks(&self) {
        let mut listed = 0;
        loop {
            let started = Instant::now();
            let incidents = self.metrics.incidents.get();
            // An outage of the store is logged elsewhere.
            if incidents != listed
                && let Ok(forked) = ForkedLogs::of(&*self.store).await
            {
                *self.forked.lock() = forked;
                listed = incidents;
            }
            // Strangers can add incidents at will, and must not keep the store busy with this.
            sleep(LOOK_EVERY + started.elapsed() * 20).await;
        }
    }
}
