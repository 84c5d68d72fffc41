//! Reading the record log: parsing and signatures on all cores, then each record through the rules in order.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use onlooker_evidence::tracekit::keys::{RecordKey, Signature, check_claims};
use onlooker_evidence::tracekit::{Claim, Kind, Record};
use onlooker_tlog::Hash;
use onlooker_tlog::tile::WIDTH;
use parking_lot::RwLock;

use super::rules::keys::{self, SIGNATURES};
use super::rules::log_chain::{LOG_CHAIN, LogChain};
use super::rules::{self, Config, Rules, record_fault};
use super::sql;
use crate::findings::Fault;
use crate::poll::{Poll, Transaction};
use crate::tree::stored::StoredTree;
use crate::tree::{Entry, Format, Framing, Reader, STUCK, Tree};

const UNDECLARED: &str = "it is signed by a key that no signer.epoch declared";
pub(super) const HASH_MISMATCH: &str = "its hash is not its event's";
/// Each poll fetches this many bundles again for the bad signatures in them.
const RETRIED_BUNDLES: usize = 16;
const MAX_CACHED_KEYS: usize = 256;

pub(super) struct Decoded {
    record: Record,
    signed: Signed,
}

enum Signed {
    By(Hash),
    Badly,
    /// The key was not known yet: an earlier record that is still on its way may declare it.
    Unchecked(Box<Claim>),
}

/// Holds the declared keys that were used lately.
#[derive(Default)]
pub(super) struct Decoder(RwLock<HashMap<Hash, Arc<RecordKey>>>);

impl Decoder {
    fn cached(&self, kid: &Hash) -> Option<Arc<RecordKey>> {
        self.0.read().get(kid).cloned()
    }

    fn declared(&self, tx: &Transaction<'_>, kid: &Hash) -> Result<Option<Arc<RecordKey>>> {
        if self.cached(kid).is_none()
            && let Some(key) = sql::spki(tx.db, kid)?.and_then(|spki| RecordKey::from_spki(&spki))
        {
            let mut cache = self.0.write();
            if cache.len() == MAX_CACHED_KEYS {
                cache.clear();
            }
            cache.insert(*kid, key.into());
        }
        Ok(self.cached(kid))
    }
}

impl Signed {
    fn new(claim: Claim, outcome: Signature) -> Self {
        match (outcome, claim.kid) {
            (Signature::Good, Some(kid)) => Self::By(kid),
            (Signature::UnknownKey, _) => Self::Unchecked(claim.into()),
            _ => Self::Badly,
        }
    }
}

impl Format for Decoder {
    type Item = Decoded;
    const FRAMING: Framing = Framing::Lines;

    fn decode(&self, lines: &[&[u8]]) -> (Vec<Entry<Decoded>>, Option<String>) {
        let mut problem = None;
        let parse = |line: &&[u8]| {
            Record::parse(line)
                .map_err(|error| problem = Some(error.to_string()))
                .ok()
        };
        let (records, claims): (Vec<_>, Vec<_>) = lines.iter().map_while(parse).unzip();
        let outcomes = check_claims(&claims, |kid| self.cached(kid));
        let signed = claims
            .into_iter()
            .zip(outcomes)
            .map(|(claim, outcome)| Signed::new(claim, outcome));
        let entry = |((record, signed), line): ((Record, Signed), &&[u8])| {
            let epoch_bytes = if matches!(record.kind, Kind::Epoch(_)) {
                line.len()
            } else {
                0
            };
            let claim_bytes = if let Signed::Unchecked(claim) = &signed {
                claim.message.len()
            } else {
                0
            };
            Entry {
                leaf: record.leaf_hash(),
                kept_bytes: epoch_bytes + claim_bytes,
                item: Decoded { record, signed },
            }
        };
        (
            records
                .into_iter()
                .zip(signed)
                .zip(lines)
                .map(entry)
                .collect(),
            problem,
        )
    }
}

pub(super) struct Records<'a> {
    tree: &'a Tree,
    decoder: &'a Arc<Decoder>,
    config: &'a Config,
    poll: &'a Poll<'a>,
}

impl<'a> Records<'a> {
    pub fn new(
        tree: &'a Tree,
        decoder: &'a Arc<Decoder>,
        config: &'a Config,
        poll: &'a Poll<'a>,
    ) -> Self {
        Self {
            tree,
            decoder,
            config,
            poll,
        }
    }

