//! A log as a database holds it.

use onlooker_tlog::Hash;

use crate::log::{Log, LogId};

pub type Digest = [u8; 32];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub id: LogId,
    /// Set on a log that came by `/register`. It never changes.
    pub sponsor: Option<LogId>,
    pub expires: Option<i64>,
    /// A [`Log`] as JSON. The columns above repeat the parts of it that queries need.
    pub record: String,
    /// The hash of the other columns: the value that a swap compares, and a checksum.
    pub digest: Digest,
}

/// The store holds something that the witness did not write. Nothing in it can be relied on.
#[derive(Debug, thiserror::Error)]
#[error("the store is damaged: {0}")]
pub struct Damaged(pub String);

impl Row {
    pub fn of(log: &Log) -> serde_json::Result<Self> {
        let record = serde_json::to_string(log)?;
        let row = Self {
            id: log.id(),
            sponsor: log.sponsor.map(|id| id.0),
            expires: log.expires,
            record,
            digest: [0; 32],
        };
        Ok(Self {
            digest: row.hash(),
            ..row
        })
    }

    pub fn open(&self) -> Result<Log, Damaged> {
        self.check()?;
        serde_json::from_str(&self.record).map_err(|error| self.damaged(error))
    }

    pub fn check(&self) -> Result<(), Damaged> {
        if self.hash() == self.digest {
            Ok(())
        } else {
            Err(self.damaged("it does not match its checksum"))
        }
    }

    fn hash(&self) -> Digest {
        let present = [self.sponsor.is_some(), self.expires.is_some()].map(u8::from);
        let sponsor = self.sponsor.unwrap_or_default();
        let expires = self.expires.unwrap_or_default().to_be_bytes();
        Hash::of_parts(&[
            &self.id,
            &present,
            &sponsor,
            &expires,
            self.record.as_bytes(),
        ])
        .0
    }

    fn damaged(&self, why: impl std::fmt::Display) -> Damaged {
        Damaged(format!("the row of log {}: {why}", hex::encode(self.id)))
    }
}
