//! A tenant's own monitor, and `--expect-runs`.

use std::fs;

use onlooker_evidence::documents::statement::Standing::{Acknowledged, Conflict, Warning};
use onlooker_evidence::tracekit::sample::{Log, salt};
use onlooker_tlog::encoding::to_base64;
use serde_json::Value;

use crate::support::in_process::{HOUR, InProcess, MINUTE, alerts_in};
use crate::support::monitor::*;
use crate::support::run;

pub const EXPECTED_RUNS: &str = "expected runs";
/// The lines of [`ACME`]'s runs in the sample log.
const LISTED: &str = "run-id-first\nrun-id-open\n";

fn tenants_watch(log: &Log, tenant: &str) -> Watch {
    let mut watch = Watch::of(log, &[]);
    let salt = watch.write("salt", format!("\u{feff}{}\r\n", to_base64(salt(tenant))));
    watch.add(&["--tenant-salt", &salt]);
    watch
}

fn expecting(log: &Log, list: &str) -> InProcess {
    let mut watch = tenants_watch(log, ACME);
    let list = watch.write("runs", list);
    watch.add(&["--expect-runs", &list]);
    InProcess::new(watch, log)
}

/// Polls now, and again once the leaf window is over. Gives what the second poll logged.
#[track_caller]
fn poll_past_window(watch: &InProcess, code_before: usize, code_after: usize) -> String {
    watch.poll(code_before);
    watch.machine.wait(HOUR + MINUTE);
    watch.poll(code_after)
}

/// One member of each JSON line that `onlooker monitor COMMAND` prints.
pub fn listed_by(watch: &Watch, command: &str, member: &str) -> Vec<Value> {
    let printed = watch.order(&[command, "--json"]).expect_code(0).stdout;
    let member = |line| serde_json::from_str::<Value>(line).unwrap()[member].take();
    printed.lines().map(member).collect()
}

fn missing(watch: &Watch) -> Vec<Value> {
    listed_by(watch, "missing-runs", "run_id")
}

fn matched(watch: &Watch) -> Vec<Value> {
    listed_by(watch, "matches", "index")
}

#[test]
fn it_asks_for_its_own_registry_alone_and_vouches_for_no_record() {
    let mut log = sample_log();
    log.gap();
    // Another tenant's wrong leaf is not this monitor's to see.
    log.add_leaf(GLOBEX, b"no leaf");
    let mut watch = tenants_watch(&log, ACME);
    watch.add(&NO_WINDOWS);
    watch.poll(0);
    let foreign_note = watch.write("note", log.registries[GLOBEX].note());
    watch.order(&["submit", &foreign_note]).expect_code(0);
    assert!(watch.poll(0).stderr.contains("is not compared"));
    watch.poll(0);
    watch.has_no_finding();

    let own = registry_path(&log, ACME);
    for request in watch.host.requests() {
        let path = &request.path;
        assert!(
            path == "checkpoint" || path.starts_with("tile/0/") || path.starts_with(&own),
            "{path}"
        );
    }
    let statement = watch.statement();
    let paths: Vec<_> = statement.trees.iter().map(|tree| &tree.path).collect();
    assert_eq!(paths, ["", &own]);
    assert!(statement.is_of_one_tenant() && !statement.records_checked);
    assert_eq!(watch.report().checked_size, 0);
    watch
        .order(&["missing-runs"])
        .expect_error("no monitor with --expect-runs");
    watch.see(&forked(&sample_log(), 9), 1);
}

