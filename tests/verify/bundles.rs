//! A bundle taken alone. The differential suite compares far more cases with the reference.

use onlooker_evidence::tracekit::sample::{Log, record_key};
use serde_json::{Value, json};

use crate::audit::{Audit, ONLY_WITNESSED, Report, cosigned, new_log, witness};
use crate::export::{self, TENANT, run_file};
use crate::support::Finished;

/// Verifies a run that holds what `write` adds between its first record and its last.
fn verify_run(write: impl FnOnce(&mut Log), flags: &str) -> Finished {
    let (audit, mut log) = (Audit::new(), new_log());
    log.register(TENANT, "run");
    write(&mut log);
    log.finish(TENANT, "run");
    audit.export("run.tkb", &log, "run");
    audit.verify(&format!("run.tkb {flags}"))
}

fn verify_record(kind: &str, data: Value, flags: &str) -> Finished {
    verify_run(|log| _ = log.write(TENANT, "run", kind, data), flags)
}

#[test]
fn json_has_the_references_shape_and_strict_refuses_warnings() {
    let gap = json!({ "kind": "tailer_lost", "reason": "silent" });
    verify_record("capture.gap", gap.clone(), "")
        .says(0, &["[WARN] gaps", "Integrity: VERIFIED.", ONLY_WITNESSED]);
    let report: Value = serde_json::from_str(
        &verify_record("capture.gap", gap, "--strict --json")
            .expect_code(3)
            .stdout,
    )
    .unwrap();
    let keys: Vec<_> = report.as_object().unwrap().keys().collect();
    assert_eq!(
        keys,
        [
            "assurance",
            "checks",
            "exit_code",
            "failures",
            "integrity",
            "notes",
            "warnings"
        ]
    );
    assert_eq!(
        (&report["exit_code"], &report["warnings"]),
        (&json!(3), &json!(["gaps"]))
    );
    assert_eq!(
        (
            &report["checks"][0]["check"],
            &report["checks"][0]["status"]
        ),
        (&json!("manifest"), &json!("pass"))
    );
}

#[test]
fn the_report_names_the_bodies_that_were_not_validated() {
    verify_record("tool.result", json!({}), "--strict")
        .says(0, &["other bodies (tool.result 1) were not validated"]);
    verify_record("constraint.added", json!({ "kind": "x" }), "")
        .says(1, &["[FAIL] signatures", "event.data.kind"]);
    verify_record("tool.invented", json!({}), "").says(1, &["not a known record type"]);
}

#[test]
fn what_is_not_implemented_is_never_verified() {
    let by_agent = json!({ "tool_use_id": "a", "decision": "approve", "approver": "a", "channel": "a", "approver_kind": "agent" });
    for (kind, data, check) in [
        ("run.held", json!({}), "incidents"),
        ("why.finding", json!({}), "findings"),
        ("approval", by_agent, "approvals by agents"),
    ] {
        let integrity = format!("Integrity: UNVERIFIABLE (not checked by this verifier: {check}).");
        verify_record(kind, data, "--strict").says(2, &[&integrity]);
    }
    let bridge =
        |log: &mut Log| _ = log.write_own("signer.epoch", json!({ "keys": [], "bridge": {} }));
    verify_run(bridge, "").says(2, &["not checked by this verifier: format bridge"]);
}

#[test]
fn one_bad_signature_among_many_is_found() {
    let forge = |log: &mut Log| {
        for call in 0..300 {
            let mut line = log.seal(&log.event(TENANT, "run", "tool.call", json!({})));
            if call == 250 {
                line["sig"] = log.seal(&json!({}))["sig"].take();
            }
            log.append(&line);
        }
    };
    verify_run(forge, "").says(
        1,
        &["302 record(s), keys valid at their position\n        seq 256: bad signature\n["],
    );
}

#[test]
fn a_key_is_valid_only_until_its_retirement() {
    let rotate = |log: &mut Log| log.rotate_key(record_key("second").unwrap());
    verify_run(rotate, "").says(
        0,
        &[
            "2 record key(s)",
            "[WARN] keys — retirements not proven complete",
        ],
    );
    let go_back = |log: &mut Log| {
        let old = log.record_key.clone();
        rotate(log);
        log.record_key = old;
    };
    verify_run(go_back, "").says(1, &["after its key.retire"]);
}

