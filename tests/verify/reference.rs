//! Tracekit's golden bundles, and the real Tracekit as the other verifier.

use std::process::Command;

use serde_json::{Value, json};

use crate::audit::{Audit, MONITORED, Report, serve};
use crate::support::{Process, free_address, get, onlooker, run, shared};

fn golden_cases(folder: &str) -> Vec<Value> {
    let text = std::fs::read(shared(&format!(
        "data/tracekit/golden/{folder}/expected.json"
    )))
    .unwrap();
    serde_json::from_value(serde_json::from_slice::<Value>(&text).unwrap()["cases"].take()).unwrap()
}

fn verify_golden<'a>(folder: &str, arguments: impl IntoIterator<Item = &'a str>) -> Value {
    let folder = shared(&format!("data/tracekit/golden/{folder}"));
    let finished = run(onlooker(["verify", "--json"])
        .args(arguments)
        .current_dir(folder));
    let report: Value = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!(report["exit_code"], json!(finished.code));
    report
}

#[test]
#[ignore = "needs ../shared"]
fn good_golden_bundles_get_the_references_report() {
    let cases = golden_cases("v2");
    assert_eq!(cases.len(), 5);
    for case in cases {
        let report = verify_golden(
            "v2",
            case["args"]
                .as_array()
                .unwrap()
                .iter()
                .map(|word| word.as_str().unwrap()),
        );
        let checks: Value = report["checks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|line| json!([line["check"], line["status"]]))
            .collect();
        let [integrity, assurance] =
            ["integrity", "assurance"].map(|line| report[line].as_str().unwrap());
        let integrity = format!("Integrity: {integrity}.");
        let assurance = format!("Assurance: {assurance}.");
        let found = json!({ "exit_code": report["exit_code"], "integrity": integrity, "assurance": assurance, "checks": checks });
        assert_eq!(found, case["expected"]);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn bad_golden_bundles_get_the_references_verdict() {
    let present = |case: &Value| {
        shared("data/tracekit/golden/negative")
            .join(case["bundle"].as_str().unwrap())
            .exists()
    };
    let cases: Vec<_> = golden_cases("negative")
        .into_iter()
        .filter(present)
        .collect();
    assert_eq!(cases.len(), 34);
    for case in cases {
        let report = verify_golden(
            "negative",
            [case["bundle"].as_str().unwrap(), "--trust", "trust.json"],
        );
        let found = json!({ "exit_code": report["exit_code"], "integrity": report["integrity"], "first_failure": report["failures"][0] });
        assert_eq!(found, case["expected"], "{}", case["bundle"]);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn bundles_of_each_feature_get_the_references_report_line_for_line() {
    let list = |folder| {
        std::fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    let mut transcripts: Vec<_> = list(shared("data/tracekit/features"))
        .flat_map(list)
        .collect();
    transcripts.retain(|path| path.to_string_lossy().ends_with(".tracekit.txt"));
    assert_eq!(transcripts.len(), 20);
    for path in transcripts {
        let transcript = std::fs::read_to_string(&path).unwrap();
        let (command, expected) = transcript.split_once('\n').unwrap();
        let arguments = command.split(' ').skip(2);
        let finished = run(onlooker(arguments).current_dir(path.parent().unwrap()));
        // The reference has its notes only in JSON.
        let lines = finished.stdout.split_inclusive('\n');
        let report: String = lines.filter(|line| !line.starts_with("Note: ")).collect();
        assert_eq!(
            format!("{report}exit {}\n", json!(finished.code)),
            expected,
            "{}",
            path.display()
        );
    }
}

#[test]
#[ignore = "needs ../shared and Tracekit"]
fn both_verifiers_tell_the_two_sides_of_a_split_view_apart() {
    let audit = Audit::new();
    let address = free_address();
    let folder = audit.path("");
    std::fs::remove_file(audit.path("trust.json")).unwrap();
    let written = run(Command::new(shared("tools/monitor-scenarios"))
        .args(["split-view", "--out"])
        .arg(&folder));
    let sizes: Value = serde_json::from_str(&written.expect_code(0).stdout).unwrap();
    let site = folder.clone();
    let log = serve(move |path| std::fs::read(site.join(&path[1..])).ok());
    let watch = format!(
        "monitor --state monitor --log {} --log-key {} --listen {address}",
        log.url(),
        audit.read("log.vkey")
    );
    let mut monitor = Process::listening(
        onlooker(watch.split_whitespace()).current_dir(&folder),
        address,
    );
    monitor.wait_until("a whole poll", || {
        let reply = get(address, "/statement.json");
        reply.status == 200 && reply.json()["statement"]["checked_at"].is_u64()
    });
    audit.pin_monitor("customer");

    for (name, code, text) in [
        ("honest", 0, MONITORED),
        ("forked", 1, "another root at tree size"),
    ] {
        audit
            .verify(&format!("{name}.tkb --strict --monitors http://{address}"))
            .says(code, &[text]);
        let sized = format!("/report.json?size={}", sizes[format!("{name}_size")]);
        audit
            .verify(&format!(
                "{name}.tkb --strict --monitors http://{address}{sized}"
            ))
            .says(code, &[text]);
        audit.write("sized.json", get(address, &sized).body);
        let arguments =
            format!("verify {name}.tkb --strict --trust trust.json --monitor-report sized.json");
        run(Command::new("tracekit")
            .args(arguments.split(' '))
            .current_dir(&folder))
        .says(code, &[text]);
    }
}