#[test]
fn a_run_with_no_leaf_is_a_lapse_that_only_the_folder_names() {
    let mut log = sample_log();
    let watch = expecting(&log, &format!("{LISTED}run-id-lost\n"));
    // Another tenant's run of that id is not this one.
    log.run(GLOBEX, "run-id-lost", 0);
    watch.see(&log, 0);
    watch.has_no_finding();
    watch.machine.wait(2 * MINUTE);
    watch.poll(0);
    watch.finding(EXPECTED_RUNS, Warning);

    // Neither a rotated list nor a restart makes it forget.
    watch.write("runs", "");
    watch.machine.wait(HOUR);
    watch.poll(1);
    let conflict = watch.finding(EXPECTED_RUNS, Conflict);
    assert!(!conflict.proof && conflict.ended_at.is_none());
    assert_eq!(missing(&watch), ["run-id-lost"]);
    assert!(matched(&watch).is_empty());

    let salt = salt(ACME);
    visit(&watch.state, &mut |path| {
        let content = fs::read(path).unwrap();
        if !path.to_str().unwrap().contains("monitor.db") {
            check_for_secrets(&content, path.to_str().unwrap());
        }
        for spelling in [
            salt.to_vec(),
            to_base64(salt).into(),
            hex::encode(salt).into(),
        ] {
            assert!(
                !content
                    .windows(spelling.len())
                    .any(|bytes| bytes == spelling)
            );
        }
    });

    watch.write("runs", "run-id-lost-too\n");
    let journal = poll_past_window(&watch, 1, 1);
    assert!(journal.contains("1 more run(s) have no leaf"), "{journal}");

    watch.acknowledge(&conflict);
    log.register(ACME, "run-id-lost");
    watch.see(&log, 0);
    assert!(!watch.finding(EXPECTED_RUNS, Acknowledged).is_history());
    watch.write("runs", "!run-id-lost-too\n");
    watch.poll(0);
    assert!(watch.finding(EXPECTED_RUNS, Acknowledged).is_history());
    assert!(missing(&watch).is_empty());

    watch.write("runs", "run-id-lost-too\nrun-id-lost-later\n");
    poll_past_window(&watch, 0, 1);
    assert_eq!(missing(&watch), ["run-id-lost-later"]);
}

#[test]
fn a_leaf_or_a_line_that_comes_within_the_window_leaves_no_trace() {
    let mut log = sample_log();
    let watch = expecting(&log, &format!("{LISTED}run-id-slow-leaf\n"));
    log.register(ACME, "run-id-slow-line");
    watch.see(&log, 0);
    watch.machine.wait(50 * MINUTE);
    watch.poll(0);
    log.register(ACME, "run-id-slow-leaf");
    watch.write(
        "runs",
        format!("{LISTED}run-id-slow-leaf\nrun-id-slow-line\n"),
    );
    watch.machine.serve(&log);
    poll_past_window(&watch, 0, 0);
    watch.has_no_finding();
    assert!(matched(&watch).is_empty() && missing(&watch).is_empty());
}

#[test]
fn a_run_that_is_listed_during_an_outage_has_its_whole_window_afterwards() {
    let log = sample_log();
    let watch = expecting(&log, LISTED);
    watch.poll(0);
    watch.machine.withhold(&log, "");
    watch.write("runs", "run-id-lost\n");
    poll_past_window(&watch, 2, 2);
    watch.write("runs", "");
    watch.machine.serve(&log);
    poll_past_window(&watch, 0, 1);
    assert_eq!(missing(&watch), ["run-id-lost"]);
}

#[test]
fn a_run_that_is_not_listed_is_a_private_match_once() {
    let mut log = sample_log();
    let watch = expecting(&log, LISTED);
    watch.poll(0);
    let seq = log.register(ACME, "run-id-stranger");
    log.finish(ACME, "run-id-stranger");
    watch.machine.serve(&log);
    let journal = poll_past_window(&watch, 0, 0);
    assert_eq!(
        journal.matches("not in --expect-runs").count(),
        1,
        "{journal}"
    );
    assert!(alerts_in(&poll_past_window(&watch, 0, 0)).is_empty());
    assert_eq!(matched(&watch), [seq]);
    watch.has_no_finding();
}

