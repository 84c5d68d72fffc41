//! What only a pass over every log can tell. It is made in the background, so that no request has to.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::sleep;

use crate::Witness;
use crate::log::{Source, is_public};
use crate::store::{Logs, Store};

const MAX_ORIGINS: usize = 1000;
const LOOK_EVERY: Duration = Duration::from_secs(10);
const REPEAT_EVERY: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Survey {
    /// The first origins of public logs, in order.
    pub public: BTreeSet<String>,
    pub public_count: usize,
    pub with_bastions: Vec<String>,
    latest_cosignature: u64,
    /// The logs that did not come by registration. When their number changes, the survey is out of date.
    unregistered: i64,
}

/// Part of a log's record. Reading the whole would decompress every key.
#[derive(Deserialize)]
struct Outline {
    origin: String,
    source: Source,
    bastions: Option<IgnoredAny>,
    head: Option<HeadOutline>,
}

#[derive(Deserialize)]
struct HeadOutline {
    time: u64,
}

impl Survey {
    async fn of(store: &dyn Store) -> Result<Self> {
        let mut survey = Self::default();
        let mut after = None;
        while let page = store.logs(Logs::All, after).await?
            && let Some(last) = page.last()
        {
            after = Some(last.id);
            for row in &page {
                survey.unregistered += i64::from(row.sponsor.is_none());
                survey.add(serde_json::from_str(&row.record)?);
            }
        }
        Ok(survey)
    }

    fn add(&mut self, log: Outline) {
        self.latest_cosignature = self
            .latest_cosignature
            .max(log.head.map_or(0, |head| head.time));
        if log.bastions.is_some() {
            self.with_bastions.push(log.origin.clone());
        }
        if is_public(&log.origin, log.source) {
            self.public_count += 1;
            self.public.insert(log.origin);
            if self.public.len() > MAX_ORIGINS {
                self.public.pop_last();
            }
        }
    }
}

impl Witness {
    /// `None` until the first has been made.
    pub(crate) fn survey(&self) -> Option<Arc<Survey>> {
        self.survey.borrow().clone()
    }

    pub(crate) async fn keep_surveying(&self) {
        loop {
            let survey = match Survey::of(&*self.store).await {
                Ok(survey) => Arc::new(survey),
                Err(error) => {
                    tracing::warn!("cannot list the logs: {error:#}");
                    sleep(LOOK_EVERY).await;
                    continue;
                }
            };
            if self.survey.send_replace(Some(survey.clone())).is_none() {
                self.check_latest_time(survey.latest_cosignature);
            }
            let made = Instant::now();
            // The gauges lag by up to a minute, so one that has not moved says nothing new.
            let unregistered = || self.metrics.logs.get() - self.metrics.registered_logs.get();
            let counted = unregistered();
            while made.elapsed() < REPEAT_EVERY
                && [counted, survey.unregistered].contains(&unregistered())
            {
                sleep(LOOK_EVERY).await;
            }
        }
    }
}
