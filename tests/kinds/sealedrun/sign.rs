//! Signing SealedRun evidence.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use aws_lc_rs::digest::{self, Digest, SHA256, SHA384};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1_SIGNING, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair,
    KeyPair, ML_DSA_65_SIGNING, ML_DSA_87_SIGNING, PqdsaKeyPair,
};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64URL;
use jiff::{SignedDuration, Timestamp};
use onlooker_evidence::json::canonical;
use onlooker_tlog::Hash;
use onlooker_tlog::encoding::to_base64;
use serde_json::{Value, json};

use crate::support::anchors::{Authority, NONCE, Rekor, merged, p256};
use crate::support::zip;

pub const PAIRS: [[&str; 2]; 3] = [
    ["ed25519", "ml-dsa-65"],
    ["es256", "ml-dsa-65"],
    ["ed25519", "ml-dsa-87"],
];
pub const TSA: &str = "https://tsa.test";
pub const REKOR: &str = "https://rekor.test";
/// The content of every step, which nothing public may show.
pub const TOOL: &str = "pay_invoice";

pub fn uuid() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!(
        "00000000-0000-4000-8000-{:012x}",
        NEXT.fetch_add(1, Ordering::Relaxed)
    )
}

pub fn minutes_ago(minutes: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second() - 60 * minutes).unwrap()
}

fn written(time: Timestamp) -> String {
    format!("{time:.3}")
}

pub struct Keys {
    pair: [&'static str; 2],
    ed25519: Ed25519KeyPair,
    es256: EcdsaKeyPair,
    ml_dsa: PqdsaKeyPair,
}

impl Keys {
    pub fn new(pair: [&'static str; 2]) -> Self {
        let ml_dsa = if pair[1] == "ml-dsa-65" {
            &ML_DSA_65_SIGNING
        } else {
            &ML_DSA_87_SIGNING
        };
        Self {
            pair,
            ed25519: Ed25519KeyPair::generate().unwrap(),
            es256: EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap(),
            ml_dsa: PqdsaKeyPair::generate(ml_dsa).unwrap(),
        }
    }

    /// The same keys every time.
    pub fn fixed() -> Self {
        let ed25519 = Ed25519KeyPair::from_seed_unchecked(&[2; 32]).unwrap();
        Self {
            ed25519,
            ml_dsa: PqdsaKeyPair::from_seed(&ML_DSA_65_SIGNING, &[3; 32]).unwrap(),
            ..Self::new(PAIRS[0])
        }
    }

    fn by_algorithm(&self, classical: &[u8], post_quantum: &[u8]) -> Value {
        json!({ self.pair[0]: BASE64URL.encode(classical), self.pair[1]: BASE64URL.encode(post_quantum) })
    }

    fn public(&self) -> Value {
        let is_es256 = self.pair[0] == "es256";
        let classical = if is_es256 {
            self.es256.public_key().as_ref()
        } else {
            self.ed25519.public_key().as_ref()
        };
        self.by_algorithm(classical, self.ml_dsa.public_key().as_ref())
    }

    pub fn id(&self) -> String {
        BASE64URL.encode(Hash::of(canonical(&self.public())))
    }

    /// `domain` is `record`, `delegation` or `manifest`.
    pub fn seal(&self, domain: &str, mut object: Value) -> Value {
        object
            .as_object_mut()
            .unwrap()
            .retain(|name, _| name != "hash" && name != "signatures");
        let hash = hash(&object["hash_alg"], &canonical(&object));
        let message = [format!("sealedrun/{domain}/v1\0").as_bytes(), hash.as_ref()].concat();
        let classical = if self.pair[0] == "es256" {
            let mut signatures =
                std::iter::repeat_with(|| self.es256.sign(&SystemRandom::new(), &message).unwrap());
            signatures
                .find(|signature| signature.as_ref()[32] < 0x7f)
                .unwrap()
        } else {
            self.ed25519.sign(&message)
        };
        let mut post_quantum = vec![0; self.ml_dsa.algorithm().signature_len()];
        self.ml_dsa.sign(&message, &mut post_quantum).unwrap();
        let signatures = self.by_algorithm(classical.as_ref(), &post_quantum);
        merged(
            object,
            json!({ "hash": hex::encode(hash), "signatures": signatures }),
        )
    }
}

fn hash(algorithm: &Value, bytes: &[u8]) -> Digest {
    digest::digest(
        if algorithm == "sha-384" {
            &SHA384
        } else {
            &SHA256
        },
        bytes,
    )
}

pub struct Agent {
    pub principal: Arc<Keys>,
    pub keys: Keys,
    pub delegation: Value,
}

impl Agent {
    pub fn new() -> Arc<Self> {
        Self::under(&Keys::new(PAIRS[0]).into(), "sha-256")
    }

