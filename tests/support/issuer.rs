//! An issuer that certifies the sample log's record keys. The witness `a` cosigns its log.

use onlooker_evidence::json::canonical;
use onlooker_evidence::tracekit::sample::{Log, Tree, kid, record_key};
use onlooker_tlog::ed25519::SPKI_PREFIX;
use onlooker_tlog::encoding::to_base64;
use onlooker_tlog::{Hash, Signer};
use serde_json::{Value, json};

use super::monitor::witness;

const CENTURY: u64 = 100 * 365 * 86_400;

fn issuer() -> Signer {
    record_key("issuer").unwrap()
}

fn empty_issuance_log() -> Tree {
    Tree::new("issuer.example/log", "issuer.example/log").unwrap()
}

/// As a trust config pins it.
pub fn pin() -> Value {
    json!({ "vkey": issuer().vkey(), "issuance_log_vkey": empty_issuance_log().signer.vkey() })
}

/// The data of a `signer.epoch` that declares `key`, with a certificate for `tenants`.
pub fn certified(log: &Log, key: &Signer, tenants: &[&str]) -> Value {
    let spki = to_base64([SPKI_PREFIX, key.vkey().public()].concat());
    let cert = json!({
        "kid": kid(key), "spki": spki, "log_id": log.event("", "", "", json!({}))["log_id"], "tenants": tenants,
        "not_before": log.time, "not_after": log.time + CENTURY, "serial": log.size().to_string(),
    });
    let mut tagged = cert.clone();
    tagged["t"] = "tracekit.cert.v2".into();
    let signature = to_base64(issuer().sign(&canonical(&tagged)));
    let certificate = json!({ "cert": cert, "sig": signature });
    let mut issuance = empty_issuance_log();
    issuance.add_entry(&Hash::of(canonical(&certificate)).0);
    issuance.cosign(&witness("a"), log.time);
    let logged = json!({ "certificate": certificate, "index": 0, "inclusion": [], "checkpoint": issuance.note() });
    json!({ "keys": [{ "kid": kid(key), "alg": "ed25519", "spki": spki, "cert": logged }] })
}

/// Declares `key` with its certificate, and retires the key before it.
pub fn renew_key(log: &mut Log, key: Signer, tenants: &[&str]) {
    let epoch = certified(log, &key, tenants);
    let old = std::mem::replace(&mut log.record_key, key);
    let seq = log.write_own("signer.epoch", epoch);
    log.write_own(
        "key.retire",
        json!({ "kid": kid(&old), "last_seq": seq - 1 }),
    );
}
