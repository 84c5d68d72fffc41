//! Tracekit's rules. Each is a small state machine over records that are bound to a signed root. None does I/O or has a
//! clock of its own: state, time and findings all go through the [`Transaction`].
//!
//! A new rule is a file here and a line in [`RULES`]. Records that were read before it existed are read again.

mod backdating;
pub mod keys;
pub mod leaves;
pub mod leaves_by_hash;
pub mod log_chain;
pub mod lost_registries;
mod rule;
mod runs;
mod signer_reports;
#[cfg(test)]
mod testing;

use anyhow::Result;

pub use self::rule::{Config, Entry, record_fault};
use self::rule::{RecordRule, Rule};
use crate::poll::Transaction;

const RULES: &[Rule] = &[
    keys::RULE,
    runs::RULE,
    leaves::RULE,
    signer_reports::RULE,
    backdating::RULE,
    log_chain::RULE,
];

pub fn names() -> impl Iterator<Item = &'static str> {
    RULES.iter().flat_map(|rule| rule.names).copied()
}

/// Every rule, with its state, for the length of one transaction.
pub struct Rules<'a>(Vec<Box<dyn RecordRule + 'a>>);

impl<'a> Rules<'a> {
    pub fn load(tx: &Transaction<'_>, config: &'a Config) -> Result<Self> {
        RULES
            .iter()
            .map(|rule| (rule.load)(tx, config))
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn step(&mut self, tx: &Transaction<'_>, entry: &Entry<'_>) -> Result<()> {
        let applicable = self
            .0
            .iter_mut()
            .filter(|rule| entry.record.event_is_object || rule.takes_any_event());
        applicable
            .into_iter()
            .try_for_each(|rule| rule.step(tx, entry))
    }

    pub fn save(self, tx: &Transaction<'_>) -> Result<()> {
        self.0.iter().try_for_each(|rule| rule.save(tx))
    }
}
