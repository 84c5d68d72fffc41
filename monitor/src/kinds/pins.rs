//! Noticing that what judgements rest on has changed, so that an old folder comes to the verdict of a fresh one.

use std::collections::BTreeSet;
use std::fmt::Display;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::store::Db;

/// Each is a name, such as `issuer`, and one of its values.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pins(BTreeSet<(String, String)>);

pub struct PinChange {
    /// `None` if the store does not say what it was judged by.
    before: Option<Pins>,
    now: Pins,
}

impl Pins {
    pub fn with(mut self, name: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        self.0.extend(
            values
                .into_iter()
                .map(|value| (name.into(), value.to_string())),
        );
        self
    }

    /// Stores these pins as the fact `fact`, and says how they differ from those that were there.
    /// The caller must judge again in the same transaction.
    pub fn put_in_force(self, db: Db<'_>, fact: &str) -> Result<Option<PinChange>> {
        let before = db.fact(fact)?;
        if before.as_ref() == Some(&self) {
            return Ok(None);
        }
        db.set_fact(fact, &self)?;
        Ok(Some(PinChange { before, now: self }))
    }
}

impl PinChange {
    /// Whether the operator changed a pin of this name, as opposed to a store that does not say what it had.
    pub fn replaces(&self, name: &str) -> bool {
        self.before.is_some() && self.touches(name)
    }

    /// Whether a pin of this name was taken away.
    pub fn removes(&self, name: &str) -> bool {
        self.before
            .as_ref()
            .is_none_or(|before| before.0.difference(&self.now.0).any(|(pin, _)| pin == name))
    }

    /// Whether a pin of this name was added, removed or changed.
    pub fn touches(&self, name: &str) -> bool {
        let is_touched = |before: &Pins| {
            before
                .0
                .symmetric_difference(&self.now.0)
                .any(|(pin, _)| pin == name)
        };
        self.before.as_ref().is_none_or(is_touched)
    }
}
