//! Walking the feed, oldest head first.

use std::collections::HashSet;

use crate::threads::blocking;
use anyhow::Result;
use jiff::Timestamp;
use onlooker_evidence::behavry::{Rejection, parse_time};
use onlooker_evidence::json::{self, Json};
use onlooker_tlog::Hash;
use rayon::prelude::*;
use url::form_urlencoded::byte_serialize;

use super::history::CurrentKeys;
use super::judge::Judged;
use super::{Behavry, held};
use crate::fetch::Unreadable;
use crate::poll::Poll;

const HEADS_PER_PAGE: usize = 500;
/// A server may not heed the page size that we ask for.
const MAX_HEADS_PER_PAGE: usize = 10_000;
const MAX_PAGE_BYTES: usize = 16 << 20;
/// A century of hourly heads.
const MAX_HEADS: u64 = 1_000_000;
/// Heads in one walk that no known key signed, or that it has met before.
const MAX_USELESS: usize = 1000;

/// The feed gives the heads that start after this.
#[derive(Debug, Clone)]
pub(super) struct Cursor {
    /// As the server spelt it.
    pub text: String,
    pub time: Timestamp,
}

fn wrong(problem: impl std::fmt::Display) -> Unreadable {
    Unreadable::Wrong(format!("the feed {problem}"))
}

impl Cursor {
    /// Where the page that ends in `last` leads.
    fn after(&mut self, page: Json<'_>, last: Json<'_>) -> Result<(), Unreadable> {
        let text = page
            .get("next_since")
            .as_str()
            .filter(|text| !text.is_empty())
            .or(last.get("period_start").as_str());
        let text = text.filter(|text| text.len() <= 64).unwrap_or_default();
        let time = parse_time(&text).filter(|time| *time > self.time);
        *self = Self {
            time: time.ok_or_else(|| wrong("has a cursor that does not move forward"))?,
            text: text.into(),
        };
        Ok(())
    }

    fn path(&self) -> String {
        let since: String = byte_serialize(self.text.as_bytes()).collect();
        let since = if since.is_empty() {
            since
        } else {
            format!("since={since}&")
        };
        format!("api/v1/audit/anchors/heads?{since}limit={HEADS_PER_PAGE}")
    }
}

impl Behavry {
    /// Takes every head after `from`, and adds the digests of those that verify to `served`.
    pub(super) async fn walk(
        &self,
        poll: &Poll<'_>,
        keys: &mut CurrentKeys,
        from: Option<Cursor>,
        served: &mut HashSet<Hash>,
    ) -> Result<()> {
        let mut cursor = from.unwrap_or(Cursor {
            text: String::new(),
            time: Timestamp::MIN,
        });
        let (mut walked, mut met) = (0, HashSet::new());
        let mut has_asked_again = false;
        loop {
            let body = self.remote.get(&cursor.path(), MAX_PAGE_BYTES).await?;
            poll.log_answered();
            let page = json::view(&body)
                .ok()
                .filter(|page| page.get("heads").is_array());
            let page =
                page.ok_or_else(|| wrong("gives a page that is not a JSON object with `heads`"))?;
            let heads: Vec<_> = page
                .get("heads")
                .items()
                .take(MAX_HEADS_PER_PAGE + 1)
                .collect();
            let Some(last) = heads.last() else {
                return Ok(());
            };
            if heads.len() > MAX_HEADS_PER_PAGE {
                return Err(wrong(format_args!(
                    "gives a page of more than {MAX_HEADS_PER_PAGE} heads"
                ))
                .into());
            }

            let (known, mut judged) = self.judge_page(poll, keys, &heads)?;
            let lacks_key = |judged: &[Judged<'_>]| {
                judged
                    .iter()
                    .any(|head| head.rejection() == Some(Rejection::UnknownKey))
            };
            // The key may have been rotated since the poll began.
            if lacks_key(&judged) && !std::mem::replace(&mut has_asked_again, true) {
                *keys = self.history.keys(poll, &self.remote, &self.pinned).await?;
                judged = self.judge_page(poll, keys, &heads)?.1;
            }
            if let Some(outage) = keys.outage.take_if(|_| lacks_key(&judged)) {
                return Err(outage.into());
            }
            let count = poll.write(|tx| {
                judged.iter().try_for_each(|head| head.take(tx))?;
                held::count(tx)
            })?;
            let met_before = met.len();
            for digest in known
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
            } else if count.max(met.len() as u64) > MAX_HEADS {
                return Err(
                    wrong(format_args!("has more heads than the limit of {MAX_HEADS}")).into(),
                );
            }
            cursor.after(page, *last)?;
        }
    }

    /// The digests of the heads that were last served just so, and the judgements of the rest.
    fn judge_page<'a>(
        &self,
        poll: &Poll<'_>,
        keys: &CurrentKeys,
        heads: &[Json<'a>],
    ) -> Result<(Vec<Hash>, Vec<Judged<'a>>)> {
        let (mut known, mut other) = (Vec::new(), Vec::new());
        poll.write(|tx| {
            for head in heads {
                match held::served_before(tx, head.as_bytes())? {
                    Some(digest) => known.push(digest),
                    None => other.push(head.as_bytes()),
                }
            }
            Ok(())
        })?;
        Ok((
            known,
            blocking(|| {
                other
                    .par_iter()
                    .map(|text| self.judge(&keys.keys, text))
                    .collect()
            }),
        ))
    }
}
