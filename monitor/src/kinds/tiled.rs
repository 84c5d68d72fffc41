//! What every log with a tiled Merkle tree shares: its main tree, its witnesses and its peers.

use std::sync::Arc;
use std::time::Duration;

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
use crate::tree::witnessing::{self, Quorum, Witnessing};
use crate::tree::{Contact, Contacts, OpenNote, Reader, Role, Start, Stop, Tree, pending, reread};

pub const FLAGS: &[&str] = &[
    "log-key",
    "without-records",
    "availability-window",
    "reread-every",
    "policy",
    "witness",
    "feed",
    "peer",
];
/// The names of pins.
pub const ORIGIN: &str = "origin";
pub const WITNESSES: &str = "witnesses";
pub const WITNESS_WINDOW: &str = "witness window";
pub const READS_RECORDS: &str = "reads records";
const DEFAULT_REREAD_EVERY: Duration = Duration::from_secs(30 * 86_400);

pub struct TiledLog {
    pub tree: Tree,
    pub witnessing: Option<Witnessing>,
    pub reads_records: bool,
    pub contacts: Contacts,
    pub reread: reread::Config,
    start: Start,
    /// Set if this poll's note is the head.
    served: Mutex<Option<ServedHead>>,
}

#[derive(Clone, Copy)]
struct ServedHead {
    /// Whether it is larger than in an earlier poll.
    has_grown: bool,
}

