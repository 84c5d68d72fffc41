//! Nothing that a monitor has signed is lost: not to a restore, a lost disk, a new key, a flag or a damaged folder.

use std::fs;
use std::path::Path;

use onlooker_evidence::documents::statement::Standing::{Acknowledged, Conflict};
use onlooker_evidence::documents::statement::Statement;
use onlooker_evidence::tracekit::sample::Log;

use crate::support::monitor::*;
use crate::support::server::Host;

/// A monitor that publishes to a folder, and has caught a fork. Gives the history that it follows.
fn with_a_fork() -> (Watch, Log) {
    let common = sample_log();
    let honest = grown(&common, 300);
    let mut watch = Watch::of(&honest, &[]);
    watch.add(&["--publish", &watch.path("www")]);
    watch.poll(0);
    watch.see(&forked(&common, 5), 1);
    (watch, honest)
}

fn published(watch: &Watch) -> Statement {
    let document = fs::read(watch.path("www/statement.json")).unwrap();
    Statement::open(&document, &watch.vkey()).unwrap()
}

fn copy_store(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for name in ["monitor.db", "monitor.db-wal", "monitor.db.mark"] {
        let _ = fs::remove_file(to.join(name));
        if from.join(name).exists() {
            fs::copy(from.join(name), to.join(name)).unwrap();
        }
    }
}

#[test]
fn a_store_restored_beside_a_later_statement_takes_its_fork_back() {
    let common = sample_log();
    let honest = grown(&common, 8);
    let watch = Watch::started(&honest, &[]);
    let backup = watch.state.with_file_name("backup");
    copy_store(&watch.state, &backup);
    watch.see(&forked(&common, 5), 1);
    let caught = watch.finding(CONSISTENCY, Conflict);

    copy_store(&backup, &watch.state);
    let later = grown(&honest, 3);
    assert!(watch.see(&later, 1).stderr.contains("taken them back"));
    assert_eq!(watch.finding(CONSISTENCY, Conflict), caught);
    watch.vouches_for(&later.records);
}

#[test]
fn a_lost_disk_is_recovered_from_the_key_and_what_was_published() {
    for over_http in [false, true] {
        let (watch, honest) = with_a_fork();
        let (before, key) = (watch.statement(), watch.state.join("monitor.key"));
        let backup = watch.path("key");
        fs::rename(&key, &backup).unwrap();
        fs::remove_dir_all(&watch.state).unwrap();
        fs::create_dir(&watch.state).unwrap();

        let server = Host::new();
        server.serve(&watch.state.with_file_name("www"));
        let from = if over_http {
            server.url.clone()
        } else {
            watch.path("www")
        };
        watch
            .order(&["recover", "--from", &from])
            .expect_error("monitor.key");
        fs::rename(&backup, &key).unwrap();
        watch.order(&["recover", "--from", &from]).expect_code(0);
        watch
            .order(&["recover", "--from", &from])
            .expect_error("monitor.db exists");

        let later = grown(&honest, 4);
        watch.see(&later, 1);
        watch.vouches_for(&later.records);
        assert_eq!(published(&watch).findings, before.findings);
        assert_eq!(published(&watch).watched_since, before.watched_since);
    }
}

#[test]
fn a_recovered_monitor_still_knows_which_history_it_vouched_for() {
    let common = sample_log();
    let mut watch = Watch::of(&grown(&common, 8), &[]);
    watch.add(&["--publish", &watch.path("www")]);
    watch.poll(0);
    fs::remove_dir_all(watch.public()).unwrap();
    copy_store(Path::new(&watch.path("nothing")), &watch.state);
    watch
        .order(&["recover", "--from", &watch.path("www")])
        .expect_code(0);
    watch.see(&forked(&common, 20), 1);
    assert!(watch.finding(CONSISTENCY, Conflict).proof);
}

