//! A store that is put back from a backup is refused, and nothing ordinary looks like that.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use onlooker_tlog::Signer;

use crate::rig::{Log, NAME, Witness};
use crate::support::disk::Disk;
use crate::support::postgres::Postgres;
use crate::support::witness::request;
use crate::support::{Process, guide, onlooker, post, run};

/// Backs a witness up at size 5, lets it cosign size 8, and restores it with each script.
/// It is stopped for the backup and the restore, or else backed up while it runs and then killed.
fn expect_restores_refused(scripts: &[&str]) {
    let log = Log::new("log.example");
    for script in scripts {
        for is_killed in [false, true] {
            let witness = Witness::of(&[&log]);
            let back_up = || witness.shell("cp -a state backup && tar cf backup.tar state");
            let mut server = witness.start();
            witness.cosigns(&log, 0, 5);
            if is_killed {
                back_up();
            } else {
                server.terminate().expect_code(0);
                back_up();
                server = witness.start();
            }
            witness.cosigns(&log, 5, 8);
            if is_killed {
                drop(server);
            } else {
                server.terminate().expect_code(0);
            }
            witness.shell(script);
            // A command that writes must not help the old store to catch up.
            for verb in ["pause", "resume", "pause", "resume"] {
                witness.admin(&["logs", verb, &log.origin]);
            }
            println!("{script}; killed: {is_killed}");
            witness.refuses_to_start("onlooker witness carry-over");
        }
    }
}

#[test]
fn a_restore_by_tar_or_cp_is_refused() {
    expect_restores_refused(&[
        "rm -r state && tar xf backup.tar",
        "tar xf backup.tar",
        "tar xf backup.tar --overwrite",
        "rm -r state && cp -a backup state",
        "rm -r state && mv backup state",
        "cp -a backup/. state",
        "rm state/witness.db* && cp backup/witness.db* state",
        "rm -f state/*-wal state/*-shm && cp backup/witness.db backup/*.mark state",
        "rm state/witness.db.at-* && cp backup/* state",
    ]);
}

#[test]
#[ignore = "needs rsync"]
fn a_restore_by_rsync_is_refused() {
    expect_restores_refused(&[
        "rm -r state && rsync -a backup/ state",
        "rsync -ac backup/ state",
        "rsync -ac --delete backup/ state",
        "rsync -ac --inplace backup/ state",
        "rsync -ac --inplace --delete backup/ state",
    ]);
}

/// The log then has the latest count of commits, and the file under it has an old head.
#[test]
fn an_old_file_under_the_log_that_a_crash_left_is_refused() {
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]);
    witness.start().terminate().expect_code(0);
    witness.shell("cp state/witness.db backup.db");
    let server = witness.start();
    witness.cosigns(&log, 0, 5);
    server.terminate().expect_code(0);
    drop(witness.start());
    witness.shell("cp backup.db state/witness.db");
    witness.refuses_to_start("under a newer -wal file");
}

#[test]
fn an_old_file_that_is_copied_in_under_a_running_witness_is_noticed() {
    let log = Log::new("log.example");
    for is_asked in [true, false] {
        let witness = Witness::of(&[&log]);
        witness.start().terminate().expect_code(0);
        witness.shell("cp state/witness.db backup.db");
        let server = witness.start();
        witness.cosigns(&log, 0, 5);
        server.terminate().expect_code(0);
        let server = witness.start();
        // Not `cp`, which empties the file for a moment.
        witness.shell("dd if=backup.db of=state/witness.db bs=1M conv=notrunc");
        if is_asked {
            // Whichever head it now reads, one of these would be cosigned.
            let statuses = [0, 5].map(|old| witness.try_add(&log, old, 6));
            assert!(!statuses.contains(&Some(200)));
            server.wait().expect_error("carry-over");
        } else {
            server.terminate();
        }
        witness.refuses_to_start("while it was in use");
    }
}

