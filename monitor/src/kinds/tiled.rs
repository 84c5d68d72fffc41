//! What every log with a tiled Merkle tree shares: its main tree, its witnesses and its peers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::documents::statement::Statement;
use onlooker_evidence::trust::Trust;
use onlooker_tlog::{KeyError, KeyType, Policy, PublishedKey, VerifierKey};
use parking_lot::Mutex;

use super::hint::Hints;
use super::on_entries;
use super::pins::Pins;
use super::setup::{Located, LogOptions, Setup};
use crate::fetch::{Layout, Remote, Unreadable};
use crate::findings::{AVAILABILITY, CONSISTENCY, WITNESSING};
use crate::poll::{Poll, Transaction};
use crate::tree::stored::{self, StoredTree};
use crate::tree::witnessing::{self, Quorum, Witnessing};
use crate::tree::{
    Contact, Contacts, Format, OpenNote, Reader, Role, Start, Stop, Tree, pending, reread,
};

pub const FLAGS: &[&str] = &[
    "log-key",
    "on-entries",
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
    on_entries: Option<String>,
    hints: Hints,
    /// Set if this poll's note is the head.
    served: Mutex<Option<ServedHead>>,
}

/// The first line of a log's checkpoints, and the key that signs them.
pub struct LogIdentity {
    pub origin: String,
    pub key: VerifierKey,
}

impl LogIdentity {
    /// From the flags. `name_key` makes the verifier key of the log that has the given origin.
    pub fn of(
        options: &LogOptions,
        name_key: fn(&PublishedKey, &str) -> Result<VerifierKey, KeyError>,
    ) -> Result<Self> {
        let key = options.log_key()?;
        let origin = match (&options.origin, key) {
            (Some(origin), _) => origin.clone(),
            (None, PublishedKey::Verifier(vkey)) => vkey.name().into(),
            (None, _) => options.log_without_scheme()?,
        };
        Ok(Self {
            key: name_key(key, &origin).context("--log-key")?,
            origin,
        })
    }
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
    pub fn new(
        setup: &Setup<'_>,
        trust: &Trust,
        identity: LogIdentity,
        layout: Arc<dyn Layout>,
        open_served: OpenNote,
    ) -> Result<Self> {
        let options = setup.options;
        let LogIdentity { origin, key } = identity;
        let mut remote = setup.log_server(None)?;
        remote.layout = layout;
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
            remote,
            skips_entries: options.checkpoints_only,
            path: Some(String::new()),
            open_served,
            availability_window: options.availability_window(),
        };
        Ok(Self {
            tree,
            witnessing,
            reads_records: !options.without_records && !options.checkpoints_only,
            on_entries: options.on_entries.clone(),
            hints: setup.hints.clone(),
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
            Err(stop) => {
                let stop = self.explain(poll, stop).await?;
                return self.tree.give_up(poll, stop, false).map(|()| None);
            }
        };
        poll.log_answered();
        let mut entries_not_found = false;
        let outcome = async {
            let mut view = self.tree.advance(poll, served, self.start).await?;
            *self.served.lock() = Some(ServedHead {
                has_grown: view.has_grown,
            });
            if self.tree.skips_entries {
                return Ok(());
            }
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
        if let Err(stop) = outcome {
            let stop = self.explain(poll, stop).await?;
            entries_not_found &= matches!(stop, Stop::Unreadable(_));
            self.tree.give_up(poll, stop, serves_entries)?;
        }
        Ok(Some(Reading {
            read,
            serves_entries,
            entries_not_found,
            is_forked,
        }))
    }

    /// A log of which nothing was ever read may be of another kind, and then `stop` would read as damage.
    async fn explain(&self, poll: &Poll<'_>, stop: Stop) -> Result<Stop> {
        let may_be_another_kind = match &stop {
            Stop::Unreadable(Unreadable::Fetch { error, .. }) => {
                error.status().is_some() && !error.is_transient()
            }
            Stop::Unreadable(_) => true,
            _ => false,
        };
        if may_be_another_kind
            && !poll.write(stored::has_any_entry)?
            && let Some(hint) = self.hints.about(&self.tree.remote).await
        {
            return Ok(Stop::Reported(hint));
        }
        Ok(stop)
    }

    /// Runs the operator's `--on-entries`, if there is one, on the entries that it has yet to take.
    pub async fn hand_over<F: Format>(&self, poll: &Poll<'_>, format: Arc<F>) -> Result<()> {
        match &self.on_entries {
            Some(command) if self.is_served() => {
                on_entries::hand_over(poll, &self.tree, format, command).await
            }
            _ => Ok(()),
        }
    }

    /// For a poll that does not [`follow`](Self::follow) the log.
    pub fn forget_served(&self) {
        *self.served.lock() = None;
    }

    /// Whether the log has served its head in this poll.
    pub fn is_served(&self) -> bool {
        self.served.lock().is_some()
    }

    /// Whether witnesses, peers or the operator's program follow each poll.
    pub fn waits_on_others(&self) -> bool {
        !self.contacts.all.is_empty() || self.on_entries.is_some()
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
                let now = witnessing.now_at_least(tx, stored.head.size)?;
                stored.correct_head_seen(tx, now, has_grown)?;
                // A log must not put off its deadline by dating an entry ahead.
                let written = last_written
                    .filter(|&written| stored.read == stored.head.size && written <= now)
                    .unwrap_or(stored.head_seen);
                witnessing.judge(tx, &stored, written, &self.contacts)?;
            }
            let checked = if self.tree.skips_entries {
                stored.head.size
            } else {
                stored.read
            };
            witnessing::prune(tx.db, checked)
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
