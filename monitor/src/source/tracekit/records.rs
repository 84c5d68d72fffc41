//! Reading the record log: parsing and signatures on all cores, then each record through the rules in order.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use onlooker_evidence::tracekit::keys::{RecordKey, Signature, check_claims};
use onlooker_evidence::tracekit::{Claim, Kind, Record};
use onlooker_host::time::now;
use onlooker_tlog::Hash;
use parking_lot::RwLock;

use super::Tracekit;
use crate::finding::Fault;
use crate::ledger::Ledger;
use crate::poll::Poll;
use crate::rules::keys::{self, Keys, SIGNATURES};
use crate::rules::log_chain::{LOG_CHAIN, LogChain};
use crate::rules::runs::Runs;
use crate::rules::witnessing::Witnessing;
use crate::rules::{leaves, record_fault, signer_reports};
use crate::tree::{Entry, Format, Framing, Reader};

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

    fn declared(&self, ledger: &Ledger<'_>, kid: &Hash) -> Result<Option<Arc<RecordKey>>> {
        if self.cached(kid).is_none()
            && let Some(key) = keys::declared(ledger, kid)?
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
    source: &'a Tracekit,
    poll: &'a Poll<'a>,
    /// Once a bad signature has outlasted its window, those after it in the same poll need no wait of their own.
    passing_bad_signatures: bool,
}

impl<'a> Records<'a> {
    pub fn new(source: &'a Tracekit, poll: &'a Poll<'a>) -> Self {
        Self {
            source,
            poll,
            passing_bad_signatures: false,
        }
    }

    /// The key with a good signature on a record, or what is wrong.
    fn signer(
        &self,
        ledger: &Ledger<'_>,
        mut signed: Signed,
    ) -> Result<Result<Hash, &'static str>> {
        if let Signed::Unchecked(claim) = signed {
            let key = claim
                .kid
                .map(|kid| self.source.decoder.declared(ledger, &kid))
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
            Signed::Unchecked(_) => Err("it is signed by a key that no signer.epoch declared"),
        })
    }

    /// The tree covers neither the event's bytes nor the signature, so either may have been damaged on the way.
    /// The record is read again until the availability window ends.
    fn stop_at(&self, ledger: &Ledger<'_>, seq: u64, fault: Fault) -> Result<()> {
        let tree = &self.source.log.tree;
        self.poll
            .unfinished(format!("{}: {}", tree.origin, fault.detail));
        ledger.since(&tree.stuck_key(seq))?;
        ledger.lapse(fault, tree.availability_window)
    }

    fn unreadable(&self, rule: &'static str, seq: u64, record: &Record, problem: &str) -> Fault {
        Fault {
            key: format!("{}/{rule}", self.source.log.tree.stuck_key(seq)),
            ..record_fault(rule, seq, record, problem)
        }
    }

    /// Whether to go on past a record with a bad signature. Its event is in the tree, so the other rules can.
    fn passes_bad_signature(
        &mut self,
        ledger: &Ledger<'_>,
        seq: u64,
        record: &Record,
        problem: &str,
    ) -> Result<bool> {
        let fault = self.unreadable(SIGNATURES, seq, record, problem);
        let window = self.source.log.tree.availability_window;
        self.passing_bad_signatures = self.passing_bad_signatures
            || ledger
                .clock
                .has_outlasted(ledger.since(&fault.key)?, window);
        // Acknowledging it would leave a clean report on a record that nobody verified.
        if self.passing_bad_signatures {
            ledger.proof(fault)?
        } else {
            self.stop_at(ledger, seq, fault)?
        }
        Ok(self.passing_bad_signatures)
    }
}

impl Reader for Records<'_> {
    type Format = Decoder;

    fn format(&self) -> Arc<Decoder> {
        Arc::clone(&self.source.decoder)
    }

    fn apply(&mut self, ledger: &Ledger<'_>, first: u64, items: Vec<Decoded>) -> Result<usize> {
        let source = self.source;
        let (mut chain, mut keys, mut runs) = (
            LogChain::load(ledger)?,
            Keys::new(&source.announced),
            Runs::default(),
        );
        let horizon = source
            .log
            .witnessing
            .as_ref()
            .map_or(Ok(0), |rule| rule.backdated_before(ledger, first))?;
        let (read_at, mut applied) = (now(), 0);
        for (seq, Decoded { record, signed }) in (first..).zip(items) {
            if !record.hash_matches {
                // Nothing in this event can be trusted, so going on from it would accuse the records after it.
                self.stop_at(
                    ledger,
                    seq,
                    self.unreadable(LOG_CHAIN, seq, &record, "its hash is not its event's"),
                )?;
                break;
            }
            let written = record.unix_time().map_or(read_at, |ts| ts.min(read_at));
            if record.event_is_object {
                chain.log_id = chain.log_id.or(record.log_id);
                if let Kind::Epoch(epoch) = &record.kind {
                    keys.declare(ledger, seq, &record, epoch, chain.log_id)?;
                }
                let signer = self.signer(ledger, signed)?;
                if let Err(problem) = signer
                    && !self.passes_bad_signature(ledger, seq, &record, problem)?
                {
                    break;
                }
                if record.log_id != chain.log_id || record.log_id.is_none() {
                    ledger.proof(record_fault(
                        SIGNATURES,
                        seq,
                        &record,
                        "its log_id is not this log's",
                    ))?;
                }
                keys.step(ledger, seq, &record, signer.ok())?;
                runs.step(ledger, seq, &record)?;
                leaves::owe(ledger, seq, &record)?;
                signer_reports::step(ledger, seq, &record)?;
                if written < horizon {
                    Witnessing::backdated(ledger, seq, &record, horizon)?;
                }
            }
            chain.step(ledger, seq, &record)?;
            chain.last_time = Some(written);
            applied += 1;
        }
        chain.save(ledger)?;
        keys.save(ledger)?;
        runs.save(ledger)?;
        Ok(applied)
    }
}
