//! Second opinions: what witnesses and other monitors were shown. All that they bring must bear the log's own
//! signature, so one that lies can cause no conflict, and each gets only a few seconds.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::future::try_join_all;
use onlooker_evidence::documents::statement;
use onlooker_evidence::json::Json;
use onlooker_tlog::{Fork, Hash, SignedCheckpoint, VerifierKey, note};
use tokio::time::timeout;

use super::Tree;
use super::stored::{self, StoredTree};
use super::third_parties::{self, Outcome, Standing, TroubleKind};
use crate::fetch::Remote;
use crate::findings::{CONSISTENCY, Fault, Topic};
use crate::poll::{Poll, Transaction};
use crate::threads::blocking;

const TIME_LIMIT: Duration = Duration::from_secs(3);
/// Each poll asks each party about the next few registries.
const REGISTRIES_PER_POLL: usize = 64;
const REGISTRIES_TIME_LIMIT: Duration = Duration::from_secs(1);
const MAX_FORKS: usize = 200;
const DISPUTED: Topic = Topic("disputed");

/// Given the log's own tree and an origin, the registry of that origin, if the log can have one.
pub type SideTree = fn(&Tree, &str) -> Option<Tree>;

/// A witness or a peer, and where it answers.
pub struct Contact {
    pub key: VerifierKey,
    /// Tells it from every other.
    pub id: String,
    pub remote: Remote,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Witness,
    FedWitness,
    Peer,
}

pub struct Contacts {
    pub all: Vec<Contact>,
    pub side_tree: SideTree,
}

impl Contact {
    fn role_name(&self) -> &'static str {
        if self.role == Role::Peer {
            "peer"
        } else {
            "witness"
        }
    }

    /// For a finding about a note that it brought.
    fn as_source(&self) -> String {
        format!(
            "the {} {}",
            if self.role == Role::Peer {
                "monitor"
            } else {
                "witness"
            },
            self.key.name()
        )
    }

    /// The note of `tree` that it has, or `None` if it has none.
    async fn note_of(&self, tree: &Tree) -> Result<Option<SignedCheckpoint>> {
        let path = match self.role {
            Role::Peer => format!("{}checkpoint", tree.path.as_deref().unwrap_or_default()),
            Role::Witness | Role::FedWitness => {
                format!("{}/checkpoint", Hash::of(&tree.origin).to_hex())
            }
        };
        match self.remote.get(&path, note::MAX_BYTES).await {
            Err(problem) if problem.is_not_found() => Ok(None),
            note => Ok(Some(tree.open(&note?)?)),
        }
    }
}

async fn in_time<T>(exchange: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(TIME_LIMIT, exchange)
        .await
        .unwrap_or_else(|_| Err(anyhow!("no answer within {TIME_LIMIT:?}")))
}

impl Tree {
    /// Feeds and asks everyone at once, and keeps what they bring as pending notes.
    pub async fn gossip(&self, poll: &Poll<'_>, contacts: &Contacts) -> Result<()> {
        try_join_all(
            contacts
                .all
                .iter()
                .map(|contact| self.gossip_with(poll, contact, contacts.side_tree)),
        )
        .await
        .map(drop)
    }

    async fn gossip_with(
        &self,
        poll: &Poll<'_>,
        contact: &Contact,
        side_tree: SideTree,
    ) -> Result<()> {
        let standing = poll.write(|tx| third_parties::standing(tx, &contact.id))?;
        let mut standing = standing.named(contact.role_name(), contact.key.name());
        let asking = in_time(async {
            match contact.role {
                Role::Peer => self.ask_peer(poll, contact, side_tree).await,
                Role::Witness | Role::FedWitness => self.ask_witness(poll, contact).await,
            }
        });
        let feeding = in_time(async {
            if contact.role == Role::FedWitness {
                self.feed(poll, contact, &mut standing).await
            } else {
                Ok(None)
            }
        });
        let (asked, fed) = tokio::join!(asking, feeding);
        if asked.is_ok() {
            // A party that has shown its note of the log is not in trouble for lacking a registry's.
            let _ = timeout(
                REGISTRIES_TIME_LIMIT,
                self.ask_about_registries(poll, contact, side_tree, &mut standing),
            )
            .await;
        }
        let outcome = match (asked, fed) {
            (_, Err(error)) => Outcome::Failed(TroubleKind::RefusesFeed, format!("{error:#}")),
            // Not every witness has the route by which it can be asked.
            (_, Ok(size)) if contact.role == Role::FedWitness => Outcome::Answered(size),
            (Ok(size), _) => Outcome::Answered(Some(size)),
            (Err(error), _) => Outcome::Failed(TroubleKind::GivesNothing, format!("{error:#}")),
        };
        poll.write(|tx| {
            let our_size = StoredTree::find(tx, &self.origin)?.map_or(0, |stored| stored.head.size);
            standing.record(tx, &contact.id, outcome, our_size)
        })
    }

