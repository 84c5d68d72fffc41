//! Signing Behavry heads and key statements.

use jiff::{SignedDuration, Timestamp};
use onlooker_evidence::json::canonical;
use onlooker_tlog::Hash;
use onlooker_tlog::encoding::to_base64;
use rcgen::{KeyPair, PKCS_ED25519, PublicKeyData, SigningKey};
use serde_json::{Value, json};

use crate::support::anchors::{Authority, Rekor, merged, p256};

pub const TENANT: &str = "0a1b2c3d-0000-4000-8000-000000000001";
const PAYLOAD_TYPE: &str = "application/vnd.behavry.anchor-digest.v1";

/// Hours count from a day in the past.
pub fn hour(hour: i64) -> Timestamp {
    "2026-01-05T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_hours(hour)
}

fn written(at: i64) -> String {
    hour(at)
        .strftime("%Y-%m-%dT%H:%M:%S.000000+00:00")
        .to_string()
}

pub struct Key {
    pub kid: &'static str,
    pair: KeyPair,
}

impl Key {
    pub fn ed25519(kid: &'static str) -> Self {
        Self {
            kid,
            pair: KeyPair::generate_for(&PKCS_ED25519).unwrap(),
        }
    }

    /// The same key every time.
    pub fn fixed(kid: &'static str) -> Self {
        let pkcs8 = [
            &b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20"[..],
            &[2; 32],
        ]
        .concat();
        Self {
            kid,
            pair: KeyPair::try_from(pkcs8).unwrap(),
        }
    }

    pub fn p256(kid: &'static str) -> Self {
        Self { kid, pair: p256() }
    }

    fn entry(&self) -> Value {
        let (algorithm, key) = match self.pair.public_key_raw() {
            raw if raw.len() == 32 => ("ed25519", raw.into()),
            _ => ("ecdsa-p256", self.pair.subject_public_key_info()),
        };
        json!({ "kid": self.kid, "algorithm": algorithm, "public_key": to_base64(key) })
    }

    fn sign(&self, message: &[u8]) -> String {
        to_base64(self.pair.sign(message).unwrap())
    }

    pub fn anchor(&self) -> Value {
        json!({ "schema": "behavry.trust_anchor.v1", "keys": [self.entry()] })
    }

    /// A v2 trust anchor with this as its deployment key.
    pub fn history(&self, statements: &[Value]) -> Value {
        let more =
            json!({ "tenant_id": TENANT, "deployment_kid": self.kid, "statements": statements });
        merged(
            merged(self.anchor(), more),
            json!({ "schema": "behavry.trust_anchor.v2" }),
        )
    }

    /// The head of one hour, with `members` in place of the usual signed ones.
    pub fn head_with(&self, start: i64, previous: Option<&Value>, members: Value) -> Value {
        let signed = json!({
            "schema": "behavry.audit_anchor.v2", "tenant_id": TENANT, "event_count": 3, "merkle_root": "sha256:00",
            "period_start": written(start), "period_end": written(start + 1), "first_event_hash": "", "last_event_hash": "",
            "previous_anchor_digest": previous.map_or(&json!(""), |previous| &previous["anchor_digest"]),
        });
        let signed = merged(signed, members);
        let (digest, signature) = (
            Hash::of(canonical(&signed)).to_hex(),
            self.sign(&canonical(&signed)),
        );
        let unsigned = json!({
            "anchor_id": digest[..12], "anchor_digest": digest, "signature": signature, "signer_kid": self.kid,
            "sealed_at": written(start + 1),
        });
        merged(signed, unsigned)
    }

    pub fn head(&self, start: i64, previous: Option<&Value>) -> Value {
        self.head_with(start, previous, json!({}))
    }

    /// `heads` and those of the next `count` hours.
    pub fn extend(&self, heads: &[Value], count: usize) -> Vec<Value> {
        let mut heads = heads.to_vec();
        for _ in 0..count {
            heads.push(self.head(heads.len() as i64, heads.last()));
        }
        heads
    }

    /// Hands over to `successor` at the hour `at`. With `compromise`, the deployment key says so and since when.
    pub fn hand_over(&self, successor: &Key, at: i64, compromise: Option<(&Key, i64)>) -> Value {
        let (kind, reason) = compromise.map_or(("succession", "scheduled_rotation"), |_| {
            ("compromise", "suspected_compromise")
        });
        let statement = json!({
            "schema": "behavry.key_statement.v1", "type": kind, "reason": reason, "tenant_id": TENANT,
            "predecessor_kid": self.kid, "successor_kid": successor.kid, "effective_at": written(at),
            "successor_algorithm": successor.entry()["algorithm"], "successor_public_key": successor.entry()["public_key"],
            "compromised_since": compromise.map(|(_, since)| written(since)),
        });
        let signers = [
            successor,
            compromise.map_or(self, |(deployment, _)| deployment),
        ];
        let signatures =
            signers.map(|key| json!({ "kid": key.kid, "sig": key.sign(&canonical(&statement)) }));
        merged(statement, json!({ "signatures": signatures }))
    }

    pub fn receipt(&self, head: &Value, rekor: &Rekor, time: Timestamp) -> Value {
        let digest = head["anchor_digest"].as_str().unwrap();
        let signature = self.sign(format!("DSSEv1 40 {PAYLOAD_TYPE} 64 {digest}").as_bytes());
        let envelope = json!({ "payload": to_base64(digest), "payloadType": PAYLOAD_TYPE, "signatures": [{ "sig": signature }] });
        let sha256 =
            |text: &str| json!({ "algorithm": "sha256", "value": Hash::of(text).to_hex() });
        let spec = json!({
            "envelopeHash": sha256(&envelope.to_string()), "payloadHash": sha256(digest),
            "signatures": [{ "signature": signature, "verifier": to_base64(self.pair.public_key_pem()) }],
        });
        let receipt = rekor.log(
            &json!({ "apiVersion": "0.0.1", "kind": "dsse", "spec": spec }),
            time,
        );
        merged(
            receipt,
            json!({ "log": "rekor-v1", "envelope": envelope.to_string() }),
        )
    }
}

pub fn token(head: &Value, authority: &Authority, time: Timestamp) -> Value {
    json!({ "token_der_b64": authority.stamp(&Hash::from_hex(head["anchor_digest"].as_str().unwrap()).unwrap(), time) })
}
