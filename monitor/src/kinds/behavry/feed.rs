//! Walking the feed, oldest head first.

use std::collections::HashSet;

use anyhow::Result;
use jiff::Timestamp;
use onlooker_evidence::behavry::{Keys, Receipts};
use onlooker_evidence::json::{self, Json};
use onlooker_evidence::time;
use onlooker_tlog::Hash;
use rayon::prelude::*;
use url::form_urlencoded::byte_serialize;

use super::key_history::{CurrentKeys, KeyHistory};
use super::rules::heads::Judged;
use super::sql::{self, HeadName};
use crate::fetch::{Remote, Unreadable};
use crate::poll::Poll;
use crate::threads::blocking;

const HEADS_PER_PAGE: usize = 500;
/// A server may not heed the page size that we ask for.
const MAX_HEADS_PER_PAGE: usize = 10_000;
const MAX_PAGE_BYTES: usize = 16 << 20;
/// A century of hourly heads.
const MAX_HEADS: u64 = 1_000_000;
/// Heads in one walk that no known key signed, or that it has met before.
const MAX_USELESS: usize = 1000;

pub struct Feed {
    pub server: Remote,
    pub key_history: KeyHistory,
    pub receipts: Receipts,
}

/// The feed gives the heads that start after this.
#[derive(Debug, Clone)]
pub struct Cursor {
    /// As the server spelt it.
    text: String,
    pub time: Timestamp,
}

fn wrong(problem: impl std::fmt::Display) -> Unreadable {
    Unreadable::Wrong(format!("the feed {problem}"))
}

impl Cursor {
    pub const START: Self = Self {
        text: String::new(),
        time: Timestamp::MIN,
    };

    pub fn parse(text: &str) -> Option<Self> {
        Some(Self {
            time: time::parse(text)?,
            text: text.into(),
        })
    }

    /// Where the page that ends in `last` leads.
    fn after(&self, page: Json<'_>, last: Json<'_>) -> Result<Self, Unreadable> {
        let next = page
            .get("next_since")
            .as_str()
            .filter(|text| !text.is_empty());
        next.or(last.get("period_start").as_str())
            .filter(|text| text.len() <= 64)
            .and_then(|text| Self::parse(&text))
            .filter(|next| next.time > self.time)
            .ok_or_else(|| wrong("has a cursor that does not move forward"))
    }

    fn path(&self) -> String {
        let mut since: String = byte_serialize(self.text.as_bytes()).collect();
        if !since.is_empty() {
            since = format!("since={since}&");
        }
        format!("api/v1/audit/anchors/heads?{since}limit={HEADS_PER_PAGE}")
    }
}

/// A page, and its heads.
fn parse_page(body: &[u8]) -> Result<(Json<'_>, Vec<Json<'_>>), Unreadable> {
    let page = json::view(body)
        .ok()
        .filter(|page| page.get("heads").is_array());
    let page = page.ok_or_else(|| wrong("gives a page that is not a JSON object with `heads`"))?;
    let heads: Vec<_> = page
        .get("heads")
        .items()
        .take(MAX_HEADS_PER_PAGE + 1)
        .collect();
    if heads.len() > MAX_HEADS_PER_PAGE {
        return Err(wrong(format_args!(
            "gives a page of more than {MAX_HEADS_PER_PAGE} heads"
        )));
    }
    Ok((page, heads))
}

impl Feed {
    /// Judges and stores every head after `from`. Gives the stored ones that two walks did not meet.
    pub async fn read(
        &self,
        poll: &Poll<'_>,
        keys: &mut CurrentKeys,
        from: &Cursor,
    ) -> Result<Vec<HeadName>> {
        let mut served = HashSet::new();
        let mut lost = Vec::new();
        for _ in 0..2 {
            self.walk(poll, keys, from.clone(), &mut served).await?;
            lost = poll.write(|tx| sql::expected_after(tx.db, from.time))?;
            lost.retain(|head| !served.contains(&head.digest));
            if lost.is_empty() {
                break;
            }
        }
        Ok(lost)
    }

    /// Adds the digests of the heads that verify to `served`.
    async fn walk(
        &self,
        poll: &Poll<'_>,
        keys: &mut CurrentKeys,
        mut cursor: Cursor,
        served: &mut HashSet<Hash>,
    ) -> Result<()> {
        let mut walked = 0;
        let mut met = HashSet::new();
        let mut has_asked_again = false;
        loop {
            let body = self.server.get(&cursor.path(), MAX_PAGE_BYTES).await?;
            poll.log_answered();
            let (page, heads) = parse_page(&body)?;
            let Some(last) = heads.last() else {
                return Ok(());
            };
            let (unchanged, others) = set_unchanged_apart(poll, &heads)?;
            let mut judged = self.judge(&others, &keys.keys);
            // The key may have been rotated since the poll began.
            if judged.iter().any(Judged::lacks_key)
                && !std::mem::replace(&mut has_asked_again, true)
            {
                *keys = self.key_history.read(poll, &self.server).await?;
                judged = self.judge(&others, &keys.keys);
            }
            if let Some(outage) = keys
                .outage
                .take_if(|_| judged.iter().any(Judged::lacks_key))
            {
                return Err(outage.into());
            }
            let stored = poll.write(|tx| {
                judged.iter().try_for_each(|head| head.store(tx))?;
                sql::count(tx.db)
            })?;

            let met_before = met.len();
            for digest in unchanged
                .into_iter()
                .chain(judged.iter().filter_map(Judged::digest))
            {
                met.insert(digest);
                served.insert(digest);
            }
            // A key can be declared compromised for months back, and its heads stay in the feed.
            met.extend(judged.iter().filter_map(Judged::signed_but_refused));
            if met.len() > met_before {
                poll.advanced();
            }
            walked += heads.len();
            if walked - met.len() > MAX_USELESS {
                return Err(wrong(format_args!(
                    "has more than {MAX_USELESS} heads that repeat or do not verify"
                ))
                .into());
            } else if stored.max(met.len() as u64) > MAX_HEADS {
                return Err(
                    wrong(format_args!("has more heads than the limit of {MAX_HEADS}")).into(),
                );
            }
            cursor = cursor.after(page, *last)?;
        }
    }

    fn judge<'a>(&self, heads: &[Json<'a>], keys: &Keys) -> Vec<Judged<'a>> {
        let judge = |head: &Json<'a>| Judged::new(head.as_bytes(), keys, &self.receipts);
        blocking(|| heads.par_iter().map(judge).collect())
    }
}

/// The digests of the heads that were last served just so, and the other heads.
fn set_unchanged_apart<'a>(
    poll: &Poll<'_>,
    heads: &[Json<'a>],
) -> Result<(Vec<Hash>, Vec<Json<'a>>)> {
    let mut unchanged = Vec::new();
    let mut others = Vec::new();
    poll.write(|tx| {
        for head in heads {
            match sql::served_before(tx.db, head.as_bytes())? {
                Some(digest) => unchanged.push(digest),
                None => others.push(*head),
            }
        }
        Ok((unchanged, others))
    })
}
