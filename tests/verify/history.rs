//! Nothing that anyone can do to a bundle keeps its checkpoint from the monitors.

use onlooker_evidence::tracekit::sample::Log;
use serde_json::json;

use crate::audit::{Audit, Report, cosigned, new_log, witness};
use crate::export::{self, Files, TENANT, run_file};
use crate::support::zip::{Entry, zip};

/// Ways to make a bundle's records unreadable, each with what is then said of an honest bundle.
fn disguises(log: &Log) -> Vec<(Vec<Entry>, &'static str)> {
    let files = &export::files(&cosigned(log), &["first"], false);

    let text = log.records.text() + "an extension line\n";
    let note = log.records.signer.sign_note(&text) + &witness(1).cosign(&text, log.time);
    let other_layout = Files::from([("checkpoints/head.note".into(), note.into())]);

    let mut other_format = export::entries(files);
    other_format[0] = Entry::stored("manifest.json", br#"{"format": "tracekit.bundle.v3"}"#);

    let mut damaged = export::entries(files);
    damaged.last_mut().unwrap().crc ^= 1;

    let mut too_much = files.clone();
    let numbers = format!("[{}0]\n", "1e20,".repeat(200_000));
    too_much.insert(run_file("first"), numbers.into());

    let later = "UNVERIFIABLE (needs tracekit >= 9.0.0)";
    vec![
        (export::entries_asking_for("9.0.0", files), later),
        (export::entries_asking_for("9.0.0", &other_layout), later),
        (other_format, "UNUSABLE BUNDLE"),
        (damaged, "UNUSABLE BUNDLE"),
        (
            export::entries(&too_much),
            "UNVERIFIABLE (past a limit of this verifier)",
        ),
    ]
}

#[test]
fn a_fork_fails_whatever_else_cannot_be_read() {
    let audit = Audit::new();
    let mut honest = new_log();
    let mut forked = honest.clone();
    honest.run(TENANT, "shown", 1);
    forked.run(TENANT, "hidden", 1);
    audit.poll(&honest, "");
    audit.pin_monitor("customer");
    for (log, is_forked) in [(honest, false), (forked, true)] {
        for (entries, integrity) in disguises(&log) {
            audit.write("run.tkb", zip(&entries));
            let (code, integrity) = if is_forked {
                (1, "FAILED")
            } else {
                (2, integrity)
            };
            let lines = [
                "[PASS] checkpoint",
                "[PASS] witness quorum",
                "Assurance: none",
            ];
            audit
                .verify("run.tkb --monitors monitor")
                .says(code, &lines)
                .says(code, &[&format!("Integrity: {integrity}.")]);
        }
    }
}

#[test]
fn a_later_version_still_needs_its_logs_signature_and_its_quorum() {
    let audit = Audit::new();
    let files = export::files(&new_log(), &["first"], false);
    audit.write("run.tkb", zip(&export::entries_asking_for("9.0.0", &files)));
    audit.verify("run.tkb").says(1, &["[FAIL] witness quorum"]);
    audit.change_trust(|trust| trust["logs"] = json!([witness(9).vkey()]));
    audit.verify("run.tkb").says(1, &["[FAIL] checkpoint"]);
}
