//! `key announcements`, and the half of `record signatures` that asks whether a key may sign a record.

use std::collections::{HashMap, hash_map};

use anyhow::Result;
use onlooker_evidence::tracekit::certificate::Certificate;
use onlooker_evidence::tracekit::keys::Epoch;
use onlooker_evidence::tracekit::validity::Validity;
use onlooker_evidence::tracekit::{Kind, Record, spell_hash};
use onlooker_tlog::Hash;

use super::rule::{Config, Entry, RecordRule, Rule};
use crate::findings::Topic;
use crate::kinds::tracekit::sql::{self, Key};
use crate::poll::Transaction;

pub const ANNOUNCEMENTS: &str = "key announcements";
pub const SIGNATURES: &str = "record signatures";
pub const RULE: Rule = Rule {
    names: &[SIGNATURES, ANNOUNCEMENTS],
    load: |_, config| {
        Ok(Box::new(Keys {
            config,
            touched: HashMap::new(),
        }))
    },
};
const MISUSED_KEY: Topic = Topic("key");
/// A signer declares one at a time.
const MAX_KEYS_PER_EPOCH: usize = 1000;

struct Keys<'a> {
    config: &'a Config,
    /// The keys that this transaction has touched.
    touched: HashMap<Hash, Key>,
}

/// Stores the keys that `record` declares. This comes before its signature is checked, which may be by one of them.
pub fn remember_declared(tx: &Transaction<'_>, seq: u64, record: &Record) -> Result<()> {
    let Kind::Epoch(epoch) = &record.kind else {
        return Ok(());
    };
    for declaration in epoch.keys().take(MAX_KEYS_PER_EPOCH) {
        if let Some(kid) = declaration.kid {
            sql::add_key(
                tx.db,
                &kid,
                &declaration.key().map(|key| key.spki()).unwrap_or_default(),
                seq,
            )?;
        }
    }
    Ok(())
}

/// Reports it if the key `kid`, whose good signature is on the record, had no right to sign that.
fn check_use(tx: &Transaction<'_>, entry: &Entry<'_>, kid: &Hash, key: &Key) -> Result<()> {
    let how = match key.facts.judge(entry.seq, entry.record) {
        Validity::Retired => "after its retirement",
        Validity::OutsideCertifiedTime => "at a time outside its certificate",
        Validity::OutsideCertifiedTenants => "for a tenant outside its certificate",
        // A key that is not yet declared makes a bad signature, and revocations reach verifiers only.
        Validity::Valid | Validity::NotYetDeclared | Validity::Revoked(_) => return Ok(()),
    };
    let problem = format!("signed by {} {how}", spell_hash(kid));
    // Once for each key, as every later record of it would say the same.
    tx.findings.proof(
        entry
            .fault(SIGNATURES, &problem)
            .with_key(MISUSED_KEY.key(&problem)),
    )
}

/// Judges a record that was passed with a bad signature, and now has a good one by the key `kid`.
pub fn check_repaired(
    tx: &Transaction<'_>,
    entry: &Entry<'_>,
    kid: &Hash,
    key: &Key,
) -> Result<()> {
    let retires_another =
        matches!(&entry.record.kind, Kind::KeyRetire { kid: Some(retired), .. } if retired != kid);
    // Only now is it known to be by a certified successor, which needs no announcement.
    if retires_another && key.facts.certificate.is_some() {
        tx.findings.withdraw(&entry.fault(ANNOUNCEMENTS, ""))?;
    }
    check_use(tx, entry, kid, key)
}

impl RecordRule for Keys<'_> {
    fn step(&mut self, tx: &Transaction<'_>, entry: &Entry<'_>) -> Result<()> {
        match &entry.record.kind {
            Kind::Epoch(epoch) => self.declare(tx, entry, epoch)?,
            Kind::KeyRetire {
                kid: Some(kid),
                last_seq: Some(last_seq),
            } => self.retire(tx, entry, kid, *last_seq)?,
            Kind::KeyRetire { .. } => {
                tx.findings
                    .proof(entry.fault(ANNOUNCEMENTS, "key.retire lacks a kid or a last_seq"))?;
            }
            _ => {}
        }
        if entry.log_id.is_none() || entry.record.log_id != entry.log_id {
            tx.findings
                .proof(entry.fault(SIGNATURES, "its log_id is not this log's"))?;
        }
        if let Some(kid) = entry.signer
            && let Some(key) = self.key(tx, &kid)?
        {
            key.last_signed = Some(entry.seq);
            check_use(tx, entry, &kid, key)?;
        }
        Ok(())
    }

    fn save(&self, tx: &Transaction<'_>) -> Result<()> {
        self.touched
            .iter()
            .try_for_each(|(kid, key)| sql::put_key(tx.db, kid, key))
    }
}