/// A command copies the write-ahead log to the file, after which SQLite no longer reads that log.
#[test]
fn an_old_file_that_is_copied_in_after_a_command_is_noticed() {
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]);
    witness.start().terminate().expect_code(0);
    let server = witness.start();
    witness.shell("cp state/witness.db backup.db");
    witness.cosigns(&log, 0, 5);
    witness.admin(&["logs", "list"]).expect_code(0);
    witness.shell("dd if=backup.db of=state/witness.db bs=1M conv=notrunc");
    assert_ne!(witness.try_add(&log, 5, 6), Some(200));
    server.wait().expect_error("carry-over");
    witness.refuses_to_start("onlooker witness carry-over");
}

#[test]
fn a_witness_that_stops_in_the_middle_of_such_a_copy_does_not_hide_it() {
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]);
    witness.start().terminate().expect_code(0);
    witness.shell("cp state/witness.db backup.db");
    let server = witness.start();
    witness.cosigns(&log, 0, 5);
    server.terminate().expect_code(0);
    let server = witness.start();
    witness.shell("head -c 8192 backup.db >state/witness.db");
    assert_ne!(witness.try_add(&log, 5, 6), Some(200));
    server.wait().expect_code(2);
    witness.shell("dd if=backup.db of=state/witness.db bs=8192 skip=1 seek=1 conv=notrunc");
    witness.refuses_to_start("onlooker witness carry-over");
}

#[test]
fn a_witness_stops_when_its_folder_is_restored_while_it_runs() {
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]);
    witness.start().terminate().expect_code(0);
    witness.shell("cp -a state backup");
    let mut server = witness.start();
    witness.cosigns(&log, 0, 5);
    witness.shell("rm -r state && cp -a backup state");
    server.wait_until("its end", || {
        witness
            .try_add(&log, 5, 6)
            .inspect(|&status| assert_eq!(status, 503))
            .is_none()
    });
    server.wait().expect_error("carry-over");
}

#[test]
fn restarts_renames_and_changes_of_mode_or_time_are_no_restore() {
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]);
    let scripts = [
        "true",
        "cp -a state backup && cp -al state links && tar cf backup.tar state",
        "touch state/* && chmod -R g+r state",
        "mv state elsewhere && ln -s elsewhere state",
    ];
    for (size, script) in (0..).zip(scripts) {
        let server = witness.start();
        witness.cosigns(&log, size, size + 1);
        drop(server);
        witness
            .admin(&["logs", "pause", &log.origin])
            .expect_code(0);
        witness
            .admin(&["logs", "resume", &log.origin])
            .expect_code(0);
        witness.shell(script);
    }
    let _server = witness.start();
    witness.holds(&log, 4);
}

#[test]
#[ignore = "needs root, to mount ext4"]
fn a_power_cut_another_device_another_owner_and_a_container_are_no_restore() {
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]);
    let disk = Disk::ext4(&witness.state);
    let mut random = fastrand::Rng::with_seed(1);
    for size in 0..6 {
        let server = witness.start();
        witness.cosigns(&log, size, size + 1);
        drop(server);
        disk.cut_power(&witness.state, &mut random);
    }
    let device = || witness.tool("stat", &["-c", "%d", "state"]);
    let before = device();
    let _former_device = disk.change_device();
    assert_ne!(device(), before);
    witness.shell("chown -R 65534:65534 state");

    let mut container = Command::new("unshare");
    container
        .current_dir(witness.path(""))
        .args(["--mount", "--pid", "--kill-child", "sh", "-c"]);
    container.args([
        r#"mkdir volume && mount --bind state volume && exec "$@""#,
        "sh",
    ]);
    container.args([
        crate::support::program(),
        "witness",
        "--state=volume",
        "--name",
        NAME,
    ]);
    container.arg(format!("--listen={}", witness.address));
    let _server = Process::listening(&mut container, witness.address);
    witness.holds(&log, 6);
}