    /// Gives the size that it has cosigned.
    async fn ask_witness(&self, poll: &Poll<'_>, witness: &Contact) -> Result<u64> {
        let note = witness
            .note_of(self)
            .await?
            .context("it has no checkpoint of this log at that address (404)")?;
        poll.write(|tx| self.keep_pending(tx, &note, &witness.as_source()))?;
        Ok(note.size)
    }

    /// Gives the size that it has seen.
    async fn ask_peer(&self, poll: &Poll<'_>, peer: &Contact, side_tree: SideTree) -> Result<u64> {
        let document = peer
            .remote
            .get(statement::FILE_NAME, statement::MAX_BYTES)
            .await?;
        // Nothing else is parsed, as a tree of JSON values takes many times the size of its text.
        let read = |body: Json<'_>| (self.note_in(body), self.fork_in(body, side_tree));
        let (note, fork) = blocking(|| statement::ENVELOPE.read(&document, &peer.key, read))?;
        poll.write(|tx| {
            note.iter()
                .try_for_each(|note| self.keep_pending(tx, note, &peer.as_source()))?;
            fork.map_or(Ok(()), |(tree, fork)| tree.report_fork(tx, fork))
        })?;
        Ok(note.context("its statement has no note of this log")?.size)
    }

    fn note_in(&self, statement: Json<'_>) -> Option<SignedCheckpoint> {
        let tree = statement.get("trees").items().next()?;
        self.open(tree.get("note").as_str()?.as_bytes()).ok()
    }

    /// The first fork in a peer's statement that holds against the log or one of its registries.
    fn fork_in(&self, statement: Json<'_>, side_tree: SideTree) -> Option<(Tree, Fork)> {
        let forks = statement
            .get("findings")
            .items()
            .map(|finding| finding.get("fork"))
            .filter(|fork| fork.exists());
        forks.take(MAX_FORKS).find_map(|fork| {
            let fork: Fork = serde_json::from_slice(fork.as_bytes()).ok()?;
            let origin = fork.origin().ok()?;
            let tree = if origin == self.origin {
                self.clone()
            } else {
                side_tree(self, &origin)?
            };
            fork.verify(&origin, &tree.keys, &[]).ok()?;
            let notes = fork.notes.each_ref().map(|note| tree.trimmed(note));
            Some((tree, Fork { notes, ..fork }))
        })
    }

    async fn ask_about_registries(
        &self,
        poll: &Poll<'_>,
        contact: &Contact,
        side_tree: SideTree,
        standing: &mut Standing,
    ) -> Result<()> {
        for origin in poll.write(|tx| {
            stored::side_origins_after(tx, &standing.registry_cursor, REGISTRIES_PER_POLL)
        })? {
            // The cursor moves first, so that a registry about which it hangs does not hide those after it.
            standing.registry_cursor.clone_from(&origin);
            if let Some(registry) = side_tree(self, &origin)
                && let Some(note) = contact.note_of(&registry).await?
            {
                poll.write(|tx| registry.keep_pending(tx, &note, &contact.as_source()))?;
            }
        }
        Ok(())
    }

    /// Warns of each fed witness that says that it holds another history. It has shown none, so this is no conflict.
    pub fn report_disputes(&self, tx: &Transaction<'_>, contacts: &Contacts) -> Result<()> {
        for witness in contacts
            .all
            .iter()
            .filter(|contact| contact.role == Role::FedWitness)
        {
            if third_parties::standing(tx, &witness.id)?.disputes_history
                && !tx.findings.has_proved_fork()?
            {
                let detail = format!(
                    "the witness {} answers our checkpoint with 422, so it may hold another history of {}",
                    witness.key.name(),
                    self.origin
                );
                tx.findings.warning(
                    Fault::new(CONSISTENCY, DISPUTED.key(&witness.key), detail),
                    None,
                )?;
            }
        }
        tx.findings.end_unseen(DISPUTED)
    }
}
