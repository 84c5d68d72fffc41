//! Data that cannot be read: no clean report, a warning, and a conflict only if it lasts.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use onlooker_evidence::documents::statement::Standing::{Acknowledged, Conflict, Warning};
use onlooker_host::time::now;
use onlooker_monitor::status::Status;

use crate::support::in_process::{HOUR, InProcess, Response};
use crate::support::monitor::*;
use crate::support::server::{Answer, Host};

#[test]
fn an_older_checkpoint_or_a_damaged_tile_served_once_is_no_conflict() {
    let old = sample_log();
    let mut log = grown(&old, 10);
    let watch = Watch::started(&log, &NO_WINDOWS);
    watch.see(&old, 2);
    watch.see(&log, 0);
    for damaged in ["tile/0/", "tile/entries/", "registry/", "logs/v0"] {
        grow(&mut log, 3);
        let served = log.clone();
        watch.host.serve_but(&log, move |path| {
            let mut body = served.get(path).filter(|_| path.starts_with(damaged))?;
            body.iter_mut()
                .skip(4)
                .step_by(30)
                .for_each(|byte| *byte ^= 1);
            Some(Answer::body(body))
        });
        watch.poll(2);
        watch.see(&log, 0);
        watch.has_no_finding();
    }
}

#[test]
fn a_bit_flipped_for_good_is_a_warning_then_a_conflict_and_nothing_past_it_is_vouched_for() {
    for (field, rule) in [
        ("sample-tool", "log chain"),
        ("\"hash\":\"sha256:", AVAILABILITY),
    ] {
        let mut log = grown(&sample_log(), 600);
        let line = &mut log.records.entries[300];
        let at = str::from_utf8(line).unwrap().find(field).unwrap() + field.len() - 2;
        line[at] ^= 1;
        let watch = Watch::of(&log, &NO_WINDOWS);
        watch.poll(2);
        let warning = watch.finding(rule, Warning);
        // A newer note does not restart the clock.
        watch.see(&grown(&log, 3), 1);
        let conflict = watch.finding(rule, Conflict);
        assert_eq!(
            (conflict.id, conflict.first_seen),
            (warning.id, warning.first_seen)
        );
        assert_eq!(watch.report().checked_size, 300);
    }
}

#[test]
fn whatever_is_withheld_becomes_a_conflict() {
    let old = sample_log();
    let log = grown(&old, 5);
    for prefix in [
        "tile/0",
        "tile/entries",
        "logs/v0",
        &registry_path(&log, ACME),
    ] {
        let watch = Watch::started(&old, &NO_WINDOWS);
        watch.host.withhold(&log, prefix, 404);
        watch.poll(2);
        watch.poll(1);
        assert!(!watch.finding(AVAILABILITY, Conflict).proof);
    }
}

#[test]
fn a_warning_says_when_it_will_be_a_conflict() {
    let log = sample_log();
    let (watch, started) = (Watch::started(&log, &[]), now());
    watch.host.withhold(&grown(&log, 5), "tile/entries", 403);
    watch.poll(2);
    watch.poll(2);
    let due = watch.finding(AVAILABILITY, Warning).conflict_at.unwrap() - 24 * 3600;
    assert!((started..=now() + 1).contains(&due));
}

#[test]
fn a_log_that_is_down_gives_no_report_and_no_finding() {
    let watch = Watch::new(sample_log().vkey(), &NO_WINDOWS);
    for status in [404, 503, 401] {
        watch
            .host
            .answer(move |_| Answer::with(&format!("{status} No"), ACME));
        assert!(watch.poll(2).stderr.contains(&status.to_string()));
        watch.has_no_finding();
    }
    assert!(!watch.state.join("report.json").exists() && watch.statement().checked_at.is_none());
}

#[test]
fn a_signer_that_serves_no_records_is_told_how_to() {
    let mut log = sample_log();
    log.serves_records = false;
    let watch = Watch::of(&log, &NO_WINDOWS);
    for _ in 0..3 {
        watch.poll(2).expect_error("metrics.serve_records");
    }
    watch.has_no_finding();
}

#[test]
fn replies_may_be_gzipped_and_a_partial_tile_may_be_gone() {
    let old = sample_log();
    let log = grown(&old, 300);
    let (watch, served) = (Watch::of(&old, &[]), log.clone());
    watch.host.answer(
        move |path| match old.get(path).filter(|_| !path.starts_with("tile/")) {
            Some(body) => Answer::gzipped(&body),
            None if path.ends_with("000") => Answer::gzipped(&served.get(path).unwrap()),
            // As S3 does.
            None if path.starts_with("tile/entries") => Answer::status(403),
            None => Answer::status(404),
        },
    );
    watch.poll(0);
    assert_eq!(watch.report().checked_size, 10);
    watch.see(&log, 0);
    watch.vouches_for(&log.records);
}

