//! One signed step of a run.

use std::ops::Deref;
use std::sync::Arc;

use jiff::Timestamp;
use rayon::prelude::*;

use super::seal::{self, Seal, hex_digest, is_lower_hex, required, text_where, time};
use super::{Check, Delegation, Violation, is_key_id};
use crate::json::{Canonical, Json};

const DOMAIN: &str = "sealedrun/record/v1";

/// Whether `text` is a UUID in lower case.
pub fn is_uuid(text: &str) -> bool {
    text.bytes()
        .map(|byte| if is_lower_hex(byte) { b'0' } else { byte })
        .eq(*b"00000000-0000-0000-0000-000000000000")
}

/// The kinds of record that our checks tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The record at seq 0.
    RunStart,
    /// The record that closes a run.
    RunEnd,
    /// A record that holds an [`Anchor`].
    Anchor,
    /// Any other kind.
    Step,
}

/// A witness's receipt for an earlier record of the run.
#[derive(Debug, Clone)]
pub struct Anchor {
    /// The seq of the anchored record.
    pub seq: u64,
    /// The hash of the anchored record.
    pub hash: String,
    pub(super) kind: String,
    pub(super) witness: String,
    pub(super) receipt: Canonical,
}

/// A well-formed record, of which nothing is verified yet.
#[derive(Debug, Clone)]
pub struct Record {
    /// The UUID of its run.
    pub run_id: String,
    /// Its own UUID.
    pub record_id: String,
    /// Its place in the run, from 0.
    pub seq: u64,
    /// What it records.
    pub kind: Kind,
    /// When it happened, by the recorder's clock.
    pub occurred_at: Timestamp,
    /// The principal that it names.
    pub principal_id: String,
    /// The hash of the record before it, in hex.
    pub prev_hash: String,
    /// The receipt that a record of the kind `anchor` holds.
    pub anchor: Option<Anchor>,
    /// Its JSON, as it was spelt.
    pub text: String,
    pub(super) agent_id: String,
    /// The ID and hash that `run_start` names.
    pub(super) delegation: Option<(String, String)>,
    pub(super) attachments: Attachments,
    seal: Seal,
}

/// What a record says of things outside its chain.
#[derive(Debug, Clone)]
pub(super) struct Attachments {
    /// The digest and size of each body that a bundle should hold.
    pub bodies: Vec<(String, Option<u64>)>,
    /// Its `sealedrun.context`, and the policy set that this names.
    pub context: Option<Option<String>>,
    pub policy_set: Option<String>,
}

/// A record that a delegated agent signed. Only verification makes one.
#[derive(Debug, Clone)]
pub struct SignedRecord {
    record: Record,
    delegation: Arc<Delegation>,
}

impl Record {
    /// Validates the members that it reads, and that the other required ones are there.
    pub fn parse(text: &[u8]) -> Result<Self, Violation> {
        let canonical = seal::parse(text)?;
        let json = canonical.json();
        let seal = Seal::read(json)?;
        let [
            run_id,
            record_id,
            seq,
            kind,
            occurred_at,
            principal_id,
            agent_id,
            prev_hash,
            extensions,
        ] = json.pick([
            "run_id",
            "record_id",
            "seq",
            "kind",
            "occurred_at",
            "principal_id",
            "agent_id",
            "prev_hash",
            "extensions",
        ]);
        let [actor, target, labels, outcome, payload, policy] = json.pick([
            "actor",
            "target",
            "data_labels",
            "outcome",
            "payload",
            "policy",
        ]);
        let described =
            actor.is_object() && target.is_object() && labels.is_array() && outcome.is_string();
        required(
            "actor, target, data_labels or outcome",
            described.then_some(()),
        )?;

        let seq = required("seq", seq.as_u64())?;
        let kind = match required("kind", kind.unquoted())? {
            b"run_start" => Kind::RunStart,
            b"run_end" => Kind::RunEnd,
            b"anchor" => Kind::Anchor,
            _ => Kind::Step,
        };
        Check::Schema.requires(
            (seq == 0) == (kind == Kind::RunStart),
            "run_start belongs at seq 0 and only there",
        )?;
        let anchor = || {
            required(
                "sealedrun.anchor",
                Anchor::read(extensions.get("sealedrun.anchor"), &seal),
            )
        };
        let delegation = || {
            let [id, hash] = extensions
                .get("sealedrun.delegation")
                .pick(["delegation_id", "hash"])
                .map(Json::as_str);
            required(
                "sealedrun.delegation",
                id.map(String::from).zip(hash.map(String::from)),
            )
        };
        Ok(Self {
            run_id: required("run_id", text_where(run_id, is_uuid))?,
            record_id: required("record_id", text_where(record_id, is_uuid))?,
            seq,
            kind,
            occurred_at: required("occurred_at", time(occurred_at))?,
            principal_id: required("principal_id", text_where(principal_id, is_key_id))?,
            prev_hash: required("prev_hash", hex_digest(prev_hash, seal.algorithm))?,
            anchor: (kind == Kind::Anchor).then(anchor).transpose()?,
            text: required("its text", str::from_utf8(text).ok())?.into(),
            agent_id: required("agent_id", text_where(agent_id, is_key_id))?,
            delegation: (seq == 0).then(delegation).transpose()?,
            attachments: Attachments::read(payload, extensions.get("sealedrun.context"), policy),
            seal,
        })
    }

