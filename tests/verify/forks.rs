//! `onlooker check-fork`.

use onlooker_evidence::tracekit::sample::Log;
use onlooker_tlog::{Fork, Hash};
use serde_json::json;

use crate::audit::{Audit, Report, cosigned, new_log, witness};
use crate::export::TENANT;
use crate::support::{Process, free_address, onlooker, post};

/// Shows the monitor one history and then a longer one that does not extend it.
pub fn caught_fork() -> (Audit, Log) {
    let audit = Audit::new();
    let mut log = new_log();
    let mut forked = log.clone();
    log.run(TENANT, "honest", 1);
    audit.poll(&log, "").expect_code(0);
    forked.run(TENANT, "forked", 9);
    audit.poll(&forked, "").expect_code(1);
    (audit, log)
}

#[test]
fn a_monitors_accusation_holds_under_the_logs_key_alone() {
    let (audit, log) = caught_fork();
    for file in ["monitor/report.json", "monitor/public/statement.json"] {
        let proved = [
            "FORK PROVED: log.example/1 signed",
            "size 8, root",
            "size 16, root",
        ];
        audit
            .run(&format!("check-fork {file} --log-key {}", log.vkey()))
            .says(0, &proved);
        audit
            .run(&format!(
                "check-fork {file} --log-key {}",
                witness(9).vkey()
            ))
            .says(1, &["NOT PROVED"]);
    }
}

#[test]
fn a_witnesss_export_holds_too() {
    let audit = Audit::new();
    let log = new_log();
    let address = free_address();
    let flags = format!(
        "witness --state witness --name witness.example --listen {address} --log {}",
        log.vkey()
    );
    let _witness = Process::listening(
        onlooker(flags.split(' ')).current_dir(audit.path("")),
        address,
    );
    for (run_id, old_size, cosigned) in [("left", 0, true), ("right", 7, false)] {
        let mut log = log.clone();
        log.run(TENANT, run_id, 0);
        let reply = post(
            address,
            "/add-checkpoint",
            log.records.add_checkpoint(old_size).unwrap(),
        );
        assert_eq!(reply.status == 200, cosigned);
    }
    audit.write(
        "forks.json",
        audit
            .run("witness forks --state witness")
            .expect_code(0)
            .stdout,
    );
    audit
        .run(&format!("check-fork forks.json --log-key {}", log.vkey()))
        .says(0, &["FORK PROVED", "size 7"]);
}

#[test]
fn only_notes_that_cannot_both_be_true_prove_a_fork() {
    let audit = Audit::new();
    let log = new_log();
    let [left, right] = ["left", "right"].map(|run_id| {
        let mut log = log.clone();
        log.run(TENANT, run_id, 0);
        cosigned(&log)
    });
    let check = |evidence: serde_json::Value, flags: &str| {
        audit.write("evidence.json", evidence.to_string());
        audit.run(&format!(
            "check-fork evidence.json --log-key {} {flags}",
            log.vkey()
        ))
    };
    let notes = [left.records.note(), right.records.note()];
    let fork = Fork {
        notes: notes.clone(),
        prefix_root: right.records.hashes.root(),
        proof: Vec::new(),
    };
    check(json!(fork), "--trust trust.json")
        .says(0, &["the witness witness.example/1 cosigned both"]);
    check(json!([fork]), "--json").says(0, &["\"proved\": true"]);
    // As Tracekit's own monitor writes it, and of a registry.
    let registry_notes = [&left, &right].map(|log| log.registries[TENANT].note());
    check(
        json!({ "report": { "conflicts": [{ "notes": registry_notes }] } }),
        "",
    )
    .says(0, &["/registry/"]);

    let older = log.records.note();
    let newer = left.records.note();
    let proof = left
        .records
        .hashes
        .proof(&onlooker_tlog::merkle::Path::consistency(5, 7).unwrap())
        .unwrap();
    for (evidence, cause) in [
        (json!({ "notes": [&newer, &newer] }), "the two notes agree"),
        (
            json!({ "notes": [&older, &newer] }),
            "no proof that they disagree",
        ),
        (
            json!({ "notes": [&older, &newer], "prefix_root": log.records.hashes.root(), "proof": proof }),
            "agree",
        ),
        (
            json!({ "notes": [&older, &newer], "prefix_root": Hash::of("made up"), "proof": proof }),
            "NOT PROVED",
        ),
        (
            json!({ "notes": [&newer, newer.replace(&left.records.text(), &right.records.text())] }),
            "NOT PROVED",
        ),
    ] {
        check(evidence, "").says(1, &[cause]);
    }
    let other_log = witness(9);
    let text = right.records.text();
    let framed = json!({ "notes": [&newer, other_log.sign_note(&text)] });
    check(framed, &format!("--log-key {}", other_log.vkey())).says(1, &["NOT PROVED"]);
    check(json!([]), "").expect_error("holds no evidence of a fork");
}