#[test]
fn a_connection_that_breaks_once_is_tried_again() {
    let (log, has_broken) = (sample_log(), AtomicBool::new(false));
    let watch = Watch::of(&log, &[]);
    watch.host.serve_but(&log, move |path| {
        let breaks = path.starts_with("tile/entries") && !has_broken.swap(true, Ordering::Relaxed);
        breaks.then(|| Answer::streamed("200 OK\r\nContent-Length: 1000", |_| Ok(())))
    });
    watch.poll(0);
}

#[test]
fn retry_after_is_honoured_and_the_monitor_catches_up() {
    let log = sample_log();
    let watch = InProcess::new(Watch::new(log.vkey(), &[]), &log);
    let pause = Duration::from_secs(300);
    let mut refused_at = None;
    watch.machine.answer(move |request| {
        let Some(refused_at) = refused_at else {
            refused_at = Some(request.time);
            return Response::too_many_requests(Some(pause));
        };
        assert!(request.time >= refused_at + pause, "asked too early");
        Response::file(log.get(request.path))
    });
    let has_finished = |status: &Status| status.polls.finished > 0;
    watch.machine.run_until(&watch.open(), has_finished);
    watch.has_no_finding();
}

/// A log of `size` entries, each bundle of which takes `delay`. By default a poll waits two minutes for one.
fn behind_a_slow_link(size: u64, delay: Duration) -> InProcess {
    let tree = plain_log("first", size);
    let watch = InProcess::new(Watch::of_tiles(&tree, &["--connections", "1"]), &tree);
    watch.machine.serve_after(&tree, move |path| {
        delay * u32::from(path.starts_with("tile/entries"))
    });
    watch
}

#[test]
fn a_catch_up_may_take_any_time_while_it_advances() {
    let watch = behind_a_slow_link(256 * 40, Duration::from_secs(15));
    watch.poll(0);
    watch.has_no_finding();
}

#[test]
fn a_reply_that_takes_longer_than_a_poll_may_wait_gets_through_in_the_end() {
    let watch = behind_a_slow_link(5, Duration::from_secs(5 * 60));
    let has_finished = |status: &Status| status.polls.finished > 0;
    let status = watch.machine.run_until(&watch.open(), has_finished);
    assert!(
        status.polls.unfinished > 0 && status.statement.findings.is_empty(),
        "{status:?}"
    );
}

#[test]
fn an_acknowledgement_covers_one_spell_of_a_problem() {
    let log = sample_log();
    let watch = Watch::started(&log, &NO_WINDOWS);
    watch.host.withhold(&log, "logs/v0", 404);
    watch.poll(2);
    watch.poll(1);
    watch.acknowledge(&watch.finding(AVAILABILITY, Conflict));
    watch.poll(2);
    watch.finding(AVAILABILITY, Acknowledged);
    watch.see(&log, 0);

    watch.host.withhold(&log, "logs/v0", 404);
    watch.poll(2);
    assert_eq!(watch.rules(Warning), [AVAILABILITY]);
    watch.poll(1);
    assert_eq!(watch.statement().findings.len(), 2);
}

#[test]
fn the_token_goes_to_the_log_alone_and_is_never_written_down() {
    let (log, others) = (sample_log(), Host::new());
    let mut watch = Watch::of(
        &log,
        &[
            "--heartbeat-url",
            &others.url,
            "--alert-webhook",
            &format!("{}/hunter2", others.url),
        ],
    );
    let located = format!("{}@{}", witness("a").cosignature_vkey(), others.url);
    watch.add(&[
        "--token-file",
        &watch.write("token", "hunter2\r\n"),
        "--feed",
        &located,
    ]);
    watch.log_url += "/?key=hunter2";
    let served = log.clone();
    watch.host.answer(
        move |path| match served.get(path.trim_end_matches("?key=hunter2")) {
            Some(body) if path != "logs/v0?key=hunter2" => Answer::body(body),
            _ => Answer::with("403 Forbidden", "hunter2"),
        },
    );
    assert!(!watch.poll(2).stderr.contains("hunter2"));
    visit(&watch.state, &mut |path| {
        assert!(!String::from_utf8_lossy(&fs::read(path).unwrap()).contains("hunter2"))
    });
    assert!(
        watch
            .host
            .requests()
            .iter()
            .all(|request| request.head.contains("Bearer hunter2"))
    );
    assert!(
        others.requests().len() >= 4
            && others
                .requests()
                .iter()
                .all(|request| !request.head.contains("Bearer"))
    );
    assert!(
        !watch
            .finding(AVAILABILITY, Warning)
            .detail
            .contains("127.0.0.1")
    );
}

#[test]
fn the_time_of_an_outage_does_not_count_toward_a_window() {
    let old = sample_log();
    let log = grown(&old, 5);
    let watch = InProcess::new(Watch::new(old.vkey(), &[]), &old);
    watch.poll(0);
    for (hours_later, withheld, code) in [
        (0, "tile/", 2),
        (1, "", 2),
        (49, "tile/", 2),
        (21, "tile/", 2),
        (3, "tile/", 1),
    ] {
        watch.machine.wait(hours_later * HOUR);
        watch.machine.withhold(&log, withheld);
        watch.poll(code);
    }
}
