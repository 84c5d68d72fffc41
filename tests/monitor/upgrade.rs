//! Folders that release 0.1.0 (commit 0629a9d) wrote open whole, and their watch goes on as it would have.
//!
//! Each folder in `fixtures/0.1.0/` was written by that release's binary, through the steps that its test gives to
//! [`released`]. Those steps run only if `WRITE_FIXTURES_WITH` names the binary. Never write these folders again with
//! a later release: give that one a folder of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use onlooker_evidence::documents::statement::Standing::{Acknowledged, Conflict, Warning};
use onlooker_evidence::documents::statement::{Finding, Statement};
use onlooker_evidence::tracekit::sample::{Log, Tree, record_key};
use onlooker_tlog::encoding::to_base64;
use rusqlite::Connection;
use rusqlite::types::Value;

use crate::alerts::{alerted, webhook};
use crate::store::today;
use crate::support::in_process::{HOUR, InProcess, Machine};
use crate::support::monitor::*;
use crate::support::server::Answer;
use crate::support::{copy_folder, onlooker, repository, run};

const SIGNATURES: &str = "record signatures";
const ANNOUNCEMENTS: &str = "key announcements";
const REASON: &str = "We know why.";

/// The log whose records are in the fixture `name`. They were kept so that the sample log is free to change.
pub fn recorded(name: &str) -> Log {
    let mut log = Log::new(ORIGIN, 1_790_000_000).unwrap();
    log.records = Tree::new(ORIGIN, ORIGIN).unwrap();
    let path = repository("tests/monitor/fixtures").join(name);
    for line in fs::read_to_string(path).unwrap().lines() {
        log.append(&serde_json::from_str(line).unwrap());
    }
    log
}

/// The log that every folder began with, and `suffix` for one of its later states.
fn log_of_fixtures(suffix: &str) -> Log {
    recorded(&format!("0.1.0/records{suffix}.jsonl"))
}

/// The released binary, at work on a folder.
struct Released {
    binary: PathBuf,
    watch: Watch,
}

impl Released {
    #[track_caller]
    fn poll(&self, flags: &[&str], code: i32) {
        let ours = self.watch.command(flags);
        let mut command = Command::new(&self.binary);
        command.env("no_proxy", "127.0.0.1").args(ours.get_args());
        run(command.arg("--once")).expect_code(code);
    }

    /// Leaves a command in the inbox.
    fn order(&self, args: &[&str]) {
        let mut command = Command::new(&self.binary);
        command.arg("monitor").args(args).args(["--reason", REASON]);
        run(command.arg("--state").arg(&self.watch.state)).expect_code(0);
    }

    fn acknowledge_conflicts(&self) {
        for conflict in self.watch.statement().findings_that_are(Conflict) {
            self.order(&["acknowledge", &conflict.id]);
        }
    }
}

/// The monitor's key is kept out of the folders.
fn watch_with_key() -> Watch {
    let mut watch = Watch::of(&log_of_fixtures(""), &[]);
    watch.add(&["--key", &watch.write("key", [1; 32])]);
    watch
}

fn fixture(name: &str) -> PathBuf {
    repository("tests/monitor/fixtures/0.1.0").join(name)
}

fn watch_on_copy_of(name: &str) -> Watch {
    let watch = watch_with_key();
    copy_folder(&fixture(name), &watch.state);
    watch
}

/// A watch on a copy of the fixture `name`, a minute after it was written, and the statement that it holds.
/// The fixture began with a clean poll of `records.jsonl`, and went on with `steps`.
fn released(name: &str, steps: impl FnOnce(&Released)) -> (InProcess, Statement) {
    if let Some(binary) = std::env::var_os("WRITE_FIXTURES_WITH") {
        let released = Released {
            binary: binary.into(),
            watch: watch_with_key(),
        };
        released.poll(&["--first-use", &today()], 0);
        steps(&released);
        copy_folder(&released.watch.state, &fixture(name));
    }
    let watch = watch_on_copy_of(name);
    let statement = watch.statement();
    let machine = Machine::at(statement.time + 60);
    (InProcess { watch, machine }, statement)
}

/// Opens the folder with no log to ask, and expects all of `old` in what it then signs.
#[track_caller]
fn opens_whole(watch: &InProcess, old: &Statement) {
    drop(watch.open());
    let new = watch.statement();
    assert!(new.time > old.time, "it signed nothing");
    // The release left out the note of a registry that it had not read to its end.
    let mut trees = new.trees.clone();
    trees.iter_mut().skip(1).for_each(|tree| tree.note = None);
    assert_eq!(
        (&trees, new.watched_since, new.checked_at),
        (&old.trees, old.watched_since, old.checked_at)
    );
    assert_eq!((&new.end, new.closed_at_seq), (&old.end, old.closed_at_seq));
    assert_eq!(essentials(&new), essentials(old));
    watch.check_published(&new);
}

/// What an upgrade may not change of the findings.
fn essentials(statement: &Statement) -> Vec<impl PartialEq + std::fmt::Debug + use<>> {
    let essentials = |finding: Finding| {
        (
            (finding.id, finding.rule, finding.standing),
            (finding.first_seen, finding.conflict_at),
            (finding.fork, finding.acknowledgement),
        )
    };
    let findings = statement.findings.iter().cloned();
    findings.map(essentials).collect()
}