/// How far a poll got with the main tree.
pub struct Reading {
    /// How many of its entries have been read.
    pub read: u64,
    /// Whether the log has shown that it serves entries, so that not serving one counts as withholding it.
    pub serves_entries: bool,
    pub entries_not_found: bool,
    /// Whether the log serves another history than the one that we follow.
    pub is_forked: bool,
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
        let unpinned = contacts
            .iter()
            .filter(|contact| contact.role != Role::Peer)
            .map(|witness| &witness.key);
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
        Ok(Self {
            tree,
            witnessing,
            reads_records: !options.without_records,
            contacts: Contacts {
                all: contacts,
                side_tree: |_, _| None,
            },
            reread: reread::Config {
                every: options.reread_every.unwrap_or(DEFAULT_REREAD_EVERY),
                may_prune: true,
            },
            start: options.start_at.unwrap_or(Start::Entry(0)),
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
        Pins::default()
            .with(ORIGIN, [&self.tree.origin])
            .with(READS_RECORDS, [self.reads_records])
            .with(WITNESSES, self.witnessing.as_ref().map(Witnessing::quorums))
            .with(
                WITNESS_WINDOW,
                self.witnessing
                    .as_ref()
                    .and_then(Witnessing::window)
                    .map(|window| window.as_millis()),
            )
    }

    /// Says whether `--without-records` was switched on or off, in which case every entry is read again.
    pub fn judge_again(&self, tx: &Transaction<'_>) -> Result<bool> {
        witnessing::judge_again(tx, &self.tree, self.witnessing.as_ref())?;
        let is_switched =
            stored::were_entries_read(tx)?.is_some_and(|before| before != self.reads_records);
        if is_switched {
            stored::rewind(tx)?;
            if self.reads_records {
                stored::vouch_for_nothing(tx)?;
            }
        }
        stored::set_entries_read(tx, self.reads_records)?;
        Ok(is_switched)
    }

    /// Whether the tree is read from where today's flags say.
    pub fn starts_as_asked(&self, stored: &StoredTree) -> bool {
        match self.start {
            Start::Entry(entry) => stored.start == entry,
            Start::Latest => stored.start == stored.head.size,
        }
    }

    /// Reads the main tree as far as it can be read. `None` if its note does not open, which ends the poll.
    pub async fn follow(
        &self,
        poll: &Poll<'_>,
        reader: &mut (impl Reader + Send),
    ) -> Result<Option<Reading>> {
        self.forget_served();
        let fetched = async { self.tree.examine(poll, &self.tree.get_note().await?).await };
        let served = match fetched.await {
            Ok(served) => served,
            Err(stop) => return self.tree.give_up(poll, stop, false).map(|()| None),
        };
        poll.log_answered();
        let mut entries_not_found = false;
        let outcome = async {
            let mut view = self.tree.advance(poll, served, self.start).await?;
            *self.served.lock() = Some(ServedHead {
                has_grown: view.has_grown,
            });
            let read = self.tree.read(poll, &mut view, reader).await;
            entries_not_found =
                matches!(&read, Err(Stop::Unreadable(problem)) if problem.is_not_found());
            read?;
            if view.stored.read == view.stored.head.size {
                self.tree
                    .reread(poll, &view.stored, reader, self.reread)
                    .await?;
            }
            Ok(())
        };
        let outcome = outcome.await;
        let stored = poll.write(|tx| StoredTree::find(tx, &self.tree.origin))?;
        let read = stored.as_ref().map_or(0, |stored| stored.read);
        let serves_entries =
            stored.is_some_and(|stored| stored.read.max(stored.vouched_size) > stored.start);
        let is_forked = matches!(outcome, Err(Stop::Forked));
        outcome.or_else(|stop| self.tree.give_up(poll, stop, serves_entries))?;
        Ok(Some(Reading {
            read,
            serves_entries,
            entries_not_found,
            is_forked,
        }))
    }

    /// For a poll that does not [`follow`](Self::follow) the log.
    pub fn forget_served(&self) {
        *self.served.lock() = None;
    }

    /// Whether the log has served its head in this poll.
    pub fn is_served(&self) -> bool {
        self.served.lock().is_some()
    }

    pub fn has_contacts(&self) -> bool {
        !self.contacts.all.is_empty()
    }

    /// Hears witnesses and peers, then judges the served note. `last_written` is the time of the last entry read.
    pub async fn consult(&self, poll: &Poll<'_>, last_written: Option<u64>) -> Result<()> {
        self.tree.gossip(poll, &self.contacts).await?;
        let waiting = self.tree.compare_pending(poll).await?;
        poll.write(|tx| self.tree.report_disputes(tx, &self.contacts))?;
        let Some(ServedHead { has_grown }) = *self.served.lock() else {
            return Ok(());
        };
        self.tree
            .report_waiting(poll, waiting, has_grown, &mut false)
            .await?;
        poll.write(|tx| {
            tx.findings.end_unseen(pending::OF_THE_LOG)?;
            let Some(mut stored) = StoredTree::find(tx, &self.tree.origin)? else {
                return Ok(());
            };
            if let Some(witnessing) = &self.witnessing {
                stored.correct_head_seen(tx)?;
                let written = last_written
                    .filter(|_| stored.read == stored.head.size)
                    .unwrap_or(stored.head_seen);
                witnessing.judge(tx, &stored, written, &self.contacts)?;
            }
            witnessing::prune(tx.db, stored.read)
        })
    }

    /// It says what the store holds, whatever today's flags are.
    pub fn describe(&self, tx: &Transaction<'_>, statement: &mut Statement) -> Result<()> {
        statement.trees = stored::describe(tx)?;
        statement.records_checked = stored::were_entries_read(tx)?.unwrap_or(self.reads_records);
        Ok(())
    }

    /// `None` if no witness is pinned.
    pub fn quorum(&self, stored: Option<&StoredTree>) -> Option<Quorum> {
        let witnessing = self.witnessing.as_ref()?;
        let head = stored.and_then(|stored| self.tree.open(stored.note.as_bytes()).ok());
        let policy = witnessing.policy();
        Some(Quorum {
            required: policy.fewest_required(),
            is_met: head.as_ref().is_some_and(|head| policy.is_met_by(head)),
            signed_at: head.and_then(|head| witnessing.quorum_signed_at(&head)),
            is_renewed: self
                .contacts
                .all
                .iter()
                .any(|contact| contact.role == Role::FedWitness),
        })
    }
}

fn contacts(setup: &Setup<'_>, policy: &Policy) -> Result<Vec<Contact>> {
    let options = setup.options;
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
    let mut wanted = Vec::new();
    for target in &options.feed {
        let located = match listed.iter().find(|(name, _)| name == target) {
            Some((_, located)) => Ok(located.clone()),
            None => target.parse().map_err(anyhow::Error::msg),
        };
        wanted.push((
            Role::FedWitness,
            located.context("--feed takes VKEY@URL, or a policy's witness that has a URL")?,
        ));
    }
    let asked = options
        .witness
        .iter()
        .cloned()
        .chain(listed.into_iter().map(|(_, located)| located));
    wanted.extend(asked.map(|witness| (Role::Witness, witness)));
    wanted.extend(options.peer.iter().map(|peer| (Role::Peer, peer.clone())));

    let mut contacts: Vec<Contact> = Vec::new();
    for (role, Located { key, url }) in wanted {
        ensure!(
            role == Role::Peer || key.kind().cosigns(),
            "{:?} is not a witness's key, of type 0x04 or 0x06",
            key.name()
        );
        // A peer may be asked at several mirrors.
        if role == Role::Peer || contacts.iter().all(|other| other.key != key) {
            let id = if role == Role::Peer {
                format!("{key}@{url}")
            } else {
                key.to_string()
            };
            contacts.push(Contact {
                key,
                id,
                role,
                remote: Remote::new(setup.networks.for_others(), url, 1),
            });
        }
    }
    Ok(contacts)
}
