//! The monitor on a recorder.

use std::fs;

use onlooker_evidence::documents::statement::Standing;
use serde_json::json;

use super::sign::{Agent, Keys, PAIRS, Run, TOOL, minutes_ago};
use super::{Recorder, summary, watch};
use crate::support::{onlooker, run};

#[test]
fn honest_runs_are_followed_under_every_pair_of_algorithms() {
    for (pair, hash_alg) in PAIRS.into_iter().zip(["sha-256", "sha-256", "sha-384"]) {
        let agent = Agent::under(&Keys::new(pair).into(), hash_alg);
        let open = Run::start(&agent)
            .with(json!({ "kind": "of_a_later_version", "unknown": [1e21, "é"] }));
        let (recorder, watch) = Recorder::watched(&agent, &[&open]);
        watch.expect(0, &[]);

        let closed = open.steps(2).end();
        recorder.serve(&[&Run::start(&agent), &closed]);
        watch.expect(0, &[]);
        let runs = watch.report().details["runs"].take();
        let seen = &runs[&closed.id];
        assert_eq!(
            (&seen["seq"], &seen["hash"], &seen["complete"]),
            (&json!(4), &closed.records[4]["hash"], &json!(true))
        );
        assert_eq!(runs.as_object().unwrap().len(), 2);
    }
}

#[test]
fn both_signatures_and_the_hash_must_hold() {
    for pair in PAIRS {
        let agent = Agent::under(&Keys::new(pair).into(), "sha-256");
        let mut runs = [(); 3].map(|()| Run::start(&agent).steps(2));
        for (run, algorithm) in runs.iter_mut().zip(pair) {
            run.records[1]["signatures"][algorithm] =
                run.records[2]["signatures"][algorithm].clone();
        }
        runs[2].records[1]["outcome"] = "blocked".into();
        let (_recorder, watch) = Recorder::watched(&agent, &runs.each_ref());
        let findings = watch.expect(1, &["hash", "signature", "signature"]);
        assert!(
            findings
                .iter()
                .all(|finding| finding.evidence["seq"] == 1 && !finding.proof)
        );
        assert!(
            runs.iter()
                .all(|run| watch.report().details["runs"][&run.id]["seq"] == 0)
        );
    }
}

#[test]
fn a_broken_chain_is_a_conflict() {
    let agent = Agent::new();
    let start = || Run::start(&agent).steps(1);
    let mut skipping = start().steps(2);
    skipping.records.remove(2);
    let stranger = start().with(json!({ "agent_id": Keys::new(PAIRS[0]).id() }));
    let expired = start().minutes_later(200_000).steps(1);
    let (relinked, reopened) = (
        start().with(json!({ "prev_hash": "ab".repeat(32) })),
        start().end().steps(1),
    );
    let (_recorder, watch) = Recorder::watched(
        &agent,
        &[&skipping, &stranger, &expired, &relinked, &reopened],
    );
    watch.expect(1, &["delegation", "delegation", "fork", "fork", "seq"]);
}

#[test]
fn a_restored_recorder_that_goes_on_differently_is_a_fork_that_anyone_can_check() {
    let agent = Agent::new();
    let backup = Run::start(&agent).steps(1);
    let resigned = Run::start_as(
        &Agent::under(&agent.principal, "sha-256"),
        &backup.id,
        minutes_ago(5),
    )
    .steps(6);
    let [shorter, longer] = [1, 6].map(|count| backup.clone().steps(count));
    for (other, seq) in [
        (shorter, 2),
        (longer, 2),
        (backup.clone().end(), 2),
        (resigned, 0),
    ] {
        let held = backup.clone().steps(3);
        let (recorder, watch) = Recorder::watched(&agent, &[&held]);
        watch.expect(0, &[]);
        recorder.serve(&[&other]);
        recorder.served().identity["delegation"] = other.agent.delegation.clone();
        let fork = watch
            .expect(
                1,
                if seq == 0 {
                    &["fork", "identity_change"]
                } else {
                    &["fork"]
                },
            )
            .remove(0);
        assert_eq!(fork.evidence["seq"], seq);
        assert_eq!(
            watch.report().details["runs"][&held.id]["hash"],
            held.records[4]["hash"]
        );
        watch.acknowledge(&fork).expect_error("proof");

        let proof = watch.state().join(format!("evidence/{}.json", fork.id));
        let check = |principal: String| {
            run(onlooker(["check-fork", "--principal", &principal]).arg(&proof))
        };
        assert!(
            check(agent.principal.id())
                .expect_code(0)
                .stdout
                .contains("FORK PROVED")
        );
        check(agent.keys.id()).expect_code(1);
    }
}

