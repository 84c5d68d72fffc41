//! The record keys that the log declared, where each is valid, and the check of a record under them.

use std::collections::{BTreeSet, HashMap, HashSet};

use onlooker_tlog::Hash;
use rayon::prelude::*;

use super::activity::Activity;
use super::bridge::Bridges;
use super::lines::{Entry, Line, for_each_batch};
use super::{Basis, Source, Stop, schema};
use crate::tracekit::certificate::{Certificate, Revocation};
use crate::tracekit::keys::{Declaration, Epoch, RecordKey, Signature, check_claims};
use crate::tracekit::validity::{KeyFacts, Validity};
use crate::tracekit::{ALGORITHM, Claim, Kind, LogId, Record, spell_hash};
use crate::verify::assurance::RETIREMENTS_WARNING;
use crate::verify::verdict::{Check, Problems, Status, Verdict};
use crate::zip::Archive;

/// Enough signatures to share one inversion well, and few enough to keep every core busy.
const CHUNK: usize = 32;
/// The schema's limit.
const MAX_KEYS_PER_EPOCH: usize = 16;

struct Key {
    /// `None` for a key that the strict rules refuse, under which nothing verifies.
    key: Option<RecordKey>,
    facts: KeyFacts,
}

/// A record, with what is wrong with it taken alone.
pub(super) struct Checked<'a> {
    pub entry: Entry<'a>,
    pub problems: Vec<String>,
    /// Set if it is good, but its key was revoked.
    pub revoked: Option<String>,
}

#[derive(Default)]
pub(super) struct Keyring {
    keys: HashMap<Hash, Key>,
    log_id: Option<LogId>,
    algorithm_allowed: bool,
    /// The seq and hash of each key record.
    records: HashSet<(u64, Hash)>,
    count: usize,
    pub last_seq: u64,
    has_retirement: bool,
    pub bridges: Bridges,
    problems: Problems,
}

impl Keyring {
    pub(super) fn read<R: Source>(
        archive: &mut Archive<R>,
        basis: &Basis<'_>,
        revocations: &[Revocation],
        activity: &mut Activity,
    ) -> Result<Self, Stop> {
        let algorithm_allowed = basis
            .trust
            .algs
            .iter()
            .any(|algorithm| algorithm == ALGORITHM);
        let mut keyring = Self {
            algorithm_allowed,
            ..Self::default()
        };
        for_each_batch(archive, "keys/records.jsonl", |lines| {
            lines
                .iter()
                .try_for_each(|line| keyring.take(line, basis, revocations, activity))
        })?;
        Ok(keyring)
    }

    fn take(
        &mut self,
        line: &Line<'_>,
        basis: &Basis<'_>,
        revocations: &[Revocation],
        activity: &mut Activity,
    ) -> Result<(), Stop> {
        let (Entry { record, event, .. }, _) = line.read()?;
        if self.count == 0 {
            self.log_id = record.log_id;
        }
        self.count += 1;
        let in_order = |seq: &u64| self.records.is_empty() || *seq > self.last_seq;
        let is_key_record = matches!(record.kind, Kind::Epoch(_) | Kind::KeyRetire { .. })
            && basis.includes(&record);
        let Some(seq) = record.seq.filter(in_order).filter(|_| is_key_record) else {
            self.problems.push(format_args!(
                "seq {:.20}: not a key record of the checkpointed tree, in order",
                event.seq
            ));
            return Ok(());
        };
        self.last_seq = seq;
        self.records.insert((seq, record.hash));
        if let Kind::Epoch(epoch) = &record.kind {
            self.bridges.observe(seq, event.data.get("bridge"));
            for declared in epoch.keys().take(MAX_KEYS_PER_EPOCH) {
                if let Err(problem) = self.declare(seq, epoch, &declared, basis, revocations) {
                    let kid = declared.kid.as_ref().map(spell_hash).unwrap_or_default();
                    self.problems
                        .push(format_args!("seq {seq}: key {kid}: {problem}"));
                }
            }
        }
        if let Kind::KeyRetire { kid, last_seq } = record.kind {
            self.has_retirement = true;
            match kid.and_then(|kid| self.keys.get_mut(&kid)) {
                Some(key) => key.facts.retire(last_seq.unwrap_or(u64::MAX)),
                None => self
                    .problems
                    .push(format_args!("seq {seq}: retires an unknown key")),
            }
        }
        for checked in self.check(std::slice::from_ref(line))? {
            activity.observe_outside_runs(&checked);
            self.problems.extend(checked.problems);
        }
        Ok(())
    }

    fn declare(
        &mut self,
        seq: u64,
        epoch: &Epoch,
        declared: &Declaration<'_>,
        basis: &Basis<'_>,
        revocations: &[Revocation],
    ) -> Result<(), String> {
        let trust = basis.trust;
        let kid = declared
            .kid
            .filter(|_| declared.kid_matches_spki() && declared.is_ed25519());
        let kid = kid.ok_or("it does not match its SPKI")?;
        let certificate = if declared.has_certificate() {
            let certificate =
                Certificate::holds(declared, self.log_id, &trust.issuers, &trust.witnesses);
            Some(certificate.map_err(|error| error.to_string())?)
        } else if trust.issuers.is_empty() || epoch.bridges_v1() {
            None
        } else {
            return Err("it has no certificate, and the trust config pins issuers".into());
        };
        let key = self.keys.entry(kid).or_insert_with(|| Key {
            key: declared.key(),
            facts: KeyFacts::default(),
        });
        key.facts.declare(seq, certificate);
        for revocation in revocations {
            key.facts.apply(revocation);
        }
        Ok(())
    }

