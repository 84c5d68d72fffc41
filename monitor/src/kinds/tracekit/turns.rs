//! Which registries a poll asks for. The record log says which are owed a leaf, and those are asked at once. The rest
//! should not have changed, and are asked in turn.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::sql;
use crate::findings::WatchTime;
use crate::poll::Transaction;
use crate::tree::{pending, stored};

/// Every registry is asked at least this often.
const ROUND: Duration = Duration::from_secs(3600);
/// Every poll asks at least this many in turn, which for most logs is all.
const MIN_PER_POLL: u64 = 500;
const STATE: &str = "turns";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Turn {
    /// The origin of the last that had its turn, and when.
    cursor: String,
    time: WatchTime,
}

impl Turn {
    /// The registries to ask now, the urgent ones first, and the turn to save once they all have been.
    pub fn next(
        tx: &Transaction<'_>,
        may_all_have_grown: bool,
    ) -> Result<(Vec<String>, Option<Self>)> {
        let count = stored::count_side_trees(tx)?;
        let time = tx.findings.watch_time();
        if count <= MIN_PER_POLL {
            // The first poll asks all as new ones, and so is a whole round.
            let cursor = String::new();
            let first = (count == 0).then_some(Self { cursor, time });
            return Ok((stored::side_origins(tx)?, first));
        }
        let last: Self = sql::rule_state(tx.db, STATE)?;
        let share = count
            .saturating_mul(time.abs_diff(last.time))
            .div_ceil(ROUND.as_secs() * 1000);
        let share = if may_all_have_grown {
            count
        } else {
            share.clamp(MIN_PER_POLL, count)
        };
        let in_turn = stored::side_origins_after(tx, &last.cursor, share.try_into()?)?;
        let cursor = in_turn.last().cloned().unwrap_or_default();

        let mut urgent: BTreeSet<String> =
            sql::registries_owed_a_leaf(tx.db)?.into_iter().collect();
        urgent.extend(sql::unsettled_registries(tx.db)?);
        urgent.extend(stored::unread_side_origins(tx)?);
        urgent.extend(pending::origins(tx.db)?);
        let others: Vec<_> = in_turn
            .into_iter()
            .filter(|origin| !urgent.contains(origin))
            .collect();
        Ok((
            urgent.into_iter().chain(others).collect(),
            Some(Self { cursor, time }),
        ))
    }

    pub fn save(&self, tx: &Transaction<'_>) -> Result<()> {
        sql::put_rule_state(tx.db, STATE, self)
    }
}
