//! Stores that an earlier release wrote open whole, and that release cannot write to them afterwards.
//!
//! To add a release's fixtures, set `WRITE_FIXTURES` to its binary and `RELEASE` below to its name, and run the two
//! tests that open them. Keep the older folders.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use onlooker_host::files::DirLock;
use rusqlite::Connection;

use crate::rig::{Log, NAME, Witness};
use crate::support::postgres::Postgres;
use crate::support::witness::list;
use crate::support::{Process, repository, run, wait_until};

const RELEASE: &str = "0629a9d";

fn fixture(name: &str) -> PathBuf {
    repository("tests/custody/fixtures")
        .join(RELEASE)
        .join(name)
}

/// A pinned log, its registry, a listed log and a paused one.
fn logs() -> [Log; 4] {
    let pinned = Log::new("pinned.example");
    let registry = pinned.registry(1);
    let listed = Log {
        qpd: 24,
        ..Log::new("a listed log")
    };
    [pinned, registry, listed, Log::new("paused.example")]
}

fn witness(database: Option<&Postgres>) -> Witness {
    let mut witness = Witness::of(&[]).with_note_key([2; 32]);
    witness.database = database.map(Postgres::url);
    witness
}

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap() {
        let entry = entry.unwrap();
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

/// Runs `binary` until it holds two forks, the alert of one of them unsent, and kills it.
fn write_fixture(binary: &str, database: Option<&Postgres>, folder: &Path) {
    let writer = witness(database);
    let [pinned, registry, listed, paused] = logs();
    let command = |words: &[&str]| {
        let mut command = Command::new(binary);
        command.arg("witness").args(words).arg("--state=state");
        command.args(
            writer
                .database
                .iter()
                .map(|url| format!("--database={url}")),
        );
        command.current_dir(writer.path(""));
        command
    };
    let identity = ["--name", NAME, "--key=note.key"];
    run(command(&["init"]).args(identity)).expect_code(0);
    let flags = [
        format!("--listen={}", writer.address),
        format!("--log={}", pinned.vkey()),
        format!(
            "--logs={}",
            writer.write("logs.txt", list(&[&listed, &paused]))
        ),
        "--alert-command=grep -q listed && touch sent".into(),
    ];
    let server = Process::listening(command(&[]).args(identity).args(flags), writer.address);
    assert_eq!(writer.register(&registry), 200);
    for log in [&pinned, &registry, &listed] {
        writer.cosigns(log, 0, 7);
    }
    assert_eq!(writer.add(&listed.fork(2, 1), 7, 9).status, 422);
    wait_until("the alert", || writer.path("sent").exists());
    assert_eq!(writer.add(&pinned.fork(2, 1), 7, 9).status, 422);
    run(&mut command(&["logs", "pause", &paused.origin])).expect_code(0);
    drop(server);
    let _ = fs::remove_file(writer.path("state/witness.db-shm"));
    copy_files(&writer.path("state"), folder);
}

fn sqlite_witness() -> Witness {
    let witness = witness(None);
    copy_files(&fixture("sqlite"), &witness.state);
    witness
}

fn postgresql_witness(postgres: &Postgres) -> Witness {
    let witness = witness(Some(postgres));
    postgres.sql(&fs::read_to_string(fixture("postgresql.sql")).unwrap());
    copy_files(&fixture("postgresql"), &witness.state);
    witness
}

/// Expects all that `write_fixture` left, and leaves the witness running.
#[track_caller]
fn expect_whole(witness: &Witness) -> Process {
    let [pinned, registry, listed, paused] = logs();
    let mut server = witness.server();
    server.arg("--alert-command=echo $ONLOOKER_ALERT_ORIGIN >>alerts");
    let mut server = Process::listening(&mut server, witness.address);
    let alerts = || fs::read_to_string(witness.path("alerts")).unwrap_or_default();
    server.wait_until("the unsent alert", || alerts().contains("pinned"));
    assert_eq!(alerts(), "pinned.example\n");
    assert_eq!(
        [&pinned, &listed].map(|log| witness.forks(log).len()),
        [1, 1]
    );
    for log in [&pinned, &registry, &listed] {
        assert!(witness.checkpoint(log).text().starts_with(&log.note(7)));
        assert_eq!(witness.held(log), 7);
        witness.cosigns(log, 7, 8);
    }
    assert_eq!(witness.add(&paused, 0, 1).status, 403);
    server
}

#[test]
fn a_released_sqlite_store_opens_whole_and_is_bound_from_then_on() {
    if let Ok(binary) = std::env::var("WRITE_FIXTURES") {
        write_fixture(&binary, None, &fixture("sqlite"));
    }
    let witness = sqlite_witness();
    drop(expect_whole(&witness));
    witness.start().terminate().expect_code(0);

    copy_files(&fixture("sqlite"), &witness.state);
    witness.admin(&["logs", "list"]).expect_error("carry-over");
    witness.refuses_to_start("carry-over");
    let new = Witness::of(&[]);
    new.set_up(&["carry-over", witness.state.to_str().unwrap()])
        .expect_code(0);
    let _server = new.start();
    new.holds(&logs()[0], 7);
}

#[test]
fn the_released_witness_keeps_its_sqlite_store_until_it_is_stopped_and_cannot_commit_after() {
    let witness = sqlite_witness();
    let released = Connection::open(witness.path("state/witness.db")).unwrap();
    let commit = || released.execute("UPDATE progress SET commits = commits + 1", []);
    let lock = DirLock::acquire(&witness.state).unwrap();
    witness
        .admin(&["logs", "list"])
        .expect_error("restart it with this release first");
    commit().unwrap();
    drop(lock);
    witness.admin(&["logs", "list"]).expect_code(0);
    assert!(commit().unwrap_err().to_string().contains("upgrade"));

    // And this release stops when a later one has migrated the store.
    let server = expect_whole(&witness);
    released.pragma_update(None, "user_version", 99).unwrap();
    assert_eq!(witness.add(&logs()[0], 8, 9).status, 503);
    server.wait().expect_error("format version is 99");
}

#[test]
#[ignore = "needs strace"]
fn a_kill_at_any_write_of_an_sqlite_migration_leaves_the_old_store_or_the_new() {
    let mut versions = Vec::new();
    for call in ["pwrite64", "fsync,fdatasync", "/^rename"] {
        for turn in 1.. {
            let witness = sqlite_witness();
            let command = witness.command(&["logs", "list"]);
            let mut strace = Command::new("strace");
            strace.args(["-f", "-e", &format!("trace={call}"), "-e"]);
            strace.arg(format!("inject={call}:signal=KILL:when={turn}"));
            let ended = run(strace.arg(command.get_program()).args(command.get_args()));
            if ended.code.is_some() {
                ended.expect_code(0);
                break;
            }
            let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
            let store =
                Connection::open_with_flags(witness.path("state/witness.db"), flags).unwrap();
            let version = onlooker_host::sqlite::format_version(&store).unwrap();
            assert_eq!(store.table_exists(None, "place").unwrap(), version > 1);
            versions.push(version);
            drop(store);
            expect_whole(&witness);
        }
    }
    assert!(
        versions.contains(&1) && versions.contains(&2),
        "{versions:?}"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_released_postgresql_store_opens_whole_and_stops_older_replicas() {
    if let Ok(binary) = std::env::var("WRITE_FIXTURES") {
        let postgres = Postgres::start();
        write_fixture(&binary, Some(&postgres), &fixture("postgresql"));
        let dump = postgres.dump(&["--inserts", "--no-owner"]);
        let is_sql = |line: &&str| !line.starts_with(['-', '\\']) && line.len() > 1;
        let sql: String = dump.split_inclusive('\n').filter(is_sql).collect();
        fs::write(fixture("postgresql.sql"), sql).unwrap();
    }
    let postgres = Postgres::start();
    let witness = postgresql_witness(&postgres);
    // Every read of a head and every write by the released witness makes one of these calls.
    let calls = ["witness_check(id, id, 0)", "witness_commit(id, id, 0, id)"];
    let released = |call| postgres.try_sql(&format!("SELECT {call} FROM witness_store"));
    let url = format!("{}?application_name=onlooker", postgres.url());
    let running =
        Process::spawn(
            postgres
                .command("psql")
                .args([&url, "-c", "SELECT pg_sleep(600)"]),
        );
    let session = "FROM pg_stat_activity WHERE application_name = 'onlooker'";
    wait_until("its session", || {
        postgres.sql(&format!("SELECT count(*) {session}")) == "1"
    });
    witness
        .admin(&["logs", "list"])
        .expect_error("restart it with this release first");
    let copy = Witness::of(&[]);
    copy.set_up(&["carry-over", &postgres.url()]).expect_code(0);
    assert_eq!(calls.map(|call| released(call).code), [Some(0); 2]);

    let server = expect_whole(&witness);
    drop(running);
    for call in calls {
        assert!(released(call).stderr.contains("does not exist"));
    }

    postgres.sql("UPDATE witness_store SET format = 99");
    assert_eq!(witness.try_add(&logs()[0], 8, 9).unwrap_or(503), 503);
    server.wait().expect_error("format 99");
    witness.refuses_to_start("format 99");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_kill_at_the_last_step_of_a_postgresql_migration_leaves_the_old_store() {
    let postgres = Postgres::start();
    let witness = postgresql_witness(&postgres);
    postgres.sql(
        "CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); END';
         CREATE TRIGGER linger AFTER UPDATE ON witness_store EXECUTE FUNCTION linger()",
    );
    let server = Process::spawn(&mut witness.server());
    let sleeper = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    wait_until("the last step", || {
        postgres.sql(&format!("SELECT count(*) {sleeper}")) == "1"
    });
    drop(server);
    postgres.sql(&format!("SELECT pg_terminate_backend(pid) {sleeper}"));
    let found =
        "SELECT format, to_regclass('witness_place'), witness_check(id, id, 0) FROM witness_store";
    assert_eq!(postgres.sql(found), "1||t");
    postgres.sql("DROP FUNCTION linger CASCADE");
    expect_whole(&witness);
}