    pub fn under(principal: &Arc<Keys>, hash_alg: &str) -> Arc<Self> {
        let keys = Keys::new(principal.pair);
        let delegation = json!({
            "spec_version": "0.1", "delegation_id": uuid(), "hash_alg": hash_alg,
            "principal_id": principal.id(), "principal_keys": principal.public(),
            "agent_id": keys.id(), "agent_keys": keys.public(),
            "not_before": written(minutes_ago(100_000)), "not_after": written(minutes_ago(-100_000)),
        });
        Arc::new(Self {
            delegation: principal.seal("delegation", delegation),
            principal: principal.clone(),
            keys,
        })
    }
}

/// A clone is a backup.
#[derive(Clone)]
pub struct Run {
    pub agent: Arc<Agent>,
    pub id: String,
    pub records: Vec<Value>,
    /// The time of the next record.
    pub time: Timestamp,
}

impl Run {
    pub fn start(agent: &Arc<Agent>) -> Self {
        Self::start_as(agent, &uuid(), minutes_ago(10))
    }

    pub fn start_as(agent: &Arc<Agent>, id: &str, time: Timestamp) -> Self {
        let named = json!({ "delegation_id": agent.delegation["delegation_id"], "hash": agent.delegation["hash"] });
        let run = Self {
            agent: agent.clone(),
            id: id.into(),
            records: Vec::new(),
            time,
        };
        run.with(json!({ "kind": "run_start", "extensions": { "sealedrun.delegation": named } }))
    }

    /// Appends a record that has `members` in place of the usual ones.
    pub fn with(mut self, members: Value) -> Self {
        let delegation = &self.agent.delegation;
        let zeros = json!("0".repeat(delegation["hash"].as_str().unwrap().len()));
        let record = json!({
            "spec_version": "0.1", "record_id": uuid(), "run_id": self.id, "seq": self.records.len(),
            "occurred_at": written(self.time), "kind": "tool_call", "outcome": "success", "data_labels": [],
            "principal_id": delegation["principal_id"], "agent_id": delegation["agent_id"],
            "actor": { "type": "agent", "id": "a" }, "target": { "type": "tool", "name": TOOL },
            "hash_alg": delegation["hash_alg"], "prev_hash": self.records.last().map_or(&zeros, |last| &last["hash"]),
        });
        self.records
            .push(self.agent.keys.seal("record", merged(record, members)));
        self
    }

    pub fn steps(self, count: usize) -> Self {
        (0..count).fold(self, |run, _| run.with(json!({})))
    }

    /// Appends a step whose JSON is `depth` levels deep.
    pub fn nested(self, depth: usize) -> Self {
        let value = (2..depth).fold(Value::Null, |inner, _| Value::Array(vec![inner]));
        let mut run = self.steps(1);
        let mut step = run.records.pop().unwrap();
        step["extensions"]["com.example.deep"] = value;
        run.records.push(run.agent.keys.seal("record", step));
        run
    }

    pub fn end(self) -> Self {
        self.with(json!({ "kind": "run_end" }))
    }

    pub fn minutes_later(self, minutes: i64) -> Self {
        Self {
            time: self.time + SignedDuration::from_mins(minutes),
            ..self
        }
    }

    fn head(&self) -> Hash {
        Hash::from_hex(self.records.last().unwrap()["hash"].as_str().unwrap()).unwrap()
    }

