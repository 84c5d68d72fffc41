//! The operator is told of each finding once, of a stall, and of the monitor's death.

use std::fs;
use std::time::Duration;

use onlooker_evidence::documents::statement::Standing::Conflict;
use onlooker_monitor::status::Status;
use serde_json::Value;

use crate::support::in_process::{DAY, InProcess, alerts_in};
use crate::support::monitor::*;
use crate::support::server::{Answer, Host};
use crate::support::{Process, wait_until};

pub fn webhook(watch: &mut Watch) -> Host {
    let host = Host::new();
    host.answer(|_| Answer::body("ok"));
    watch.add(&["--alert-webhook", &host.url]);
    host
}

/// The `field` of each alert so far.
pub fn alerted(host: &Host, field: &str) -> Vec<String> {
    let read = |body: &str| {
        check_for_secrets(body.as_bytes(), "an alert");
        Some(
            serde_json::from_str::<Value>(body).ok()?["alert"][field]
                .as_str()
                .unwrap()
                .to_owned(),
        )
    };
    host.requests()
        .iter()
        .filter_map(|request| read(&request.body))
        .collect()
}

#[test]
fn each_finding_is_alerted_as_a_warning_as_a_conflict_and_at_its_end() {
    let log = sample_log();
    let mut watch = Watch::started(&log, &NO_WINDOWS);
    let (host, file) = (webhook(&mut watch), watch.path("alerts"));
    watch.add(&[
        "--alert-command",
        &format!("echo \"$ONLOOKER_ALERT_SEVERITY\" >> {file}"),
    ]);
    watch.host.withhold(&grown(&log, 5), "tile/entries", 404);
    watch.poll(2);
    watch.poll(1);
    watch.see(&grown(&log, 5), 1);
    watch.poll(1);
    assert_eq!(alerted(&host, "severity"), ["warning", "critical", "info"]);
    assert_eq!(
        fs::read_to_string(file).unwrap(),
        "warning\ncritical\ninfo\n"
    );
    assert!(alerted(&host, "summary")[1].contains(&watch.finding(AVAILABILITY, Conflict).id));
}

#[test]
fn an_alert_outlasts_a_refusal_and_a_crash_during_its_delivery() {
    let mut log = sample_log();
    log.register(ACME, RUN);
    let mut watch = Watch::of(&log, &[]);
    let host = webhook(&mut watch);
    host.answer(|_| Answer::status(500));
    watch.poll(1);
    host.answer(|_| Answer::silence());
    let monitor = watch.spawn();
    wait_until("the second try", || host.requests().len() == 2);
    drop(monitor);

    host.answer(|_| Answer::body("ok"));
    watch.poll(1);
    watch.poll(1);
    let ids = alerted(&host, "id");
    assert_eq!(ids, vec![ids[0].clone(); 3]);
}

#[test]
fn a_stall_is_alerted_once_and_so_is_its_end_while_heartbeats_go_on() {
    let (log, heart) = (sample_log(), Host::new());
    let mut watch = Watch::new(log.vkey(), &["--heartbeat-url", &heart.url]);
    let host = webhook(&mut watch);
    let _monitor = watch.spawn();
    watch.wait_until("many failed polls", |status| status.polls.unfinished > 6);
    wait_until("heartbeats", || heart.requests().len() > 2);
    watch.host.serve(&log);
    wait_until("the recovery", || host.requests().len() >= 2);
    assert_eq!(alerted(&host, "severity"), ["warning", "info"]);
    assert!(alerted(&host, "summary")[0].contains("404"));
}

#[test]
fn heartbeats_go_on_while_the_log_has_the_monitor_wait() {
    let heart = Host::new();
    let watch = Watch::new(sample_log().vkey(), &["--heartbeat-url", &heart.url]);
    watch
        .host
        .answer(|_| Answer::with("429 Too Many Requests\r\nRetry-After: 3600", ""));
    let _monitor = watch.spawn();
    wait_until("a second heartbeat", || heart.requests().len() > 1);
    assert_eq!(watch.host.requests().len(), 1);
}

#[test]
fn a_conflict_is_published_and_alerted_while_its_poll_hangs() {
    let mut log = sample_log();
    log.register(ACME, RUN);
    for (flags, code) in [(&["--once"][..], 1), (&[], 0)] {
        let mut watch = Watch::of(&log, &[]);
        watch
            .host
            .serve_but(&log, |path| (path == "logs/v0").then(Answer::silence));
        let host = webhook(&mut watch);
        let monitor = Process::spawn(&mut watch.command(flags));
        watch.wait_until("the conflict", |status| {
            !status.statement.findings.is_empty()
        });
        wait_until("the alert", || !host.requests().is_empty());
        assert_eq!(
            (
                Status::read(&watch.state).unwrap().polls.polled_at,
                watch.report().conflicts.len()
            ),
            (None, 1)
        );
        monitor.terminate().expect_code(code);
    }
}

#[test]
fn a_folder_that_cannot_be_written_is_alerted() {
    let log = sample_log();
    let mut watch = Watch::started(&log, &[]);
    let host = webhook(&mut watch);
    fs::create_dir(watch.public().join("tile/0/000.p/15")).unwrap();
    watch.host.serve(&grown(&log, 5));
    watch.refuses_to_start(&[], "000.p/15");
    assert_eq!(alerted(&host, "kind"), ["monitor failure"]);
    watch.vouches_for(&log.records);
}

#[test]
fn a_monitor_run_from_a_timer_alerts_no_stall_and_still_alerts_after_100_warnings() {
    let mut log = sample_log();
    (0..120).for_each(|_| _ = log.gap());
    let watch = InProcess::new(Watch::new(log.vkey(), &[]), &log);
    assert_eq!(alerts_in(&watch.poll(0)).len(), 100);

    log.gap();
    watch.machine.serve_after(&log, |_| Duration::from_secs(2));
    watch.machine.wait(DAY);
    let journal = watch.poll(0);
    assert!(
        matches!(alerts_in(&journal)[..], [alert] if alert.contains("signer reports")),
        "{journal}"
    );
}
