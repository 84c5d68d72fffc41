//! Every case of the fixtures that a real recorder made.

use std::fs;

use serde_json::{Value, json};

use super::folder::Folder;
use super::{Recorder, verify, verify_against, watch};
use crate::support::shared;
use crate::watch::{Watch, kind, read_json};

fn fixture(path: &str) -> Value {
    read_json(shared(&format!("data/sealedrun/{path}")))
}

fn bundle(name: &str) -> Vec<u8> {
    fs::read(shared(&format!("data/sealedrun/bundles/{name}"))).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn serve(recorder: &Recorder, state: &str) {
    let with_records = |summary: &Value| {
        let records = fixture(&format!(
            "{state}/records-{}.json",
            text(&summary["run_id"])
        ));
        (summary.clone(), records.as_array().unwrap().clone())
    };
    recorder.served().runs = fixture(&format!("{state}/runs.json"))
        .as_array()
        .unwrap()
        .iter()
        .map(with_records)
        .collect();
}

/// Polls, and expects the findings of a pair and no other.
#[track_caller]
fn expect_relation(watch: &Watch, pair: &Value) {
    let mut expected = match text(&pair["relation"]) {
        "fork" => vec![("fork", "seq", &pair["first_differing_seq"])],
        "shorter" if pair["offered_exported_later"] != false => {
            vec![("truncated", "seq", &pair["first_missing_seq"])]
        }
        _ => Vec::new(),
    };
    expected.extend(
        pair["runs_gone"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|run_id| ("vanished", "run_id", run_id)),
    );
    let kinds: Vec<_> = expected.iter().map(|(kind, ..)| *kind).collect();
    for (finding, (_, member, value)) in watch
        .expect(i32::from(!kinds.is_empty()), &kinds)
        .iter()
        .zip(expected)
    {
        assert_eq!(finding.evidence[member], *value, "{pair}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn each_bundle_gets_the_real_verifiers_result() {
    let expected = fixture("expected.json");
    let trust = json!({ "principals": [expected["principal_id"]], "witnesses": fixture("witnesses.json")["witnesses"] });
    for (name, case) in expected["bundles"].as_object().unwrap() {
        let verified = verify(&bundle(name), &trust, &[]);
        if case["ok"] == true {
            let (first, count) = (
                case["first_seq"].as_u64().unwrap(),
                case["record_count"].as_u64().unwrap(),
            );
            let state = if case["complete"] == true {
                "complete"
            } else {
                "open"
            };
            let run = format!(
                "seq {first} to {}, {state}, ending in {}",
                first + count - 1,
                text(&case["last_hash"])
            );
            let anchors = format!(
                "{} of {}",
                case["anchors_witness_verified"], case["anchors"]
            );
            assert!(
                verified.expect(0, &run).to_string().contains(&anchors),
                "{name}"
            );
        } else {
            let seq = case["seq"]
                .as_u64()
                .map(|seq| format!("seq {seq}:"))
                .unwrap_or_default();
            assert_eq!(
                verified.expect(1, &seq)["failures"],
                json!([case["check"]]),
                "{name}"
            );
        }

        let folder = Folder::new(text(&expected["principal_id"]));
        folder.add(name, bundle(name));
        let check = case["check"].as_str().map(|check| {
            if check == "trust" {
                "other_principal"
            } else {
                check
            }
        });
        folder.watch.poll().expect_code(i32::from(check.is_some()));
        assert_eq!(
            folder.watch.report().findings.first().map(kind),
            check,
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn each_pair_of_bundles_relates_as_expected() {
    let expected = fixture("expected.json");
    for pair in expected["bundle_pairs"].as_array().unwrap() {
        let (folder, offered) = (
            Folder::new(text(&expected["principal_id"])),
            bundle(text(&pair["offered"])),
        );
        folder
            .add("held.zip", bundle(text(&pair["held"])))
            .watch
            .expect(0, &[]);
        let code = match text(&pair["relation"]) {
            "same" => 0,
            "shorter" if pair["offered_exported_later"] == true => 1,
            "fork" => 1,
            _ => 2,
        };
        verify_against(&folder.watch, "", &offered, json!({})).expect(code, "monitor");
        expect_relation(&folder.add("offered.zip", &offered).watch, pair);
        if pair["relation"] == "extends" {
            verify_against(&folder.watch, "", &offered, json!({})).expect(0, "+monitored");
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn each_pair_of_polls_relates_as_expected() {
    let (expected, recorder) = (
        fixture("expected.json"),
        Recorder::start(fixture("api/identity.json")),
    );
    for pair in expected["poll_pairs"].as_array().unwrap() {
        let watch = watch(&recorder.server.url(), text(&expected["principal_id"]));
        serve(&recorder, text(&pair["first"]));
        watch.expect(0, &[]);
        serve(&recorder, text(&pair["then"]));
        expect_relation(&watch, pair);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn what_sealedruns_verifier_passes_fails_against_a_monitor_that_saw_the_whole_run() {
    let (expected, recorder) = (
        fixture("expected.json"),
        Recorder::start(fixture("api/identity.json")),
    );
    let watch = watch(&recorder.server.url(), text(&expected["principal_id"]));
    serve(&recorder, "api/2-continued");
    watch.expect(0, &[]);
    let against = |name| verify_against(&watch, "public", &bundle(name), fixture("witnesses.json"));
    for name in [
        "continued.zip",
        "continued-no-payloads.zip",
        "tail-only.zip",
    ] {
        against(name).expect(0, "anchored+monitored");
    }
    for name in [
        "truncated.zip",
        "cut-and-closed.zip",
        "rewritten-by-recorder.zip",
        "resigned-new-anchors.zip",
    ] {
        assert_eq!(
            against(name).expect(1, "FAILED")["failures"],
            json!(["monitor"]),
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn only_the_anchors_that_were_renewed_days_later_are_late() {
    let principal = fixture("expected.json")["principal_id"].take();
    for (name, kinds) in [
        ("open.zip", &[][..]),
        ("continued.zip", &[]),
        ("resigned-new-anchors.zip", &["late_anchor"]),
    ] {
        let mut folder = Folder::new(text(&principal));
        folder.watch = folder
            .watch
            .with("--trust", shared("data/sealedrun/witnesses.json"));
        folder
            .add(name, bundle(name))
            .watch
            .expect(i32::from(!kinds.is_empty()), kinds);
    }
}