    fn anchored(self, kind: &str, witness: &str, receipt: Value) -> Self {
        let (hash, seq) = (self.head().to_hex(), self.records.len() - 1);
        let receipt = merged(receipt, json!({ "digest": hash }));
        let anchor = json!({ "type": kind, "witness": witness, "anchored_seq": seq, "anchored_hash": hash, "receipt": receipt });
        self.with(json!({ "kind": "anchor", "extensions": { "sealedrun.anchor": anchor } }))
    }

    pub fn stamped(self, authority: &Authority) -> Self {
        let token = authority.stamp(
            &Hash::of(self.head()),
            self.time + SignedDuration::from_millis(250),
        );
        self.anchored(
            "rfc3161",
            TSA,
            json!({ "token": token, "nonce": NONCE.to_string(), "chain": [] }),
        )
    }

    pub fn logged(self, rekor: &Rekor) -> Self {
        let pair = p256();
        let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &pair.serialize_der())
            .unwrap();
        let signature = key
            .sign_digest(&Digest::import_less_safe(&self.head().0, &SHA256).unwrap())
            .unwrap();
        let spec = json!({
            "data": { "hash": { "algorithm": "sha256", "value": self.head().to_hex() } },
            "signature": { "content": to_base64(signature), "publicKey": { "content": to_base64(pair.public_key_pem()) } },
        });
        let receipt = rekor.log(
            &json!({ "apiVersion": "0.0.1", "kind": "hashedrekord", "spec": spec }),
            self.time,
        );
        self.anchored(
            "rekor",
            REKOR,
            merged(receipt, json!({ "public_key": pair.public_key_pem() })),
        )
    }

    /// The records from `first` on, exported at the time of the next record.
    pub fn export_from(&self, first: usize) -> Export {
        let (delegation, records) = (&self.agent.delegation, &self.records[first..]);
        let last = records.last().unwrap();
        let entry = json!({
            "run_id": self.id, "hash_alg": last["hash_alg"], "record_count": records.len(), "first_seq": first,
            "first_hash": records[0]["prev_hash"], "last_hash": last["hash"], "complete": last["kind"] == "run_end",
        });
        let manifest = json!({
            "spec_version": "0.1", "bundle_id": uuid(), "created_at": written(self.time), "runs": [entry],
            "exporter": { "agent_id": delegation["agent_id"], "software": "tests" }, "hash_alg": last["hash_alg"],
            "principal_id": delegation["principal_id"], "delegations": [delegation["delegation_id"]],
        });
        let files = vec![
            (
                format!("runs/{}.jsonl", self.id),
                records.iter().map(|record| format!("{record}\n")).collect(),
            ),
            (
                format!(
                    "delegations/{}.json",
                    delegation["delegation_id"].as_str().unwrap()
                ),
                delegation.to_string(),
            ),
        ];
        Export {
            agent: self.agent.clone(),
            manifest,
            files,
        }
    }

    pub fn bundle(&self) -> Vec<u8> {
        self.export_from(0).zip()
    }
}

/// A bundle before it is signed.
pub struct Export {
    pub agent: Arc<Agent>,
    pub manifest: Value,
    pub files: Vec<(String, String)>,
}

impl Export {
    pub fn digest(&self, content: &str) -> String {
        BASE64URL.encode(hash(&self.manifest["hash_alg"], content.as_bytes()))
    }

    pub fn zip(self) -> Vec<u8> {
        self.zip_after(|_| {})
    }

    /// `change` gets the files once the manifest is signed. That is the last of them.
    pub fn zip_after(mut self, change: impl FnOnce(&mut Vec<(String, String)>)) -> Vec<u8> {
        self.manifest["files"] = self
            .files
            .iter()
            .map(|(path, content)| (path, self.digest(content)))
            .collect();
        self.files.push((
            "manifest.json".into(),
            self.agent.keys.seal("manifest", self.manifest).to_string(),
        ));
        change(&mut self.files);
        zip::stored(&self.files)
    }
}
