//! `POST /sign-subtree`.

use std::ops::Range;

use onlooker_tlog::merkle::Path;
use onlooker_tlog::{Checkpoint, Note};

use crate::rig::{Log, Witness};
use crate::support::{Reply, post};

fn ask(witness: &Witness, log: &Log, range: Range<u64>, size: u64, cosignatures: &str) -> Reply {
    let tree = log.tree(size);
    let proof = tree
        .proof(&Path::subtree(range.clone(), size).unwrap())
        .unwrap();
    let proof: String = proof.iter().map(|hash| format!("{hash}\n")).collect();
    let (hash, text) = (tree.hash(range.clone()).unwrap(), log.text(size));
    let body = format!(
        "subtree {} {}\n{hash}\n{proof}\n{text}\n{cosignatures}",
        range.start, range.end
    );
    post(witness.address, "/sign-subtree", body)
}

#[test]
fn a_subtree_is_signed_on_the_word_of_the_ml_dsa_key_or_of_the_store() {
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]).with_keys(&["--ml-dsa-44"]);
    let _server = witness.start();
    let lines = witness.add(&log, 0, 14).text().to_owned();
    let (ed25519, ml_dsa) = lines.split_at(lines.find('\n').unwrap() + 1);
    assert_eq!(ask(&witness, &log, 8..13, 14, ed25519).status, 200);

    witness.cosigns(&log, 14, 20);
    assert_eq!(ask(&witness, &log, 8..13, 14, ed25519).status, 403);
    assert_eq!(
        ask(&witness, &log.fork(0, 1), 8..13, 14, &lines).status,
        403
    );
    let note = format!(
        "{}\n{}",
        log.text(8),
        ask(&witness, &log, 0..8, 14, ml_dsa).text()
    );
    let signed = Note::parse(note.as_bytes()).unwrap();
    let found = signed
        .signed_by(
            &witness.vkeys()[1],
            &Checkpoint::parse(signed.text).unwrap(),
        )
        .unwrap();
    assert_eq!((signed.signatures.len(), found.unwrap().1), (1, 0));

    witness
        .admin(&["logs", "pause", &log.origin])
        .expect_code(0);
    assert_eq!(ask(&witness, &log, 8..13, 14, &lines).status, 403);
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