#[test]
fn a_new_key_keeps_the_findings_and_the_destination() {
    let (watch, honest) = with_a_fork();
    let (old_key, caught) = (watch.vkey(), watch.finding(CONSISTENCY, Conflict));
    let running = watch.spawn();
    watch.wait_until("a poll", |status| status.polls.unfinished > 1);
    watch
        .order(&["keys", "rotate"])
        .expect_error("stop the monitor first");
    running.terminate().expect_code(0);

    let printed = watch.order(&["keys", "rotate"]).expect_code(0).stdout;
    assert_eq!(printed.trim(), watch.vkey().to_string());
    assert_ne!(watch.vkey().public(), old_key.public());
    watch.see(&honest, 1);
    assert_eq!(published(&watch).findings[0].id, caught.id);
    assert_eq!(
        fs::read(watch.path("www/monitor.vkey")).unwrap(),
        fs::read(watch.state.join("monitor.vkey")).unwrap()
    );
}

#[test]
fn an_acknowledgement_outlasts_a_restore() {
    let mut log = sample_log();
    log.gap();
    let watch = Watch::started(&log, &[]);
    let backup = watch.state.with_file_name("backup");
    copy_store(&watch.state, &backup);
    watch.acknowledge(&watch.statement().findings[0]);
    watch.poll(0);
    copy_store(&backup, &watch.state);
    watch.poll(0);
    watch.finding("signer reports", Acknowledged);
}

#[test]
fn no_flag_alters_a_final_statement_and_resume_undoes_it() {
    let log = sample_log();
    let mut watch = Watch::started(&log, &[]);
    let printed = watch.order(&["retire", "--reason", "By mistake."]);
    assert!(printed.stdout.contains("the first 10 entries"));
    assert!(printed.stdout.contains("No log.closed was read"));
    watch.poll(0);
    let last = watch.statement();

    watch.add(&["--without-records"]);
    watch.poll(0);
    assert_eq!(
        (watch.statement().trees, watch.statement().end),
        (last.trees, last.end)
    );

    watch.flags.pop();
    watch.order(&["resume"]).expect_code(0);
    let later = grown(&log, 5);
    watch.see(&later, 0);
    assert!(!watch.statement().is_final());
    watch.vouches_for(&later.records);
}

#[test]
fn a_file_that_was_not_synced_is_back_at_the_first_start_after_a_power_cut() {
    let mut log = sample_log();
    let tenants: Vec<_> = (0..200).map(|number| format!("tenant-{number}")).collect();
    for tenant in &tenants {
        log.register(tenant, "run");
    }
    let watch = Watch::started(&log, &[]);
    // The polls' own checks would come to this one last.
    let paths = tenants.iter().map(|tenant| registry_path(&log, tenant));
    let lost = watch.public().join(paths.max().unwrap()).join("checkpoint");
    let intact = fs::read(&lost).unwrap();
    fs::write(&lost, "").unwrap();
    let store = rusqlite::Connection::open(watch.state.join("monitor.db")).unwrap();
    let restart = "UPDATE facts SET value = json_set(value, '$.boot_id', 'earlier') WHERE name = 'unsynced files'";
    assert_eq!(store.execute(restart, []).unwrap(), 1);
    drop(store);

    watch.poll(0);
    assert_eq!(fs::read(lost).unwrap(), intact);
}

#[test]
fn the_public_folder_mends_itself_and_leftovers_go() {
    let log = grown(&sample_log(), 600);
    let watch = Watch::started(&log, &[]);
    let (missing, damaged) = (
        watch.public().join("tile/0/000"),
        watch.public().join("tile/0/001"),
    );
    let intact = [&missing, &damaged].map(|tile| fs::read(tile).unwrap());
    fs::remove_file(&missing).unwrap();
    fs::write(&damaged, vec![0; intact[1].len()]).unwrap();
    fs::remove_dir_all(watch.public().join(registry_path(&log, ACME))).unwrap();

    // Every poll of these tests checks that the published tiles give each root.
    watch.poll(0);
    assert_eq!(
        [missing, damaged].map(|tile| fs::read(tile).unwrap()),
        intact
    );
}
