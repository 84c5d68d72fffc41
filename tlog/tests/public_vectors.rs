//! Other projects' vectors, and checkpoints of deployed logs.
#![cfg(test)]

use std::fs::{read_dir, read_to_string};

use onlooker_tlog::*;
use serde_json::Value;

fn path(name: &str) -> String {
    format!("{}/../../shared/data/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn text(name: &str) -> String {
    read_to_string(path(name)).unwrap()
}

#[test]
#[ignore = "needs ../shared"]
fn merkle_proofs() {
    let cases = text("merkle/inclusion.jsonl") + &text("merkle/consistency.jsonl");
    assert_eq!(cases.lines().count(), 196);
    for case in cases
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
    {
        // Some cases use short placeholders for hashes.
        let hash = |value: &Value| {
            Hash::from_base64(value.as_str().unwrap()).unwrap_or(Hash::of(value.to_string()))
        };
        let number = |name| case[name].as_u64().unwrap();
        let root = |name| hash(&case[name]);
        let proof: Vec<_> = case["proof"]
            .as_array()
            .into_iter()
            .flatten()
            .map(hash)
            .collect();
        let result = match case["size1"].as_u64() {
            // Upstream refuses every proof from size 0; tlog-witness accepts the empty one.
            Some(0) if proof.is_empty() => continue,
            Some(old) => merkle::verify_consistency(
                old,
                &root("root1"),
                number("size2"),
                &root("root2"),
                &proof,
            ),
            None if Hash::from_base64(case["root"].as_str().unwrap()).is_none() => {
                Err(merkle::ProofError::Root)
            }
            None => merkle::verify_inclusion(
                number("leafIdx"),
                &root("leafHash"),
                number("treeSize"),
                &root("root"),
                &proof,
            ),
        };
        assert_eq!(result.is_err(), case["wantErr"], "{}", case["file"]);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn deployed_checkpoints_open_under_each_key_and_no_other_size() {
    let index: Vec<Value> = serde_json::from_str(&text("checkpoints/index.json")).unwrap();
    assert_eq!(index.len(), 16);
    for entry in index {
        let file = entry["file"].as_str().unwrap();
        let origin = entry["origin"].as_str().unwrap();
        let note = text(&format!("checkpoints/{file}"));
        let resized = note.replacen(&format!("\n{}\n", entry["size"]), "\n1\n", 1);
        for key in text(&format!("checkpoints/{}", file.replace(".note", ".vkeys"))).lines() {
            let key: VerifierKey = key.parse().unwrap();
            assert_eq!(
                SignedCheckpoint::open(note.as_bytes(), origin, [&key], [])
                    .unwrap()
                    .size,
                entry["size"]
            );
            assert!(SignedCheckpoint::open(resized.as_bytes(), origin, [&key], []).is_err());
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn tracekit_notes() {
    let vector = |name| serde_json::from_str::<Value>(&text(name)).unwrap();
    let plain = vector("tracekit/vectors/c2sp_checkpoint.json");
    let hybrid = vector("tracekit/vectors/slh_dsa_note.json");
    let key = |value: &Value| value.as_str().unwrap().parse::<VerifierKey>().unwrap();
    let log = key(&plain["log_vkey"]);
    let witness = key(&plain["wit_vkey"]);
    let slh = key(&hybrid["slh_vkey"]);
    let open = |note: &Value| {
        SignedCheckpoint::open(
            note.as_str().unwrap().as_bytes(),
            log.name(),
            [&log, &slh],
            [&witness],
        )
    };

    let opened = open(&plain["note"]).unwrap();
    let signer = |name: &str, seed| Signer::new(name, &Hash::of(seed).0).unwrap();
    let cosignature =
        signer(witness.name(), "witness").cosign(opened.text(), opened.cosignatures()[0].time);
    assert_eq!(
        signer(log.name(), "log").sign_note(opened.text()) + &cosignature,
        plain["note"]
    );
    assert!(!opened.is_signed_by(&slh) && open(&hybrid["note"]).unwrap().is_signed_by(&slh));
}

#[test]
#[ignore = "needs ../shared"]
fn published_lists_and_policies() {
    let files = |folder| {
        read_dir(path(folder))
            .unwrap()
            .map(|file| read_to_string(file.unwrap().path()).unwrap())
    };
    let lists =
        files("lists/witness-network/staging").chain(files("lists/witness-network/testing"));
    assert_eq!(
        lists
            .map(|list| log_list::parse(&list).unwrap())
            .filter(|logs| !logs.is_empty())
            .count(),
        3
    );
    let policies = files("lists/policy").map(|policy| Policy::parse(&policy).unwrap());
    assert_eq!(
        policies
            .filter(|policy| policy.is_quorum(|_| true) && !policy.is_quorum(|_| false))
            .count(),
        3
    );
}