impl Keys<'_> {
    fn key(&mut self, tx: &Transaction<'_>, kid: &Hash) -> Result<Option<&mut Key>> {
        Ok(match self.touched.entry(*kid) {
            hash_map::Entry::Occupied(touched) => Some(touched.into_mut()),
            hash_map::Entry::Vacant(untouched) => {
                sql::key(tx.db, kid)?.map(|key| untouched.insert(key))
            }
        })
    }

    fn declare(&mut self, tx: &Transaction<'_>, entry: &Entry<'_>, epoch: &Epoch) -> Result<()> {
        let fault = |problem: &str| entry.fault(ANNOUNCEMENTS, problem);
        let Config { allowed, trust, .. } = self.config;
        let mut unannounced = None;
        for (count, declaration) in epoch.keys().enumerate() {
            if count == MAX_KEYS_PER_EPOCH {
                tx.findings.proof(fault(&format!(
                    "signer.epoch declares more than {MAX_KEYS_PER_EPOCH} keys"
                )))?;
                break;
            }
            if !declaration.kid_matches_spki() {
                tx.findings.proof(fault(
                    "signer.epoch declares a kid that is not the hash of its spki",
                ))?;
            }
            let Some(kid) = declaration.kid else { continue };
            let certificate =
                Certificate::holds(&declaration, entry.log_id, &trust.issuers, &trust.witnesses)
                    .ok();
            if entry.seq > 0 && certificate.is_none() && !allowed.contains(&kid) {
                unannounced.get_or_insert(kid);
            }
            if let Some(key) = self.key(tx, &kid)? {
                key.facts.declare(entry.seq, certificate);
            }
        }
        let Some(kid) = unannounced.as_ref().map(spell_hash) else {
            return Ok(());
        };
        tx.findings.conflict(fault(&format!(
            "signer.epoch declares {kid}, which is neither allowed nor certified"
        )))
    }

    fn retire(
        &mut self,
        tx: &Transaction<'_>,
        entry: &Entry<'_>,
        kid: &Hash,
        last_seq: u64,
    ) -> Result<()> {
        let fault = |problem: String| entry.fault(ANNOUNCEMENTS, &problem);
        if let Some(key) = self.key(tx, kid)? {
            if let Some(signed) = key.last_signed.filter(|&signed| signed > last_seq) {
                tx.findings.proof(fault(format!(
                    "key.retire ends a key at seq {last_seq}, but it signed seq {signed}"
                )))?;
            }
            key.facts.retire(last_seq);
        }
        let is_by_certified_successor = match entry.signer.filter(|signer| signer != kid) {
            Some(signer) => self
                .key(tx, &signer)?
                .is_some_and(|key| key.facts.certificate.is_some()),
            None => false,
        };
        if is_by_certified_successor || self.config.allowed.contains(kid) {
            return Ok(());
        }
        tx.findings.conflict(fault(format!(
            "key.retire of {}, which nobody announced",
            spell_hash(kid)
        )))
    }
}

#[cfg(test)]
mod tests {
    use onlooker_evidence::tracekit::sample::{kid, record_key};

    use super::super::testing::*;
    use super::*;

    #[test]
    fn a_rotation_needs_both_keys_allowed_and_ends_the_old_key() {
        let mut log = sample_log();
        let old = log.record_key.clone();
        log.rotate_key(record_key("next").unwrap());
        assert_eq!(found(&RULE, &log).len(), 2);

        let mut config = config();
        config.allowed = [&old, &log.record_key]
            .map(|key| Hash::from_hex(&kid(key)[7..]).unwrap())
            .into();
        assert!(details(&apply(&RULE, &config, &log)).is_empty());

        log.record_key = old;
        log.run(TENANT, "late", 3);
        let expected = format!(
            "seq 7: signed by {} after its retirement",
            kid(&log.record_key)
        );
        assert_eq!(details(&apply(&RULE, &config, &log)), [expected]);
    }
}