#[test]
fn a_fork_stays_proved_and_its_unsent_alerts_are_sent_once() {
    let log = log_of_fixtures("-18");
    let (mut watch, old) = released("fork", |released| {
        let host = &released.watch.host;
        host.serve(&log);
        released.poll(&[], 0);
        host.serve(&forked(&log_of_fixtures(""), 4));
        released.poll(&["--alert-command", "false"], 1);
    });
    assert_eq!(watch.rules(Conflict), [CONSISTENCY; 2]);
    opens_whole(&watch, &old);
    let later = grown(&log, 5);
    watch.see(&later, 1);
    watch.vouches_for(&later.records);
    assert_eq!(essentials(&watch.statement()), essentials(&old));
    let mut check = onlooker(["check-fork", "--log-key", &log.vkey().to_string()]);
    let printed = run(check.arg(watch.state.join("report.json"))).expect_code(0);
    assert_eq!(printed.stdout.matches("FORK PROVED").count(), 2);

    // A webhook needs real sockets, so the binary delivers the alerts.
    watch.watch = watch_on_copy_of("fork");
    let receiver = webhook(&mut watch.watch);
    watch.host.serve(&later);
    watch.watch.poll(1);
    watch.watch.poll(1);
    let summaries = alerted(&receiver, "summary");
    for fork in &old.findings {
        let about = |summary: &&String| summary.contains(&fork.id);
        assert_eq!(summaries.iter().filter(about).count(), 1, "{summaries:?}");
    }
}

#[test]
fn acknowledgements_hold_whether_their_cause_is_over_or_goes_on() {
    let log = log_of_fixtures("-15");
    let (watch, old) = released("acknowledged", |released| {
        for withheld in ["tile/entries", "logs/v0"] {
            released.watch.host.withhold(&log, withheld, 404);
            released.poll(&NO_WINDOWS, 2);
            released.poll(&NO_WINDOWS, 1);
            released.acknowledge_conflicts();
        }
        released.poll(&NO_WINDOWS, 2);
    });
    assert_eq!(watch.rules(Acknowledged), [AVAILABILITY; 2]);
    opens_whole(&watch, &old);

    watch.machine.withhold(&log, "logs/v0");
    for _ in 0..3 {
        watch.poll(2);
        watch.machine.wait(23 * HOUR);
    }
    assert_eq!(essentials(&watch.statement()), essentials(&old));
    watch.see(&log, 0);
    assert_eq!(essentials(&watch.statement()), essentials(&old));

    // Neither covers a new spell.
    watch.machine.withhold(&log, "logs/v0");
    watch.poll(2);
    assert_eq!(watch.rules(Warning), [AVAILABILITY]);
}

#[test]
fn a_window_that_was_running_ends_when_it_was_due() {
    let log = log_of_fixtures("-15");
    let open = || {
        released("warning", |released| {
            released.watch.host.withhold(&log, "tile/entries", 404);
            released.poll(&[], 2);
        })
    };
    let (lasting, old) = open();
    let warning = lasting.finding(AVAILABILITY, Warning);
    opens_whole(&lasting, &old);
    lasting.machine.withhold(&log, "tile/entries");
    for _ in 0..24 {
        lasting.poll(2);
        lasting.machine.wait(HOUR);
    }
    lasting.poll(1);
    assert_eq!(lasting.finding(AVAILABILITY, Conflict).id, warning.id);

    let (mended, _) = open();
    mended.see(&log, 0);
    mended.has_no_finding();
}

#[test]
fn a_bad_signature_that_outlasted_its_window_stays_a_conflict() {
    let mut log = log_of_fixtures("-15");
    let mut line: serde_json::Value = serde_json::from_slice(&log.records.entries[12]).unwrap();
    line["sig"] = to_base64([7; 64]).into();
    log.records.entries[12] = format!("{line}\n").into();
    let (watch, old) = released("bad-signature", |released| {
        released.watch.host.serve(&log);
        released.poll(&NO_WINDOWS, 2);
        released.poll(&NO_WINDOWS, 1);
    });
    let conflict = watch.finding(SIGNATURES, Conflict);
    opens_whole(&watch, &old);
    let later = grown(&log, 5);
    watch.see(&later, 1);
    watch.vouches_for(&later.records);
    assert_eq!(watch.finding(SIGNATURES, Conflict).id, conflict.id);
    watch
        .order(&["acknowledge", &conflict.id, "--reason", REASON])
        .expect_code(2);
}

#[test]
fn a_final_statement_stays_final() {
    let log = log_of_fixtures("-closed");
    let (watch, old) = released("retired", |released| {
        released.watch.host.serve(&log);
        released.poll(&[], 0);
        released.order(&["retire"]);
        released.poll(&[], 0);
    });
    assert!(old.is_final());
    let report = watch.report();
    watch.machine.answer(|_| panic!("a retired log was asked"));
    watch.machine.wait(10_000 * HOUR);
    watch.poll(0);
    let new = watch.statement();
    assert!(new.is_final());
    assert_eq!((new.trees, new.end), (old.trees, old.end));
    assert_eq!(
        BTreeSet::from_iter(new.rules_checked),
        BTreeSet::from_iter(old.rules_checked)
    );
    assert_eq!(watch.report().time, report.time);
    watch.vouches_for(&log.records);
}

