//! `key announcements`, and the half of `record signatures` that asks whether a key may sign a record.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use anyhow::Result;
use onlooker_evidence::tracekit::certificate::Certificate;
use onlooker_evidence::tracekit::keys::{Epoch, RecordKey};
use onlooker_evidence::tracekit::{Kind, LogId, Record, spell_hash};
use onlooker_evidence::trust::Trust;
use onlooker_tlog::Hash;
use rusqlite::params;

use super::record_fault;
use crate::finding::Fault;
use crate::ledger::Ledger;

pub(crate) const ANNOUNCEMENTS: &str = "key announcements";
pub(crate) const SIGNATURES: &str = "record signatures";
/// A signer declares one at a time.
const MAX_KEYS_PER_EPOCH: usize = 1000;

/// Which keys the operator expects.
pub(crate) struct Announced {
    pub allowed: HashSet<Hash>,
    pub trust: Trust,
}

struct Key {
    certificate: Option<Certificate>,
    retired_after: Option<u64>,
    last_signed: Option<u64>,
}

/// The keys that one transaction touches.
pub(crate) struct Keys<'a> {
    announced: &'a Announced,
    touched: HashMap<Hash, Key>,
}

/// The key that an epoch declared under `kid`. It never changes, so it may be cached.
pub(crate) fn declared(ledger: &Ledger<'_>, kid: &Hash) -> Result<Option<RecordKey>> {
    let spki: Option<Vec<u8>> =
        ledger.row("SELECT spki FROM keys WHERE kid = ?", [kid.0], |row| {
            row.get(0)
        })?;
    Ok(spki.and_then(|spki| RecordKey::from_spki(&spki)))
}

impl<'a> Keys<'a> {
    pub fn new(announced: &'a Announced) -> Self {
        Self {
            announced,
            touched: HashMap::new(),
        }
    }

    fn key(&mut self, ledger: &Ledger<'_>, kid: &Hash) -> Result<Option<&mut Key>> {
        let untouched = match self.touched.entry(*kid) {
            Entry::Occupied(touched) => return Ok(Some(touched.into_mut())),
            Entry::Vacant(untouched) => untouched,
        };
        let sql = "SELECT certificate, retired_after, last_signed FROM keys WHERE kid = ?";
        let Some((certificate, retired_after, last_signed)) =
            ledger.row(sql, [kid.0], |row| <(String, _, _)>::try_from(row))?
        else {
            return Ok(None);
        };
        Ok(Some(untouched.insert(Key {
            certificate: serde_json::from_str(&certificate)?,
            retired_after,
            last_signed,
        })))
    }

    /// Comes before the epoch's own signature is checked, as that may be by a key that it declares. It may run again
    /// for the same record.
    pub fn declare(
        &mut self,
        ledger: &Ledger<'_>,
        seq: u64,
        record: &Record,
        epoch: &Epoch,
        log_id: Option<LogId>,
    ) -> Result<()> {
        let fault = |problem: &str| record_fault(ANNOUNCEMENTS, seq, record, problem);
        let (Announced { allowed, trust }, mut unannounced) = (self.announced, None);
        for (count, declaration) in epoch.keys().enumerate() {
            if count == MAX_KEYS_PER_EPOCH {
                ledger.proof(fault(&format!(
                    "signer.epoch declares more than {MAX_KEYS_PER_EPOCH} keys"
                )))?;
                break;
            }
            if !declaration.kid_matches_spki() {
                ledger.proof(fault(
                    "signer.epoch declares a kid that is not the hash of its spki",
                ))?;
            }
            let Some(kid) = declaration.kid else { continue };
            let certificate =
                Certificate::holds(&declaration, log_id, &trust.issuers, &trust.witnesses).ok();
            if seq > 0 && certificate.is_none() && !allowed.contains(&kid) {
                unannounced.get_or_insert(kid);
            }
            let spki = declaration.key().map(|key| key.spki()).unwrap_or_default();
            ledger.execute(
                "INSERT OR IGNORE INTO keys VALUES (?, ?, 'null', NULL, NULL)",
                params![kid.0, spki],
            )?;
            if let Some(key) = self.key(ledger, &kid)? {
                // As in Tracekit's verifier, declaring a key again ends its retirement.
                (key.certificate, key.retired_after) =
                    (certificate.or(key.certificate.take()), None);
            }
        }
        let Some(kid) = unannounced else {
            return Ok(());
        };
        ledger.conflict(fault(&format!(
            "signer.epoch declares {}, which is neither allowed nor certified",
            spell_hash(&kid)
        )))
    }

    /// Takes a record with a good signature by `signer`, or with none.
    pub fn step(
        &mut self,
        ledger: &Ledger<'_>,
        seq: u64,
        record: &Record,
        signer: Option<Hash>,
    ) -> Result<()> {
        let mut certified_signer = None;
        if let Some(kid) = signer
            && let Some(key) = self.key(ledger, &kid)?
        {
            // Once for each key, as every later record of it would say the same.
            let misused = |how: &str| {
                let problem = format!("signed by {} {how}", spell_hash(&kid));
                ledger.proof(Fault {
                    key: format!("key/{problem}"),
                    ..record_fault(SIGNATURES, seq, record, &problem)
                })
            };
            if key.retired_after.is_some_and(|last_seq| seq > last_seq) {
                misused("after its retirement")?;
            } else if key
                .certificate
                .as_ref()
                .is_some_and(|certificate| !certificate.is_valid_at(record.ts))
            {
                misused("at a time outside its certificate")?;
            }
            key.last_signed = Some(seq);
            certified_signer = key.certificate.is_some().then_some(kid);
        }
        let Kind::KeyRetire { kid, last_seq } = record.kind else {
            return Ok(());
        };
        let fault = |problem: &str| record_fault(ANNOUNCEMENTS, seq, record, problem);
        let Some((kid, last_seq)) = kid.zip(last_seq) else {
            return ledger.proof(fault("key.retire lacks a kid or a last_seq"));
        };
        if let Some(key) = self.key(ledger, &kid)? {
            if let Some(signed) = key.last_signed.filter(|&signed| signed > last_seq) {
                ledger.proof(fault(&format!(
                    "key.retire ends a key at seq {last_seq}, but it signed seq {signed}"
                )))?;
            }
            key.retired_after = Some(
                key.retired_after
                    .map_or(last_seq, |earlier| earlier.min(last_seq)),
            );
        }
        if !self.announced.allowed.contains(&kid)
            && certified_signer.is_none_or(|signer| signer == kid)
        {
            ledger.conflict(fault(&format!(
                "key.retire of {}, which nobody announced",
                spell_hash(&kid)
            )))?;
        }
        Ok(())
    }

    pub fn save(self, ledger: &Ledger<'_>) -> Result<()> {
        for (kid, key) in self.touched {
            let sql =
                "UPDATE keys SET certificate = ?, retired_after = ?, last_signed = ? WHERE kid = ?";
            ledger.execute(
                sql,
                params![
                    serde_json::to_string(&key.certificate)?,
                    key.retired_after,
                    key.last_signed,
                    kid.0
                ],
            )?;
        }
        Ok(())
    }
}
