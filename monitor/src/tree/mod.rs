//! Following one tiled Merkle tree: checkpoint, consistency with the last one, entries, and their binding to the root.
//!
//! Bytes prove nothing until they are bound to a signed root. What cannot be bound is [`Unreadable`], never a fault.

mod bundle;
mod compare;
mod decode;
mod entries;
mod feed;
mod gossip;
mod handed_in;
mod head;
mod notes;
pub mod pending;
pub mod reread;
mod sql;
pub mod stored;
pub mod third_parties;
pub mod witnessing;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use onlooker_tlog::{Policy, SignedCheckpoint, VerifierKey};

pub use self::decode::{Entry, Format, Framing, HashesOnly};
pub use self::entries::{ProvedEntries, Reader};
pub use self::gossip::{Contact, Contacts, Role};
pub use self::handed_in::Entries;
pub use self::head::{Start, View};
use crate::fetch::{Remote, Unreadable};
use crate::findings::{AVAILABILITY, Fault, Key, Topic};
use crate::poll::{Poll, Transaction};

/// The topic of every lapse about a tree that does not get past an entry.
pub const STUCK: Topic = Topic("stuck");

/// Opens a note that the log serves, by the rules of its kind.
pub type OpenNote = fn(&[u8], &Tree) -> Result<SignedCheckpoint>;

#[derive(Clone)]
pub struct Tree {
    pub origin: String,
    pub keys: Vec<VerifierKey>,
    pub policy: Arc<Policy>,
    /// The policy's witnesses, and those that are only asked or fed.
    pub witnesses: Arc<[VerifierKey]>,
    pub remote: Remote,
    /// Its folder among what the monitor publishes, or `None` if it is not published.
    pub path: Option<String>,
    pub open_served: OpenNote,
    /// Whether only its checkpoints are followed, so that its cursor stays where it is.
    pub skips_entries: bool,
    pub availability_window: Duration,
}

/// Why a poll did not get to the end of a tree.
pub enum Stop {
    Unreadable(Unreadable),
    /// The log serves another history than the one that we follow. That has been reported.
    Forked,
    /// Something that the operator must put right.
    Reported(String),
    /// Our own store failed.
    Failed(anyhow::Error),
}

impl From<Unreadable> for Stop {
    fn from(problem: Unreadable) -> Self {
        Self::Unreadable(problem)
    }
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl Stop {
    /// For the operator. A failure of our own store is passed on.
    pub fn describe(self) -> Result<String> {
        match self {
            Self::Unreadable(problem) => Ok(problem.to_string()),
            Self::Forked => Ok("it serves another history than the one that we follow".into()),
            Self::Reported(problem) => Ok(problem),
            Self::Failed(error) => Err(error),
        }
    }
}

impl Tree {
    /// The log's own tree, as opposed to a registry or another log that it anchors in.
    pub fn is_main(&self) -> bool {
        self.path.as_deref() == Some("")
    }

    /// The key of the lapse for being stuck at `position`. Its clock runs on when the cause changes.
    pub fn stuck_key(&self, position: u64) -> Key {
        STUCK.key(format!("{position}/{}", self.origin))
    }

    /// Leaves the poll unfinished for `stop`. If `withheld`, unreadable data also runs the availability window.
    pub fn give_up(&self, poll: &Poll<'_>, stop: Stop, withheld: bool) -> Result<()> {
        if withheld && let Stop::Unreadable(problem) = &stop {
            poll.write(|tx| {
                let (position, detail) = self.stuck_at(tx, problem)?;
                tx.findings.lapse(
                    Fault::new(AVAILABILITY, self.stuck_key(position), detail),
                    self.availability_window,
                )
            })?;
        }
        poll.unfinished(format!("{}: {}", self.origin, stop.describe()?));
        Ok(())
    }

    /// The entry that `problem` keeps us from, and that in words that may be published.
    pub fn stuck_at(&self, tx: &Transaction<'_>, problem: &Unreadable) -> Result<(u64, String)> {
        // Judging entries again takes nothing from how far they were read, and so starts no window anew.
        let position = stored::StoredTree::find(tx, &self.origin)?
            .map_or(0, |stored| stored.read.max(stored.vouched_size));
        Ok((
            position,
            format!(
                "{} cannot be read past entry {position}: {}",
                self.origin,
                problem.public()
            ),
        ))
    }
}