#[test]
fn a_command_that_waited_in_the_inbox_is_carried_out() {
    let mut log = log_of_fixtures("-rotated");
    log.record_key = record_key("next").unwrap();
    let (watch, _) = released("command-waiting", |released| {
        released.watch.host.serve(&log);
        released.poll(&[], 1);
        released.acknowledge_conflicts();
    });
    assert_eq!(watch.rules(Conflict), [ANNOUNCEMENTS; 2]);
    watch.see(&grown(&log, 3), 0);
    assert_eq!(watch.rules(Acknowledged), [ANNOUNCEMENTS; 2]);
    for finding in watch.statement().findings {
        assert_eq!(finding.acknowledgement.unwrap().reason, REASON);
    }
    assert_eq!(fs::read_dir(watch.state.join("inbox")).unwrap().count(), 0);
}

/// How many migrations the common tables and the kind's have had.
type Versions = (u32, u32);

/// What SQLite finds in a folder's store after a kill.
#[derive(Debug, PartialEq)]
struct Dump {
    versions: Versions,
    schema: Vec<String>,
    rows: BTreeMap<String, Vec<Vec<Value>>>,
}

fn dump(folder: &Path) -> Dump {
    // Opening it would do the recovery that the monitor has to do itself.
    let copy = tempfile::tempdir().unwrap();
    copy_folder(folder, copy.path());
    let store = Connection::open(copy.path().join("monitor.db")).unwrap();
    let texts = |sql: &str| -> Vec<String> {
        let mut query = store.prepare(sql).unwrap();
        let texts = query.query_map([], |row| row.get(0)).unwrap();
        texts.map(Result::unwrap).collect()
    };
    let rows_of = |table: String| {
        let mut query = store.prepare(&format!("SELECT * FROM {table}")).unwrap();
        let columns = query.column_count();
        let rows = query.query_map([], |row| (0..columns).map(|at| row.get(at)).collect());
        (table, rows.unwrap().map(Result::unwrap).collect())
    };
    assert_eq!(texts("PRAGMA integrity_check"), ["ok"]);
    let common = store.pragma_query_value(None, "user_version", |row| row.get(0));
    let kind = texts("SELECT value FROM facts WHERE name = 'kind version'").pop();
    let tables = texts("SELECT name FROM sqlite_schema WHERE type = 'table'");
    Dump {
        versions: (
            common.unwrap(),
            kind.map_or(1, |kind| kind.parse().unwrap()),
        ),
        schema: texts("SELECT sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY 1"),
        rows: tables.into_iter().map(rows_of).collect(),
    }
}

/// Starts the binary, and kills it just before its `nth` use of `call` on the store's files.
fn start_and_kill(watch: &Watch, call: &str, nth: u32) -> bool {
    let monitor = watch.command(&["--once"]);
    let mut strace = Command::new("strace");
    strace.env("no_proxy", "127.0.0.1");
    strace.args(["-f", "-o", "/dev/null", "-e", &format!("trace={call}")]);
    strace.args(["-e", &format!("inject={call}:signal=KILL:when={nth}")]);
    for file in ["monitor.db", "monitor.db-wal", "monitor.db.mark"] {
        strace.arg("-P").arg(watch.state.join(file));
    }
    let finished = run(strace.arg(monitor.get_program()).args(monitor.get_args()));
    finished.code.is_none()
}

#[test]
#[ignore = "needs strace"]
fn a_kill_at_any_write_of_the_migration_leaves_the_old_store_or_the_new() {
    let old = dump(&fixture("fork"));
    let upgraded = watch_on_copy_of("fork");
    let old_statement = upgraded.statement();
    upgraded.host.answer(|_| Answer::status(404));
    upgraded.poll(1);
    let new = dump(&upgraded.state);
    assert!(new.versions > old.versions);

    // Each migration is one transaction, so the versions tell which tables there are.
    let mut schemas = BTreeMap::from([(new.versions, new.schema)]);
    let mut kills_that_left_the_old = 0;
    for call in ["pwrite64", "fsync"] {
        for nth in 1.. {
            let watch = watch_on_copy_of("fork");
            watch.host.answer(|_| Answer::status(404));
            if !start_and_kill(&watch, call, nth) {
                break;
            }
            let left = dump(&watch.state);
            if left.versions == old.versions {
                assert_eq!(left, old, "killed at {call} {nth}");
                kills_that_left_the_old += 1;
            }
            let schema = schemas.entry(left.versions).or_insert(left.schema.clone());
            assert_eq!(left.schema, *schema, "killed at {call} {nth}");
            let machine = Machine::at(old_statement.time + 60);
            opens_whole(&InProcess { watch, machine }, &old_statement);
            if left.versions == new.versions {
                break;
            }
        }
    }
    assert!(kills_that_left_the_old > 1);
}
