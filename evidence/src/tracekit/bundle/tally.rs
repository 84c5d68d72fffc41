//! Counting by name, in bounded memory.

use std::collections::BTreeMap;
use std::fmt;

/// Far more than any honest bundle has of anything.
const MAX_NAMES: usize = 1000;

/// Past the limit it keeps the first names in code-point order. Their counts stay exact, and so does the total.
#[derive(Debug, Clone, Default)]
pub(super) struct Tally {
    counts: BTreeMap<String, u64>,
    total: u64,
    overflowed: bool,
}

impl Tally {
    pub(super) fn add(&mut self, name: &str) {
        self.add_many(name, 1);
    }

    pub(super) fn add_many(&mut self, name: &str, count: u64) {
        self.total += count;
        if let Some(counted) = self.counts.get_mut(name) {
            *counted += count;
        } else if count > 0 {
            self.counts.insert(name.into(), count);
        }
        if self.counts.len() > MAX_NAMES {
            self.counts.pop_last();
            self.overflowed = true;
        }
    }

    pub(super) fn total(&self) -> u64 {
        self.total
    }

    pub(super) fn is_empty(&self) -> bool {
        self.total == 0
    }

    pub(super) fn overflowed(&self) -> bool {
        self.overflowed
    }

    pub(super) fn count(&self, name: &str) -> u64 {
        self.counts.get(name).copied().unwrap_or_default()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.counts
            .iter()
            .map(|(name, count)| (name.as_str(), *count))
    }

    /// Each name and count as `item` writes them, or `none`.
    pub(super) fn list(&self, separator: &str, item: impl Fn(&str, u64) -> String) -> String {
        let items = self
            .iter()
            .map(|(name, count)| item(name, count))
            .chain(self.overflowed.then(|| "...".into()));
        if self.is_empty() {
            "none".into()
        } else {
            items.collect::<Vec<_>>().join(separator)
        }
    }

    pub(super) fn names(&self, separator: &str) -> String {
        self.list(separator, |name, _| name.into())
    }
}

/// Such as `late_activity 2, rollback 1`.
impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.list(", ", |name, count| format!("{name} {count}")))
    }
}
