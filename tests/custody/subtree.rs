//! `POST /sign-subtree`.

use std::ops::Range;

use aws_lc_rs::signature::{ML_DSA_44, UnparsedPublicKey};
use onlooker_tlog::encoding::from_base64;
use onlooker_tlog::merkle::{Path, empty_root};
use onlooker_tlog::{Hash, KeyType, VerifierKey, cosignature};

use crate::rig::{Log, NAME, Witness};
use crate::support::{Reply, post};

fn ask(witness: &Witness, log: &Log, range: Range<u64>, size: u64, cosignatures: &str) -> Reply {
    let tree = log.tree(size);
    let proof = tree
        .proof(&Path::subtree(range.clone(), size).unwrap())
        .unwrap();
    let proof: String = proof.iter().map(|hash| format!("{hash}\n")).collect();
    let hash = tree.hash(range.clone()).unwrap();
    let text = log.text(size);
    let body = format!(
        "subtree {} {}\n{hash}\n{proof}\n{text}\n{cosignatures}",
        range.start, range.end
    );
    post(witness.address, "/sign-subtree", body)
}

/// Expects one bare signature by `key`, with no time.
#[track_caller]
fn expect_signed(reply: &Reply, key: &VerifierKey, log: &Log, range: Range<u64>, hash: &Hash) {
    assert_eq!(reply.status, 200, "{}", reply.text());
    let signature = from_base64(reply.text().strip_suffix('\n').unwrap()).unwrap();
    let message = cosignature::subtree_message(NAME, 0, &log.origin, range, hash).unwrap();
    UnparsedPublicKey::new(&ML_DSA_44, key.public())
        .verify(&message, &signature)
        .unwrap();
}

#[test]
fn a_subtree_is_signed_by_the_one_ml_dsa_key_whose_cosignature_is_shown() {
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]).with_keys(&["--ml-dsa-44"]);
    drop(witness.start());
    witness.admin(&["keys", "rotate"]).expect_code(0);
    let _server = witness.start();
    let cosigned = witness.add(&log, 0, 14);
    let lines: Vec<_> = cosigned.text().split_inclusive('\n').collect();
    witness.cosigns(&log, 14, 20);
    for (key, line) in witness.vkeys().iter().zip(&lines) {
        let reply = ask(&witness, &log, 8..13, 14, line);
        if key.kind() == KeyType::MlDsa44 {
            expect_signed(&reply, key, &log, 8..13, &log.tree(14).hash(8..13).unwrap());
        } else {
            assert_eq!(reply.status, 403);
        }
    }
    assert_eq!(ask(&witness, &log, 8..13, 14, cosigned.text()).status, 400);
    assert_eq!(
        ask(&witness, &log.fork(0, 1), 8..13, 14, lines[1]).status,
        403
    );

    let ask_empty = |at: u64, hash: Hash| {
        let body = format!(
            "subtree {at} {at}\n{hash}\n\n{}\n{}",
            log.text(14),
            lines[1]
        );
        post(witness.address, "/sign-subtree", body)
    };
    expect_signed(
        &ask_empty(5, empty_root()),
        &witness.vkeys()[1],
        &log,
        5..5,
        &empty_root(),
    );
    assert_eq!(
        [
            ask_empty(5, Hash::of("x")).status,
            ask_empty(15, empty_root()).status
        ],
        [422, 400]
    );

    witness
        .admin(&["logs", "pause", &log.origin])
        .expect_code(0);
    assert_eq!(ask(&witness, &log, 8..13, 14, lines[1]).status, 403);
}

#[test]
fn a_witness_may_have_only_an_ml_dsa_key() {
    let log = Log::new("log.example");
    let long = Log::new(&"x".repeat(256));
    let witness = Witness::of(&[&log, &long]).with_keys(&["--ml-dsa-44-only"]);
    let server = witness.start();
    assert_eq!(
        witness
            .vkeys()
            .iter()
            .map(VerifierKey::kind)
            .collect::<Vec<_>>(),
        [KeyType::MlDsa44]
    );
    witness.cosigns(&log, 0, 3);
    assert_eq!(
        (witness.add(&long, 0, 3).status, witness.held(&long)),
        (400, 0)
    );
    assert!(!witness.path("state/witness.key").exists());
    drop(server);

    let witness = witness.with_keys(&["--key=state/witness.ml-dsa-44.key"]);
    let _server = witness.start();
    witness.cosigns(&log, 3, 4);
}

#[test]
fn an_ed25519_key_stops_signing_only_when_asked_to() {
    let witness = Witness::of(&[]).with_keys(&["--ml-dsa-44"]);
    drop(witness.start());
    let witness = witness.with_keys(&["--key=state/witness.ml-dsa-44.key"]);
    witness.refuses_to_start("would stop signing");
    let witness = witness.with_keys(&["--ml-dsa-44-only"]);
    let _server = witness.start();
    assert_eq!(witness.vkeys().len(), 1);
}

#[test]
fn there_is_no_such_route_without_an_ml_dsa_key() {
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]);
    let _server = witness.start();
    assert_eq!(
        ask(&witness, &log, 8..13, 14, witness.add(&log, 0, 14).text()).status,
        404
    );
}
