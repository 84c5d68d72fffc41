//! What every log with a tiled Merkle tree shares: its main tree, its witnesses and its peers.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::documents::statement::Statement;
use onlooker_evidence::trust::Trust;
use onlooker_tlog::{KeyType, Policy};
use parking_lot::Mutex;

use super::pins::Pins;
use super::setup::{Located, Setup};
use crate::fetch::Remote;
use crate::findings::{AVAILABILITY, CONSISTENCY, WITNESSING};
use crate::poll::{Poll, Transaction};
use crate::tree::stored::{self, StoredTree};
use crate::tree::witnessing::{self, Witnessing};
use crate::tree::{Contact, Contacts, Fed, OpenNote, Reader, Start, Stop, Tree, pending};

pub const FLAGS: &[&str] = &[
    "log-key",
    "without-records",
    "leaf-window",
    "availability-window",
    "policy",
    "witness",
    "feed",
    "peer",
];
const READS_RECORDS: &str = "reads records";

pub struct TiledLog {
    pub tree: Tree,
    pub witnessing: Option<Witnessing>,
    pub reads_records: bool,
    contacts: Contacts,
    start: Start,
    /// If this poll's note is the head, its size and whether that is larger than in an earlier poll.
    served: Mutex<Option<(u64, bool)>>,
}

/// How far a poll got with the main tree.
pub struct Reading {
    /// How many of its entries have ever been read.
    pub read: u64,
    /// Whether the log has shown that it serves entries, so that not serving one counts as withholding it.
    pub serves_entries: bool,
    pub entries_not_found: bool,
}

impl TiledLog {
    pub fn new(setup: &Setup<'_>, trust: &Trust, open_served: OpenNote) -> Result<Self> {
        let options = setup.options;
        let key = options
            .log_key
            .clone()
            .context("--log-key is required for this kind of log")?;
        let origin = options.origin.clone().unwrap_or_else(|| key.name().into());
        let hybrid = trust
            .logs
            .iter()
            .filter(|pinned| pinned.kind() == KeyType::SlhDsa && pinned.name() == origin);
        let policy = &trust.witnesses;
        let witnessing = Witnessing::new(policy, options.witness_window);
        ensure!(
            witnessing.is_some() || options.witness_window.is_none(),
            "--witness-window needs witnesses: pin them with --trust or --policy"
        );
        let contacts = contacts(setup, policy)?;
        let unpinned = contacts.witnesses.iter().map(|witness| &witness.key);
        let unpinned = unpinned.filter(|key| policy.witness_keys().all(|pinned| pinned != *key));
        let tree = Tree {
            witnesses: policy.witness_keys().chain(unpinned).cloned().collect(),
            keys: [key].into_iter().chain(hybrid.cloned()).collect(),
            origin,
            policy: Arc::new(policy.clone()),
            remote: setup.log_server(None)?,
            path: Some(String::new()),
            open_served,
            availability_window: options.availability_window(),
        };
        let reads_records = !options.without_records;
        let start = options.start_at.unwrap_or(Start::Entry(0));
        Ok(Self {
            tree,
            witnessing,
            reads_records,
            contacts,
            start,
            served: Mutex::default(),
        })
    }

