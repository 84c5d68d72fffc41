//! Rekor v1 receipts, in the JSON that SealedRun and Behavry share, for `hashedrekord` and `dsse` entries.

use jiff::Timestamp;
use onlooker_tlog::encoding::{from_base64, to_base64};
use onlooker_tlog::{Hash, merkle};
use serde_json::{Value, json};

use super::log::Inclusion;
use super::{Error, Log, PublicKey, base64, ensure, member};
use crate::json;

/// An entry that a pinned log included.
#[derive(Debug)]
pub struct Entry {
    /// When the log took it, on the log's own signature.
    pub time: Timestamp,
    body: Value,
}

/// Checks the inclusion proof, its checkpoint and the signed entry timestamp, under the one of `logs` that it names.
pub fn verify<'a>(
    receipt: &Value,
    logs: impl IntoIterator<Item = &'a Log>,
) -> Result<Entry, Error> {
    let log_id = member(receipt, "/log_id", hex_hash)?;
    let seconds = member(receipt, "/integrated_time", Value::as_i64)?;
    let time = Timestamp::from_second(seconds).map_err(|_| Error::Malformed("integrated_time"))?;
    let log = logs
        .into_iter()
        .find(|log| log.key.fingerprint() == log_id && log.validity.covers(time));
    let log = log.ok_or(Error::Invalid(
        "the Rekor receipt is from no pinned log valid at its time",
    ))?;

    let body = member(receipt, "/body", base64)?;
    let id = receipt["entry_id"]
        .as_str()
        .or(receipt["uuid"].as_str())
        .filter(|id| matches!(id.len(), 64 | 80));
    let leaf = merkle::leaf_hash(&body).to_hex();
    ensure(
        id.is_none_or(|id| id.ends_with(&leaf)),
        "the Rekor entry's ID is not of its body",
    )?;
    let proof = Inclusion {
        index: member(receipt, "/inclusion_proof/log_index", Value::as_u64)?,
        size: member(receipt, "/inclusion_proof/tree_size", Value::as_u64)?,
        root: member(receipt, "/inclusion_proof/root_hash", hex_hash)?,
        hashes: member(receipt, "/inclusion_proof/hashes", |all| {
            all.as_array()?.iter().map(hex_hash).collect()
        })?,
        checkpoint: member(receipt, "/inclusion_proof/checkpoint", Value::as_str)?,
    };
    log.verify_inclusion(&body, &proof)?;

    let index = member(receipt, "/log_index", Value::as_u64)?;
    let promise = json!({"body": to_base64(&body), "integratedTime": seconds, "logID": log_id.to_hex(), "logIndex": index});
    let signature = member(receipt, "/signed_entry_timestamp", base64)?;
    ensure(
        log.key.verify(&json::canonical(&promise), &signature),
        "the log did not sign the Rekor entry's time",
    )?;
    Ok(Entry {
        time,
        body: json::parse(&body).map_err(|_| Error::Malformed("body"))?,
    })
}

impl Entry {
    /// Checks that this is a `hashedrekord` of the SHA-256 value `digest`. Gives the key that signed it.
    pub fn hashed_rekord(&self, digest: &Hash) -> Result<PublicKey, Error> {
        let binds = self.is("hashedrekord") && self.body["spec"]["data"]["hash"] == sha256(digest);
        ensure(binds, "the Rekor entry is of something else")?;
        let key = member(&self.body, "/spec/signature/publicKey/content", pem_key)?;
        let signature = member(&self.body, "/spec/signature/content", base64)?;
        ensure(
            key.verify_prehashed(&digest.0, &signature),
            "the Rekor entry's signature does not verify",
        )?;
        Ok(key)
    }

    /// Checks that this is the `dsse` entry of `envelope`, in which `key` alone signed `payload`.
    pub fn dsse(
        &self,
        envelope: &str,
        payload_type: &str,
        payload: &str,
        key: &PublicKey,
    ) -> Result<(), Error> {
        let parsed = json::parse(envelope.as_bytes()).map_err(|_| Error::Malformed("envelope"))?;
        let carries =
            parsed["payloadType"] == payload_type && parsed["payload"] == to_base64(payload);
        let spec = &self.body["spec"];
        let binds = self.is("dsse")
            && spec["envelopeHash"] == sha256(&Hash::of(envelope))
            && spec["payloadHash"] == sha256(&Hash::of(payload));
        ensure(carries && binds, "the Rekor entry is of something else")?;

        let signature = member(&parsed, "/signatures", |all| only(all)?["sig"].as_str())?;
        let logged = member(&self.body, "/spec/signatures", only)?;
        let message = format!(
            "DSSEv1 {} {payload_type} {} {payload}",
            payload_type.len(),
            payload.len()
        );
        let signed = logged["signature"] == signature
            && pem_key(&logged["verifier"]).as_ref() == Some(key)
            && from_base64(signature)
                .is_some_and(|signature| key.verify(message.as_bytes(), &signature));
        ensure(signed, "the Rekor entry is not signed by the expected key")
    }

    fn is(&self, kind: &str) -> bool {
        self.body["kind"] == kind && self.body["apiVersion"] == "0.0.1"
    }
}

fn sha256(digest: &Hash) -> Value {
    json!({"algorithm": "sha256", "value": digest.to_hex()})
}

fn hex_hash(value: &Value) -> Option<Hash> {
    Hash::from_hex(value.as_str()?)
}

fn pem_key(value: &Value) -> Option<PublicKey> {
    PublicKey::from_pem(&base64(value)?)
}

fn only(array: &Value) -> Option<&Value> {
    match &array.as_array()?[..] {
        [item] => Some(item),
        _ => None,
    }
}