#[test]
fn record_content_is_published_only_when_asked() {
    let agent = Agent::new();
    let backup = Run::start(&agent);
    let (recorder, watch) = Recorder::watched(&agent, &[&backup.clone().steps(1)]);
    watch.expect(0, &[]);
    recorder.serve(&[&backup.steps(1)]);
    assert!(!watch.poll().expect_code(1).stderr.contains(TOOL));
    for file in fs::read_dir(watch.state().join("public")).unwrap() {
        assert!(
            !fs::read_to_string(file.unwrap().path())
                .unwrap()
                .contains(TOOL)
        );
    }
    run(watch.command().args(["--once", "--publish-evidence"])).expect_code(1);
    let report = watch.state().join("public/report.json");
    run(onlooker(["check-fork", "--principal", &agent.principal.id()]).arg(report)).expect_code(0);
}

#[test]
fn the_status_shows_the_runs_and_a_fork_without_their_content() {
    let agent = Agent::new();
    let backup = Run::start(&agent);
    let (recorder, watch) = Recorder::watched(&agent, &[&backup.clone().steps(2)]);
    watch.expect_status(
        "clean",
        &[
            &agent.principal.id(),
            "sealedrun",
            "Entries read",
            "none behind",
        ],
    );
    recorder.serve(&[&backup.clone().steps(1)]);
    assert!(
        !watch
            .expect_status(
                "conflict",
                &[
                    "Fork caught",
                    &backup.id,
                    "forks at seq 1",
                    "onlooker check-fork",
                    "--principal"
                ]
            )
            .contains(TOOL)
    );
}

#[test]
fn a_run_that_is_cut_at_either_end_or_gone_is_a_conflict_on_our_word() {
    let agent = Agent::new();
    let runs = [(); 3].map(|()| Run::start(&agent).steps(3));
    let (recorder, watch) = Recorder::watched(&agent, &runs.each_ref());
    let watch = watch.with("--reread-every", "0");
    watch.expect(0, &[]);
    let cut = |run: &Run, kept: std::ops::Range<usize>| Run {
        records: run.records[kept].into(),
        ..run.clone()
    };
    recorder.serve(&[&cut(&runs[0], 0..2), &cut(&runs[1], 1..4)]);
    let findings = watch.expect(1, &["truncated", "truncated", "vanished"]);
    for (run, seq) in runs.iter().zip([2, 0, 3]) {
        assert!(
            findings
                .iter()
                .any(|finding| finding.evidence["run_id"] == run.id
                    && finding.evidence["seq"] == seq)
        );
    }
    for finding in &findings {
        watch.acknowledge(finding).expect_code(0);
    }
    watch.expect(0, &["truncated", "truncated", "vanished"]);

    // What comes back and is lost again is news.
    recorder.serve(&runs.each_ref());
    watch.expect(0, &["truncated", "truncated", "vanished"]);
    recorder.serve(&[&cut(&runs[0], 0..2), &cut(&runs[1], 1..4)]);
    let twice = [
        "truncated",
        "truncated",
        "truncated",
        "truncated",
        "vanished",
        "vanished",
    ];
    for finding in watch
        .expect(1, &twice)
        .iter()
        .filter(|finding| finding.acknowledgement.is_none())
    {
        watch.acknowledge(finding).expect_code(0);
    }
    watch.expect(0, &twice);
}

