//! Holding entries against the watches, and storing and alerting what they find.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::Result;
use onlooker_evidence::watch::{self, Known, Unparsable, Watchlist};
use onlooker_host::alert::Severity;
use onlooker_host::text::printable;
use onlooker_tlog::Hash;

use super::sql::{self, Match};
use crate::poll::Transaction;
use crate::tree::{Entry, Format, Framing, Reader};

/// In one poll. Any more matches share one alert.
const MAX_ALERTS: usize = 100;
const MATCH: &str = "match";

/// How one kind of log puts its entries into bundles.
pub trait EntryFormat: Send + Sync + 'static {
    const FRAMING: Framing = Framing::LengthPrefixed;
    /// What comes before an entry in its leaf.
    const LEAF_PREFIX: &[u8] = &[];
}

pub struct Matcher<E> {
    /// With no watch, entries are proved and not parsed.
    watchlist: Option<Arc<dyn Watchlist>>,
    known: Arc<Known>,
    format: PhantomData<E>,
}

pub struct MatchReader<E> {
    matcher: Arc<Matcher<E>>,
    alerts_left: usize,
}

type Found = Result<Vec<watch::Match>, Unparsable>;

impl<E: EntryFormat> Format for Matcher<E> {
    type Item = Found;
    const FRAMING: Framing = E::FRAMING;

    fn decode(&self, entries: &[&[u8]]) -> (Vec<Entry<Found>>, Option<String>) {
        let examine = |entry: &&[u8]| {
            let found = match &self.watchlist {
                Some(watchlist) => watchlist.matches(entry, &self.known),
                None => Ok(Vec::new()),
            };
            Entry {
                leaf: Hash::of_parts(&[&[0], E::LEAF_PREFIX, entry]),
                kept_bytes: found
                    .iter()
                    .flatten()
                    .map(|found| found.description.len())
                    .sum(),
                item: found,
            }
        };
        (entries.iter().map(examine).collect(), None)
    }
}

impl<E: EntryFormat> MatchReader<E> {
    pub fn new(watchlist: Option<Arc<dyn Watchlist>>, known: Arc<Known>) -> Self {
        let matcher = Matcher {
            watchlist,
            known,
            format: PhantomData,
        };
        Self {
            matcher: matcher.into(),
            alerts_left: MAX_ALERTS,
        }
    }

    fn record(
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

impl<E: EntryFormat> Reader for MatchReader<E> {
    type Format = Matcher<E>;

    fn format(&self) -> Arc<Matcher<E>> {
        self.matcher.clone()
    }

    fn apply(&mut self, tx: &Transaction<'_>, first: u64, items: Vec<Found>) -> Result<usize> {
        let count = items.len();
        for (index, found) in (first..).zip(items) {
            match found {
                Ok(matches) => {
                    for found in matches {
                        self.record(tx, index, Some(found.watch), found.description)?;
                    }
                }
                Err(why) => self.record(
                    tx,
                    index,
                    None,
                    format!("cannot be parsed, so it could hide a match: {why}"),
                )?,
            }
        }
        Ok(count)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::poll::testing::TestStore;

    struct Plain;

    impl EntryFormat for Plain {}

    #[test]
    fn a_match_is_stored_once_and_a_flood_shares_an_alert() {
        let mut store = TestStore::new(sql::MIGRATIONS);
        let found = || {
            Ok(vec![watch::Match {
                watch: "a".into(),
                description: String::new(),
            }])
        };
        for expected in [Some((50, 100, 149)), None] {
            let mut reader = MatchReader::<Plain>::new(None, Arc::default());
            let unalerted = store.poll_after(60, |tx| {
                reader.apply(tx, 0, std::iter::repeat_with(found).take(150).collect())?;
                assert_eq!(sql::count_matches(tx.db)?, 150);
                sql::take_unalerted(tx.db)
            });
            assert_eq!(unalerted, expected);
        }
        assert!(store.findings().is_empty());
    }
}
