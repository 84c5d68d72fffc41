//! Tracekit's anchor of a note: a Rekor v2 `hashedrekord` entry under its publishing key, and an RFC 3161 timestamp
//! of the same bytes, since Rekor v2 gives no time.

use jiff::Timestamp;
use onlooker_tlog::encoding::{decimal, to_base64};
use onlooker_tlog::{Hash, KeyError, VerifierKey};
use serde_json::{Value, json};

use super::log::Inclusion;
use super::{Error, Log, PublicKey, Token, TrustedRoot, base64, ensure, member};
use crate::json;

/// What an anchor is checked against.
#[derive(Debug, Clone)]
pub struct Pins {
    root: TrustedRoot,
    publishing_key: PublicKey,
    /// The key as entries spell it.
    encoded_key: String,
}

/// An anchor that verified.
#[derive(Debug, Clone)]
pub struct Anchored {
    /// When the timestamp authority saw the note.
    pub time: Timestamp,
    /// The entry's index in its shard.
    pub index: u64,
    /// The log that holds the entry.
    pub shard: Shard,
}

/// One tiled log of the trusted root.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shard {
    /// From the trusted root. Its checkpoint and tiles are under `/api/v2`.
    pub base_url: String,
    /// The first line of the shard's checkpoints.
    pub origin: String,
    log: Log,
}

impl Pins {
    /// `publishing_key` is a DER SubjectPublicKeyInfo.
    pub fn new(trusted_root: &Value, publishing_key: &[u8]) -> Result<Self, Error> {
        let key = PublicKey::from_spki(publishing_key).filter(PublicKey::is_p256);
        Ok(Self {
            root: TrustedRoot::parse(trusted_root),
            publishing_key: key.ok_or(Error::Invalid(
                "the publishing key is not a P-256 SubjectPublicKeyInfo",
            ))?,
            encoded_key: to_base64(publishing_key),
        })
    }

    /// The digest in an entry's body, if that names the publishing key. Anyone can make such an entry.
    pub fn published_digest(&self, body: &[u8]) -> Option<[u8; 32]> {
        // Rekor writes its bodies canonically, and nearly all are under other keys.
        let named = str::from_utf8(body).ok()?.contains(&self.encoded_key);
        let body = named.then(|| json::parse(body).ok())??;
        let entry = &body["spec"]["hashedRekordV002"];
        let digest = Hash::from_base64(entry["data"]["digest"].as_str()?)?;
        self.is_named_in(entry).then_some(digest.0)
    }

    /// The shard of an earlier anchor, as the trusted root has it today.
    pub fn shard(&self, id: Hash, origin: String) -> Option<Shard> {
        let log = self.root.logs.iter().find(|log| log.id == id)?;
        Some(Shard {
            base_url: log.base_url.clone(),
            origin,
            log: log.clone(),
        })
    }

    fn is_named_in(&self, entry: &Value) -> bool {
        entry["signature"]["verifier"]["publicKey"]["rawBytes"] == self.encoded_key
    }
}

impl Shard {
    /// The shard's log ID in the trusted root.
    pub fn id(&self) -> Hash {
        self.log.id
    }

    /// The key that opens this shard's checkpoints.
    pub fn verifier_key(&self) -> Result<VerifierKey, KeyError> {
        let (kind, public) = self.log.key.for_notes();
        Ok(VerifierKey::new(&self.origin, kind, public)?.with_id(self.log.key_id()))
    }
}

/// Checks the anchor of `note`, which is a checkpoint's text with the log's Ed25519 line alone. `entry` is Rekor's
/// `TransparencyLogEntry`, and `timestamp_response` is DER.
pub fn verify(
    entry: &Value,
    timestamp_response: &[u8],
    note: &[u8],
    pins: &Pins,
) -> Result<Anchored, Error> {
    let token = Token::from_response(timestamp_response)?;
    token.stamps(&Hash::of(note))?;
    let time = pins.root.verify_timestamp(&token)?;

    let body = member(entry, "/canonicalizedBody", base64)?;
    verify_body(
        &json::parse(&body).map_err(|_| Error::Malformed("canonicalizedBody"))?,
        note,
        pins,
    )?;
    let (index, shard) = verify_inclusion(entry, &body, &pins.root, time)?;
    Ok(Anchored { time, index, shard })
}

fn verify_body(body: &Value, note: &[u8], pins: &Pins) -> Result<(), Error> {
    let entry = &body["spec"]["hashedRekordV002"];
    let binds = body["apiVersion"] == "0.0.2"
        && body["kind"] == "hashedrekord"
        && entry["data"] == json!({"algorithm": "SHA2_256", "digest": Hash::of(note)});
    ensure(
        binds,
        "the Rekor entry is not a hashedrekord v0.0.2 of these note bytes",
    )?;
    let signed = entry["signature"]["verifier"]["keyDetails"] == "PKIX_ECDSA_P256_SHA_256"
        && pins.is_named_in(entry)
        && base64(&entry["signature"]["content"])
            .is_some_and(|own| pins.publishing_key.verify(note, &own));
    ensure(
        signed,
        "the Rekor entry is not signed by the pinned publishing key",
    )
}

/// Checks that `body` is in a shard of `root` that was valid at `time`. Gives its index there.
pub fn verify_inclusion(
    entry: &Value,
    body: &[u8],
    root: &TrustedRoot,
    time: Timestamp,
) -> Result<(u64, Shard), Error> {
    let hash = |value: &Value| Hash::from_base64(value.as_str()?);
    // Protobuf's JSON writes a 64-bit number as a string, and reads it either way.
    let number = |value: &Value| value.as_u64().or_else(|| decimal(value.as_str()?));

    let id = member(entry, "/logId/keyId", hash)?;
    let log = root
        .logs
        .iter()
        .find(|log| log.id == id && log.validity.covers(time));
    let log = log.ok_or(Error::Invalid(
        "the Rekor entry is from no shard of the trusted root valid at its time",
    ))?;
    let proof = Inclusion {
        index: member(entry, "/inclusionProof/logIndex", number)?,
        size: member(entry, "/inclusionProof/treeSize", number)?,
        root: member(entry, "/inclusionProof/rootHash", hash)?,
        hashes: member(entry, "/inclusionProof/hashes", |all| {
            all.as_array()?.iter().map(hash).collect()
        })?,
        checkpoint: member(entry, "/inclusionProof/checkpoint/envelope", Value::as_str)?,
    };
    let (origin, signer) = log.verify_inclusion(body, &proof)?;
    ensure(
        origin == signer,
        "the Rekor checkpoint's signer is not its origin",
    )?;
    Ok((
        proof.index,
        Shard {
            base_url: log.base_url.clone(),
            origin,
            log: log.clone(),
        },
    ))
}