#[test]
fn a_summary_that_hides_a_rewrite_does_not_help() {
    let agent = Agent::new();
    let backup = Run::start(&agent);
    let (recorder, watch) = Recorder::watched(&agent, &[&backup.clone().steps(2)]);
    watch.expect(0, &[]);
    recorder.served().runs[0].1 = backup.steps(2).records;
    watch.expect(1, &["fork"]);
}

#[test]
fn the_scheduled_reading_finds_an_edit_before_the_last_record() {
    let agent = Agent::new();
    let (recorder, watch) = Recorder::watched(&agent, &[&Run::start(&agent).steps(2)]);
    watch.expect(0, &[]);
    recorder.served().runs[0].1[1]["outcome"] = "blocked".into();
    watch.with("--reread-every", "0").expect(1, &["hash"]);
}

#[test]
fn an_idle_poll_reads_the_list_and_only_a_few_runs() {
    let agent = Agent::new();
    let runs: Vec<_> = (0..1100).map(|_| Run::start(&agent)).collect();
    let (recorder, watch) = Recorder::watched(&agent, &runs.iter().collect::<Vec<_>>());
    let watch = watch.with("--reread-every", "36500d");
    watch.expect(0, &[]);
    recorder.served().requests.clear();
    watch.expect(0, &[]);
    assert_eq!(
        watch.report().details["runs"].as_object().unwrap().len(),
        1100
    );
    assert_eq!(recorder.served().requests.len(), 1 + 3 + 16);
}

#[test]
fn a_long_run_is_read_in_pages_and_then_from_its_last_record() {
    let agent = Agent::new();
    let long = Run::start(&agent).steps(600);
    let (recorder, watch) = Recorder::watched(&agent, &[&long]);
    let watch = watch.with("--reread-every", "36500d");
    watch.expect(0, &[]);
    recorder.serve(&[&long.clone().steps(1)]);
    watch.expect(0, &[]);
    assert_eq!(watch.report().details["runs"][&long.id]["seq"], 601);
    assert!(
        recorder
            .served()
            .requests
            .last()
            .unwrap()
            .ends_with("offset=600")
    );
}

#[test]
fn another_principal_is_a_conflict_unless_its_run_was_imported() {
    let (agent, other) = (Agent::new(), Agent::new());
    let foreign = Run::start(&other);
    let (recorder, watched) = Recorder::watched(&agent, &[&foreign]);
    assert_eq!(
        watched.expect(1, &["other_principal"])[0].evidence["principal_id"],
        other.principal.id()
    );
    recorder.served().runs[0].0["source"] = "imported".into();
    watch(&recorder.server.url(), &agent.principal.id()).expect(0, &["not_checked"]);
    recorder.serve(&[]);
    watch(&recorder.server.url(), &other.principal.id()).expect(1, &["other_principal"]);
}

#[test]
fn a_run_under_an_older_delegation_is_not_checked_until_that_is_given() {
    let agent = Agent::new();
    let older = Agent::under(&agent.principal, "sha-256");
    let old_run = Run::start(&older).steps(1);
    let (_recorder, watch) = Recorder::watched(&agent, &[&old_run]);
    watch.expect(0, &["not_checked"]);
    assert_eq!(watch.report().details["runs"], json!({}));
    let watch = watch.with_file(
        "--delegation",
        format!("\u{feff}{:#}\n", older.delegation).replace('\n', "\r\n"),
    );
    watch.expect(0, &[]);
    assert_eq!(watch.report().details["runs"][&old_run.id]["seq"], 1);
}

#[test]
fn a_run_that_goes_on_in_a_later_format_is_not_checked_and_not_cut_short() {
    let agent = Agent::new();
    let run = Run::start(&agent).steps(2);
    let (recorder, watch) = Recorder::watched(&agent, &[&run]);
    watch.expect(0, &[]);
    let run = run.with(json!({ "spec_version": "0.2" }));
    recorder.serve(&[&run]);
    watch.expect(0, &["not_checked"]);
    let watch = watch.with("--reread-every", "0");
    watch.expect(0, &["not_checked"]);
    assert_eq!(watch.report().details["runs"][&run.id]["seq"], 2);
}

