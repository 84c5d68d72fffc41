//! `onlooker status`.

use onlooker_evidence::tracekit::sample::record_key;
use onlooker_monitor::status::{Action, NextStep, Status, Verdict};
use serde_json::Value;

use crate::serving::Served;
use crate::support::monitor::*;
use crate::support::server::{Answer, Host};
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

#[test]
fn the_commands_that_it_prints_can_be_pasted_and_end_the_conflicts() {
    let mut log = sample_log();
    let mut watch = Watch::of(&log, &[]);
    watch.state.set_file_name("the monitor's folder");
    watch.poll(0);
    log.rotate_key(record_key("unannounced").unwrap());
    watch.see(&log, 1);

    let json: Value = serde_json::from_str(&status(&watch, &["--json"]).stdout).unwrap();
    let steps: Vec<NextStep> = serde_json::from_value(json["next_steps"].clone()).unwrap();
    let findings = watch.statement().findings;
    assert_eq!(steps.len(), findings.len());
    for (step, finding) in steps.iter().zip(&findings) {
        assert_eq!(step.action, Action::Acknowledge);
        assert!(step.command.contains(&finding.id), "{step:?}");
    }

    let text = expect(&watch, "conflict", 1);
    let commands = text
        .lines()
        .filter(|line| line.starts_with("    onlooker "));
    let _monitor = watch.spawn();
    for command in commands {
        support::run(&mut support::guide::shell(command, watch.path("").as_ref())).expect_code(0);
    }
    watch.wait_until("a clean status", |status| {
        status.verdict(onlooker_host::time::now()) == Verdict::Clean
    });
}

#[test]
fn from_a_url_it_gives_the_same_verdict_but_no_cause() {
    let watch = Watch::started(&sample_log(), &[]);
    let served = Served::start(&watch);
    let ask = |url: &str| support::run(&mut support::onlooker(["status", "--check", url]));
    served.page_when("clean");
    let text = ask(&format!("{}#a-finding", served.url()))
        .expect_code(0)
        .stdout;
    support::expect_parts(&text, &[ORIGIN, "Clean.", "Entries read     10"]);

    watch.host.answer(|_| Answer::status(503));
    served.page_when("stale");
    let text = ask(served.url().trim_end_matches('/'))
        .expect_code(2)
        .stdout;
    assert!(
        text.contains("Out of date") && !text.contains(&watch.log_url),
        "{text}"
    );
    ask(&watch.log_url).expect_error("no monitor's or node's status is at");
}

#[test]
fn entries_before_the_start_are_not_counted_as_read() {
    let watch = Watch::of_tiles(&plain_log("a", 600), &["--start-at", "512"]);
    watch.poll(0);
    let text = expect(&watch, "partial", 0);
    support::expect_parts(&text, &["Entries read     88 (512 skipped; none behind)"]);
}

#[test]
fn conflicts_that_the_statement_does_not_list_are_counted() {
    let mut log = sample_log();
    for index in 0..130 {
        log.write(
            ACME,
            &format!("run-id-unregistered-{index}"),
            "tool.call",
            Value::Null,
        );
    }
    let watch = Watch::of(&log, &[]);
    watch.poll(1);
    assert_eq!(watch.statement().findings_omitted, 30);
    let text = expect(&watch, "conflict", 1);
    support::expect_parts(
        &text,
        &[
            "reports 130 conflicts",
            "Conflicts        130 (and 0 warnings)",
        ],
    );
    let served = Served::start(&watch);
    assert_eq!(
        (served.metric("conflicts"), served.metric("warnings")),
        (130, 0)
    );
}

#[test]
fn a_published_copy_gives_the_verdict_of_its_statement() {
    let log = sample_log();
    let watch = Watch::started(&grown(&log, 2), &[]);
    let copy = Host::new();
    let public = watch.public();
    copy.answer(move |path| {
        std::fs::read(public.join(path)).map_or(Answer::status(403), Answer::body)
    });
    let ask = || support::run(&mut support::onlooker(["status", "--check", &copy.url]));
    support::expect_parts(
        &ask().expect_code(0).stdout,
        &["Clean.", "as its published copy says"],
    );
    watch.see(&forked(&log, 3), 1);
    support::expect_parts(&ask().expect_code(1).stdout, &["Fork caught"]);
    std::fs::write(
        watch.public().join("monitor.vkey"),
        witness("other").vkey().to_string(),
    )
    .unwrap();
    ask().expect_error("no monitor's or node's status is at");
}

#[test]
fn a_silent_witness_is_named_everywhere_and_its_address_only_to_the_operator() {
    let silent = Host::new();
    silent.answer(|_| Answer::status(503));
    let located = format!("{}@{}", witness("silent").cosignature_vkey(), silent.url);
    let watch = Watch::started(&sample_log(), &["--witness", &located]);
    let served = Served::start(&watch);
    let notice = "The witness witness.example/silent gives nothing";
    support::wait_until("the notice", || served.text("/").contains(notice));
    let series = format!(
        "third_party_failing{{log=\"{ORIGIN}\",role=\"witness\",party=\"witness.example/silent\"}}"
    );
    assert_eq!(served.metric(&series), 1);
    support::expect_parts(&expect(&watch, "clean", 0), &[notice, "503"]);
    let public = ["/", "/status"].map(|path| served.text(path)).concat();
    assert!(!public.contains("127.0.0.1"), "{public}");
}
