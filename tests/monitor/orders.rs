//! The operator's commands: acknowledge, retire, submit and report.

use std::fs;

use onlooker_evidence::documents::report::Report;
use onlooker_evidence::documents::statement::Standing::{Acknowledged, Conflict, Warning};
use onlooker_tlog::Hash;
use serde_json::json;

use crate::leaves::without_last_leaf;
use crate::records::write_wrongly;
use crate::support::monitor::*;
use crate::support::server::Answer;
use crate::support::{Process, wait_until};

#[test]
fn a_running_monitor_takes_an_acknowledgement_and_keeps_it_on_the_record() {
    let (mut log, _) = without_last_leaf(&sample_log());
    let watch = Watch::of(&log, &NO_WINDOWS);
    let monitor = watch.spawn();
    watch.wait_until("the conflict", |status| {
        !status.statement.findings.is_empty()
    });
    let finding = watch.finding(LEAVES, Conflict);
    watch
        .order(&["acknowledge", &finding.id, "--reason", " "])
        .expect_error("reason");
    watch
        .order(&["acknowledge", "0123", "--reason", "Why not?"])
        .expect_error("no finding");
    watch.acknowledge(&finding);
    watch.wait_until("the acknowledgement", |status| {
        status.statement.findings[0].standing == Acknowledged
    });
    watch
        .order(&["acknowledge", &finding.id, "--reason", "Again."])
        .expect_error("already");
    monitor.terminate().expect_code(0);

    watch.poll(0);
    assert_eq!(
        watch
            .finding(LEAVES, Acknowledged)
            .acknowledgement
            .unwrap()
            .reason,
        "We know why."
    );
    log.close();
    log.drop_leaf(ACME);
    watch.see(&log, 0);
    watch.poll(1);
    assert_eq!(watch.rules(Conflict), [LEAVES]);
}

#[test]
fn proof_cannot_be_acknowledged() {
    let mut log = sample_log();
    write_wrongly(&mut log, "seq", json!(0));
    let watch = Watch::of(&log, &[]);
    watch.poll(1);
    let findings = watch.statement().findings;
    let (id, cause) = (&findings[0].id, "never be acknowledged");
    watch
        .order(&["acknowledge", id, "--reason", "Please."])
        .expect_error(cause);
    // The monitor does not rely on the command's check.
    let order = json!({ "acknowledge": { "id": id, "reason": "Please." } });
    fs::write(watch.state.join("inbox/1.json"), order.to_string()).unwrap();
    assert!(watch.poll(1).stderr.contains(cause));
    assert_eq!(watch.statement().findings, findings);
}

#[test]
fn several_lasting_warnings_are_acknowledged_at_once_and_are_history_then() {
    let mut log = sample_log();
    log.gap();
    log.gap();
    let watch = Watch::started(&log, &[]);
    let findings = watch.statement().findings;
    let [first, second] = [&findings[0].id, &findings[1].id];
    watch
        .order(&["acknowledge", first, "0123", "--reason", "Known."])
        .expect_error("there is no finding");
    watch.poll(0);
    assert_eq!(watch.statement().findings, findings);

    watch
        .order(&["acknowledge", first, second, "--reason", "Known."])
        .expect_code(0);
    watch.poll(0);
    let findings = watch.statement().findings;
    assert!(findings.len() == 2 && findings.iter().all(|finding| finding.is_history()));
}

#[test]
fn a_retired_log_gets_a_final_statement_and_no_more_requests() {
    let mut log = sample_log();
    log.close();
    let watch = Watch::of(&log, &[]);
    let monitor = watch.spawn();
    watch.wait_until("a poll", |status| status.polls.finished > 0);
    assert!(!watch.statement().is_final());
    watch
        .order(&["retire", "--reason", "It is closed."])
        .expect_code(0);
    watch.wait_until("the end", |status| status.statement.end.is_some());
    monitor.terminate().expect_code(0);

    let report = watch.report();
    watch.host.take_requests();
    watch.see(&forked(&sample_log(), 5), 0);
    assert!(watch.statement().is_final() && watch.host.requests().is_empty());
    assert_eq!(watch.report(), report);
}

