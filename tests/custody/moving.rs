//! `carry-over` to a new key, `move` to another place, and `migrate` to PostgreSQL.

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
    let log = Log::new("log.example");
    let postgres = Postgres::start();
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
    let log = Log::new("log.example");
    let postgres = Postgres::start();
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

/// Another machine, with a copy of this one's folder.
fn copy_of(old: &Witness) -> Witness {
    let new = Witness::of(&[]);
    new.tool("cp", &["-a", old.state.to_str().unwrap(), "state"]);
    new
}

#[test]
fn move_takes_only_an_exact_copy_and_seals_the_old_folder() {
    let log = Log::new("log.example");
    let old = used_witness(&log);
    let from = ["move", "--from", old.state.to_str().unwrap()];
    let stale = copy_of(&old);
    let server = old.start();
    old.cosigns(&log, 5, 8);
    stale.admin(&from).expect_error("stop the old witness");
    drop(server);
    stale.admin(&from).expect_error("not an exact copy");
    old.admin(&from).expect_error("one folder");

    let [new, second, damaged] = [&old; 3].map(copy_of);
    fs::remove_file(damaged.path("state/witness.db.mark")).unwrap();
    damaged.admin(&from).expect_error("without its mark");
    new.refuses_to_start("onlooker witness move");
    new.admin(&["move"]).expect_error("--from");
    new.admin(&["move", "--from", second.state.to_str().unwrap()])
        .expect_error("is a copy");
    // A folder in the way of the new progress file cuts the move short, after the seal.
    new.shell("mkdir state/witness.db.at-0");
    new.admin(&from).expect_error("run this command again");
    old.refuses_to_start("is sealed");
    new.refuses_to_start("is a copy");
    new.shell("rmdir state/witness.db.at-0");
    new.admin(&from).expect_code(0);

    for copy in [&new, &second] {
        copy.admin(&from).expect_error("has moved already");
    }
    old.admin(&["move", "--trust-this-copy"])
        .expect_error("is sealed");
    assert_eq!((new.vkeys(), forks(&new)), (old.vkeys(), 1));
    let _server = new.start();
    new.holds(&log, 8);
    new.cosigns(&log, 8, 9);
}

#[test]
fn move_takes_the_operators_word_but_not_against_the_evidence() {
    let log = Log::new("log.example");
    let old = used_witness(&log);
    let new = copy_of(&old);
    let trust = ["move", "--trust-this-copy"];
    assert!(
        new.admin(&trust)
            .expect_code(0)
            .stderr
            .contains("delete it")
    );
    let server = new.start();
    new.cosigns(&log, 5, 8);
    new.admin(&trust).expect_error("in use");
    server.terminate().expect_code(0);
    new.shell(&format!("cp {}/* state", old.state.display()));
    new.admin(&trust).expect_error("older copy");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn move_takes_only_an_exact_dump_and_seals_the_old_database() {
    let log = Log::new("log.example");
    let old = Postgres::start();
    let new = Postgres::start();
    let dump = || old.dump(&["--clean", "--if-exists"]);
    let from = ["move", "--from", &old.url()];
    let witness = Witness::of(&[&log]).on(old.url());
    let left_running = witness.start();
    witness.cosigns(&log, 0, 5);
    let stale = dump();
    witness.cosigns(&log, 5, 8);
    witness.admin(&from).expect_error("the same database");

    let replica = witness.replica().on(new.url());
    new.restore(&stale);
    replica.admin(&from).expect_error("not an exact copy");
    let exact = dump();
    new.restore(&exact);
    replica.refuses_to_start("onlooker witness move");
    replica.admin(&from).expect_code(0);
    left_running.wait().expect_error("is sealed");
    witness
        .admin(&["move", "--trust-this-copy"])
        .expect_error("is sealed");
    let witness = witness.on(new.url());
    let server = witness.start();
    witness.holds(&log, 8);
    drop(server);

    // As after pg_upgrade, when the old cluster no longer runs.
    new.restore(&new.dump(&["--clean", "--if-exists"]));
    witness.refuses_to_start("is a copy");
    witness.admin(&["move", "--trust-this-copy"]).expect_code(0);
    let server = witness.start();
    witness.cosigns(&log, 8, 9);
    drop(server);
    new.restore(&exact);
    replica.admin(&from).expect_error("has moved already");
    witness
        .admin(&["move", "--trust-this-copy"])
        .expect_error("has gone back");
}
