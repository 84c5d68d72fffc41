//! Telling the operator that the monitor cannot keep up, and that it can again.

use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::documents::report::utc;
use onlooker_host::alert::Severity;

use crate::poll::Transaction;
use crate::status::Polls;

/// A stall is this many unfinished polls in a row, or no finished one for this many intervals and at least `STALL_TIME`.
const STALL_POLLS: u32 = 3;
pub const STALL_TIME: Duration = Duration::from_secs(15 * 60);
const STALLED_SINCE: &str = "stalled since";

/// Tells of a stall once, and of its end.
pub fn report(tx: &Transaction<'_>, polls: &Polls, every: Duration) -> Result<()> {
    let checked_at = polls.checked_at.unwrap_or(polls.watched_since);
    let is_behind =
        tx.now.saturating_sub(checked_at) > STALL_TIME.max(every * STALL_POLLS).as_secs();
    let is_stalled = is_behind || polls.unfinished_in_a_row >= STALL_POLLS;
    let since: Option<u64> = tx.db.fact(STALLED_SINCE)?.flatten();
    let (severity, summary) = match (is_stalled, since) {
        // One cause gets one alert.
        (true, None) if tx.findings.explain_a_stall()? => return Ok(()),
        (true, None) => {
            let cause = polls
                .problems
                .first()
                .map_or("it is still catching up", String::as_str);
            (
                Severity::Warning,
                format!(
                    "the log has not been checked whole since {}: {cause}",
                    utc(checked_at)
                ),
            )
        }
        (false, Some(_)) => (Severity::Info, "the monitor has caught up again".into()),
        _ => return Ok(()),
    };
    tx.db
        .set_fact(STALLED_SINCE, &is_stalled.then_some(tx.now))?;
    let id = format!("progress-{}-{severity}", polls.finished + polls.unfinished);
    tx.findings.alert(id, severity, "monitor progress", summary)
}