#[test]
fn a_note_that_is_submitted_during_a_slow_poll_outlasts_a_kill() {
    let common = sample_log();
    let (log, fork) = (grown(&common, 8), forked(&common, 8));
    let watch = Watch::started(&log, &[]);
    let asked = watch.host.requests().len();
    watch.host.serve_but(&log, |_| Some(Answer::silence()));
    let monitor = Process::spawn(&mut watch.command(&[]));
    wait_until("a request", || watch.host.requests().len() > asked);
    // The second comes between two of the poll's own commits.
    for note in [common.records.note(), fork.records.note()] {
        watch
            .order(&["submit", &watch.write("note", note)])
            .expect_code(0);
    }
    drop(monitor);
    watch.see(&log, 1);
    watch.finding(CONSISTENCY, Conflict);
}

#[test]
fn a_submitted_note_is_compared_without_waiting_for_the_next_poll() {
    let common = sample_log();
    let (log, fork) = (grown(&common, 8), forked(&common, 4));
    let watch = Watch::of(&log, &[]);
    let _monitor = Process::spawn(&mut watch.command(&["--every", "1h"]));
    watch.wait_until("a poll", |status| status.polls.finished == 1);
    let submit = |note: String| watch.order(&["submit", &watch.write("note", note)]);

    submit(common.records.note()).expect_code(0);
    watch.wait_until("its poll", |status| status.polls.finished == 2);
    watch.has_no_finding();
    submit(fork.registries[ACME].note()).expect_code(0);
    watch.wait_until("its poll", |status| status.polls.finished == 3);
    watch.finding(CONSISTENCY, Conflict);
    submit(fork.records.note()).expect_code(0);
    watch.wait_until("the record log's fork", |status| {
        status.statement.findings.len() == 2
    });
    submit("not a note".into()).expect_code(2);
}

#[test]
fn a_submitted_note_waits_for_a_stopped_monitor_and_for_a_registry_that_is_behind() {
    let log = sample_log();
    let (watch, later) = (Watch::started(&log, &[]), grown(&log, 4));
    let sent = watch
        .order(&[
            "submit",
            &watch.write("note", later.registries[ACME].note()),
        ])
        .expect_code(0);
    assert!(sent.stdout.contains("next starts"));
    watch.poll(0);
    assert!(
        watch
            .finding(AVAILABILITY, Warning)
            .detail
            .contains("from the operator")
    );
    watch.see(&later, 0);
    watch.has_no_finding();
}

#[test]
fn the_report_for_a_size_has_our_root_there_and_todays_conflicts() {
    let mut log = sample_log();
    let watch = Watch::started(&log, &[]);
    grow(&mut log, 600);
    log.register(ACME, RUN);
    watch.see(&log, 1);
    let report = |size: u64| watch.order(&["report", "--size", &size.to_string()]);
    for size in [0, 1, 10, 255, 256, 257, 512, log.size()] {
        let report =
            Report::open(report(size).expect_code(0).stdout.as_bytes(), &watch.vkey()).unwrap();
        assert_eq!(
            (report.checked_size, Some(report.checked_root)),
            (size, log.records.hashes.hash(0..size))
        );
        assert_eq!(
            (Some(report.time), report.conflicts.len()),
            (watch.statement().checked_at, 1)
        );
    }
    report(log.size() + 1).expect_error("only up to size 611");

    fs::write(
        watch.public().join("tile/0/000"),
        [Hash::of("other").0; 256].concat(),
    )
    .unwrap();
    report(10).expect_error("damaged");
}

#[test]
fn a_closed_log_that_still_owes_a_leaf_gets_no_final_statement() {
    let mut log = sample_log();
    log.close();
    log.drop_leaf(ACME).unwrap();
    let watch = Watch::of(&log, &[]);
    let _monitor = watch.spawn();
    watch.wait_until("a poll", |status| status.polls.finished > 0);
    watch
        .order(&["retire", "--reason", "It is closed."])
        .expect_code(0);
    let status = watch.wait_until("the end", |status| status.statement.end.is_some());
    assert!(!status.statement.is_final());
}
