//! Following one tiled Merkle tree: checkpoint, consistency with the last one, entries, and their binding to the root.
//!
//! Bytes prove nothing until they are bound to a signed root. What cannot be bound is [`Unreadable`], never a fault.

mod bundle;
mod compare;
mod decode;
mod entries;
mod feed;
mod gossip;
mod head;
pub mod pending;
mod sql;
pub mod stored;
pub mod witnessing;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use onlooker_tlog::{NoteError, Policy, SignedCheckpoint, VerifierKey};

pub use decode::{Entry, Format, Framing, HashesOnly};
pub use entries::Reader;
pub use feed::Fed;
pub use gossip::{Contact, Contacts};
pub use head::Start;
pub use head::View;

use crate::fetch::{Remote, Unreadable};
use crate::findings::{AVAILABILITY, Fault, Key, Topic};
use crate::poll::Poll;
use crate::poll::Transaction;

/// The topic of every lapse about a tree that does not get past an entry.
pub const STUCK: Topic = Topic("stuck");

/// Opens a note that the log serves, given its origin, the log's keys and the pinned witnesses.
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
    pub availability_window: Duration,
}

/// Why a poll did not get to the end of a tree.
pub enum Stop {
    Unreadable(Unreadable),
    /// A rule has already said why.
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

impl Tree {
    /// Opens a note under the C2SP rules alone. One that came by way of a witness has only one of the log's lines.
    pub fn open(&self, note: &[u8]) -> Result<SignedCheckpoint, NoteError> {
        let open = |witnesses: &[VerifierKey]| {
            SignedCheckpoint::open(note, &self.origin, &self.keys, witnesses)
        };
        open(&self.witnesses).or_else(|_| {
            // A witness's bad line undoes neither the log's signature nor another witness's.
            let mut checkpoint = open(&[])?;
            self.witnesses
                .chunks(1)
                .flat_map(open)
                .for_each(|cosigned| checkpoint.merge(&cosigned));
            Ok(checkpoint)
        })
    }

    pub fn open_plain(note: &[u8], tree: &Self) -> Result<SignedCheckpoint> {
        Ok(SignedCheckpoint::open(
            note,
            &tree.origin,
            &tree.keys,
            tree.policy.witness_keys(),
        )?)
    }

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
        match stop {
            Stop::Failed(error) => return Err(error),
            Stop::Reported(problem) => poll.unfinished(format!("{}: {problem}", self.origin)),
            Stop::Unreadable(problem) => {
                poll.heed(&problem);
                poll.unfinished(format!("{}: {problem}", self.origin));
                if withheld {
                    poll.write(|tx| self.withheld(tx, &problem))?;
                }
            }
        }
        Ok(())
    }

    fn withheld(&self, tx: &Transaction<'_>, problem: &Unreadable) -> Result<()> {
        let position = stored::StoredTree::find(tx, &self.origin)?.map_or(0, |stored| stored.read);
        let detail = format!(
            "{} cannot be read past entry {position}: {}",
            self.origin,
            problem.public()
        );
        tx.findings.lapse(
            Fault::new(AVAILABILITY, self.stuck_key(position), detail),
            self.availability_window,
        )
    }
}
