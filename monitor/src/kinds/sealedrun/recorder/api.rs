//! The four requests that we make of a recorder, all of them GET.

use std::collections::HashMap;
use std::fmt;

use bytes::Bytes;
use onlooker_evidence::json::MAX_SAFE_INTEGER;
use onlooker_evidence::sealedrun::is_uuid;
use onlooker_host::client::FetchError;
use onlooker_tlog::Hash;
use serde::Deserialize;
use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::fetch::{Remote, Unreadable};
use crate::kinds::sealedrun::sql::MAX_RUNS;

const MAX_OBJECT_BYTES: usize = 1 << 20;
const MAX_PAGE_BYTES: usize = 8 << 20;
/// A recorder takes steps of up to 32 MiB.
pub const MAX_RECORD_BYTES: usize = 40 << 20;
const RUNS_PER_PAGE: usize = 1000;
/// Ever fewer records are asked for, if a page is larger than its limit in bytes.
const RECORD_PAGES: [(usize, usize); 3] = [
    (500, MAX_PAGE_BYTES),
    (25, MAX_PAGE_BYTES),
    (1, MAX_RECORD_BYTES),
];

/// What the recorder says of a run. Nothing signs it.
#[derive(Debug, Clone)]
pub struct Summary {
    pub first_seq: u64,
    pub record_count: u64,
    pub is_imported: bool,
    /// Changes when the run does.
    pub hint: String,
}

pub struct Page {
    pub body: Bytes,
    /// How many records were asked for.
    pub limit: usize,
}

pub fn wrong(what: &str, problem: impl fmt::Display) -> Unreadable {
    Unreadable::Wrong(format!("{what} {problem}"))
}

/// The texts of the items of a page that was asked to hold `limit` at most. They are only cut
/// apart here, so that one odd item does not make its neighbours unreadable.
pub fn items<'a>(what: &str, body: &'a [u8], limit: usize) -> Result<Vec<&'a [u8]>, Unreadable> {
    struct FirstItems(usize);

    impl<'a> Visitor<'a> for FirstItems {
        type Value = Vec<&'a [u8]>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<Self::Value, A::Error> {
            let mut items = Vec::new();
            while let Some(item) = array.next_element::<&RawValue>()? {
                if items.len() < self.0 {
                    items.push(item.get().as_bytes());
                }
            }
            Ok(items)
        }
    }

    let mut page = serde_json::Deserializer::from_slice(body);
    match page.deserialize_seq(FirstItems(limit + 1)) {
        Ok(items) if items.len() > limit => Err(wrong(what, "is longer than was asked for")),
        Ok(items) if page.end().is_ok() => Ok(items),
        _ => Err(wrong(what, "is not a JSON array")),
    }
}

impl Summary {
    fn read(text: &[u8]) -> Result<(String, Self), Unreadable> {
        #[derive(Deserialize)]
        struct Members<'a> {
            run_id: String,
            first_seq: u64,
            record_count: u64,
            #[serde(borrow)]
            last_hash: Option<&'a RawValue>,
            source: Option<String>,
        }

        let members = serde_json::from_slice::<Members<'_>>(text).ok();
        let Members {
            run_id,
            first_seq,
            record_count,
            last_hash,
            source,
        } = members
            .filter(|members| is_uuid(&members.run_id) && members.first_seq <= MAX_SAFE_INTEGER)
            .ok_or_else(|| {
                wrong(
                    "a run's summary",
                    "has no valid run_id, first_seq or record_count",
                )
            })?;
        let summary = Self {
            first_seq,
            record_count,
            is_imported: source.is_some_and(|source| source == "imported"),
            hint: format!(
                "{first_seq} {record_count} {}",
                Hash::of(last_hash.map_or("", RawValue::get))
            ),
        };
        Ok((run_id, summary))
    }
}

pub async fn identity(server: &Remote) -> Result<Bytes, Unreadable> {
    server.get("api/identity", MAX_OBJECT_BYTES).await
}

/// New runs shift the pages, so a run can be listed twice, or not at all. `on_page` is told how many are listed so far.
pub async fn runs(
    server: &Remote,
    on_page: impl Fn(usize),
) -> Result<HashMap<String, Summary>, Unreadable> {
    const WHAT: &str = "the list of runs";
    let mut runs = HashMap::new();
    let mut offset = 0;
    loop {
        let body = server
            .get(
                &format!("api/runs?limit={RUNS_PER_PAGE}&offset={offset}"),
                MAX_PAGE_BYTES,
            )
            .await?;
        let page = items(WHAT, &body, RUNS_PER_PAGE)?;
        let known = runs.len();
        for summary in &page {
            runs.extend([Summary::read(summary)?]);
        }
        offset += page.len();
        if page.len() == RUNS_PER_PAGE {
            on_page(offset);
        }
        if runs.len() > MAX_RUNS {
            return Err(wrong(
                WHAT,
                format_args!("is longer than the limit of {MAX_RUNS}"),
            ));
        } else if page.len() < RUNS_PER_PAGE && runs.len() == known {
            return Ok(runs);
        } else if offset > 2 * runs.len() + RUNS_PER_PAGE {
            return Err(wrong(WHAT, "repeats itself"));
        }
    }
}

/// `None` if the recorder says that there is no such run.
pub async fn summary(server: &Remote, run_id: &str) -> Result<Option<Summary>, Unreadable> {
    match server
        .get(&format!("api/runs/{run_id}"), MAX_OBJECT_BYTES)
        .await
    {
        Err(gone) if gone.is_not_found() => Ok(None),
        body => Ok(Some(Summary::read(&body?)?.1)),
    }
}

/// `offset` counts from the run's first record. `None` if the record there is past [`MAX_RECORD_BYTES`].
pub async fn records(
    server: &Remote,
    run_id: &str,
    offset: u64,
) -> Result<Option<Page>, Unreadable> {
    for (limit, max_bytes) in RECORD_PAGES {
        let path = format!("api/runs/{run_id}/records?limit={limit}&offset={offset}");
        match server.get(&path, max_bytes).await {
            Err(Unreadable::Fetch {
                error: FetchError::TooLarge(_),
                ..
            }) => {}
            body => return Ok(Some(Page { body: body?, limit })),
        }
    }
    Ok(None)
}
