//! The four requests that we make of a recorder, all of them GET.

use std::collections::HashMap;

use bytes::Bytes;
use onlooker_evidence::json::{self, Json};
use onlooker_evidence::sealedrun::is_uuid;
use onlooker_host::client::FetchError;
use onlooker_tlog::Hash;

use super::held::MAX_RUNS;
use crate::fetch::{Remote, Unreadable};

const MAX_OBJECT_BYTES: usize = 1 << 20;
const MAX_PAGE_BYTES: usize = 8 << 20;
const RUNS_PER_PAGE: usize = 1000;
/// Ever fewer, if a page is too large.
const RECORDS_PER_PAGE: [usize; 3] = [500, 25, 1];

pub(super) struct Api(pub Remote);

/// What the recorder says of a run. Nothing signs it.
#[derive(Debug, Clone)]
pub(super) struct Summary {
    pub first_seq: u64,
    pub record_count: u64,
    pub is_imported: bool,
    /// Changes when the run does.
    pub hint: String,
}

pub(super) struct Page {
    pub body: Bytes,
    /// How many records were asked for.
    pub limit: usize,
}

pub(super) fn wrong(what: &str, problem: impl std::fmt::Display) -> Unreadable {
    Unreadable::Wrong(format!("{what} {problem}"))
}

/// The items of a page that was asked to hold `limit` at most.
pub(super) fn items<'a>(
    what: &str,
    body: &'a [u8],
    limit: usize,
) -> Result<Vec<Json<'a>>, Unreadable> {
    let page = json::view(body).ok().filter(|page| page.is_array());
    let items: Vec<_> = page
        .ok_or_else(|| wrong(what, "is not a JSON array"))?
        .items()
        .take(limit + 1)
        .collect();
    if items.len() > limit {
        Err(wrong(what, "is longer than was asked for"))
    } else {
        Ok(items)
    }
}

impl Summary {
    fn read(summary: Json<'_>) -> Result<(String, Self), Unreadable> {
        let [run_id, first_seq, record_count, last_hash, source] =
            summary.pick(["run_id", "first_seq", "record_count", "last_hash", "source"]);
        let run_id = run_id.as_str().filter(|id| is_uuid(id));
        let (Some(run_id), Some(first_seq), Some(record_count)) =
            (run_id, first_seq.as_u64(), record_count.as_u64())
        else {
            return Err(wrong(
                "a run's summary",
                "has no valid run_id, first_seq or record_count",
            ));
        };
        let hint = format!(
            "{first_seq} {record_count} {}",
            Hash::of(last_hash.as_bytes())
        );
        Ok((
            run_id.into(),
            Self {
                first_seq,
                record_count,
                is_imported: source.is("imported"),
                hint,
            },
        ))
    }
}

impl Api {
    pub async fn identity(&self) -> Result<Bytes, Unreadable> {
        self.0.get("api/identity", MAX_OBJECT_BYTES).await
    }

    /// New runs shift the pages, so a run can be listed twice, or not at all. `read` is told how many are listed so far.
    pub async fn runs(&self, read: impl Fn(usize)) -> Result<HashMap<String, Summary>, Unreadable> {
        const WHAT: &str = "the list of runs";
        let (mut runs, mut offset) = (HashMap::new(), 0);
        loop {
            let body = self
                .0
                .get(
                    &format!("api/runs?limit={RUNS_PER_PAGE}&offset={offset}"),
                    MAX_PAGE_BYTES,
                )
                .await?;
            let (page, known) = (items(WHAT, &body, RUNS_PER_PAGE)?, runs.len());
            for summary in &page {
                runs.extend([Summary::read(*summary)?]);
            }
            offset += page.len();
            if page.len() == RUNS_PER_PAGE {
                read(offset);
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
    pub async fn summary(&self, run_id: &str) -> Result<Option<Summary>, Unreadable> {
        match self
            .0
            .get(&format!("api/runs/{run_id}"), MAX_OBJECT_BYTES)
            .await
        {
            Err(gone) if gone.is_not_found() => Ok(None),
            body => Ok(Some(
                Summary::read(json::view(&body?).unwrap_or_default())?.1,
            )),
        }
    }

    /// `offset` counts from the run's first record.
    pub async fn records(&self, run_id: &str, offset: u64) -> Result<Page, Unreadable> {
        for limit in RECORDS_PER_PAGE {
            let path = format!("api/runs/{run_id}/records?limit={limit}&offset={offset}");
            match self.0.get(&path, MAX_PAGE_BYTES).await {
                Err(Unreadable::Fetch {
                    error: FetchError::TooLarge(_),
                    ..
                }) => {}
                body => return Ok(Page { body: body?, limit }),
            }
        }
        Err(wrong("a record", "is larger than the limit of 8 MiB"))
    }
}
