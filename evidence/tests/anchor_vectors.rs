//! Receipts and tokens that real logs and producers made.
#![cfg(test)]

use onlooker_evidence::anchor::{
    Certificate, Log, PublicKey, TrustedRoot, Validity, rekor1, rekor2,
};
use onlooker_evidence::behavry::{Head, Keys, Outcome, Receipts};
use onlooker_tlog::encoding::from_base64;
use onlooker_tlog::{Hash, SignedCheckpoint};
use serde_json::Value;

fn shared(path: &str) -> Value {
    let path = format!("{}/../../shared/data/{path}", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn bytes(text: &Value) -> &[u8] {
    text.as_str().unwrap().as_bytes()
}

#[test]
#[ignore = "needs ../shared"]
fn a_receipt_of_the_public_rekor_log_verifies_and_no_changed_one_does() {
    let vector = shared("sealedrun/public-rekor-receipt.json");
    let log = Log::from_key(
        PublicKey::from_pem(bytes(&vector["log_public_key"])).unwrap(),
        Validity::ALWAYS,
    );
    let receipt = &vector["receipt"];
    let entry = rekor1::verify(receipt, [&log]).unwrap();
    assert_eq!(entry.time.as_second(), 1_790_584_611);
    let digest = Hash::from_hex(receipt["digest"].as_str().unwrap()).unwrap();
    assert_eq!(
        entry.hashed_rekord(&digest).ok(),
        PublicKey::from_pem(bytes(&receipt["public_key"]))
    );
    assert!(entry.hashed_rekord(&Hash::of("other")).is_err());

    for pointer in [
        "/integrated_time",
        "/log_index",
        "/inclusion_proof/log_index",
        "/inclusion_proof/tree_size",
    ] {
        let mut changed = receipt.clone();
        let number = changed.pointer_mut(pointer).unwrap();
        *number = (number.as_u64().unwrap() + 1).into();
        assert!(rekor1::verify(&changed, [&log]).is_err(), "{pointer}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn an_entry_of_rekor_v2_staging_is_included_in_its_shard() {
    let root = shared("tracekit/golden/rekor_staging/trusted_root.json");
    let entry = shared("tracekit/golden/rekor_staging/tle.json");
    let body = from_base64(bytes(&entry["canonicalizedBody"])).unwrap();
    let at = |time: &str| {
        rekor2::verify_inclusion(
            &entry,
            &body,
            &TrustedRoot::parse(&root),
            time.parse().unwrap(),
        )
    };
    assert!(at("2025-01-01T00:00:00Z").is_err());
    let (index, shard) = at("2026-10-01T00:00:00Z").unwrap();
    assert_eq!(
        (index, &*shard.base_url),
        (6_005_085, "https://log2025-alpha3.rekor.sigstage.dev")
    );
    let note = bytes(&entry["inclusionProof"]["checkpoint"]["envelope"]);
    let opened =
        SignedCheckpoint::open(note, &shard.origin, [&shard.verifier_key().unwrap()], []).unwrap();
    assert_eq!(opened.size, 6_005_086);

    let spec = &serde_json::from_slice::<Value>(&body).unwrap()["spec"]["hashedRekordV002"];
    let digest_under = |key: &Value| {
        rekor2::Pins::new(&root, &from_base64(bytes(key)).unwrap())
            .unwrap()
            .published_digest(&body)
            .map(Hash)
    };
    let own_key = &spec["signature"]["verifier"]["publicKey"]["rawBytes"];
    assert_eq!(
        digest_under(own_key),
        Hash::from_base64(bytes(&spec["data"]["digest"]))
    );
    assert_eq!(
        digest_under(&root["tlogs"][0]["publicKey"]["rawBytes"]),
        None
    );
}

#[test]
#[ignore = "needs ../shared"]
fn the_heads_and_the_token_of_behavrys_producer_verify() {
    let vector = shared("behavry/producer-heads.json");
    let keys = Keys::pin(
        &vector["trust_anchor"],
        "11111111-1111-1111-1111-111111111111",
    )
    .unwrap();
    let tsa_roots = Certificate::from_pem(bytes(&vector["tsa_root_pem"])).unwrap();
    let receipts = Receipts {
        tsa_roots,
        logs: Vec::new(),
        window: jiff::SignedDuration::from_hours(2),
    };
    let stamps = vector["heads"].as_array().unwrap().iter().map(|head| {
        receipts.timestamp(
            &Head::parse(head.to_string().as_bytes())
                .unwrap()
                .verify(&keys)
                .unwrap(),
        )
    });
    let stamped = Outcome::Passed("2026-09-07T14:00:03Z".parse().unwrap());
    assert_eq!(
        stamps.collect::<Vec<_>>(),
        [Outcome::Absent, stamped, Outcome::Absent]
    );
}