    pub fn rules(&self) -> Vec<&'static str> {
        [CONSISTENCY, AVAILABILITY]
            .into_iter()
            .chain(self.witnessing.as_ref().map(|_| WITNESSING))
            .collect()
    }

    pub fn pins(&self) -> Pins {
        Pins::default().with(READS_RECORDS, [self.reads_records])
    }

    /// Says whether `--without-records` was switched on or off, in which case every entry is read again.
    pub fn judge_again(&self, tx: &Transaction<'_>) -> Result<bool> {
        let switched = tx
            .db
            .fact(READS_RECORDS)?
            .is_some_and(|before: bool| before != self.reads_records);
        if switched {
            stored::rewind(tx)?;
        }
        tx.db.set_fact(READS_RECORDS, &self.reads_records)?;
        Ok(switched)
    }

    /// Reads the main tree as far as it can be read. `None` if its note does not open, which ends the poll.
    pub async fn follow(
        &self,
        poll: &Poll<'_>,
        reader: &mut (impl Reader + Send),
    ) -> Result<Option<Reading>> {
        *self.served.lock() = None;
        let served = match self.tree.fetch_note().await {
            Ok(served) => served,
            Err(problem) => {
                return self
                    .tree
                    .give_up(poll, problem.into(), false)
                    .map(|()| None);
            }
        };
        poll.log_answered();
        let mut entries_not_found = false;
        let outcome = async {
            let mut view = self.tree.advance(poll, served, self.start).await?;
            *self.served.lock() = Some((view.stored.head.size, view.has_grown));
            let read = self.tree.read(poll, &mut view, reader).await;
            entries_not_found =
                matches!(&read, Err(Stop::Unreadable(problem)) if problem.is_not_found());
            read
        };
        let outcome = outcome.await;
        let stored = poll.write(|tx| StoredTree::find(tx, &self.tree.origin))?;
        let (start, read) = stored.map_or((0, 0), |stored| (stored.start, stored.read));
        let serves_entries = read > start;
        outcome.or_else(|stop| self.tree.give_up(poll, stop, serves_entries))?;
        Ok(Some(Reading {
            read,
            serves_entries,
            entries_not_found,
        }))
    }

    pub fn has_contacts(&self) -> bool {
        !self.contacts.is_empty()
    }

    /// Hears witnesses and peers, then judges the served note. `last_written` is the time of the last entry read.
    pub async fn consult(&self, poll: &Poll<'_>, last_written: Option<u64>) -> Result<()> {
        self.tree.gossip(poll, &self.contacts).await;
        let waiting = self.tree.compare_pending(poll).await?;
        let Some((size, has_grown)) = *self.served.lock() else {
            return Ok(());
        };
        self.tree.report_waiting(poll, waiting, has_grown).await?;
        poll.write(|tx| {
            tx.findings.end_unseen(pending::OF_THE_LOG)?;
            let Some(stored) = StoredTree::find(tx, &self.tree.origin)? else {
                return Ok(());
            };
            if let Some(witnessing) = &self.witnessing {
                let written = last_written
                    .filter(|_| stored.read == size)
                    .unwrap_or(stored.head_seen);
                witnessing.judge(tx, size, written)?;
            }
            witnessing::prune(tx.db, stored.read)
        })
    }

    pub fn describe(&self, tx: &Transaction<'_>, statement: &mut Statement) -> Result<()> {
        statement.trees = stored::describe(tx)?;
        statement.records_checked = self.reads_records;
        Ok(())
    }
}

fn contacts(setup: &Setup<'_>, policy: &Policy) -> Result<Contacts> {
    let options = setup.options;
    let contact = |located: &Located| Contact {
        key: located.key.clone(),
        remote: Remote::new(setup.networks.for_others(), located.url.clone(), 1),
    };
    let mut listed = Vec::new();
    for witness in policy.witnesses() {
        let Some(url) = &witness.url else { continue };
        let url = url
            .parse()
            .with_context(|| format!("the policy's URL for {:?}", witness.name))?;
        listed.push((
            witness.name.as_str(),
            Located {
                key: witness.key.clone(),
                url,
            },
        ));
    }
    let mut fed = Vec::new();
    for target in &options.feed {
        fed.push(match listed.iter().find(|(name, _)| name == target) {
            Some((_, located)) => located.clone(),
            None => target
                .parse()
                .map_err(anyhow::Error::msg)
                .context("--feed takes VKEY@URL, or a policy's witness that has a URL")?,
        });
    }
    let mut asked: Vec<&Located> = Vec::new();
    for witness in options
        .witness
        .iter()
        .chain(listed.iter().map(|(_, located)| located))
        .chain(&fed)
    {
        ensure!(
            witness.key.kind().cosigns(),
            "{:?} is not a witness's key, of type 0x04 or 0x06",
            witness.key.name()
        );
        if !asked.iter().any(|other| other.key == witness.key) {
            asked.push(witness);
        }
    }
    Ok(Contacts {
        witnesses: asked.into_iter().map(contact).collect(),
        peers: options.peer.iter().map(contact).collect(),
        fed: fed
            .iter()
            .map(|witness| Fed {
                witness: contact(witness),
                size: 0.into(),
            })
            .collect(),
    })
}
