//! Holding entries against the watches.

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::Result;
use onlooker_evidence::watch::{self, Known, Unparsable, Watchlist};
use onlooker_tlog::Hash;

use super::recorder::MatchRecorder;
use crate::poll::Transaction;
use crate::tree::{Entry, Format, Framing, Reader};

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
    recorder: MatchRecorder,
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
            recorder: MatchRecorder::default(),
        }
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
                        self.recorder
                            .record(tx, index, Some(found.watch), found.description)?;
                    }
                }
                Err(why) => self.recorder.record(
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

#[cfg(test)]
mod tests {
    use super::super::sql;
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
