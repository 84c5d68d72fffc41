//! The real recorder, restored from a backup.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{verify, verify_against, watch};
use crate::support::http::request;
use crate::support::{Process, Reply, free_address, run};
use crate::watch::TOKEN;

/// With no anchors configured, it contacts nobody.
fn start(dir: &Path, address: SocketAddr) -> Process {
    let mut command = Command::new("sealedrun-recorder");
    command
        .current_dir(dir)
        .env("SEALEDRUN_ANCHORS", "[]")
        .env("SEALEDRUN_DATA_DIR", "./data");
    command
        .env("SEALEDRUN_HOST", "127.0.0.1")
        .env("SEALEDRUN_PORT", address.port().to_string());
    Process::listening(command.env("SEALEDRUN_API_TOKEN", TOKEN), address)
}

fn call(address: SocketAddr, method: &str, path: &str, body: &str) -> Reply {
    let headers = [
        &format!("Authorization: Bearer {TOKEN}"),
        "Content-Type: application/json",
        "X-SealedRun-Run: a",
    ];
    let reply = request(address, method, path, &headers, body.as_bytes()).unwrap();
    assert!(reply.status < 300, "{reply:?}");
    reply
}

fn step(address: SocketAddr, path: &str, tool: &str) -> Value {
    let step = json!({ "kind": "tool_call", "target": { "type": "tool", "name": tool }, "request": "a", "response": "b" });
    call(address, "POST", path, &step.to_string()).json()
}

#[test]
#[ignore = "needs sealedrun-recorder"]
fn a_recorder_restored_from_a_backup_is_caught_by_the_monitor_and_by_verify() {
    let (live, backup, address) = (
        tempfile::tempdir().unwrap(),
        tempfile::tempdir().unwrap(),
        free_address(),
    );
    let recorder = start(live.path(), address);
    let first = step(address, "/api/steps", "read_invoice");
    let (principal, run_id) = (
        first["principal_id"].as_str().unwrap(),
        first["run_id"].as_str().unwrap(),
    );
    let (steps, export) = (
        format!("/api/runs/{run_id}/steps"),
        format!("/api/runs/{run_id}/export?end=true"),
    );
    let watch = watch(&format!("http://{address}"), principal);
    watch.expect(0, &[]);
    recorder.terminate();
    run(Command::new("cp")
        .arg("-R")
        .args([&live.path().join("data"), backup.path()]))
    .expect_code(0);

    let recorder = start(live.path(), address);
    step(address, &steps, "pay_invoice");
    step(address, &steps, "send_receipt");
    let honest = call(address, "POST", &export, "").body;
    watch.expect(0, &[]);
    verify_against(&watch, "", &honest, json!({})).expect(0, "signed+monitored");
    let clean_report = fs::read(watch.state().join("report.json")).unwrap();
    recorder.terminate();

    let _restored = start(backup.path(), address);
    watch.expect(1, &["truncated"]);
    step(address, &steps, "refuse_invoice");
    let fork = watch.expect(1, &["fork", "truncated"]).remove(0);
    assert!(fork.proof && fork.evidence["seq"] == 2);

    let rewritten = call(address, "POST", &export, "").body;
    let path = watch.write("rewritten.zip", &rewritten);
    run(Command::new("sealedrun-python")
        .args(["-m", "sealedrun"])
        .arg(path)
        .args(["--", principal]))
    .expect_code(0);
    watch.write("clean.json", clean_report);
    verify_against(&watch, "../clean.json", &rewritten, json!({})).expect(1, "a fork");
    verify_against(&watch, "", &rewritten, json!({})).expect(1, "forks at seq 2");
}

#[test]
#[ignore = "needs SealedRun's library"]
fn what_the_real_library_signs_verifies_under_every_pair_and_hash() {
    const WRITE_BUNDLE: &str = "
import sys, sealedrun as s
profile, hash_alg = sys.argv[1:]
principal, agent = s.PrivateKeySet.generate(profile), s.PrivateKeySet.generate(profile)
delegation = s.create_delegation(principal, agent.public, hash_alg=hash_alg)
run = s.RunWriter(agent, delegation)
run.start(), run.end()
s.write_bundle(open('run.zip', 'wb'), exporter=agent, principal=principal, software='tests',
               delegations=[delegation], runs=[run.records], hash_alg=hash_alg)
print(principal.public.kid, end='')
";
    let dir = tempfile::tempdir().unwrap();
    for profile in ["sealedrun-hybrid-1", "aat-compat-1", "sealedrun-hybrid-2"] {
        for hash_alg in ["sha-256", "sha-384"] {
            let wrote = run(Command::new("sealedrun-python")
                .args(["-c", WRITE_BUNDLE, profile, hash_alg])
                .current_dir(&dir));
            let trust = json!({ "principals": [wrote.expect_code(0).stdout] });
            verify(
                &fs::read(dir.path().join("run.zip")).unwrap(),
                &trust,
                &["--strict"],
            )
            .expect(0, "complete");
        }
    }
}
