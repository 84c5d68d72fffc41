//! Comparing a note with the history that we follow, and reporting it when the two cannot both be true.

use anyhow::Result;
use onlooker_evidence::documents::statement::Parting;
use onlooker_tlog::merkle::Path;
use onlooker_tlog::tile::ProvedTiles;
use onlooker_tlog::{Checkpoint, Fork, Hash, SignedCheckpoint};
use serde_json::json;

use super::stored::StoredTree;
use super::{Stop, Tree, sql};
use crate::findings::{CONSISTENCY, Fault, Topic};
use crate::poll::{Poll, Transaction};

const FORK: Topic = Topic("fork");
const BOTH_SIDES: Topic = Topic("both sides");

pub enum Relation {
    Prefix,
    /// Already reported, with or without the proof that others need.
    Fork {
        is_proved: bool,
    },
}

impl Tree {
    /// `other` is no larger than the head.
    pub async fn compare(
        &self,
        poll: &Poll<'_>,
        stored: &StoredTree,
        other: &SignedCheckpoint,
    ) -> Result<Relation, Stop> {
        let prefix_root = self.root_at(poll, stored, other.size).await?;
        if prefix_root == other.root {
            return Ok(Relation::Prefix);
        }
        // The proof against the head may need tiles that the log now keeps back. That against the earlier note does not.
        let mut fork = None;
        for ours in [Some(&stored.note), stored.earlier_note.as_ref()]
            .into_iter()
            .flatten()
        {
            fork = self
                .fork_between(poll, stored, other, prefix_root, ours)
                .await?;
            if fork.is_some() {
                break;
            }
        }
        let is_proved = fork.is_some();
        poll.write(|tx| match fork {
            Some(fork) => self.report_fork(tx, fork),
            None => {
                self.report_unproved_fork(tx, [other.note(), self.trimmed(&stored.note)])?;
                self.keep_pending(tx, other, "the log")
            }
        })?;
        // A witness on the other side may have cosigned our side at another size than the head's.
        for cosignature in other.cosignatures().iter().filter(|_| self.is_main()) {
            if let Some((_, ours)) =
                poll.write(|tx| sql::largest_cosigned(tx.db, &cosignature.key))?
                && let Some(fork) = self
                    .fork_between(poll, stored, other, prefix_root, &ours)
                    .await?
            {
                poll.write(|tx| self.report_fork(tx, fork))?;
            }
        }
        Ok(Relation::Fork { is_proved })
    }

    /// The evidence that `other` contradicts `ours`, a note of our history, if that can be had.
    async fn fork_between(
        &self,
        poll: &Poll<'_>,
        stored: &StoredTree,
        other: &SignedCheckpoint,
        prefix_root: Hash,
        ours: &str,
    ) -> Result<Option<Fork>> {
        let size = Checkpoint::unverified(ours.as_bytes())?.size;
        if size < other.size {
            return Ok(None);
        }
        match self.consistency_proof(poll, stored, other.size, size).await {
            Ok(proof) => Ok(Some(Fork {
                notes: [other.note(), self.trimmed(ours)],
                prefix_root,
                proof,
            })),
            Err(Stop::Failed(error)) => Err(error),
            Err(_) => Ok(None),
        }
    }

    async fn root_at(&self, poll: &Poll<'_>, stored: &StoredTree, size: u64) -> Result<Hash, Stop> {
        if size == stored.head.size {
            Ok(stored.head.root)
        } else if stored.has_tiles_for(size) {
            Ok(poll.write(|tx| stored.root_at(tx, size))?)
        } else {
            let mut tiles = ProvedTiles::new(stored.head.size, stored.head.root);
            Ok(self
                .remote
                .prove(&mut tiles, std::slice::from_ref(&(0..size)))
                .await?
                .pop()
                .unwrap_or_default())
        }
    }

    /// Between two sizes of our history, from our own tiles where they reach.
    pub(super) async fn consistency_proof(
        &self,
        poll: &Poll<'_>,
        stored: &StoredTree,
        old_size: u64,
        size: u64,
    ) -> Result<Vec<Hash>, Stop> {
        let nodes = Path::consistency(old_size, size)
            .map_err(anyhow::Error::from)?
            .nodes();
        if nodes.is_empty() {
            Ok(Vec::new())
        } else if stored.start < old_size && stored.has_tiles_for(size) {
            Ok(poll.write(|tx| stored.hashes(tx, &nodes))?)
        } else {
            Ok(self
                .remote
                .prove(
                    &mut ProvedTiles::new(stored.head.size, stored.head.root),
                    &nodes,
                )
                .await?)
        }
    }