#[test]
fn a_list_is_read_as_people_save_it_and_half_a_line_is_never_a_conflict() {
    let mut log = sample_log();
    let watch = expecting(
        &log,
        "\u{feff}run-id-first \r\n\r\n# a comment\r\n run-id-open",
    );
    poll_past_window(&watch, 0, 0);
    watch.has_no_finding();

    watch.write("runs", "run-id-ha");
    poll_past_window(&watch, 0, 0);
    assert!(
        watch
            .finding(EXPECTED_RUNS, Warning)
            .detail
            .contains("no line end")
    );
    watch.write("runs", "run-id-half\n");
    log.register(ACME, "run-id-half");
    watch.machine.serve(&log);
    poll_past_window(&watch, 0, 0);
    watch.has_no_finding();
    assert!(matched(&watch).is_empty() && missing(&watch).is_empty());
}

#[test]
fn a_bad_line_leaves_polls_unfinished_and_hides_no_missing_run() {
    let log = sample_log();
    let watch = expecting(&log, "run-id-first\nrun-id-open,agent\nrun-id-lost\n");
    let journal = poll_past_window(&watch, 2, 1);
    assert!(journal.contains("line 2 of"), "{journal}");
    assert_eq!(missing(&watch), ["run-id-lost"]);
    assert!(matched(&watch).is_empty());

    let monitor = watch.open();
    fs::remove_file(watch.path("runs")).unwrap();
    watch.machine.poll(&monitor);
    drop(monitor);
    watch.wait_until("the cause", |status| {
        status.polls.problems[0].contains("cannot read")
    });
    watch.refuses_to_start(&[], "is not a file");
}

#[test]
fn a_wrong_salt_passes_nothing_and_can_be_corrected_but_a_folder_keeps_its_tenant() {
    let log = sample_log();
    let mut watch = expecting(&log, LISTED);
    let use_salt_of = |watch: &Watch, tenant| watch.write("salt", hex::encode(salt(tenant)));
    use_salt_of(&watch, "nobody");
    assert!(poll_past_window(&watch, 2, 2).contains("no registry of this tenant"));
    use_salt_of(&watch, ACME);
    poll_past_window(&watch, 0, 0);
    watch.has_no_finding();
    assert!(matched(&watch).is_empty());

    use_salt_of(&watch, GLOBEX);
    watch.refuses_to_start(&[], "another tenant's registry");
    watch.write("salt", "c2hvcnQ=");
    watch.refuses_to_start(&[], "32 bytes");

    // It can grow into a monitor of the whole log, but not back.
    let flags = std::mem::take(&mut watch.watch.flags);
    watch.refuses_to_start(&["--expect-runs", &watch.path("runs")], "needs --run-set");
    watch.poll(0);
    watch.vouches_for(&log.records);
    assert!(!watch.statement().is_of_one_tenant());
    use_salt_of(&watch, ACME);
    watch.watch.flags = flags;
    watch.refuses_to_start(&[], "another tenant's registry");
}

#[test]
fn a_salt_on_the_wrong_flag_is_not_shown() {
    let watch = Watch::of(&sample_log(), &[]);
    let salt = to_base64(salt(ACME));
    let refused = run(&mut watch.command(&["--once", "--run-set", &salt]));
    assert!(!refused.expect_error("--run-set").stderr.contains(&salt));
    watch
        .order(&["missing-runs"])
        .expect_error("not a monitor's folder");
}

#[test]
fn a_start_without_the_list_ends_no_conflict_for_good() {
    let log = sample_log();
    let mut watch = expecting(&log, &format!("{LISTED}run-id-lost\n"));
    poll_past_window(&watch, 0, 1);
    let list_flags = watch.watch.flags.split_off(2);
    watch.poll(1);
    watch.watch.flags.extend(list_flags);
    watch.poll(1);
    assert_eq!(watch.finding(EXPECTED_RUNS, Conflict).ended_at, None);
}
