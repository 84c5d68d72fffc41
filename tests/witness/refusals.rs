//! "Why don't you cosign my log?": what the witness remembers of refusals, and whom it tells.

use std::fs;

use onlooker_host::http::{self, StatusCode};
use serde_json::Value;

use crate::support::witness::{Log, Site, list, metric, request};
use crate::support::{self, Process, Server};

on_each_store!(each_refusal_is_shown_with_its_cause_until_the_next);

fn hourly(origin: &str) -> Log {
    Log {
        qpd: 24,
        ..Log::new(origin)
    }
}

fn each_refusal_is_shown_with_its_cause_until_the_next(site: Site) {
    let log = hourly("refused.example");
    let ops = support::free_address();
    let mut witness = site.start_with(&[&log], &["--metrics-listen", &ops.to_string()]);
    witness.wait_for_stderr("listening on");
    let fresh = site.listed(&log).unwrap();
    assert_eq!(fresh["quota_left"], 20);
    assert!(fresh["last_cosigned"].is_null() && fresh["last_refusal"].is_null());

    let time = (1..=20)
        .map(|size| site.cosign(&log, size - 1, size))
        .max()
        .unwrap();
    for (body, status, reason, is_signed) in [
        (log.request(20, 21), 429, "over-quota", true),
        (log.request(0, 21), 409, "wrong-old-size", true),
        (request(20, &[], &log.note(5)), 400, "wrong-old-size", true),
        (request(20, &[], &log.note(21)), 422, "bad-proof", true),
        (
            log.request(20, 21).replace("old 20", "old x"),
            400,
            "malformed",
            false,
        ),
        (log.rekeyed().request(20, 21), 403, "bad-signature", false),
    ] {
        assert_eq!(site.post(body).status, status);
        let listed = site.listed(&log).unwrap();
        let refusal = &listed["last_refusal"];
        assert_eq!(refusal["status"], status);
        assert_eq!(refusal["reason"], reason);
        assert_eq!(refusal["signed_by_log"], is_signed);
        assert_eq!(listed["last_cosigned"], time);
        assert_eq!(listed["quota_left"], 0);
        let page = site
            .get(&log, "")
            .text()
            .replace("&#39;", "'")
            .replace("&#60;", "<")
            .replace("&#62;", ">");
        assert!(
            page.contains("Refused since") && page.contains(refusal["cause"].as_str().unwrap()),
            "{page}"
        );
    }
    assert!(
        witness
            .stderr()
            .contains("with 429: the quota is used up origin=\"refused.example\"")
    );
    let series = support::get(ops, "/metrics/logs");
    for line in [
        "size{origin=\"refused.example\"} 20\n",
        "refused_since_timestamp_seconds{origin=",
    ] {
        assert!(
            series
                .text()
                .contains(&format!("\nonlooker_witness_log_{line}")),
            "{}",
            series.text()
        );
    }
    assert_eq!(metric(ops, "incidents"), 0.0);

    let before = site.listed(&log).unwrap();
    witness.terminate().expect_code(0);
    assert_eq!(site.listed(&log).unwrap(), before);
    let _witness = site.start(&[]);
    assert_eq!(site.listed(&log).unwrap(), before);
    site.admin(&["logs", "add", &log.vkey(), "--qpd", "9999"])
        .expect_code(0);
    site.cosign(&log, 20, 21);
    let after = site.listed(&log).unwrap();
    assert!(after["refused_since"].is_null());
    assert_eq!(after["last_refusal"], before["last_refusal"]);
}

