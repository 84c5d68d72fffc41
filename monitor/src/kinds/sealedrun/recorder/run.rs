//! Reading one run from a recorder, from the last record that we hold or from its start.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use onlooker_evidence::sealedrun::{
    Check, Delegation, Delegations, Record, SignedRecord, Tip, Violation,
};

use super::api::{self, Page, Summary};
use crate::fetch::{Remote, Unreadable};
use crate::kinds::sealedrun::rules::history::{self, History, Prepared, Stored};
use crate::kinds::sealedrun::rules::{identity, retention};
use crate::kinds::sealedrun::sql::StoredRun;
use crate::poll::Poll;
use crate::threads::on_shared_cores;

/// Lets a poll end even if a recorder signs records as fast as we read them.
const MAX_NEW_RECORDS: u64 = 1_000_000;

pub struct RunReader<'a> {
    pub poll: &'a Poll<'a>,
    pub server: &'a Remote,
    pub principal: &'a str,
    pub history: &'a Arc<History>,
    pub delegations: &'a Arc<Delegations>,
    pub run_id: &'a str,
    pub summary: &'a Summary,
}

/// A page of records, verified.
#[derive(Default)]
struct Verified {
    records: Vec<Prepared>,
    /// What is wrong with the record after those.
    violation: Option<Violation>,
    /// The principal that the first record names, if we have no delegation for it.
    undelegated: Option<String>,
    is_full: bool,
}

/// What the recorder served of a run.
enum Served {
    /// A signed chain of these seqs, which agrees with what we hold.
    Chain(Range<u64>),
    /// The same, and then a record that we cannot check.
    Prefix(Range<u64>),
    /// A finding says what is wrong.
    Faulty,
    Unchecked,
}

impl Verified {
    fn first(&self) -> Option<&SignedRecord> {
        self.records.first().map(|first| &first.record)
    }

    fn stopped_by(violation: Violation) -> Self {
        Self {
            violation: Some(violation),
            ..Self::default()
        }
    }
}

impl Served {
    fn is_checked(&self) -> bool {
        !matches!(self, Self::Prefix(_) | Self::Unchecked)
    }

    /// The first seq of `run` that it lacks.
    fn first_missing(&self, run: &StoredRun) -> Option<u64> {
        match self {
            Self::Chain(served) | Self::Prefix(served) if served.contains(&run.first_seq) => {
                (served.end <= run.last_seq).then_some(served.end)
            }
            Self::Faulty => None,
            _ => Some(run.first_seq),
        }
    }
}

