//! Storing and alerting matches.

use anyhow::Result;
use onlooker_host::alert::Severity;
use onlooker_host::text::printable;
use onlooker_tlog::Hash;

use super::sql::{self, Match};
use crate::poll::Transaction;

/// In one poll. Any more matches share one alert.
const MAX_ALERTS: usize = 100;
const MATCH: &str = "match";

/// For the length of one poll.
pub struct MatchRecorder {
    alerts_left: usize,
}

impl Default for MatchRecorder {
    fn default() -> Self {
        Self {
            alerts_left: MAX_ALERTS,
        }
    }
}

impl MatchRecorder {
    pub fn record(
        &mut self,
        tx: &Transaction<'_>,
        index: u64,
        watch: Option<String>,
        description: String,
    ) -> Result<()> {
        let found = Match {
            index,
            watch,
            description,
            found_at: tx.now,
        };
        let has_own_alert = self.alerts_left > 0;
        if !(sql::add_match(tx.db, &found, has_own_alert)? && has_own_alert) {
            return Ok(());
        }
        self.alerts_left -= 1;
        let description = printable(&found.description);
        let (kind, summary) = match &found.watch {
            Some(watch) => (
                MATCH,
                format!("entry {index} matches {watch}: {description}"),
            ),
            None => ("unparsable entry", format!("entry {index} {description}")),
        };
        let id = format!(
            "match-{index}-{:.16}",
            Hash::of(found.watch.unwrap_or_default()).to_hex()
        );
        tx.findings.alert(id, Severity::Warning, kind, summary)
    }
}

/// Sends one alert for all the matches that had none of their own.
pub fn alert_the_rest(tx: &Transaction<'_>) -> Result<()> {
    let Some((count, first, last)) = sql::take_unalerted(tx.db)? else {
        return Ok(());
    };
    let summary = format!(
        "{count} more matches, from entry {first} to {last}; `onlooker monitor matches` lists them"
    );
    let id = format!("matches-{first}-{last}-{}", sql::count_matches(tx.db)?);
    tx.findings.alert(id, Severity::Warning, MATCH, summary)
}
