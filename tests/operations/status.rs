//! `onlooker status`.

use onlooker_monitor::status::Status;
use serde_json::Value;

use crate::support::monitor::*;
use crate::support::server::Answer;
use crate::support::{self, Finished};

pub fn status(watch: &Watch, flags: &[&str]) -> Finished {
    support::run(
        support::onlooker(["status", "--state"])
            .arg(&watch.state)
            .args(flags),
    )
}

/// Expects one answer in JSON and from `--check`, and gives the text.
#[track_caller]
fn expect(watch: &Watch, verdict: &str, code: i32) -> String {
    let json: Value =
        serde_json::from_str(&status(watch, &["--json"]).expect_code(0).stdout).unwrap();
    assert_eq!(
        (
            json["verdict"].as_str(),
            json["statement"]["origin"].as_str()
        ),
        (Some(verdict), Some(ORIGIN))
    );
    status(watch, &["--check"]).expect_code(code).stdout
}

#[test]
fn it_gives_the_verdict_the_cause_of_an_outage_and_the_evidence() {
    let log = sample_log();
    let watch = Watch::started(&grown(&log, 2), &[]);
    assert!(expect(&watch, "clean", 0).contains("Entries read     12 (none behind)"));
    support::run(support::onlooker(["status"]).arg(&watch.state)).expect_code(0);

    watch.host.answer(|_| Answer::status(503));
    watch.poll(2);
    let text = expect(&watch, "stale", 2);
    assert!(
        text.contains("503") && !text.to_lowercase().contains("clean"),
        "{text}"
    );

    let other = forked(&log, 3);
    watch.see(&other, 1);
    let text = expect(&watch, "conflict", 1);
    for part in [
        "Fork caught",
        &watch.statement().findings[0].id,
        &other.records.hashes.root().to_string(),
    ] {
        assert!(text.contains(part), "no {part} in\n{text}");
    }
}

#[test]
fn a_warning_says_when_it_becomes_a_conflict() {
    let log = sample_log();
    let watch = Watch::started(&log, &[]);
    let mut gapped = log.clone();
    gapped.gap();
    watch.see(&gapped, 0);
    assert!(expect(&watch, "warning", 0).contains("[warning] signer reports"));
    watch
        .host
        .withhold(&grown(&gapped, 2), "tile/entries/", 404);
    watch.poll(2);
    let text = expect(&watch, "stale", 2);
    assert!(
        text.contains("[warning] data availability") && text.contains("a conflict from: "),
        "{text}"
    );
}

#[test]
fn a_monitor_that_stopped_goes_stale() {
    let watch = Watch::started(&sample_log(), &[]);
    let mut old = Status::read(&watch.state).unwrap();
    old.polls.checked_at = old.polls.checked_at.map(|time| time - 3600);
    std::fs::write(
        watch.state.join("status.json"),
        serde_json::to_vec(&old).unwrap(),
    )
    .unwrap();
    assert!(expect(&watch, "stale", 2).contains("No poll has finished lately"));
}

#[test]
fn a_folder_with_no_status_is_an_error() {
    let watch = Watch::of(&sample_log(), &[]);
    status(&watch, &[]).expect_error("no monitor's status is in");
    watch.poll(0);
    std::fs::write(watch.state.join("status.json"), "{").unwrap();
    status(&watch, &["--json"]).expect_error("status.json is damaged");
}