    /// The key with a good signature on a record, or what is wrong.
    fn signer(
        &self,
        tx: &Transaction<'_>,
        mut signed: Signed,
    ) -> Result<Result<Hash, &'static str>> {
        if let Signed::Unchecked(claim) = signed {
            let key = claim
                .kid
                .map(|kid| self.decoder.declared(tx, &kid))
                .transpose()?
                .flatten();
            let outcome = check_claims(&[claim.as_ref()], |_| key.clone())
                .pop()
                .unwrap_or(Signature::Bad);
            signed = Signed::new(*claim, outcome);
        }
        Ok(match signed {
            Signed::By(kid) => Ok(kid),
            Signed::Badly => Err("its signature is not a valid Ed25519 signature by its key"),
            Signed::Unchecked(_) => Err(UNDECLARED),
        })
    }

    /// The tree covers neither the event's bytes nor the signature, so either may have been damaged on the way.
    /// The record is read again until the availability window ends.
    fn stop_at(&self, tx: &Transaction<'_>, seq: u64, fault: Fault) -> Result<()> {
        let tree = self.tree;
        self.poll
            .unfinished(format!("{}: {}", tree.origin, fault.detail));
        tx.findings.since(&tree.stuck_key(seq))?;
        tx.findings.lapse(fault, tree.availability_window)
    }

    fn unreadable(&self, rule: &'static str, seq: u64, record: &Record, problem: &str) -> Fault {
        record_fault(rule, seq, record, problem)
            .with_key(STUCK.key(format!("{seq}/{}/{rule}", self.tree.origin)))
    }

    /// Whether to go on past a record with a bad signature. Its event is in the tree, so the other rules can.
    fn passes_bad_signature(
        &self,
        tx: &Transaction<'_>,
        seq: u64,
        record: &Record,
        problem: &str,
    ) -> Result<bool> {
        // While one conflict stands for bad signatures, later ones need no wait of their own.
        if sql::next_bad_signature(tx.db, 0)?.is_none() {
            let fault = self.unreadable(SIGNATURES, seq, record, problem);
            if !tx.clock.has_outlasted(
                tx.findings.since(&fault.key)?,
                self.tree.availability_window,
            ) {
                return self.stop_at(tx, seq, fault).map(|()| false);
            }
            tx.findings.unverified(fault)?;
        }
        sql::add_bad_signature(tx.db, seq).map(|()| true)
    }

    /// Fetches again the first records that were passed with a bad signature, in case the log now serves them intact.
    pub async fn retry_bad_signatures(&mut self) -> Result<()> {
        let poll = self.poll;
        let tree = self.tree;
        for _ in 0..RETRIED_BUNDLES {
            let Some(seq) = poll.write(|tx| sql::next_bad_signature(tx.db, 0))? else {
                break;
            };
            let Some(stored) = poll.write(|tx| StoredTree::find(tx, &tree.origin))? else {
                break;
            };
            tree.read_again(poll, &stored, seq / WIDTH, self).await?;
            if poll.write(|tx| sql::next_bad_signature(tx.db, 0))? == Some(seq) {
                break;
            }
        }
        Ok(())
    }

    /// Takes a record that was passed with a bad signature, and now has a good one by `kid`.
    fn repair(&self, tx: &Transaction<'_>, seq: u64, record: &Record, kid: Hash) -> Result<()> {
        let Some(key) = sql::key(tx.db, &kid)?.filter(|key| key.facts.declared_at <= seq) else {
            return Ok(());
        };
        keys::check_repaired(
            tx,
            &rules::Entry {
                seq,
                record,
                signer: Some(kid),
                log_id: None,
                written: 0,
            },
            &kid,
            &key,
        )?;
        sql::forget_bad_signature(tx.db, seq)?;
        if sql::next_bad_signature(tx.db, 0)?.is_none() {
            tx.findings.repaired(SIGNATURES)
        } else {
            Ok(())
        }
    }
}

impl Reader for Records<'_> {
    type Format = Decoder;

    fn format(&self) -> Arc<Decoder> {
        Arc::clone(self.decoder)
    }

    fn apply(&mut self, tx: &Transaction<'_>, first: u64, items: Vec<Decoded>) -> Result<usize> {
        let mut rules = Rules::load(tx, self.config)?;
        let mut log_id = LogChain::load(tx)?.log_id;
        let mut applied = 0;
        for (seq, Decoded { record, signed }) in (first..).zip(items) {
            if !record.hash_matches {
                // Nothing in this event can be trusted, so going on from it would accuse the records after it.
                self.stop_at(
                    tx,
                    seq,
                    self.unreadable(LOG_CHAIN, seq, &record, HASH_MISMATCH),
                )?;
                break;
            }
            keys::remember_declared(tx, seq, &record)?;
            let signer = self.signer(tx, signed)?;
            if let Err(problem) = signer
                && record.event_is_object
                && !self.passes_bad_signature(tx, seq, &record, problem)?
            {
                break;
            }
            log_id = log_id.or(record.log_id);
            let written = record.unix_time().unwrap_or(tx.now);
            rules.step(
                tx,
                &rules::Entry {
                    seq,
                    record: &record,
                    signer: signer.ok(),
                    log_id,
                    written,
                },
            )?;
            applied += 1;
        }
        rules.save(tx)?;
        Ok(applied)
    }

    fn check_again(
        &mut self,
        tx: &Transaction<'_>,
        first: u64,
        items: Vec<Decoded>,
    ) -> Result<Option<(u64, String)>> {
        let mut damage = None;
        let mut next_bad = sql::next_bad_signature(tx.db, first)?;
        for (seq, Decoded { record, signed }) in (first..).zip(items) {
            let signer = if record.hash_matches {
                self.signer(tx, signed)?
            } else {
                Err(HASH_MISMATCH)
            };
            if next_bad == Some(seq) {
                signer
                    .iter()
                    .try_for_each(|&kid| self.repair(tx, seq, &record, kid))?;
                next_bad = sql::next_bad_signature(tx.db, seq + 1)?;
            } else if let Err(problem) = signer
                && (record.event_is_object || !record.hash_matches)
            {
                damage.get_or_insert((seq, problem.to_owned()));
            }
        }
        Ok(damage)
    }
}
