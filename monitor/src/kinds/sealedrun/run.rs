//! Reading one run from a recorder, from the last record that we hold or from its start.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use onlooker_evidence::sealedrun::{Delegation, Delegations, Record, SignedRecord, Tip, Violation};

use super::api::{self, Api, Page, Summary};
use super::held::HeldRun;
use super::history::{self, History, Offered, Taken};
use super::{SealedRun, identity};
use crate::fetch::Unreadable;
use crate::poll::Poll;

/// Lets a poll end even if a recorder signs records as fast as we read them.
const MAX_NEW_RECORDS: u64 = 1_000_000;

pub(super) struct RunReader<'a> {
    pub source: &'a SealedRun,
    pub poll: &'a Poll<'a>,
    pub api: &'a Api,
    pub delegations: &'a Arc<Delegations>,
    pub run_id: &'a str,
    pub summary: &'a Summary,
}

/// A page of records, verified.
#[derive(Default)]
struct Verified {
    offered: Vec<Offered>,
    /// What is wrong with the record after those.
    violation: Option<Violation>,
    /// The principal that the first record names, if we have no delegation for it.
    undelegated: Option<String>,
    is_full: bool,
}

enum Served {
    /// A signed chain of these seqs, which agrees with what we hold.
    Chain(Range<u64>),
    /// The same, and then a record of a later format.
    Prefix(Range<u64>),
    /// A finding says what is wrong.
    Faulty,
    Unchecked,
}

impl Served {
    fn is_checked(&self) -> bool {
        !matches!(self, Self::Prefix(_) | Self::Unchecked)
    }
}

impl RunReader<'_> {
    /// Gives whether the run could be checked.
    pub async fn read(&self, held: Option<HeldRun>, whole: bool) -> Result<bool> {
        let Some(held) = held else {
            return Ok(self
                .follow(0, self.page(0, None).await?, 0)
                .await?
                .is_checked());
        };
        let mut tail = Verified::default();
        if !whole {
            let sql = "SELECT delegation FROM records WHERE run = ? AND seq = ?";
            let hash = self.poll.write(|tx| {
                tx.db
                    .row(sql, (held.id, held.last_seq), |row| row.get::<_, String>(0))
            })?;
            let offset = held.last_seq.saturating_sub(self.summary.first_seq);
            tail = self
                .page(
                    offset,
                    hash.and_then(|hash| self.delegations.get(&hash).cloned()),
                )
                .await?;
            // Its hash commits to every record before it.
            if tail
                .offered
                .first()
                .is_some_and(|first| first.record.hash() == held.last_hash)
            {
                let is_whole = self.summary.first_seq <= held.first_seq;
                self.poll
                    .write(|tx| history::note_served(tx, self.run_id, is_whole))?;
                return Ok(self.follow(offset, tail, held.last_seq).await?.is_checked());
            }
        }

        // Reading from the start finds the first record that differs. A loss is reported only if seen twice.
        let (mut missing, mut served) = (None, Served::Unchecked);
        for _ in 0..=u8::from(whole) {
            served = self
                .follow(0, self.page(0, None).await?, held.last_seq)
                .await?;
            missing = match &served {
                Served::Chain(served) | Served::Prefix(served)
                    if !served.contains(&held.first_seq) =>
                {
                    Some(held.first_seq)
                }
                Served::Chain(served) | Served::Prefix(served) => {
                    (served.end <= held.last_seq).then_some(served.end)
                }
                Served::Unchecked => Some(held.first_seq),
                Served::Faulty => None,
            };
            if missing.is_none() {
                break;
            }
        }
        self.poll.write(|tx| {
            history::note_served(
                tx,
                self.run_id,
                missing.is_none() && !matches!(served, Served::Faulty),
            )?;
            if let Some(seq) = missing {
                let hash = held.hash_at(tx, seq)?.unwrap_or_default();
                history::report_truncated(
                    tx,
                    self.run_id,
                    seq,
                    &hash,
                    "the recorder no longer serves",
                )?;
            }
            // A fork that was shown once stays a fork.
            if let Some(Offered { record, .. }) = tail
                .offered
                .first()
                .filter(|first| first.record.seq == held.last_seq)
            {
                let mut tip = Tip::before(self.run_id, record.seq, &record.prev_hash);
                self.source.history.take(tx, &mut tip, &tail.offered[..1])?;
            }
            Ok(served.is_checked() || missing.is_some())
        })
    }

    /// Takes `page`, which was served at `offset`, and those after it. `held_seq` is the last that we hold.
    async fn follow(&self, mut offset: u64, mut page: Verified, held_seq: u64) -> Result<Served> {
        if let Some(principal) = page.undelegated {
            // A recorder also stores the bundles of others.
            if principal == self.source.principal || self.summary.is_imported {
                return Ok(Served::Unchecked);
            }
            let what = format!("run {}", self.run_id);
            return self
                .poll
                .write(|tx| identity::report_principal(tx, &what, &principal))
                .map(|()| Served::Faulty);
        }
        let first = page.offered.first().map(|first| &first.record);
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
                .write(|tx| self.source.history.take(tx, &mut tip, &page.offered))?
            {
                Taken::All if page.offered.is_empty() => {}
                Taken::All => self.poll.advanced(),
                Taken::Faulty => return Ok(Served::Faulty),
                Taken::Detached => return Ok(Served::Unchecked),
            }
            match page
                .violation
                .map(|violation| violation.in_run(self.run_id).at(tip.next_seq))
            {
                Some(violation) if violation.check.is_fault() => {
                    return self
                        .poll
                        .write(|tx| history::report(tx, violation))
                        .map(|()| Served::Faulty);
                }
                Some(_) => return Ok(Served::Prefix(first_seq..tip.next_seq)),
                None => {}
            }
            offset += page.offered.len() as u64;
            let is_all =
                !page.is_full && offset >= self.summary.record_count && tip.next_seq > held_seq;
            if is_all || page.offered.is_empty() {
                return Ok(Served::Chain(first_seq..tip.next_seq));
            }
            if tip.next_seq.saturating_sub(held_seq.max(first_seq)) >= MAX_NEW_RECORDS {
                let problem = format_args!(
                    "has more than {MAX_NEW_RECORDS} new records, so the next poll goes on"
                );
                return Err(api::wrong("a run", problem).into());
            }
            page = self.page(offset, delegation.clone()).await?;
        }
    }

    /// With no `delegation`, the page's first record chooses it.
    async fn page(&self, offset: u64, delegation: Option<Arc<Delegation>>) -> Result<Verified> {
        let page = self.api.records(self.run_id, offset).await?;
        let (history, delegations) = (self.source.history.clone(), self.delegations.clone());
        Ok(
            tokio::task::spawn_blocking(move || verify(&page, delegation, &delegations, &history))
                .await??,
        )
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
        (None, Some(first)) => match Record::parse(first.as_bytes()) {
            Ok(first) => match delegations.for_run(&first) {
                Some(delegation) => delegation.clone(),
                None => {
                    return Ok(Verified {
                        undelegated: Some(first.principal_id),
                        ..Verified::default()
                    });
                }
            },
            Err(violation) => {
                return Ok(Verified {
                    violation: Some(violation),
                    ..Verified::default()
                });
            }
        },
    };
    let (records, violation) = SignedRecord::verify_all(
        &texts.iter().map(|text| text.as_bytes()).collect::<Vec<_>>(),
        &delegation,
    );
    Ok(Verified {
        offered: history.prepare(records),
        violation,
        undelegated: None,
        is_full: texts.len() == page.limit,
    })
}
