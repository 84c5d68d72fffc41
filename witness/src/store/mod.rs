//! What the witness needs from a database.
//!
//! A store holds rows and knows nothing of checkpoints. The safety argument is [`Store::swap`] alone: a log's row is
//! replaced only if it is still the row that the decision was made on, and only durably.

pub mod postgres;
mod row;
pub mod sqlite;
mod untrusted;

use anyhow::Result;
use async_trait::async_trait;

pub use self::row::{Damaged, Digest, Row};
pub use self::untrusted::Untrusted;
pub use crate::log::LogId;

/// How many rows [`Store::logs`] and [`Store::incidents`] return at most.
pub const PAGE: usize = 1000;

/// The witness's memory. Every read sees every write that has returned, whichever process made it, and every write is
/// durable when it returns. An error means "unknown, try later": the witness answers 503.
#[async_trait]
pub trait Store: Send + Sync {
    async fn get(&self, id: LogId) -> Result<Option<Row>>;

    /// Writes `row`'s `expires`, `record` and `digest` if the stored digest is still `was`, and says whether it did.
    /// Concurrent calls should share one commit. Two of them may name the same log.
    async fn swap(&self, was: Digest, row: Row) -> Result<bool>;

    /// [`Self::swap`] for a task that awaits nothing else, and so can lend its thread to the commit.
    async fn swap_alone(&self, was: Digest, row: Row) -> Result<bool> {
        self.swap(was, row).await
    }

    /// Adds the rows whose id is new, in one transaction, and returns the stored rows of the others.
    async fn insert(&self, rows: Vec<Row>) -> Result<Vec<Row>>;

    /// The next page of logs in the order of their ids.
    async fn logs(&self, which: Logs, after: Option<LogId>) -> Result<Vec<Row>>;

    async fn count(&self, which: Logs) -> Result<u64>;

    /// Deletes the rows that have a `sponsor` and whose `expires` is before `now`, and counts them.
    async fn drop_expired(&self, now: i64) -> Result<u64>;

    async fn facts(&self, kind: Fact) -> Result<Vec<String>>;

    /// Adds to a set. It commits even if nothing is new, so it also shows that the store can be written.
    async fn add_facts(&self, kind: Fact, values: Vec<String>) -> Result<()>;

    /// Keeps `incident` unless its id is known or its log already has `most`, and says whether it did.
    /// Turning one down costs no write.
    async fn keep(&self, incident: IncidentRow, most: u64) -> Result<bool>;

    /// The next page of incidents in the order of their ids.
    async fn incidents(&self, which: Incidents, after: Option<Digest>) -> Result<Vec<IncidentRow>>;

    async fn count_incidents(&self) -> Result<u64>;

    /// Sets `bit` in an incident's `delivered`.
    async fn mark_delivered(&self, id: Digest, bit: u8) -> Result<()>;

    /// Records that the store has gone back, so that no process signs on it again. [`Self::lost`] resolves even if
    /// that cannot be written, or the caller stops waiting.
    async fn mark_gone_back(&self, proof: String);

    /// Resolves when the store has turned out to be damaged or to have gone back. The witness then stops.
    async fn lost(&self) -> anyhow::Error;
}

/// What the caller may do with a store and the state directory that goes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It holds the directory's lock, and may make the store if the directory has never had one.
    Create,
    /// It holds the directory's lock.
    Own,
    /// It is a command, and a witness may be running there.
    Visit,
}

/// A migration would put that witness out of service until someone noticed.
const OLDER_WITNESS_RUNS: &str =
    "a witness of an older release is running on the store: restart it with this release first";

#[derive(Clone, Copy, Debug)]
pub enum Logs {
    All,
    /// Those with any `sponsor`.
    Registered,
    SponsoredBy(LogId),
}

#[derive(Clone, Copy, Debug)]
pub enum Incidents {
    All,
    Of(LogId),
    /// Those whose `delivered` lacks this bit.
    Undelivered(u8),
}

/// The name of a set of strings that only grows.
#[derive(Clone, Copy, Debug)]
pub enum Fact {
    /// The keys that have signed on the strength of this store.
    WitnessKey,
    /// Digests of the log lists that have nothing left to add.
    AppliedList,
    /// Origins that a command has given a bastion, which running witnesses learn from here.
    GivenBastion,
    /// The PostgreSQL store that has taken over from this one, which is thereby sealed.
    MovedTo,
    /// The copy of this SQLite store that has taken over from it, which seals it too.
    MovedToFolder,
    /// What showed that this SQLite store has gone back. PostgreSQL has a column for that.
    GoneBack,
    /// When a key came from a store that need not hold all that it cosigned, in seconds since 1970.
    TakenOverAt,
}

impl Fact {
    pub fn name(self) -> &'static str {
        match self {
            Self::WitnessKey => "witness key",
            Self::GivenBastion => "given bastion",
            Self::AppliedList => "applied list",
            Self::MovedTo => "moved to",
            Self::MovedToFolder => "moved to folder",
            Self::GoneBack => "gone back",
            Self::TakenOverAt => "taken over at",
        }
    }
}

/// Something that the operator must be told of. The table is also the outbox of alerts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IncidentRow {
    pub id: Digest,
    pub log: LogId,
    /// JSON.
    pub record: String,
    /// One bit for each channel that has taken the alert.
    pub delivered: u8,
}
