//! Replicas on one PostgreSQL, through outages, crashes, restores and failovers.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use rustix::process::Signal;

use crate::rig::{Log, Witness};
use crate::support::http::request;
use crate::support::postgres::Postgres;
use crate::support::{Process, wait_until};

fn pair(log: &Log, database: String) -> [(Witness, Process); 2] {
    let first = Witness::of(&[log]).on(database);
    let server = first.start();
    let second = first.replica();
    let second_server = second.start();
    [(first, server), (second, second_server)]
}

fn wait_until_it_answers(witness: &Witness, log: &Log) {
    wait_until("an answer other than 503", || {
        witness.checkpoint(log).status != 503
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_replica_answers_from_its_cache_even_while_the_database_is_down() {
    let log = Log::new("log.example");
    let mut postgres = Postgres::start();
    let [(first, _a), (second, _b)] = pair(&log, postgres.url());
    first.cosigns(&log, 0, 3);
    second.cosigns(&log, 3, 5);
    assert_eq!(first.add(&log, 3, 3).text(), "5\n");
    assert_eq!(first.checkpoint(&log).body, second.checkpoint(&log).body);

    postgres.crash();
    for witness in [&first, &second] {
        let statuses =
            [(5, 5), (5, 6), (0, 6)].map(|(old, new)| witness.add(&log, old, new).status);
        assert_eq!((statuses, witness.checkpoint(&log).status), ([503; 3], 503));
    }
    postgres.restart();
    for (witness, size) in [(&first, 5), (&second, 6)] {
        wait_until_it_answers(witness, &log);
        witness.holds(&log, size);
        witness.cosigns(&log, size, size + 1);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_hangs_gives_503_and_no_cosignature() {
    let log = Log::new("log.example");
    let postgres = Postgres::start();
    let witness = Witness::of(&[&log]).on(postgres.url());
    let _server = witness.start();
    witness.cosigns(&log, 0, 5);
    // No standby has this name, so every commit waits for ever.
    let set_standby = |name: &str| {
        postgres.sql(&format!(
            "ALTER SYSTEM SET synchronous_standby_names = '{name}'"
        ));
        postgres.sql("SELECT pg_reload_conf()");
    };
    set_standby("absent");
    let mut size = 5;
    wait_until("a commit that hangs", || {
        let status = witness.add(&log, size, size + 1).status;
        size += u64::from(status == 200);
        status == 503
    });
    assert!(witness.checkpoint(&log).text().starts_with(&log.text(size)));
    set_standby("");
    // The commit that was never acknowledged now takes effect.
    wait_until("the commit", || {
        witness
            .checkpoint(&log)
            .text()
            .starts_with(&log.text(size + 1))
    });
    witness.cosigns(&log, size + 1, size + 2);
}

/// Grows `log` one leaf at a time through either replica, and records each size that was cosigned.
fn feed(log: &Log, replicas: [SocketAddr; 2], cosigned: &AtomicU64, stop: &AtomicBool) {
    let mut size = 0;
    for turn in (0..2).cycle().take_while(|_| !stop.load(SeqCst)) {
        let next = size + 1;
        match request(
            replicas[turn],
            "POST",
            "/add-checkpoint",
            &[],
            log.request(size, next).as_bytes(),
        ) {
            Ok(reply) if reply.status == 200 => {
                size = next;
                cosigned.store(size, SeqCst);
            }
            Ok(reply) if reply.status == 409 => size = reply.text().trim().parse().unwrap(),
            Ok(reply) => assert_eq!(reply.status, 503, "{}", reply.text()),
            Err(_) => thread::yield_now(),
        }
        assert!(
            size >= cosigned.load(SeqCst),
            "{} went back to {size}",
            log.origin
        );
    }
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nothing_cosigned_is_lost_when_a_replica_or_the_database_is_killed_under_load() {
    let mut postgres = Postgres::start();
    // Defaults under which a crash would lose the last seconds, and a race would fail instead of waiting.
    postgres
        .configure("synchronous_commit = off\nwal_writer_delay = 10s\ndefault_transaction_isolation = serializable");
    let logs: Vec<_> = (0..8)
        .map(|number| Log::new(&format!("log{number}.example")))
        .collect();
    let first = Witness::of(&logs.iter().collect::<Vec<_>>()).on(postgres.url());
    let mut servers = vec![first.start()];
    let replicas = [first.replica(), first];
    servers.insert(0, replicas[0].start());

    let cosigned: Vec<_> = logs.iter().map(|_| AtomicU64::new(0)).collect();
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = StopOnDrop(&stop);
        for (log, cosigned) in logs.iter().zip(&cosigned) {
            scope.spawn(|| {
                feed(
                    log,
                    [replicas[0].address, replicas[1].address],
                    cosigned,
                    &stop,
                )
            });
        }
        let total = || cosigned.iter().map(|size| size.load(SeqCst)).sum::<u64>();
        for victim in [0, 2, 1, 2, 0, 1, 2, 3] {
            let before = total();
            wait_until("more cosignatures", || total() >= before + 50);
            match victim {
                0 | 1 => {
                    drop(servers.remove(victim));
                    servers.insert(victim, replicas[victim].start());
                }
                2 => postgres.restart(),
                _ => {}
            }
        }
    });
    for (log, cosigned) in logs.iter().zip(&cosigned) {
        wait_until_it_answers(&replicas[0], log);
        let held: u64 = replicas[0]
            .checkpoint(log)
            .text()
            .lines()
            .nth(1)
            .unwrap()
            .parse()
            .unwrap();
        assert!(held >= cosigned.load(SeqCst));
    }
    assert!(servers.iter_mut().all(Process::is_running));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_restored_database_stops_every_replica_and_serves_only_a_new_key() {
    let log = Log::new("log.example");
    let mut postgres = Postgres::start();
    let [(first, first_server), (idle, idle_server)] = pair(&log, postgres.url());
    first.cosigns(&log, 0, 5);
    drop(idle_server);
    postgres.copy("data", "backup");
    wait_until_it_answers(&first, &log);
    first.cosigns(&log, 5, 8);

    postgres.copy("backup", "data");
    first_server.wait().expect_error("has gone back");
    for witness in [&first, &idle, &first.replica()] {
        witness.refuses_to_start("has gone back");
    }
    first.admin(&["logs", "list"]).expect_error("has gone back");

    let new = Witness::of(&[]);
    new.set_up(&["carry-over", &postgres.url()]).expect_code(0);
    let _server = new.start();
    new.holds(&log, 5);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn other_commits_cannot_hide_a_restore_and_one_under_live_connections_is_seen() {
    let log = Log::new("log.example");
    let postgres = Postgres::start();
    let witness = Witness::of(&[&log]).on(postgres.url());
    let mut server = witness.start();
    witness.cosigns(&log, 0, 5);
    postgres.sql("CREATE TABLE old_logs AS TABLE witness_logs; CREATE TABLE old_writers AS TABLE witness_writers");
    witness.cosigns(&log, 5, 8);
    server.signal(Signal::STOP);
    postgres.sql(
        "DELETE FROM witness_logs; INSERT INTO witness_logs TABLE old_logs;
         DELETE FROM witness_writers; INSERT INTO witness_writers TABLE old_writers UNION VALUES (1, 1000000)",
    );
    server.signal(Signal::CONT);
    let reply = request(
        witness.address,
        "POST",
        "/add-checkpoint",
        &[],
        log.fork(0, 1).request(0, 9).as_bytes(),
    );
    assert!(reply.map_or(true, |reply| reply.status == 503));
    server.wait().expect_error("has gone back");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn replicas_follow_a_failover_to_a_synchronous_standby() {
    let log = Log::new("log.example");
    let mut primary = Postgres::start();
    let standby = primary.standby();
    primary.configure("synchronous_standby_names = '*'");
    wait_until("the standby", || {
        primary.sql("SELECT sync_state FROM pg_stat_replication") == "sync"
    });
    let url = format!(
        "postgresql://postgres@{},{}/postgres",
        standby.address, primary.address
    );
    let [(first, _a), (second, _b)] = pair(&log, url);
    (0..5).for_each(|size| first.cosigns(&log, size, size + 1));

    primary.crash();
    assert_eq!(second.checkpoint(&log).status, 503);
    standby.sql("SELECT pg_promote()");
    for (witness, size) in [(&second, 5), (&first, 6)] {
        wait_until_it_answers(witness, &log);
        witness.holds(&log, size);
        witness.cosigns(&log, size, size + 1);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_standby_that_lagged_is_refused_even_by_a_replica_that_only_watched() {
    let log = Log::new("log.example");
    let mut primary = Postgres::start();
    let mut standby = primary.standby();
    let url = format!(
        "postgresql://postgres@{},{}/postgres",
        primary.address, standby.address
    );
    let [(writer, writer_server), (watcher, watcher_server)] = pair(&log, url);
    writer.cosigns(&log, 0, 5);
    let commits = |server: &Postgres| server.sql("SELECT sum(commits) FROM witness_writers");
    let written = primary.sql("SELECT pg_current_wal_lsn()");
    wait_until("the standby", || {
        standby.sql(&format!("SELECT pg_last_wal_replay_lsn() >= '{written}'")) == "t"
    });
    standby.crash();
    writer.cosigns(&log, 5, 8);
    drop(writer_server);
    let mark = || std::fs::read_to_string(watcher.path("state/postgresql.mark")).unwrap();
    wait_until("the other replica's mark", || {
        mark().contains(&format!("{:0>20} ", commits(&primary)))
    });

    primary.crash();
    standby.restart();
    standby.sql("SELECT pg_promote()");
    watcher_server.wait().expect_error("has gone back");
}
