//! Second opinions: what witnesses and other monitors were shown. All that they bring must bear the log's own
//! signature, so one that lies can cause no conflict, and all of them together get a few seconds.

use std::time::Duration;

use crate::threads::blocking;
use anyhow::Result;
use futures_util::future::{join, join_all};
use onlooker_evidence::documents::statement;
use onlooker_evidence::json::Json;
use onlooker_host::text::printable;
use onlooker_tlog::{Fork, Hash, SignedCheckpoint, note};

use super::feed::Fed;
use super::{Tree, pending};
use crate::fetch::Remote;
use crate::poll::Poll;

const TIME_LIMIT: Duration = Duration::from_secs(3);
const MAX_STATEMENT_BYTES: usize = 16 << 20;
const MAX_FORKS: usize = 200;

/// A witness or a peer, and where it answers.
pub struct Contact {
    pub key: onlooker_tlog::VerifierKey,
    pub remote: Remote,
}

#[derive(Default)]
pub struct Contacts {
    pub witnesses: Vec<Contact>,
    pub peers: Vec<Contact>,
    pub fed: Vec<Fed>,
}

impl Contacts {
    pub fn is_empty(&self) -> bool {
        self.witnesses.is_empty() && self.peers.is_empty() && self.fed.is_empty()
    }
}

impl Contact {
    /// Gives `exchange` its time. A failure is the operator's to know, and nothing more.
    pub async fn attempt(&self, exchange: impl Future<Output = Result<()>>) {
        let outcome = tokio::time::timeout(TIME_LIMIT, exchange).await;
        if let Err(error) =
            outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("no answer within {TIME_LIMIT:?}")))
        {
            tracing::warn!(
                "{}: {}",
                printable(self.key.name()),
                printable(&format!("{error:#}"))
            );
        }
    }
}

impl Tree {
    /// Feeds and asks everyone at once, and keeps what they say as pending notes.
    pub async fn gossip(&self, poll: &Poll<'_>, contacts: &Contacts) {
        let witnesses = join_all(
            contacts
                .witnesses
                .iter()
                .map(|witness| witness.attempt(self.ask_witness(poll, witness))),
        );
        let peers = join_all(
            contacts
                .peers
                .iter()
                .map(|peer| peer.attempt(self.ask_peer(poll, peer))),
        );
        let fed = join_all(
            contacts
                .fed
                .iter()
                .map(|fed| fed.witness.attempt(self.feed(poll, fed))),
        );
        join(join(witnesses, peers), fed).await;
    }

    async fn ask_witness(&self, poll: &Poll<'_>, witness: &Contact) -> Result<()> {
        let path = format!("{}/checkpoint", Hash::of(&self.origin).to_hex());
        let note = match witness.remote.get(&path, note::MAX_BYTES).await {
            Err(problem) if problem.is_not_found() => return Ok(()),
            note => self.open(&note?)?,
        };
        poll.write(|tx| pending::add(tx, &note, &format!("the witness {}", witness.key.name())))
    }

    async fn ask_peer(&self, poll: &Poll<'_>, peer: &Contact) -> Result<()> {
        let document = peer
            .remote
            .get(statement::FILE_NAME, MAX_STATEMENT_BYTES)
            .await?;
        let (note, fork) =
            blocking(|| statement::ENVELOPE.read(&document, &peer.key, |body| self.claims(body)))?;
        let source = format!("the monitor {}", peer.key.name());
        poll.write(|tx| {
            note.map(|note| pending::add(tx, &note, &source))
                .transpose()?;
            fork.map_or(Ok(()), |fork| self.report_fork(tx, fork))
        })
    }

    /// The note and the fork of this tree in a peer's statement, if the log did sign them. Nothing else is parsed, as
    /// a tree of JSON values takes many times the size of its text.
    fn claims(&self, statement: Json<'_>) -> (Option<SignedCheckpoint>, Option<Fork>) {
        let tree = statement.get("trees").items().next().unwrap_or_default();
        let note = tree
            .get("note")
            .as_str()
            .and_then(|note| self.open(note.as_bytes()).ok());
        let forks = statement
            .get("findings")
            .items()
            .map(|finding| finding.get("fork"))
            .filter(|fork| fork.exists());
        let mut forks = forks
            .take(MAX_FORKS)
            .filter_map(|fork| serde_json::from_slice::<Fork>(fork.as_bytes()).ok());
        let fork = forks.find(|fork| fork.verify(&self.origin, &self.keys, &[]).is_ok());
        (
            note,
            fork.map(|fork| Fork {
                notes: fork.notes.each_ref().map(|note| self.trimmed(note)),
                ..fork
            }),
        )
    }
}