impl RunReader<'_> {
    /// Gives whether the run could be checked.
    pub async fn read(&self, stored: Option<StoredRun>, from_start: bool) -> Result<bool> {
        let Some(run) = stored else {
            return Ok(self.follow_from_start(0).await?.is_checked());
        };
        if from_start {
            return self.read_again(&run, None).await;
        }
        let delegation = self.poll.write(|tx| run.delegation_hash(tx.db))?;
        let delegation = delegation.and_then(|hash| self.delegations.get(&hash).cloned());
        let offset = run.last_seq.saturating_sub(self.summary.first_seq);
        let tail = self.page(offset, delegation).await?;
        // Its hash commits to every record before it.
        if tail
            .first()
            .is_none_or(|first| first.hash() != run.last_hash)
        {
            return self.read_again(&run, Some(tail)).await;
        }
        let is_whole = self.summary.first_seq <= run.first_seq;
        self.poll
            .write(|tx| retention::note_served(tx, self.run_id, is_whole))?;
        Ok(self.follow(offset, tail, run.last_seq).await?.is_checked())
    }

    /// Reads from the start, which finds the first record that differs. `tail` is a page that did not fit `run`.
    async fn read_again(&self, run: &StoredRun, tail: Option<Verified>) -> Result<bool> {
        let mut served = self.follow_from_start(run.last_seq).await?;
        // A loss is reported only if it is seen twice.
        if tail.is_none() && served.first_missing(run).is_some() {
            served = self.follow_from_start(run.last_seq).await?;
        }
        let missing = served.first_missing(run);
        self.poll.write(|tx| {
            let is_whole = missing.is_none() && !matches!(served, Served::Faulty);
            retention::note_served(tx, self.run_id, is_whole)?;
            if let Some(seq) = missing {
                let hash = run.hash_at(tx.db, seq)?.unwrap_or_default();
                retention::report_truncated(
                    tx,
                    self.run_id,
                    seq,
                    &hash,
                    "the recorder no longer serves",
                )?;
            }
            // A fork that was shown once stays a fork.
            if let Some(tail) = &tail
                && let Some(first) = tail.first().filter(|first| first.seq == run.last_seq)
            {
                let mut tip = Tip::before(self.run_id, first.seq, &first.prev_hash);
                self.history.append(tx, &mut tip, &tail.records[..1])?;
            }
            Ok(served.is_checked() || missing.is_some())
        })
    }

    async fn follow_from_start(&self, stored_seq: u64) -> Result<Served> {
        self.follow(0, self.page(0, None).await?, stored_seq).await
    }

    /// Stores `page`, which was served at `offset`, and those after it. `stored_seq` is the last that we hold.
    async fn follow(&self, mut offset: u64, mut page: Verified, stored_seq: u64) -> Result<Served> {
        if let Some(principal) = page.undelegated {
            // A recorder also stores the bundles of others.
            if principal == self.principal || self.summary.is_imported {
                return Ok(Served::Unchecked);
            }
            let what = format!("run {}", self.run_id);
            self.poll
                .write(|tx| identity::report_principal(tx, &what, &principal))?;
            return Ok(Served::Faulty);
        }
        let first = page.first();
        let first_seq = first.map_or(self.summary.first_seq, |first| first.seq);
        let mut tip = Tip::before(
            self.run_id,
            first_seq,
            first.map_or("", |first| &first.prev_hash),
        );
        let delegation = first.map(|first| first.delegation().clone());
        loop {
            match self
                .poll
                .write(|tx| self.history.append(tx, &mut tip, &page.records))?
            {
                Stored::All if page.records.is_empty() => {}
                Stored::All => self.poll.advanced(),
                Stored::Faulty => return Ok(Served::Faulty),
                Stored::Detached => return Ok(Served::Unchecked),
            }
            if let Some(violation) = page.violation {
                if !violation.check.is_fault() {
                    return Ok(Served::Prefix(first_seq..tip.next_seq));
                }
                let violation = violation.in_run(self.run_id).at(tip.next_seq);
                self.poll
                    .write(|tx| history::report_violation(tx, &violation))?;
                return Ok(Served::Faulty);
            }
            offset += page.records.len() as u64;
            let is_all =
                !page.is_full && offset >= self.summary.record_count && tip.next_seq > stored_seq;
            if is_all || page.records.is_empty() {
                return Ok(Served::Chain(first_seq..tip.next_seq));
            }
            if tip.next_seq.saturating_sub(stored_seq.max(first_seq)) >= MAX_NEW_RECORDS {
                let problem = format!(
                    "has more than {MAX_NEW_RECORDS} new records, so the next poll goes on"
                );
                return Err(api::wrong("a run", problem).into());
            }
            page = self.page(offset, delegation.clone()).await?;
        }
    }

    /// With no `delegation`, the page's first record chooses it.
    async fn page(&self, offset: u64, delegation: Option<Arc<Delegation>>) -> Result<Verified> {
        let Some(page) = api::records(self.server, self.run_id, offset).await? else {
            let problem = format!("it is larger than {} MiB", api::MAX_RECORD_BYTES >> 20);
            return Ok(Verified::stopped_by(Check::Limit.fails(problem)));
        };
        let history = self.history.clone();
        let delegations = self.delegations.clone();
        let verified =
            on_shared_cores(move || verify(&page, delegation, &delegations, &history)).await;
        Ok(verified.context("a page was not verified to its end")??)
    }
}

fn verify(
    page: &Page,
    delegation: Option<Arc<Delegation>>,
    delegations: &Delegations,
    history: &History,
) -> Result<Verified, Unreadable> {
    let texts = api::items("a page of records", &page.body, page.limit)?;
    let delegation = match (delegation, texts.first()) {
        (_, None) => return Ok(Verified::default()),
        (Some(delegation), _) => delegation,
        (None, Some(first)) => {
            let first = match Record::parse(first) {
                Ok(first) => first,
                Err(violation) => return Ok(Verified::stopped_by(violation)),
            };
            let Some(delegation) = delegations.for_run(&first) else {
                return Ok(Verified {
                    undelegated: Some(first.principal_id),
                    ..Verified::default()
                });
            };
            delegation.clone()
        }
    };
    let (records, violation) = SignedRecord::verify_all(&texts, &delegation);
    Ok(Verified {
        records: records
            .into_iter()
            .map(|record| history.prepare(record))
            .collect(),
        violation,
        undelegated: None,
        is_full: texts.len() == page.limit,
    })
}