    /// A record's identity. Its bytes are not: one record can carry many valid signatures.
    pub fn hash(&self) -> &str {
        &self.seal.hash
    }

    /// Whether it is a step that an anchor should cover.
    pub fn needs_anchor(&self) -> bool {
        matches!(self.kind, Kind::RunStart | Kind::Step)
    }

    /// Checks the hash, and that the agent of `delegation` signed it while that was valid.
    pub fn verify(self, delegation: &Arc<Delegation>) -> Result<SignedRecord, Violation> {
        Check::Hash.requires(
            self.seal.is_intact(),
            "the record's hash is not of its content",
        )?;
        let is_named =
            |(id, hash): &(String, String)| *id == delegation.id && *hash == delegation.hash;
        let is_delegated = self.agent_id == delegation.agent_id()
            && self.principal_id == delegation.principal_id()
            && self.delegation.as_ref().is_none_or(is_named);
        Check::Delegation.requires(
            is_delegated,
            "the record is not by the run's principal and agent",
        )?;
        Check::Delegation.requires(
            delegation.validity.covers(self.occurred_at),
            "the record is dated outside its delegation",
        )?;
        Check::Signature.requires(
            self.seal.is_signed_by(DOMAIN, &delegation.agent),
            "the agent's signatures do not verify",
        )?;
        Ok(SignedRecord {
            record: self,
            delegation: delegation.clone(),
        })
    }
}

impl SignedRecord {
    /// Parses a record, and verifies it under `delegation`.
    pub fn verify(text: &[u8], delegation: &Arc<Delegation>) -> Result<Self, Violation> {
        Record::parse(text)?.verify(delegation)
    }

    /// Verifies on every core. Gives the records before the first that fails, and why that one does.
    pub fn verify_all(
        texts: &[&[u8]],
        delegation: &Arc<Delegation>,
    ) -> (Vec<Self>, Option<Violation>) {
        let results: Vec<_> = texts
            .par_iter()
            .with_min_len(2)
            .map(|text| Self::verify(text, delegation))
            .collect();
        let mut violation = None;
        let records = results
            .into_iter()
            .map_while(|result| result.map_err(|own| violation = Some(own)).ok());
        (records.collect(), violation)
    }

    /// The delegation that it was verified under.
    pub fn delegation(&self) -> &Arc<Delegation> {
        &self.delegation
    }
}

impl Deref for SignedRecord {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl Attachments {
    fn read(payload: Json<'_>, context: Json<'_>, policy: Json<'_>) -> Self {
        let [storage, request, request_size, response, response_size] = payload.pick([
            "storage",
            "request_hash",
            "request_size",
            "response_hash",
            "response_size",
        ]);
        let bodies = [(request, request_size), (response, response_size)].into_iter();
        let bodies = bodies.filter(|(digest, _)| {
            digest.exists() && (storage.is("bundle") || storage.is("inline"))
        });
        let policy_set =
            |object: Json<'_>| object.get("policy_set_hash").as_str().map(String::from);
        Self {
            bodies: bodies
                .map(|(digest, size)| (digest.to_string(), size.as_u64()))
                .collect(),
            context: context.exists().then(|| policy_set(context)),
            policy_set: policy_set(policy),
        }
    }
}

impl Anchor {
    fn read(anchor: Json<'_>, seal: &Seal) -> Option<Self> {
        let [kind, seq, hash, witness, receipt] = anchor.pick([
            "type",
            "anchored_seq",
            "anchored_hash",
            "witness",
            "receipt",
        ]);
        Some(Self {
            seq: seq.as_u64()?,
            hash: hex_digest(hash, seal.algorithm)?,
            kind: kind.as_str()?.into(),
            witness: witness.as_str()?.into(),
            receipt: Canonical::of_part(receipt),
        })
    }
}