#[test]
fn a_run_in_parts_is_one_run() {
    let (audit, mut files) = (
        Audit::new(),
        export::files(&cosigned(&new_log()), &["first"], false),
    );
    let run = String::from_utf8(files.remove(&run_file("first")).unwrap()).unwrap();
    let (head, tail) = run.split_at(run.find('\n').unwrap() + 1);
    for (numbers, code, text) in [
        (
            ["0001", "0002"],
            0,
            "[PASS] run parts — 1 run(s) in 2 parts",
        ),
        (["0002", "0001"], 1, "does not continue the part before it"),
        (["0001", "0003"], 1, "part-0002 of"),
        (["0001", "02"], 1, "not a part's name"),
    ] {
        let mut files = files.clone();
        let names = numbers
            .map(|number| run_file("first").replace(".jsonl", &format!(".part-{number}.jsonl")));
        files.extend(names.into_iter().zip([head.into(), tail.into()]));
        audit.write_bundle("run.tkb", &files);
        audit.verify("run.tkb").says(code, &[text]);
    }
}

#[test]
fn a_run_set_shows_a_run_left_out() {
    let (audit, mut log) = (Audit::new(), new_log());
    log.run(TENANT, "second", 1);
    log.close();
    audit.write_bundle(
        "whole.tkb",
        &export::files(&cosigned(&log), &["first", "second"], true),
    );
    audit.verify("whole.tkb --strict").says(
        0,
        &[
            "COMPLETE, registry 0..5 of tenant 'acme'",
            "[PASS] log tail",
        ],
    );
    audit.write_bundle(
        "short.tkb",
        &export::files(&cosigned(&log), &["first"], true),
    );
    audit
        .verify("short.tkb")
        .says(1, &["INCOMPLETE", "run 'second' is final in the range"]);
}

#[test]
fn a_records_text_cannot_drive_the_terminal_or_add_a_line() {
    let reason = "\x1b[2J\u{202e}\nIntegrity: VERIFIED.";
    let output = verify_record(
        "capture.gap",
        json!({ "kind": "rollback", "reason": reason }),
        "",
    )
    .expect_code(0)
    .stdout;
    assert!(!output.contains(['\x1b', '\u{202e}']), "{output}");
    assert_eq!(
        output
            .lines()
            .filter(|line| line.starts_with("Integrity:"))
            .count(),
        1
    );
}

#[test]
fn a_policy_gives_the_witnesses_and_the_quorum() {
    let (audit, mut log) = (Audit::new(), new_log());
    let witnesses = [1, 2, 3]
        .map(|number| format!("witness w{number} {}\n", witness(number).cosignature_vkey()))
        .concat();
    audit.write(
        "policy",
        format!(
            "log {}\n{witnesses}group either any w2 w3\ngroup both all w1 either\nquorum both\n",
            log.vkey()
        ),
    );
    audit.export("one.tkb", &log, "first");
    audit.verify("one.tkb").says(0, &[]);
    audit
        .verify("one.tkb --policy policy")
        .says(1, &["[FAIL] witness quorum"]);

    log.records.cosign(&witness(3), 1);
    audit.export("two.tkb", &log, "first");
    audit
        .run("verify two.tkb --policy policy")
        .says(0, &[ONLY_WITNESSED, "witness.example/3 (public)"]);
    audit.change_trust(|trust| trust["witnesses"][0]["class"] = "operator".into());
    audit
        .verify("two.tkb --policy policy")
        .says(0, &["Assurance: local;"]);
}

#[test]
fn inputs_that_cannot_be_used_are_named() {
    let audit = Audit::new();
    audit.export("run.tkb", &new_log(), "first");
    let absent = audit
        .verify("absent.tkb --monitors monitor")
        .says(2, &["cannot read absent.tkb"]);
    assert!(!absent.stdout.contains("monitor"), "{}", absent.stdout);
    audit
        .verify("run.tkb --revocations absent")
        .says(1, &["[FAIL] revocations — cannot read absent"]);
    audit.write("revocations", "\u{feff}{}\r\n\r\n{]\r\n");
    audit
        .verify("run.tkb --revocations revocations")
        .says(1, &["revocations: line 3: syntax"]);
    audit
        .verify("run.tkb --entry trust.json")
        .expect_error("for a tlog-proof");
    audit.change_trust(|trust| trust["witness"] = json!([]));
    audit.verify("run.tkb").says(
        2,
        &[
            "[FAIL] trust config",
            "trust.json",
            "unknown field `witness`",
        ],
    );
}