#[test]
fn the_listing_is_sorted_and_can_be_filtered() {
    let site = Site::sqlite();
    let logs = ["d.example", "b.Other", "a.example", "c.example"].map(Log::new);
    let _witness = site.start_with(&logs.each_ref(), &[]);
    assert_eq!(site.add(&logs[3].rekeyed(), 0, 1).status, 403);
    let origins = |flags: &[&str]| {
        let table = site
            .admin(&[&["logs", "list"], flags].concat())
            .expect_code(0)
            .stdout;
        let origins = table
            .lines()
            .skip(1)
            .map(|line| line.rsplit(' ').next().unwrap());
        origins.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(origins(&[]), "a.example b.Other c.example d.example");
    assert_eq!(origins(&["OTHER"]), "b.Other");
    assert_eq!(origins(&["--refused"]), "c.example");
}

#[test]
fn a_flood_of_refusals_writes_no_file_and_few_lines() {
    let site = Site::sqlite();
    let log = Log::new("flooded.example");
    let mut witness = site.start_with(&[&log], &[]);
    witness.wait_for_stderr("listening on");
    site.cosign(&log, 0, 3);
    let files = || {
        let paths = fs::read_dir(&site.state)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        // Readers note their place in SQLite's shared memory.
        let stored = paths.filter(|path| !path.to_string_lossy().ends_with("-shm"));
        let mut files: Vec<_> = stored.map(|path| (fs::read(&path).ok(), path)).collect();
        files.sort();
        files
    };
    let before = files();
    let started = onlooker_host::time::now();
    let unknown = Log::new("unknown").request(0, 1);
    let forged = log.rekeyed().request(3, 4);
    for number in 0..500 {
        assert_eq!(
            site.post(unknown.replacen("unknown", &format!("unknown{number}"), 1))
                .status,
            404
        );
    }
    for _ in 0..100 {
        assert_eq!(site.post(&forged).status, 403);
    }
    assert!(files() == before);
    let minutes = (onlooker_host::time::now() / 60 - started / 60 + 1) as usize;
    let stderr = witness.stderr();
    assert!(
        (1..=minutes).contains(&stderr.matches("flooded.example").count()),
        "{stderr}"
    );
    assert!((100..=100 * minutes).contains(&stderr.matches("with 404").count()));
}

#[test]
fn a_damaged_file_of_refusals_stops_nothing() {
    let site = Site::sqlite();
    let log = Log::new("a.example");
    drop(site.start_with(&[&log], &[]));
    fs::write(site.state.join("refusals.json"), "[{").unwrap();
    let witness = site.start(&[]);
    site.cosign(&log, 0, 1);
    assert!(witness.stderr().contains("refusals.json"));
}

/// The flags that send a witness's alerts to a file.
fn alerts_to_file(site: &Site) -> [String; 2] {
    [
        "--alert-command".into(),
        format!("cat >> {}", site.write("alerts", "")),
    ]
}

/// Waits for an alert that holds `text`, and gives all that have come.
fn await_alert(site: &Site, witness: &mut Process, text: &str) -> Vec<Value> {
    let alerts = || fs::read_to_string(site.path("alerts")).unwrap();
    witness.wait_until(text, || alerts().contains(text));
    alerts()
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

#[test]
#[ignore = "needs libfaketime"]
fn a_log_that_stays_refused_and_a_clock_that_jumps_are_alerted() {
    let site = Site::sqlite();
    let [rekeyed, probed, stranger] =
        ["rekeyed.example", "probed.example", "stranger.example"].map(Log::new);
    let [flag, command] = alerts_to_file(&site);
    let flags = [&flag, &command, "--open-registration"];
    site.set_clock(0);
    let mut witness = site.start_on_a_false_clock(&[&rekeyed, &probed], &flags);
    assert_eq!(site.register(&stranger), 200);
    for log in [&rekeyed, &probed, &stranger] {
        site.cosign(log, 0, 1);
        assert_eq!(site.add(&log.rekeyed(), 1, 2).status, 403);
    }
    site.set_clock(16 * 60);
    for log in [&stranger, &rekeyed] {
        assert_eq!(site.add(&log.rekeyed(), 1, 2).status, 403);
    }
    await_alert(&site, &mut witness, "the clock jumped");
    let alerts = await_alert(&site, &mut witness, "log refused");
    let refused = alerts.iter().filter(|alert| alert["kind"] == "log refused");
    assert_eq!(
        refused.map(|alert| &alert["origin"]).collect::<Vec<_>>(),
        ["rekeyed.example"]
    );
    drop(witness);

    site.set_clock(365 * 86_400);
    let mut witness = site.start_on_a_false_clock(&[], &flags);
    await_alert(&site, &mut witness, "the clock may be far ahead");
    site.cosign(&probed, 1, 2);
    drop(witness);
    site.set_clock(0);
    let mut witness = site.start_on_a_false_clock(&[], &flags);
    await_alert(&site, &mut witness, "was once far ahead");
}

#[test]
fn a_clock_far_ahead_of_a_lists_server_is_alerted() {
    let site = Site::sqlite();
    let lists = Server::start(|_| {
        let mut reply = http::text(StatusCode::OK, list(&[]));
        let date = "Mon, 01 Jan 2001 00:00:00 GMT".try_into().unwrap();
        reply.headers_mut().insert("date", date);
        reply
    });
    let [flag, command] = alerts_to_file(&site);
    let mut witness = site.start(&["--logs", &lists.url(), &flag, &command]);
    assert_eq!(
        await_alert(&site, &mut witness, "ahead of that of")[0]["kind"],
        "clock ahead"
    );
}

#[test]
fn a_list_that_changes_a_key_is_alerted_once_and_leaves_room_for_forks() {
    let site = Site::sqlite();
    let log = Log::new("rotated.example");
    let [flag, command] = alerts_to_file(&site);
    drop(site.start_with(&[&log], &[]));
    let keys: Vec<_> = std::iter::successors(Some(log.rekeyed()), |log| Some(log.rekeyed()))
        .take(9)
        .collect();
    for listed in [&keys[..], &keys[..1]] {
        drop(site.start_with(&listed.iter().collect::<Vec<_>>(), &[]));
    }
    let mut witness = site.start(&[&flag, &command]);
    for key in &keys {
        await_alert(&site, &mut witness, &key.vkey());
    }
    let alerts = await_alert(&site, &mut witness, "listed key changed");
    assert!(alerts.len() <= keys.len());
    site.cosign(&log, 0, 1);
    assert_eq!(site.add(&keys[0], 1, 2).status, 403);
    assert_eq!(site.add(&log.fork(0, 1), 1, 1).status, 422);
    assert_eq!(site.forks(&log).len(), 1);
}
