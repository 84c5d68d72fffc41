//! `carry-over` to a new key, and `migrate` to PostgreSQL.

use std::fs;

use crate::rig::{Log, Witness};
use crate::support::postgres::Postgres;

/// A stopped witness that has cosigned `log` at size 5, and keeps one proof of a fork.
fn used_witness(log: &Log) -> Witness {
    let mut witness = Witness::of(&[log]);
    let server = witness.start();
    witness.cosigns(log, 0, 5);
    assert_eq!(witness.add(&log.fork(0, 1), 5, 5).status, 422);
    server.terminate().expect_code(0);
    witness.flags.clear();
    witness
}

fn forks(witness: &Witness) -> usize {
    serde_json::from_str::<Vec<serde_json::Value>>(&witness.admin(&["forks"]).expect_code(0).stdout)
        .unwrap()
        .len()
}

#[test]
fn a_backup_serves_only_a_new_key() {
    let log = Log::new("log.example");
    let old = used_witness(&log);
    let backup = old.path("backup.db");
    fs::copy(old.path("state/witness.db"), &backup).unwrap();
    let server = old.start();
    old.cosigns(&log, 5, 8);
    server.terminate().expect_code(0);
    fs::copy(&backup, old.path("state/witness.db")).unwrap();
    old.refuses_to_start("older copy");

    let backup = backup.to_str().unwrap();
    old.replica()
        .set_up(&["carry-over", backup])
        .expect_error("has cosigned on the old store");
    let new = Witness::of(&[]);
    new.set_up(&["carry-over", old.path("state").to_str().unwrap()])
        .expect_code(0);
    new.set_up(&["carry-over", backup]).expect_error("in use");
    assert_ne!(new.vkeys(), old.vkeys());
    assert_eq!(forks(&new), 1);
    let _server = new.start();
    assert_eq!(new.checkpoint(&log).status, 404);
    new.holds(&log, 5);
    new.cosigns(&log, 5, 9);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn migrate_moves_everything_once_and_seals_the_old_store() {
    let (log, postgres) = (Log::new("log.example"), Postgres::start());
    let mut witness = used_witness(&log).on(postgres.url());
    let vkeys = witness.vkeys();
    witness.refuses_to_start("onlooker witness migrate");
    witness.database = None;
    let server = witness.start();
    let checkpoint = witness.checkpoint(&log).body;
    witness.database = Some(postgres.url());
    witness.admin(&["migrate"]).expect_error("in use");
    drop(server);

    witness.admin(&["migrate"]).expect_code(0);
    witness.admin(&["migrate"]).expect_error("already");
    assert_eq!(forks(&witness), 1);
    let server = witness.start();
    assert_eq!(
        (witness.vkeys(), witness.checkpoint(&log).body),
        (vkeys, checkpoint)
    );
    witness.holds(&log, 5);
    witness.cosigns(&log, 5, 9);
    drop(server);

    // The seal is in the store itself.
    fs::remove_file(witness.path("state/postgresql.mark")).unwrap();
    postgres.sql("CREATE DATABASE second");
    witness.database = Some(format!("postgresql://postgres@{}/second", postgres.address));
    witness
        .admin(&["migrate"])
        .expect_error("moved to another database");
    witness.refuses_to_start("does not know the key");
    witness.database = None;
    witness.refuses_to_start("is sealed");
    witness.admin(&["logs", "list"]).expect_error("is sealed");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_migration_that_is_cut_short_lets_neither_store_sign_until_it_is_finished() {
    let (log, postgres) = (Log::new("log.example"), Postgres::start());
    let mut witness = used_witness(&log).on(postgres.url());
    // Leaves empty tables behind, which are then made to refuse the last rows to be copied.
    Witness::of(&[])
        .on(postgres.url())
        .set_up(&["init"])
        .expect_code(0);
    witness
        .admin(&["migrate"])
        .expect_error("holds a witness already");
    postgres.sql("DELETE FROM witness_facts; ALTER TABLE witness_incidents ADD CONSTRAINT broken CHECK (false)");

    witness
        .admin(&["migrate"])
        .expect_error("run this command again");
    witness.refuses_to_start("does not know the key");
    let database = witness.database.take();
    witness.refuses_to_start("is sealed");

    witness.database = database;
    postgres.sql("ALTER TABLE witness_incidents DROP CONSTRAINT broken");
    witness.admin(&["migrate"]).expect_code(0);
    assert_eq!(forks(&witness), 1);
    let _server = witness.start();
    witness.holds(&log, 5);
}
