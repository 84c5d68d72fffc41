//! A key and its store belong together, and a store that may have forgotten something is refused.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use onlooker_evidence::documents::report::utc;
use onlooker_evidence::documents::statement::Standing::Conflict;
use onlooker_host::time::now;

use crate::support::monitor::*;
use crate::support::repository;
use crate::upgrade::recorded;

pub fn today() -> String {
    utc(now())[..10].into()
}

#[test]
fn a_first_start_makes_a_private_key_and_publishes_nothing_secret() {
    let watch = Watch::started(&sample_log(), &["--name", "monitor.example/a"]);
    let key = watch.state.join("monitor.key");
    assert_eq!(
        fs::metadata(&key).unwrap().permissions().mode() & 0o777,
        0o600
    );
    assert_eq!(watch.vkey().name(), "monitor.example/a");
    let seed = fs::read(key).unwrap();
    visit(&watch.public(), &mut |path| {
        assert!(
            !fs::read(path)
                .unwrap()
                .windows(32)
                .any(|bytes| bytes == seed)
        )
    });
    for name in ["report.json", "monitor.vkey"] {
        assert_eq!(
            fs::read(watch.public().join(name)).unwrap(),
            fs::read(watch.state.join(name)).unwrap()
        );
    }
}

#[test]
fn a_key_with_no_state_needs_a_declaration_dated_today() {
    let mut watch = Watch::of(&sample_log(), &[]);
    watch.add(&["--key", &watch.write("key", [7; 32])]);
    watch.refuses_to_start(&[], "--first-use");
    watch.refuses_to_start(&["--first-use", "2020-01-01"], "--first-use");
    watch.add(&["--first-use", &today()]);
    watch.poll(0);
}

#[test]
fn a_start_that_failed_does_not_let_a_key_in() {
    let mut watch = Watch::of(&sample_log(), &[]);
    // As when a volume is lost, and the key's mount is not there yet.
    watch.add(&["--key", &watch.path("mount/key")]);
    watch.refuses_to_start(&[], "mount");
    fs::create_dir(watch.path("mount")).unwrap();
    watch.write("mount/key", [7; 32]);
    watch.refuses_to_start(&[], "--first-use");
}

#[test]
fn a_lost_empty_cut_older_or_newer_store_is_refused_by_name() {
    let log = sample_log();
    let watch = Watch::started(&log, &[]);
    let store = watch.state.join("monitor.db");
    let older = fs::read(&store).unwrap();
    watch.see(&forked(&sample_log_at(0), 3), 1);
    let (whole, report) = (fs::read(&store).unwrap(), watch.report());
    watch.host.serve(&log);

    let mut newer = whole.clone();
    // The last byte of SQLite's user_version.
    newer[63] += 1;
    for content in [
        &[][..],
        &whole[..100],
        &whole[..whole.len() - 4096],
        &whole[..whole.len() - 1],
        &older,
        &newer,
    ] {
        fs::write(&store, content).unwrap();
        watch.refuses_to_start(&[], store.to_str().unwrap());
    }
    watch.refuses_to_start(&[], "newer");
    fs::remove_file(&store).unwrap();
    watch.refuses_to_start(&[], "Restore the store");
    watch.refuses_to_start(&["--first-use", &today()], "has gone missing");
    assert_eq!(watch.report(), report);

    fs::write(&store, whole).unwrap();
    watch.poll(1);
}

#[test]
fn a_folder_serves_one_log_one_key_and_one_process() {
    let mut watch = Watch::started(&sample_log(), &[]);
    watch.refuses_to_start(&["--kind", "tlog-tiles"], "another log");
    watch.refuses_to_start(
        &["--key", &watch.write("key", [7; 32])],
        "not the key of this monitor",
    );
    watch.refuses_to_start(&["--key", &watch.write("key", "7".repeat(64))], "32-byte");
    watch.refuses_to_start(&["--key", &watch.path("missing")], "missing");

    let monitor = watch.spawn();
    watch.wait_until("a second poll", |status| status.polls.finished > 1);
    watch.refuses_to_start(&[], "another process");
    monitor.terminate().expect_code(0);
    watch.log_key = watch.log_key.renamed("log.example/other").unwrap();
    watch.refuses_to_start(&[], "another log");
}

#[test]
fn what_is_published_is_made_again_from_the_store() {
    let log = grown(&sample_log(), 300);
    let watch = Watch::started(&log, &[]);
    let vkey = watch.vkey();
    fs::remove_dir_all(watch.public()).unwrap();
    fs::write(watch.state.join("monitor.vkey"), "").unwrap();
    watch.poll(0);
    assert_eq!(watch.vkey(), vkey);
    assert_eq!(
        fs::read_to_string(watch.public().join("checkpoint")).unwrap(),
        log.records.note()
    );
}

/// The first release wrote this store, which has no folder around it. `upgrade.rs` has whole folders.
#[test]
fn the_store_of_format_1_opens() {
    const FILES: [&str; 2] = ["monitor.db", "monitor.db.mark"];
    let fixture = repository("tests/monitor/fixtures/v1");
    let mut log = recorded("v1/records.jsonl");
    let mut watch = Watch::of(&log, &[]);
    watch.add(&["--key", &watch.write("key", [1; 32])]);
    fs::create_dir(&watch.state).unwrap();
    FILES
        .iter()
        .for_each(|name| _ = fs::copy(fixture.join(name), watch.state.join(name)).unwrap());

    log.finish(ACME, RUN);
    log.register(GLOBEX, "run-id-first");
    watch.see(&log, 1);
    watch.vouches_for(&log.records);
    assert_eq!(
        watch.rules(Conflict),
        ["log chain", "one run.final per run, nothing after it"]
    );
}
