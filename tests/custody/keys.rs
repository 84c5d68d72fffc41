//! Which key may sign on which store, and rotation.

use std::fs;

use crate::rig::{Log, Witness, vkeys_in};

#[test]
fn a_key_from_elsewhere_needs_init_and_only_once() {
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]).with_note_key([2; 32]);
    witness.refuses_to_start("onlooker witness init");
    assert_eq!(
        vkeys_in(&witness.set_up(&["init"]).expect_code(0).stdout),
        witness.vkeys()
    );
    let server = witness.start();
    witness.cosigns(&log, 0, 5);
    drop(server);
    witness.set_up(&["init"]).expect_error("already has a key");
    witness
        .with_keys(&[])
        .refuses_to_start("witness.key is missing");
}

#[test]
fn a_key_cannot_sign_on_the_store_of_another() {
    let log = Log::new("log.example");
    let first = Witness::of(&[&log]);
    let second = Witness::of(&[&log]);
    drop((first.start(), second.start()));
    fs::copy(
        first.path("state/witness.key"),
        second.path("state/witness.key"),
    )
    .unwrap();
    second.refuses_to_start("does not know the key");
}

#[test]
fn both_keys_sign_during_a_rotation_and_the_head_stays() {
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]).with_keys(&["--ml-dsa-44"]);
    let server = witness.start();
    let old = witness.vkeys();
    witness
        .admin(&["keys", "retire"])
        .expect_error("no rotation");
    let new = vkeys_in(&witness.admin(&["keys", "rotate"]).expect_code(0).stdout);
    witness.admin(&["keys", "rotate"]).expect_error("under way");
    witness
        .admin(&["keys", "retire"])
        .expect_error("has not signed beside the old one");
    witness.cosigns(&log, 0, 5);
    assert_eq!((old.len(), new.len(), witness.vkeys()), (2, 2, old.clone()));
    drop(server);

    let server = witness.start();
    assert_eq!(witness.vkeys(), [old.clone(), new.clone()].concat());
    witness.cosigns(&log, 5, 6);
    assert_eq!(
        vkeys_in(&witness.admin(&["keys", "retire"]).expect_code(0).stdout),
        old
    );
    drop(server);

    let _server = witness.start();
    assert_eq!(witness.vkeys(), new);
    witness.holds(&log, 6);
    witness.cosigns(&log, 6, 7);
}

#[test]
fn no_key_is_retired_on_the_strength_of_anothers_overlap() {
    let witness = Witness::of(&[]);
    drop(witness.start());
    witness.admin(&["keys", "rotate"]).expect_code(0);
    let witness = witness.with_keys(&["--ml-dsa-44"]);
    drop(witness.start());
    witness.admin(&["keys", "rotate"]).expect_code(0);
    witness
        .admin(&["keys", "retire"])
        .expect_error("has not signed beside the old one");
}

#[test]
fn an_outside_key_joins_by_keys_add() {
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]);
    drop(witness.start());
    let witness = witness
        .with_note_key([2; 32])
        .with_keys(&["--key=state/witness.key", "--key=note.key"]);
    witness.refuses_to_start("keys add");
    witness
        .admin(&["keys", "add", "--key=note.key"])
        .expect_code(0);
    let _server = witness.start();
    assert_eq!(witness.vkeys().len(), 2);
    witness.cosigns(&log, 0, 5);
}
