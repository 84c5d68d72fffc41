//! Comparing a note with the history that we follow, and reporting it when the two cannot both be true.

use anyhow::Result;
use onlooker_tlog::merkle::Path;
use onlooker_tlog::tile::ProvedTiles;
use onlooker_tlog::{Checkpoint, Fork, Hash, SignedCheckpoint};
use serde_json::json;

use super::stored::StoredTree;
use super::{Stop, Tree, pending, sql};
use crate::findings::{CONSISTENCY, Fault, Topic};
use crate::poll::Poll;
use crate::poll::Transaction;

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
        let notes = [other.note(), self.trimmed(&stored.note)];
        let proof = self
            .consistency_proof(poll, stored, other.size, stored.head.size)
            .await;
        let is_proved = proof.is_ok();
        match proof {
            Ok(proof) => poll.write(|tx| {
                self.report_fork(
                    tx,
                    Fork {
                        notes,
                        prefix_root,
                        proof,
                    },
                )
            })?,
            // Our own tiles show the fork, though the log now keeps back what would show it to others.
            Err(Stop::Unreadable(_)) => {
                let fault = self
                    .fork_fault(other, &stored.head)
                    .with_evidence(json!({ "notes": notes }));
                poll.write(|tx| {
                    self.accuse(tx, fault)
                        .and_then(|()| pending::add(tx, other, "the log"))
                })?;
            }
            Err(stop) => return Err(stop),
        }
        self.name_double_signers(poll, stored, other, prefix_root)
            .await?;
        Ok(Relation::Fork { is_proved })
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

    fn fork_fault(&self, smaller: &Checkpoint, larger: &Checkpoint) -> Fault {
        let detail = if smaller.size == larger.size {
            format!(
                "{} signed two different trees of size {}",
                self.origin, smaller.size
            )
        } else {
            format!(
                "{} signed a tree of size {} that does not extend its tree of size {}",
                self.origin, larger.size, smaller.size
            )
        };
        Fault::new(CONSISTENCY, FORK.key(&self.origin), detail)
    }

    /// The fork of a log that ours only anchors in is not held against ours.
    fn accuse(&self, tx: &Transaction<'_>, fault: Fault) -> Result<()> {
        if self.path.is_some() {
            tx.findings.proof(fault)
        } else {
            tx.findings.lasting_warning(fault)
        }
    }

    /// Reports one fork for each tree, and each witness that cosigned both of its notes.
    pub fn report_fork(&self, tx: &Transaction<'_>, fork: Fork) -> Result<()> {
        let [smaller, larger] = fork
            .notes
            .each_ref()
            .map(|note| Checkpoint::unverified(note.as_bytes()));
        self.accuse(
            tx,
            self.fork_fault(&smaller?, &larger?).with_fork(fork.clone()),
        )?;
        let [Ok(smaller), Ok(larger)] =
            fork.notes.each_ref().map(|note| self.open(note.as_bytes()))
        else {
            return Ok(());
        };
        for cosignature in smaller.cosignatures() {
            if larger
                .cosignatures()
                .iter()
                .any(|other| other.key == cosignature.key)
            {
                let key = &cosignature.key;
                let name = key.name();
                let detail = format!(
                    "the witness {name} cosigned both sides of a fork of {}",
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

    /// A witness on the other side may have cosigned our side at another size than the head's.
    async fn name_double_signers(
        &self,
        poll: &Poll<'_>,
        stored: &StoredTree,
        other: &SignedCheckpoint,
        prefix_root: Hash,
    ) -> Result<(), Stop> {
        for cosignature in other.cosignatures().iter().filter(|_| self.is_main()) {
            let ours = poll.write(|tx| sql::largest_cosigned(tx.db, &cosignature.key))?;
            if let Some((size, note)) = ours.filter(|(size, _)| *size >= other.size)
                && let Ok(proof) = self.consistency_proof(poll, stored, other.size, size).await
            {
                poll.write(|tx| {
                    self.report_fork(
                        tx,
                        Fork {
                            notes: [other.note(), note],
                            prefix_root,
                            proof,
                        },
                    )
                })?;
            }
        }
        Ok(())
    }
}