#[test]
fn an_imported_tail_is_followed_from_where_it_starts() {
    let agent = Agent::new();
    let whole = Run::start(&agent).steps(4).end();
    let (recorder, watch) = Recorder::watched(&agent, &[]);
    recorder.served().runs.push((
        summary(&whole.id, &whole.records[3..]),
        whole.records[3..].into(),
    ));
    watch.expect(0, &[]);
    watch.expect(0, &[]);
    assert_eq!(watch.report().details["runs"][&whole.id]["seq"], 5);
}

#[test]
fn a_new_delegation_or_anchoring_key_is_a_warning() {
    let agent = Agent::new();
    let (recorder, watch) = Recorder::watched(&agent, &[&Run::start(&agent)]);
    watch.expect(0, &[]);
    let delegation = &Agent::under(&agent.principal, "sha-256").delegation;
    recorder.served().identity =
        json!({ "delegation": delegation, "anchor_public_key": "another key" });
    watch.poll().expect_code(0);
    let findings = watch.expect(0, &["identity_change", "identity_change"]);
    assert!(
        findings
            .iter()
            .all(|finding| finding.standing == Standing::Warning)
    );
}

#[test]
fn mistaken_flags_are_named() {
    let (url, principal) = ("http://127.0.0.1:1", Agent::new().principal.id());
    watch(url, "alice").poll().expect_error("43 characters");
    watch("no-such-folder", &principal)
        .poll()
        .expect_error("neither a folder nor a URL");
    watch(url, &principal)
        .with("--tenant", "t")
        .poll()
        .expect_error("--tenant does not apply to --kind sealedrun");
    watch(url, &principal)
        .with("--witness-window", "1h")
        .poll()
        .expect_error("need `witnesses`");
    watch(url, &principal)
        .with_file("--trust", r#"{"witness": []}"#)
        .poll()
        .expect_error("unknown field `witness`");
}

#[test]
fn the_store_of_format_1_opens_and_its_records_still_prove_a_fork() {
    let agent = Agent::under(&Keys::fixed().into(), "sha-256");
    let start = || {
        Run::start_as(
            &agent,
            "ffffffff-0000-4000-8000-000000000000",
            minutes_ago(1),
        )
    };
    let (recorder, watch) = Recorder::watched(&agent, &[&start()]);
    let watch = watch.with_stored("sealedrun-v1");
    recorder.serve(&[&start()]);
    watch.poll().expect_code(1);
    assert!(
        watch
            .report()
            .findings
            .iter()
            .any(|finding| finding.proof && finding.evidence["kind"] == "fork")
    );
}

#[test]
fn an_odd_step_is_read_or_costs_only_its_own_run_the_check() {
    let agent = Agent::new();
    let large = Run::start(&agent)
        .with(json!({ "extensions": { "com.example.text": "x".repeat(9 << 20) } }));
    let deep = Run::start(&agent).nested(200).end();
    let too_deep = Run::start(&agent).steps(1).nested(1001).steps(1);
    let (_recorder, watch) = Recorder::watched(&agent, &[&large, &deep, &too_deep]);
    let warning = watch.expect(0, &["not_checked"]).remove(0);
    assert_eq!(warning.evidence["ids"], json!([too_deep.id]));
    let runs = &watch.report().details["runs"];
    assert_eq!(
        [&large, &deep, &too_deep].map(|run| runs[&run.id]["seq"].as_u64().unwrap()),
        [1, 2, 1]
    );
    let report =
        super::verify_against(&watch, ".", &deep.bundle(), json!({})).expect(0, "+monitored");
    assert!(!report.to_string().contains("not checked"), "{report:#}");
}

#[test]
fn the_status_counts_the_records_that_are_held_and_not_those_that_are_claimed() {
    let agent = Agent::new();
    let (recorder, watch) = Recorder::watched(&agent, &[&Run::start(&agent).steps(2)]);
    recorder.served().runs[0].0["record_count"] = 1_000_000_000.into();
    assert!(!watch.expect_status("clean", &[]).contains("1,000,000,000"));
}