    /// Checks each record's hash, signature, schema, log and certificate, on all cores.
    pub(super) fn check<'a>(&self, lines: &'a [Line<'_>]) -> Result<Vec<Checked<'a>>, Stop> {
        let chunks: Vec<_> = lines
            .par_chunks(CHUNK)
            .map(|chunk| self.check_chunk(chunk))
            .collect();
        let mut all = Vec::with_capacity(lines.len());
        for chunk in chunks {
            all.extend(chunk?);
        }
        Ok(all)
    }

    fn check_chunk<'a>(&self, lines: &'a [Line<'_>]) -> Result<Vec<Checked<'a>>, Stop> {
        let (entries, claims): (Vec<_>, Vec<_>) =
            lines.iter().map(Line::read).collect::<Result<_, _>>()?;
        let signatures = check_claims(&claims, |kid| self.keys.get(kid)?.key.as_ref());
        let checked =
            entries
                .into_iter()
                .zip(&claims)
                .zip(signatures)
                .map(|((entry, claim), signature)| {
                    let at = |text| format!("seq {:.20}: {text}", entry.event.seq);
                    let (problems, revoked) = match self.judge(&entry, claim, signature) {
                        Ok(revoked) => (Vec::new(), revoked.map(at)),
                        Err(problems) => (problems.into_iter().map(at).collect(), None),
                    };
                    Checked {
                        entry,
                        problems,
                        revoked,
                    }
                });
        Ok(checked.collect())
    }

    /// Gives what is wrong with a record or else, if its key is revoked, that.
    fn judge(
        &self,
        entry: &Entry<'_>,
        claim: &Claim,
        signature: Signature,
    ) -> Result<Option<String>, Vec<String>> {
        let Entry {
            record,
            event,
            source,
        } = entry;
        let ensure = |holds: bool, problem: &str| {
            if holds {
                Ok(())
            } else {
                Err(vec![problem.to_owned()])
            }
        };
        let [version, spelt_event] = source.pick(["v", "event"]);
        ensure(
            version.as_u64() == Some(2) && record.event_is_object,
            "not a v2 record",
        )?;
        ensure(record.hash_matches, "hash does not match the event")?;
        ensure(
            claim.alg_is_ed25519 && self.algorithm_allowed,
            "its algorithm is not allowed, or is not the key's",
        )?;
        let seq = record
            .seq
            .ok_or_else(|| vec!["its seq is not a position in the log".into()])?;
        let declared = claim.kid.and_then(|kid| self.keys.get_key_value(&kid));
        let (kid, key) = declared.ok_or_else(|| vec!["unknown kid".into()])?;
        let validity = key.facts.judge(seq, record);
        ensure(validity != Validity::NotYetDeclared, "unknown kid")?;
        ensure(signature == Signature::Good, "bad signature")?;
        if validity != Validity::Retired {
            let faults = schema::faults(spelt_event);
            if !faults.is_empty() {
                return Err(faults);
            }
            ensure(record.log_id == self.log_id, "another log's record")?;
        }
        let kid = || spell_hash(kid);
        let outside = |what| {
            Err(vec![format!(
                "{what} outside the certificate of key {}",
                kid()
            )])
        };
        match validity {
            Validity::Valid | Validity::NotYetDeclared => Ok(None),
            Validity::Retired => Err(vec![format!(
                "signed by key {} after its key.retire",
                kid()
            )]),
            Validity::OutsideCertifiedTime => outside(format!("its time, {}, is", event.ts)),
            Validity::OutsideCertifiedTenants => {
                outside(format!("tenant '{:.64}' is", event.tenant))
            }
            Validity::Revoked(last_seq) => {
                let serial = key.facts.certificate.as_ref().map_or("", |own| &own.serial);
                Ok(Some(format!(
                    "key {} (serial {serial:.64}) is revoked after seq {last_seq}",
                    kid()
                )))
            }
        }
    }

    /// Every `key.retire` that a registry points to must be among the key records.
    pub(super) fn require_retirements(&mut self, retirements: &[Record]) {
        let listed = |record: &&Record| {
            record
                .seq
                .is_some_and(|seq| self.records.contains(&(seq, record.hash)))
        };
        for record in retirements.iter().filter(|record| !listed(record)) {
            let seq = record.seq.unwrap_or_default();
            self.problems.push(format_args!(
                "seq {seq}: key.retire withheld (the registry log has it)"
            ));
        }
    }

    pub(super) fn report(&self, retirements_proven: bool, relied_on: u64, verdict: &mut Verdict) {
        let line = Check::pass(
            "keys",
            format!(
                "{} record key(s) from {} key record(s)",
                self.keys.len(),
                self.count
            ),
        );
        verdict.push(
            line.unless(!self.keys.is_empty(), Status::Fail)
                .listing(self.problems.clone(), Status::Fail),
        );
        // With one key that was never retired, the assurance line's remark is enough.
        if !retirements_proven && (self.keys.len() > 1 || self.has_retirement) {
            let why = format!(
                "no run-set from registry size 0 reaches seq {relied_on}, so a withheld key.retire would not show"
            );
            verdict.push(Check::warn("keys", RETIREMENTS_WARNING).with_problem(why));
        }
    }

    pub(super) fn assurance_check(&self) -> Check {
        let certificates = self
            .keys
            .values()
            .filter_map(|key| key.facts.certificate.as_ref());
        let issuers: BTreeSet<_> = certificates
            .clone()
            .filter_map(|own| own.issuer.split('+').next())
            .collect();
        let detail = match certificates.count() {
            0 => "asserted: the log declares its record keys; none is attested".into(),
            count => {
                let keys = self.keys.len();
                let issuers = Vec::from_iter(issuers).join(", ");
                format!("certified: {count} of {keys} record key(s) by pinned issuer(s) {issuers}")
            }
        };
        Check::pass("key assurance", detail)
    }
}
