//! What a statement says of a log's past: findings that are over, a lost registry, a fork's parting, an earlier origin.
//!
//! Each test edits a real monitor's statement and signs it again, so that it depends on the format alone.

use onlooker_evidence::documents::statement::ENVELOPE;
use onlooker_evidence::tracekit::registry_origin;
use onlooker_evidence::tracekit::sample::{Log, salt};
use onlooker_tlog::Signer;
use serde_json::{Value, json};

use crate::audit::{Audit, MONITORED, Report, UNPROVED, cosigned, new_log};
use crate::export::{self, TENANT};
use crate::monitors::split_view;

const FILE: &str = "monitor/public/statement.json";

fn restate(audit: &Audit, change: impl FnOnce(&mut Value)) {
    let signer = Signer::new("monitor.example", &[7; 32]).unwrap();
    let mut body = serde_json::from_str::<Value>(&audit.read(FILE)).unwrap()["statement"].take();
    change(&mut body);
    audit.write(FILE, ENVELOPE.sign(body, &signer));
    audit.change_trust(|trust| trust["monitors"][0]["vkey"] = json!(signer.vkey()));
}

fn finding(standing: &str, more: Value) -> Value {
    let mut finding = json!({
        "id": "0123", "rule": "data availability", "detail": "an outage", "standing": standing, "proof": false,
        "first_seen": 1, "conflict_at": 2,
    });
    finding
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    finding
}

/// Writes `run.tkb` and `set.tkb`, and has the monitor read on past them.
fn run_and_run_set() -> (Audit, Log) {
    let audit = Audit::new();
    let mut log = new_log();
    audit.export("run.tkb", &log, "first");
    audit.write_bundle("set.tkb", &export::files(&cosigned(&log), &["first"], true));
    log.run(TENANT, "later", 0);
    audit.poll(&log, "").expect_code(0);
    (audit, log)
}

#[test]
fn a_finding_is_history_only_when_it_is_both_acknowledged_and_over() {
    let (audit, _) = run_and_run_set();
    let acknowledgement = json!({ "time": 3, "reason": "a planned move" });
    let history = finding(
        "acknowledged",
        json!({ "acknowledgement": acknowledgement, "ended_at": 4 }),
    );
    for (findings, code, text) in [
        (
            vec![history.clone()],
            0,
            "Note: monitor.example had a finding that is over: data availability",
        ),
        (vec![history; 8], 0, "3 earlier finding(s) that are over"),
        (
            vec![finding(
                "acknowledged",
                json!({ "acknowledgement": acknowledgement }),
            )],
            3,
            "1 acknowledged conflict(s)",
        ),
        (
            vec![finding("warning", json!({ "ended_at": 4 }))],
            3,
            "1 warning(s)",
        ),
        (
            vec![finding("conflict", json!({ "ended_at": 4 }))],
            1,
            "reports conflicts",
        ),
    ] {
        restate(&audit, |statement| statement["findings"] = findings.into());
        audit
            .verify("run.tkb --monitors monitor --strict")
            .says(code, &[text]);
    }
}

#[test]
fn a_lost_registry_costs_only_its_run_sets_their_proof() {
    let (audit, _) = run_and_run_set();
    restate(&audit, |statement| {
        statement["trees"][1]["lost"] = true.into()
    });
    audit
        .verify("run.tkb --monitors monitor --strict")
        .says(0, &[MONITORED]);
    audit
        .verify("set.tkb --monitors monitor --wait 1h")
        .says(2, &["has lost this tenant's registry", UNPROVED]);
}

#[test]
fn a_fork_fails_every_bundle_and_says_which_lie_before_it() {
    let (audit, log) = split_view();
    let registry = registry_origin(log.origin(), &salt(TENANT));
    for (bundle, origin, agreed, exact, place) in [
        (
            "honest",
            log.origin(),
            8,
            true,
            "part at entry 8; this evidence, at tree size 8, lies before that point",
        ),
        ("honest", log.origin(), 7, true, "lies past that point"),
        ("honest", log.origin(), 7, false, "may lie past"),
        (
            "forked",
            log.origin(),
            100,
            true,
            "is not proved to be in the history that the monitor follows",
        ),
        ("honest", &registry, 100, true, "no checkpoint of that tree"),
    ] {
        let parting = json!({ "origin": origin, "agreed": agreed, "exact": exact, "followed_size": 310, "other_size": 200 });
        restate(&audit, |statement| {
            statement["findings"] = json!([finding("conflict", json!({ "parting": parting }))])
        });
        audit
            .verify(&format!("{bundle}.tkb --monitors monitor"))
            .says(1, &[place]);
    }
}

#[test]
fn evidence_under_an_earlier_origin_is_of_the_same_trees() {
    let (audit, log) = run_and_run_set();
    let mut forked = new_log();
    forked.run(TENANT, "forked", 0);
    audit.export("forked.tkb", &forked, "forked");
    restate(&audit, |statement| {
        statement["origin"] = "renamed.example".into();
        for tree in statement["trees"].as_array_mut().unwrap() {
            tree["origin"] = tree["origin"]
                .as_str()
                .unwrap()
                .replace(log.origin(), "renamed.example")
                .into();
        }
    });
    audit
        .verify("run.tkb --monitors monitor")
        .says(2, &["watches another log"]);
    restate(&audit, |statement| {
        statement["former_origins"] = json!([log.origin()])
    });
    for bundle in ["run.tkb", "set.tkb"] {
        audit
            .verify(&format!("{bundle} --monitors monitor"))
            .says(0, &[MONITORED]);
    }
    audit
        .verify("forked.tkb --monitors monitor")
        .says(1, &["another root"]);
}