    fn fork_fault(&self, notes: &[String; 2]) -> Result<Fault> {
        let origin = &self.origin;
        let smaller = Checkpoint::unverified(notes[0].as_bytes())?.size;
        let larger = Checkpoint::unverified(notes[1].as_bytes())?.size;
        let detail = if smaller == larger {
            format!("{origin} signed two different trees of size {smaller}")
        } else {
            format!(
                "{origin} signed a tree of size {larger} that does not extend its tree of size {smaller}"
            )
        };
        Ok(Fault::new(CONSISTENCY, FORK.key(origin), detail))
    }

    /// Reports the fork, and each witness that cosigned both of its notes. It is proof only if it passes the check that
    /// anyone else would run on it.
    pub fn report_fork(&self, tx: &Transaction<'_>, fork: Fork) -> Result<()> {
        let tree = self.named_as_in(fork.notes[0].as_bytes());
        let Ok([smaller, larger]) = fork.verify(&tree.origin, &tree.keys, &tree.witnesses) else {
            return self.report_unproved_fork(tx, fork.notes);
        };
        let fault = self.fork_fault(&fork.notes)?.with_fork(fork.clone());
        if self.path.is_none() {
            // The fork of a log that ours only anchors in is not held against ours.
            tx.findings.lasting_warning(fault)?;
        } else if self.is_main()
            || !tx.findings.has_proved_fork()?
            || tx.findings.find(&fault)?.is_some()
        {
            // A log that forks takes its registries with it, and one finding stands for them all.
            tx.findings.proof(fault)?;
        }
        for cosignature in smaller.cosignatures() {
            let key = &cosignature.key;
            if larger
                .cosignatures()
                .iter()
                .any(|other| other.key.is_same_witness(key))
            {
                let detail = format!(
                    "the witness {} cosigned both sides of a fork of {}",
                    key.name(),
                    self.origin
                );
                let fault = Fault::new(CONSISTENCY, BOTH_SIDES.key(key), detail);
                tx.findings.lasting_warning(
                    fault
                        .with_evidence(json!({ "witness": key }))
                        .with_fork(fork.clone()),
                )?;
            }
        }
        Ok(())
    }

    /// Our own tiles show the fork, but others cannot be shown it: the log keeps back the tiles for the proof, or the two
    /// notes are under different keys or origins.
    fn report_unproved_fork(&self, tx: &Transaction<'_>, notes: [String; 2]) -> Result<()> {
        let fault = self
            .fork_fault(&notes)?
            .with_evidence(json!({ "notes": notes }));
        if self.path.is_none() {
            tx.findings.lasting_warning(fault)
        } else if self.is_main() || !tx.findings.has_conflict(CONSISTENCY, FORK)? {
            tx.findings.conflict(fault)
        } else {
            Ok(())
        }
    }

    /// Adds to a proved fork where the histories part. `other` is for the tiles of the one that the log serves now.
    pub(super) async fn report_parting(
        &self,
        poll: &Poll<'_>,
        stored: &StoredTree,
        other: &mut ProvedTiles,
    ) -> Result<()> {
        let reported = poll.write(|tx| {
            tx.findings
                .find(&Fault::new(CONSISTENCY, FORK.key(&self.origin), ""))
        })?;
        let Some(fork) = reported
            .filter(|found| found.proof && found.parting.is_none())
            .and_then(|found| found.fork)
        else {
            return Ok(());
        };
        match self.find_parting(poll, stored, other).await {
            Ok(parting) => {
                let fault = self
                    .fork_fault(&fork.notes)?
                    .with_fork(fork)
                    .with_parting(parting);
                poll.write(|tx| tx.findings.proof(fault))
            }
            Err(stop) => stop.describe().map(drop),
        }
    }

    /// Two trees that differ at one size differ at every larger one, so the place can be found by halving.
    async fn find_parting(
        &self,
        poll: &Poll<'_>,
        stored: &StoredTree,
        other: &mut ProvedTiles,
    ) -> Result<Parting, Stop> {
        let other_size = other.size();
        let mut agreed = 0;
        let mut differs_at = None;
        let mut untried = stored.start.max(1)..stored.tiles_size.min(other_size) + 1;
        while !untried.is_empty() {
            let size = untried.start.midpoint(untried.end - 1);
            let theirs = self
                .remote
                .prove(other, std::slice::from_ref(&(0..size)))
                .await?;
            if theirs == [poll.write(|tx| stored.root_at(tx, size))?] {
                agreed = size;
                untried.start = size + 1;
            } else {
                differs_at = Some(size);
                untried.end = size;
            }
        }
        let exact = differs_at == Some(agreed + 1);
        Ok(Parting {
            origin: self.origin.clone(),
            agreed,
            exact,
            followed_size: stored.head.size,
            other_size,
        })
    }
}
