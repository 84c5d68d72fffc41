//! A bundle taken alone. The differential suite compares far more cases with the reference.

use onlooker_evidence::json::canonical;
use onlooker_evidence::tracekit::ZERO_HASH;
use onlooker_evidence::tracekit::sample::{Log, kid, record_key};
use onlooker_host::time;
use onlooker_tlog::Hash;
use onlooker_tlog::encoding::to_base64;
use serde_json::{Value, json};

use crate::audit::{Audit, ONLY_WITNESSED, ORIGIN, Report, cosigned, new_log, witness};
use crate::export::{self, Files, TENANT, run_file};
use crate::support::Finished;

/// Verifies a run that holds what `write` adds between its first record and its last.
fn verify_run(write: impl FnOnce(&mut Log), flags: &str) -> Finished {
    let audit = Audit::new();
    let mut log = new_log();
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
fn every_body_is_validated_and_each_fault_named() {
    verify_record("tool.result", json!({ "ok": 1, "more": 1 }), "").says(
        1,
        &[
            "[FAIL] signatures",
            "event.data: missing required 'tool_use_id'",
            "event.data: unexpected field 'more'",
            "event.data.ok: expected boolean, got int",
        ],
    );
    verify_record("tool.invented", json!({}), "").says(1, &["not a known record type"]);
}

#[test]
fn the_needed_version_is_worked_out_from_the_records() {
    let writer = json!({ "identity": "uid:1", "stream": "s" });
    verify_record("run.writer", writer, "--strict").says(
        3,
        &[
            "[WARN] verifier minimum — the records need tracekit >= 1.8.0",
            "run.writer: seq 6",
        ],
    );
    let own_grant = json!({ "name": "intent.grant", "self_approved": true });
    verify_record("ext", own_grant, "").says(
        0,
        &[
            "need tracekit >= 1.6.0",
            "Assurance: dev;",
            "approvals: self",
        ],
    );
}

#[test]
fn the_flaws_that_format_1_8_names_fail() {
    const POINTED: &str = "registry/records.jsonl";
    fn replace(files: &mut Files, name: &str, old: &str, new: &str) {
        let text = String::from_utf8(files[name].clone()).unwrap();
        files.insert(name.into(), text.replace(old, new).into());
    }
    type Change = fn(&mut Files);
    let flaws: [(Change, &str); 6] = [
        (
            |files| _ = files.insert("trust.json".into(), "{}".into()),
            "trust.json (no bundle holds such a file)",
        ),
        (
            |files| {
                let run = files.remove(&run_file("first")).unwrap();
                files.insert(run_file("other"), run);
            },
            "but its file is",
        ),
        (
            |files| _ = files.insert(POINTED.into(), files[POINTED].repeat(2)),
            "4 record(s) in registry/records.jsonl for 2 leaves",
        ),
        (
            |files| {
                let reversed = files[POINTED].split_inclusive(|byte| *byte == b'\n').rev();
                files.insert(POINTED.into(), reversed.collect::<Vec<_>>().concat());
            },
            "leaf 0 points to a missing or different record",
        ),
        (
            |files| {
                replace(
                    files,
                    "registry/run-set.json",
                    r#""consistency":[]"#,
                    r#""consistency":[""]"#,
                )
            },
            "which has none",
        ),
        (
            |files| replace(files, &run_file("first"), r#""v":2"#, r#""v":2.0"#),
            "not a v2 record",
        ),
    ];
    let audit = Audit::new();
    for (change, text) in flaws {
        let mut files = export::files(&cosigned(&new_log()), &["first"], true);
        change(&mut files);
        audit.write_bundle("run.tkb", &files);
        audit.verify("run.tkb").says(1, &[text]);
    }
    let retire_itself = |log: &mut Log| {
        let retirement = json!({ "kid": kid(&log.record_key), "last_seq": log.size() - 1 });
        log.write_own("key.retire", retirement);
    };
    verify_run(retire_itself, "").says(1, &["[FAIL] keys", "seq 6: signed by key"]);
}

#[test]
fn a_v1_ledger_must_end_where_the_bridge_says() {
    let key = record_key("v1").unwrap();
    let kid = format!("ed25519:{:.16}", Hash::of(key.vkey().public()).to_hex());
    let mut hashes = vec![ZERO_HASH.to_hex()];
    let retirement =
        json!({ "kind": "key_retire", "reason": format!("key.retire kid={kid} last_seq=1") });
    let lines = [json!({ "reason": "before" }), retirement, json!({ "reason": "after" })].map(|data| {
        let seq = hashes.len() - 1;
        let event = json!({
            "schema_version": "tracekit.event.v1", "id": "0".repeat(32), "ts": "2027-01-01T00:00:00.000000Z",
            "run_id": "r", "agent_id": "a", "parent_id": null, "source": "signer", "type": "capture.gap",
            "data": data, "seq": seq, "prev_hash": hashes[seq],
        });
        let hash = Hash::of(canonical(&event)).to_hex();
        let signature = key.sign(&canonical(&json!({ "hash": hash, "prev_hash": hashes[seq], "seq": seq })));
        hashes.push(hash.clone());
        json!({ "v": 1, "event": event, "hash": hash, "kid": kid, "sig": to_base64(signature) }).to_string()
    });
    let bridge = json!({ "v1_kid": kid, "v1_last_seq": 1, "v1_head": hashes[2] });
    let mut log = Log::bridged(ORIGIN, time::now(), bridge).unwrap();
    log.run(TENANT, "first", 1);
    let audit = Audit::new();
    audit.export("run.tkb", &log, "first");
    audit
        .verify("run.tkb")
        .says(0, &["Note: this log continues the v1 ledger"]);

    audit.write("signer.pub", to_base64(key.vkey().public()) + "\r\n");
    let verify = |ledger: String| {
        audit.write("ledger", ledger);
        audit.verify("run.tkb --v1-ledger ledger --v1-key signer.pub")
    };
    let [before, last, after] = &lines;
    verify(format!("\u{feff}{before}\r\n\r\n{{\"torn\n{last}")).says(0, &["[PASS] format bridge"]);
    verify(format!("{before}\n{last}\n{after}\n"))
        .says(1, &["seq 2: v1 record after format bridge"]);
    verify(format!("{before}\n")).says(1, &["does not end at seq 1"]);
    verify(format!("{last}\n")).says(1, &["v1 seq 1: does not continue the chain"]);
    verify(format!("{}\n{last}\n", before.replace("before", "other")))
        .says(1, &["v1 seq 0: hash mismatch"]);
    verify(format!("{before}\n{last}\n{{\"seq\":NaN}}\n"))
        .expect_error("line 3 is not strict JSON");
    verify(format!("[{before},{last}]")).expect_error("holds no v1 record");
    audit.export("run.tkb", &new_log(), "first");
    verify(format!("{before}\n{last}\n")).says(
        1,
        &["the log does not start with one signer.epoch that bridges"],
    );
    audit.write("signer.pub", &kid);
    verify(String::new()).expect_error("not an Ed25519 public key");
}

#[test]
fn a_revocations_file_is_read_whole_or_nothing_verifies() {
    let audit = Audit::new();
    audit.export("run.tkb", &new_log(), "first");
    audit
        .verify("run.tkb --revocations absent")
        .says(2, &["revocations — cannot read absent"]);
    let revocation = r#"{"revocation": {"serial": "1"}, "sig": ""}"#;
    for (line, code, text) in [
        (revocation.into(), 0, "1 revocation(s) ignored"),
        ("{]".into(), 2, "line 3: syntax"),
        (format!("[{revocation}]"), 2, "line 3: a JSON array"),
        (
            revocation.replace("\"sig\"", "\"why\": 1, \"sig\""),
            2,
            "line 3: not a revocation",
        ),
        (
            revocation.replace("\"1\"", "1"),
            2,
            "line 3: malformed revocation",
        ),
    ] {
        audit.write(
            "revocations",
            format!("\u{feff}{{\"cert\": {{}}, \"sig\": \"\"}}\r\n\r\n{line}\r\n"),
        );
        audit
            .verify("run.tkb --revocations revocations")
            .says(code, &[text]);
    }
}

#[test]
fn one_bad_signature_among_many_is_found() {
    let forge = |log: &mut Log| {
        for call in 0..300 {
            let mut line = log.seal(&log.event(TENANT, "run", "error", json!({ "message": "" })));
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
    let audit = Audit::new();
    let mut files = export::files(&cosigned(&new_log()), &["first"], false);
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
    let audit = Audit::new();
    let mut log = new_log();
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
    let audit = Audit::new();
    let mut log = new_log();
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
