//! Tracekit's published vectors.
#![allow(clippy::unwrap_used)]

use onlooker_evidence::json;
use onlooker_evidence::tracekit::keys::RecordKey;
use onlooker_evidence::tracekit::{Claim, Kind, OpenError, Record, open_note};
use onlooker_tlog::ed25519::PublicKey;
use onlooker_tlog::{Policy, VerifierKey};
use serde_json::Value;

fn vectors(name: &str) -> Vec<Value> {
    let path = format!(
        "{}/../../shared/data/tracekit/vectors/{name}",
        env!("CARGO_MANIFEST_DIR")
    );
    let text = std::fs::read(path).unwrap();
    serde_json::Deserializer::from_slice(&text)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
#[ignore = "needs ../shared"]
fn canonical_json() {
    let cases = vectors("jcs.jsonl");
    assert_eq!(cases.len(), 250);
    for case in cases {
        let input = text(&case["input"]).as_bytes();
        match json::Canonical::parse(input) {
            Ok(direct) => {
                assert_eq!(
                    direct.as_bytes(),
                    text(&case["canonical"]).as_bytes(),
                    "{case}"
                );
                assert_eq!(
                    json::canonical(&json::parse(input).unwrap()),
                    direct.as_bytes(),
                    "{case}"
                );
            }
            Err(error) => assert!(
                error.to_string().starts_with(text(&case["error"])),
                "{case}: {error}"
            ),
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn records_and_the_ed25519_rules() {
    let bytes = |value: &Value| hex::decode(text(value)).unwrap();
    let cases = vectors("sig_v2.jsonl");
    assert_eq!(cases.len(), 15);
    for case in cases {
        let key = PublicKey::from_bytes(&bytes(&case["public"])).map(RecordKey::new);
        let claim = if case["record"].is_null() {
            let signature = bytes(&case["sig"]).try_into().ok();
            Claim {
                kid: None,
                alg_is_ed25519: true,
                signature,
                message: bytes(&case["msg"]),
            }
        } else {
            let (record, claim) = Record::parse(case["record"].to_string().as_bytes()).unwrap();
            assert!(record.hash_matches);
            assert_eq!(claim.message, text(&case["message"]).as_bytes());
            assert_eq!(claim.kid, key.as_ref().map(RecordKey::kid));
            if let Kind::Epoch(epoch) = &record.kind {
                assert!(epoch.keys().next().unwrap().kid_matches_spki());
                assert!(record.leaf_hash().to_hex().starts_with("252e000747132185"));
            }
            claim
        };
        // One claim takes the plain path, and many the table.
        for count in [1, 200] {
            let good = key.as_ref().map_or(vec![false; count], |key| {
                key.verify_each(&vec![&claim; count])
            });
            assert_eq!(good, vec![case["valid"] != false; count], "{}", case["id"]);
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn notes() {
    let plain = vectors("c2sp_checkpoint.json").remove(0);
    let hybrid = vectors("slh_dsa_note.json").remove(0);
    let key = |value: &Value| text(value).parse::<VerifierKey>().unwrap();
    let witnesses = Policy::threshold([key(&plain["wit_vkey"])], 1);
    let keys = [key(&plain["log_vkey"]), key(&hybrid["slh_vkey"])];
    let open = |note: &Value, keys| open_note(text(note).as_bytes(), keys, &witnesses);

    assert!(witnesses.is_met_by(&open(&plain["note"], &keys[..1]).unwrap()));
    assert_eq!(open(&plain["hybrid"], &keys[..1]).unwrap().size, 13);
    assert_eq!(open(&hybrid["note"], &keys).unwrap().size, 13);
    assert_eq!(open(&plain["note"], &keys), Err(OpenError::NoHybridLine));
    assert_eq!(open(&hybrid["note"], &keys[1..]), Err(OpenError::Unsigned));
}