/// `command`, to which every file system seems to be of this kind.
fn on_file_system(number: u32, command: &Command) -> Command {
    let mut strace = Command::new("strace");
    strace.args(["-D", "-f", "-o", "/dev/null", "-e", "trace=statfs", "-e"]);
    let number = hex::encode(u64::from(number).to_ne_bytes());
    strace.arg(format!("inject=statfs:poke_exit=@arg2={number}"));
    strace.arg(command.get_program()).args(command.get_args());
    strace
}

#[test]
#[ignore = "needs strace"]
fn nfs_is_refused_and_a_file_system_with_no_identity_is_named() {
    const NFS: u32 = 0x6969;
    const FUSE: u32 = 0x6573_5546;
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]);
    run(&mut on_file_system(NFS, &witness.server())).expect_error("it is on NFS");
    let mut monitor = onlooker(["monitor", "--once", "--log-key", &log.vkey()]);
    monitor.arg(format!("--log=http://{}", witness.address));
    monitor.arg("--state").arg(witness.path("monitor"));
    run(&mut on_file_system(NFS, &monitor)).expect_error("it is on NFS");

    let on_fuse = || on_file_system(FUSE, &witness.server());
    let server = Process::listening(&mut on_fuse(), witness.address);
    assert!(server.stderr().contains("no lasting identity"));
    witness.shell("cp -a state backup");
    witness.cosigns(&log, 0, 5);
    server.terminate().expect_code(0);
    run(&mut on_file_system(NFS, &witness.server())).expect_error("it is on NFS");

    // Once the file system gives an identity, the store is bound to it.
    let stopped = witness.start().terminate().expect_code(0);
    assert!(!stopped.stderr.contains("no lasting identity"));
    witness.shell("mv state original && cp -a original state");
    witness.refuses_to_start("is a copy");
    // The name of the progress file needs no identity.
    witness.shell("cp backup/* state");
    run(&mut on_fuse()).expect_error("older copy");
}

