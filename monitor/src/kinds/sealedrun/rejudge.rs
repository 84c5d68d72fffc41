//! Judging the anchors of the stored records again, after the witnesses or their window changed.
//! It reads the store, because the bundles that the records came in may be gone.

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::rules::history::History;
use super::sql::{self, StoredRecord, StoredRun};
use crate::poll::{Poll, Transaction};
use crate::threads::blocking;

/// The fact that holds the last record that was judged again, while any are left.
const JUDGED_TO: &str = "anchors judged to";
const RECORDS_AT_ONCE: usize = 64;

pub fn begin(tx: &Transaction<'_>) -> Result<()> {
    sql::forget_anchors(tx.db)?;
    tx.db.set_fact(JUDGED_TO, &(0, 0))
}

/// Goes on from where it was interrupted, if it has begun.
pub async fn finish(poll: &Poll<'_>, history: &History) -> Result<()> {
    let Some(mut place) = poll.write(|tx| tx.db.fact(JUDGED_TO))? else {
        return Ok(());
    };
    let delegations = poll.write(|tx| sql::delegations(tx.db))?;
    while history.anchors.is_some() {
        let records = poll.write(|tx| StoredRecord::after(tx.db, place, RECORDS_AT_ONCE))?;
        let Some(last) = records.last() else { break };
        place = last.place;
        let prepare = |record: &StoredRecord| Ok(history.prepare(record.verify(&delegations)?));
        let prepared: Vec<_> = blocking(|| records.par_iter().map(prepare).collect::<Result<_>>())?;
        poll.write(|tx| {
            for prepared in &prepared {
                let run = StoredRun::find(tx.db, &prepared.record.run_id)?;
                history.judge_anchoring(tx, &run.context("the store lost a run")?, prepared)?;
            }
            tx.db.set_fact(JUDGED_TO, &place)
        })?;
        poll.advanced();
        tokio::task::yield_now().await;
    }
    poll.write(|tx| tx.db.forget_fact(JUDGED_TO))
}