#[test]
#[ignore = "needs sqlite3"]
fn the_manuals_backup_finishes_on_a_busy_witness_and_serves_a_new_key() {
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]);
    let _server = witness.start();
    // Large enough that a backup which starts again at each commit would never end.
    let store = rusqlite::Connection::open(witness.path("state/witness.db")).unwrap();
    store
        .execute_batch("CREATE TABLE padding AS SELECT zeroblob(32 << 20)")
        .unwrap();
    witness.cosigns(&log, 0, 5);
    let manual = guide::read("docs/witness-storage.md");
    let scripts = guide::scripts(&manual);
    let recipe = scripts
        .iter()
        .find(|script| script.contains("sqlite3"))
        .unwrap();
    let is_done = AtomicBool::new(false);
    let backup = thread::scope(|scope| {
        scope.spawn(|| {
            for size in (5..5000).take_while(|_| !is_done.load(SeqCst)) {
                witness.cosigns(&log, size, size + 1);
            }
            assert!(is_done.load(SeqCst), "the backup outlasted the load");
        });
        let backup = run(&mut guide::shell(
            &recipe.replace("DIR", "state"),
            &witness.path(""),
        ));
        is_done.store(true, SeqCst);
        backup
    });
    backup.expect_code(0);
    let new = Witness::of(&[]);
    new.set_up(&["carry-over", witness.path("backup.db").to_str().unwrap()])
        .expect_code(0);
    let _new_server = new.start();
    assert!(new.held(&log) >= 5);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_restored_dump_is_refused_even_by_a_replica_with_no_mark() {
    let log = Log::new("log.example");
    let postgres = Postgres::start();
    let witness = Witness::of(&[&log]).on(postgres.url());
    let server = witness.start();
    witness.cosigns(&log, 0, 5);
    postgres.sql("VACUUM (FULL, FREEZE)");
    postgres.sql("REINDEX TABLE witness_logs; CLUSTER witness_logs USING witness_logs_pkey");
    witness.cosigns(&log, 5, 6);
    let whole = postgres.dump(&["--clean", "--if-exists"]);
    let rows = postgres.dump(&["--data-only"]);
    witness.cosigns(&log, 6, 8);
    server.terminate().expect_code(0);
    drop(witness.replica().start());

    let expect_refused = |url: String| {
        let replica = witness.replica().on(url);
        replica.refuses_to_start("onlooker witness carry-over");
        replica.admin(&["logs", "list"]).expect_error("is a copy");
    };
    let other_cluster = Postgres::start();
    other_cluster.restore(&whole);
    expect_refused(other_cluster.url());
    postgres.sql("CREATE DATABASE clone TEMPLATE postgres");
    expect_refused(format!("postgresql://postgres@{}/clone", postgres.address));
    postgres.restore(&format!(
        "TRUNCATE witness_store, witness_place, witness_writers, witness_logs, witness_facts; {rows}"
    ));
    expect_refused(postgres.url());
    postgres.restore(&whole);
    expect_refused(postgres.url());

    let new = Witness::of(&[]);
    new.set_up(&["carry-over", &postgres.url()]).expect_code(0);
    let _server = new.start();
    new.holds(&log, 6);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_restore_of_the_table_of_logs_alone_is_refused() {
    let log = Log::new("log.example");
    let postgres = Postgres::start();
    for (clearing, part) in [
        ("TRUNCATE public.witness_logs;", "--data-only"),
        ("DELETE FROM public.witness_logs;", "--data-only"),
        ("", "--clean"),
    ] {
        postgres.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
        let witness = Witness::of(&[&log]).on(postgres.url());
        let server = witness.start();
        witness.cosigns(&log, 0, 5);
        let dump = postgres.dump(&["--table=witness_logs", part]);
        witness.cosigns(&log, 5, 8);
        postgres.restore(&format!("SET search_path = ''; {clearing} {dump}"));
        assert_ne!(witness.try_add(&log.fork(5, 1), 5, 8), Some(200));
        server.wait().expect_error("onlooker witness carry-over");
        witness.refuses_to_start("onlooker witness carry-over");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_role_that_cannot_identify_its_cluster_is_told_so() {
    let postgres = Postgres::start();
    postgres.sql("CREATE ROLE witness LOGIN; GRANT CREATE ON SCHEMA public TO witness");
    let witness = Witness::of(&[]).on(format!(
        "postgresql://witness@{}/postgres",
        postgres.address
    ));
    assert!(!witness.start().stderr().contains("pg_control_system"));
    postgres.sql("REVOKE EXECUTE ON FUNCTION pg_control_system FROM PUBLIC");
    assert!(witness.start().stderr().contains("pg_control_system"));
}

/// A request for `size` whose note also bears `lines`.
fn showing(lines: &str, log: &Log, old: u64, size: u64) -> String {
    request(old, &log.proof(old, size), &(log.note(size) + lines))
}

/// The witness's own line on a tree, as from a past that it has lost.
fn lost_line(log: &Log, size: u64) -> String {
    Signer::new(NAME, &[2; 32])
        .unwrap()
        .cosign(&log.text(size), 1_700_000_000)
}

fn alerting_witness(log: &Log, database: Option<String>) -> Witness {
    let mut witness = Witness::of(&[log]).with_note_key([2; 32]);
    witness.database = database;
    witness
        .flags
        .push("--alert-command=echo $ONLOOKER_ALERT_SEVERITY $ONLOOKER_ALERT_KIND >>alerts".into());
    witness.set_up(&["init"]).expect_code(0);
    witness
}

fn expect_stopped_for_good(witness: &Witness, server: Process) {
    server.wait().expect_error("has gone back");
    let alerts = fs::read_to_string(witness.path("alerts")).unwrap();
    assert_eq!(alerts, "critical store gone back\n");
    witness.refuses_to_start("onlooker witness carry-over");
    witness
        .admin(&["move", "--trust-this-copy"])
        .expect_error("has gone back");
}

#[test]
fn our_own_cosignature_on_a_tree_never_reached_stops_the_witness_for_good() {
    let log = Log::new("log.example");
    for (lost, size) in [
        (&log, 8),
        (&log.fork(0, 1), 5),
        (&Log::new("unknown.example"), 1),
    ] {
        let witness = alerting_witness(&log, None);
        let server = witness.start();
        witness.cosigns(&log, 0, 5);
        let shown = showing(&lost_line(lost, size), lost, 5.min(size), size);
        assert_eq!(witness.post(shown).status, 503);
        expect_stopped_for_good(&witness, server);
    }
}

#[test]
fn a_request_to_sign_a_subtree_of_such_a_tree_stops_it_too() {
    let log = Log::new("log.example");
    let mut witness = alerting_witness(&log, None);
    witness.flags.push("--ml-dsa-44".into());
    let server = witness.start();
    let root = log.tree(8).root();
    let body = format!(
        "subtree 0 8\n{root}\n\n{}\n{}",
        log.text(8),
        lost_line(&log, 8)
    );
    assert_eq!(post(witness.address, "/sign-subtree", body).status, 503);
    expect_stopped_for_good(&witness, server);
}

#[test]
fn cosignatures_on_trees_that_were_reached_and_forged_ones_stop_nothing() {
    let log = Log::new("log.example");
    let witness = alerting_witness(&log, None);
    let server = witness.start();
    let on_3 = witness.add(&log, 0, 3).text().to_owned();
    let on_5 = witness.add(&log, 3, 5).text().to_owned();
    drop(server);
    let _server = witness.start();
    assert_eq!(witness.post(showing(&on_3, &log, 3, 3)).status, 409);
    assert_eq!(witness.post(showing(&on_5, &log, 5, 5)).status, 200);
    assert_eq!(witness.post(showing(&on_5, &log, 5, 8)).status, 200);
    let namesake = Signer::new(NAME, &[3; 32]).unwrap().cosign(&log.text(9), 1);
    assert_eq!(witness.post(showing(&namesake, &log, 8, 9)).status, 200);
}

#[test]
fn a_log_that_the_keys_former_witness_dropped_stops_nothing() {
    let log = Log::new("log.example");
    let dropped = Log::new("dropped.example");
    let witness = alerting_witness(&log, None);
    let former = rusqlite::Connection::open(witness.path("litewitness.db")).unwrap();
    let root = log.tree(5).root();
    former
        .execute_batch(&format!(
            "CREATE TABLE log (origin TEXT, tree_size INTEGER, tree_hash TEXT); CREATE TABLE key (origin TEXT, key TEXT);
             INSERT INTO log VALUES ('log.example', 5, '{root}')"
        ))
        .unwrap();
    witness.set_up(&["import", "litewitness.db"]).expect_code(0);
    let server = witness.start();
    assert_eq!(
        witness
            .post(showing(&lost_line(&dropped, 9), &dropped, 0, 9))
            .status,
        404
    );
    // Someone else had registered the origin there, before its owner came.
    let squatter = log.rekeyed().fork(0, 1);
    let shown = showing(&lost_line(&squatter, 9), &squatter, 0, 9);
    assert_eq!(witness.post(shown).status, 403);
    // A log that it kept, at a later tree, shows that the import was out of date.
    assert_eq!(
        witness
            .post(showing(&lost_line(&log, 9), &log, 5, 9))
            .status,
        503
    );
    expect_stopped_for_good(&witness, server);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_that_is_shown_a_lost_cosignature_stops_the_others() {
    let log = Log::new("log.example");
    let postgres = Postgres::start();
    let first = alerting_witness(&log, Some(postgres.url()));
    let second = Witness::of(&[]).on(postgres.url()).with_note_key([2; 32]);
    let server = first.start();
    let second_server = second.start();
    first.cosigns(&log, 0, 3);
    // What another replica has cosigned is no loss, though the cache here is behind it.
    let on_5 = second.add(&log, 3, 5).text().to_owned();
    assert_eq!(first.post(showing(&on_5, &log, 5, 5)).status, 200);
    assert_eq!(
        first.post(showing(&lost_line(&log, 8), &log, 5, 8)).status,
        503
    );
    second_server.wait().expect_error("has gone back");
    expect_stopped_for_good(&first, server);
}
