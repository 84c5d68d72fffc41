//! The real Tracekit signer, verifier and monitor, and a log that Tessera wrote.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use onlooker_evidence::documents::statement::Standing::{Acknowledged, Conflict};
use onlooker_tlog::{Checkpoint, VerifierKey};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::opinions::start_witness;
use crate::records::write_wrongly;
use crate::support::monitor::*;
use crate::support::server::{Answer, Files};
use crate::support::{Finished, free_address, onlooker, run, shared, wait_for};
use crate::tenant::{EXPECTED_RUNS, listed_by};

/// `tracekit-live`. It stops its signer when its input closes.
struct Live {
    child: Child,
    folder: String,
}

impl Live {
    /// Gives the log's key as soon as the signer serves.
    fn start(folder: &Path, flags: &[&str]) -> (Self, VerifierKey) {
        let _ = fs::remove_file(folder.join("log.url"));
        let mut command = Command::new(shared("tools/tracekit-live"));
        command
            .arg("--dir")
            .arg(folder)
            .args(["--timeout", "180"])
            .args(flags);
        let child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let live = Self {
            child,
            folder: folder.to_str().unwrap().into(),
        };
        wait_for("the signer", || {
            fs::read_to_string(live.path("log.url"))
                .ok()
                .filter(|url| url.ends_with('\n'))
        });
        let key = fs::read_to_string(live.path("log.vkey"))
            .unwrap()
            .parse()
            .unwrap();
        (live, key)
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }

    /// Waits until its runs are over and cosigned, and gives the log's size.
    fn settle(&mut self) -> u64 {
        self.summary()["size"].as_u64().unwrap()
    }

    /// What it prints once its runs are over and cosigned.
    fn summary(&mut self) -> Value {
        let line = BufReader::new(self.child.stdout.take().unwrap())
            .lines()
            .next()
            .expect("tracekit-live failed");
        serde_json::from_str(&line.unwrap()).unwrap()
    }

    fn watch(&self, key: &VerifierKey, flags: &[&str]) -> Watch {
        let mut watch = Watch::new(key, flags);
        watch.log_url = fs::read_to_string(self.path("log.url"))
            .unwrap()
            .trim()
            .into();
        watch
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}

/// The real verifier, with the monitor of `watch` pinned.
fn tracekit_verify(live: &Live, watch: &Watch) -> Finished {
    let mut trust: Value =
        serde_json::from_slice(&fs::read(live.path("trust.json")).unwrap()).unwrap();
    trust["monitors"] = json!([{ "vkey": watch.vkey(), "class": "customer", "max_age_s": 3600 }]);
    let mut command = Command::new("tracekit");
    command.args([
        "verify",
        &live.path("run-set.tkb"),
        "--trust",
        &watch.write("pinned.json", trust.to_string()),
    ]);
    run(command
        .arg("--monitor-report")
        .arg(watch.state.join("report.json")))
}

#[test]
#[ignore = "needs ../shared and tracekit"]
fn a_real_signer_is_witnessed_and_monitored() {
    // A first run makes the log's key. Our witness is told that one, and learns the registries from the signer.
    let (folder, address) = (TempDir::new().unwrap(), free_address());
    let (mut first, key) = Live::start(folder.path(), &["--runs", "1"]);
    first.settle();
    drop(first);
    let site = Watch::new(&key, &[]);
    let (_witness, witness_key) = start_witness(&site, address, &key);
    let flags = [
        "--witness-url",
        &format!("http://{address}"),
        "--witness-vkey",
        &witness_key.to_string(),
    ];
    let (mut live, _) = Live::start(folder.path(), &flags);
    let size = live.settle();

    let located = format!("{witness_key}@http://{address}");
    let mut watch = live.watch(
        &key,
        &["--trust", &live.path("trust.json"), "--witness", &located],
    );
    watch.add(&[&NO_WINDOWS[..], &["--witness-window", "5m"]].concat());
    watch.poll(0);
    watch.poll(0);
    watch.has_no_finding();
    assert_eq!(watch.report().checked_size, size);
    let verdict = tracekit_verify(&live, &watch).expect_code(0).stdout;
    assert!(
        verdict.contains("Assurance: witnessed+monitored"),
        "{verdict}"
    );
}

#[test]
#[ignore = "needs ../shared and tracekit"]
fn it_stays_clean_under_traffic_new_tenants_and_restarts() {
    let (folder, port) = (TempDir::new().unwrap(), free_address().port().to_string());
    let start = |tenants| {
        Live::start(
            folder.path(),
            &["--port", &port, "--runs", "40", "--tenants", tenants],
        )
    };
    let (mut live, key) = start("2");
    // The signer drops an address's ninth connection, and tracekit-live fails if that is its own.
    let modes = [
        &["--connections=2"][..],
        &["--connections=1", "--without-records"],
    ];
    let mut watches = modes.map(|flags| live.watch(&key, flags));
    let monitors = watches.each_ref().map(Watch::spawn);
    let mut size = live.settle();
    for tenants in ["5", "3"] {
        drop(live);
        live = start(tenants).0;
        size = live.settle();
    }
    for (watch, monitor) in watches.iter_mut().zip(monitors) {
        watch.wait_until("the whole log", |status| {
            status.read_size == size && status.polls.problems.is_empty()
        });
        monitor.terminate().expect_code(0);
        watch.add(&NO_WINDOWS);
        watch.poll(0);
        watch.poll(0);
        watch.has_no_finding();
        assert_eq!(watch.statement().trees.len(), 6);
    }
    assert!(
        tracekit_verify(&live, &watches[0])
            .stdout
            .contains("witnessed+monitored")
    );
    assert!(
        !tracekit_verify(&live, &watches[1])
            .stdout
            .contains("+monitored")
    );
}

#[test]
#[ignore = "needs ../shared and tracekit"]
fn a_signer_that_turns_hybrid_stays_clean_with_an_idle_registry() {
    let folder = TempDir::new().unwrap();
    Live::start(folder.path(), &["--runs", "2", "--tenants", "2"])
        .0
        .settle();
    let (mut live, key) = Live::start(
        folder.path(),
        &["--runs", "1", "--tenants", "1", "--hybrid"],
    );
    let size = live.settle();
    let watch = live.watch(
        &key,
        &[&NO_WINDOWS[..], &["--trust", &live.path("trust.json")]].concat(),
    );
    watch.poll(0);
    watch.poll(0);
    watch.has_no_finding();
    assert_eq!(watch.report().checked_size, size);
    assert!(
        watch.statement().trees[0].note.as_ref().unwrap().len() > 10_000,
        "it has no SLH-DSA line"
    );
}

#[test]
#[ignore = "needs ../shared and tracekit"]
fn a_real_signer_that_serves_no_records_is_named_and_can_be_watched_without() {
    let folder = TempDir::new().unwrap();
    let (mut live, key) = Live::start(folder.path(), &["--no-records"]);
    let size = live.settle();
    let mut watch = live.watch(&key, &NO_WINDOWS);
    watch.poll(2).expect_error("metrics.serve_records");
    watch.poll(2);
    watch.add(&["--without-records"]);
    watch.poll(0);
    assert_eq!(watch.statement().trees[0].size, size);
}

#[test]
#[ignore = "needs ../shared and tracekit"]
fn a_real_tenant_catches_a_run_that_the_signer_left_out() {
    // Each start records one run of each of two tenants, and gives the id of the first tenant's.
    let record_a_run = |folder: &Path| {
        let (mut live, key) = Live::start(folder, &["--runs", "2", "--no-records"]);
        let run_id = live.summary()["run_id"].as_str().unwrap().to_owned();
        (live, key, run_id)
    };
    let scratch = TempDir::new().unwrap();
    let [kept, thrown_away] = ["kept", "thrown-away"].map(|name| scratch.path().join(name));
    let first = record_a_run(&kept).2;
    // The operator serves one agent from a copy of the signer and its witness, which no monitor sees.
    run(Command::new("cp").arg("-a").args([&kept, &thrown_away])).expect_code(0);
    let left_out = record_a_run(&thrown_away).2;
    let (live, key, last) = record_a_run(&kept);

    let mut watch = live.watch(&key, &NO_WINDOWS);
    let list = watch.write("runs", format!("{first}\n{last}\n"));
    let run_set = live.path("run-set.tkb");
    watch.add(&["--run-set", &run_set, "--expect-runs", &list]);
    watch.poll(0);
    watch.poll(0);
    watch.has_no_finding();
    assert!(listed_by(&watch, "matches", "index").is_empty());
    assert!(
        !tracekit_verify(&live, &watch)
            .expect_code(0)
            .stdout
            .contains("+monitored")
    );
    let verify = || {
        let mut command = onlooker(["verify", &run_set, "--trust", &watch.path("pinned.json")]);
        run(command.arg("--monitors").arg(&watch.state))
    };
    let verdict = verify().expect_code(0).stdout;
    assert!(
        verdict.contains("proves the checkpoint and the registry")
            && !verdict.contains("+monitored"),
        "{verdict}"
    );

    watch.write("runs", format!("{first}\n{left_out}\n{last}\n"));
    watch.poll(0);
    watch.poll(1);
    assert!(!watch.finding(EXPECTED_RUNS, Conflict).proof);
    assert_eq!(listed_by(&watch, "missing-runs", "run_id"), [left_out]);
    verify().expect_code(1);
    tracekit_verify(&live, &watch).expect_code(1);
}

#[track_caller]
fn tracekit_monitor(watch: &Watch, code: i32) {
    let ours = watch.command(&["--once"]);
    run(Command::new("tracekit")
        .env("no_proxy", "127.0.0.1")
        .args(ours.get_args()))
    .expect_code(code);
}

#[test]
#[ignore = "needs tracekit"]
fn a_folder_of_tracekits_monitor_keeps_its_key_and_its_checkpoint() {
    let common = sample_log();
    let log = grown(&common, 600);
    let [honest, forking] = [(); 2].map(|()| Watch::of(&common, &[]));
    for watch in [&honest, &forking] {
        tracekit_monitor(watch, 0);
        watch.host.serve(&log);
        tracekit_monitor(watch, 0);
    }
    let (vkey, later) = (honest.vkey(), grown(&log, 5));
    honest.see(&later, 0);
    honest.vouches_for(&later.records);
    assert_eq!(honest.vkey(), vkey);

    forking
        .host
        .withhold(&forked(&common, 300), "registry/", 404);
    forking.poll(1);
    assert!(forking.statement().findings[0].fork.is_some());

    // What is left of the old state does not stand in for ours.
    for name in ["monitor.db", "monitor.db.mark"] {
        fs::remove_file(forking.state.join(name)).unwrap();
    }
    forking.refuses_to_start(&[], "--first-use");
}

#[test]
#[ignore = "needs tracekit"]
fn its_conflicts_are_kept_without_names_and_are_proof_only_if_we_prove_them() {
    let old = sample_log();
    let mut log = grown(&old, 5);
    write_wrongly(&mut log, "run_seq", json!(9));
    let watch = Watch::of(&log, &[]);
    tracekit_monitor(&watch, 1);
    // It takes a cache's older note for a rollback.
    watch.host.serve(&old);
    tracekit_monitor(&watch, 1);
    assert!(
        fs::read_to_string(watch.state.join("report.json"))
            .unwrap()
            .contains(ACME)
    );

    watch.host.answer(|_| Answer::status(404));
    watch.poll(1);
    assert_eq!(
        watch.rules(Conflict),
        ["run chain", CONSISTENCY, CONSISTENCY]
    );
    let monitor = watch.spawn();
    watch
        .statement()
        .findings
        .iter()
        .for_each(|inherited| watch.acknowledge(inherited));
    watch.wait_until("the last", |status| {
        status.statement.findings_that_are(Acknowledged).count() == 3
    });
    monitor.terminate().expect_code(0);
    watch.see(&log, 1);
    assert_eq!(watch.rules(Conflict), ["run chain"]);
}

#[test]
#[ignore = "needs tracekit"]
fn what_tracekits_monitor_sees_between_two_takeovers_is_not_lost() {
    let common = sample_log();
    let log = grown(&common, 9);
    let watch = Watch::started(&log, &[]);
    watch.host.serve(&forked(&common, 4));
    tracekit_monitor(&watch, 0);
    watch.host.serve(&log);
    run(&mut watch.command(&["--once"])).expect_code(1);
    // The log's fork stands for its registry's too.
    assert!(watch.finding(CONSISTENCY, Conflict).proof);
}

#[test]
#[ignore = "needs ../shared"]
fn tesseras_log_is_followed_size_by_size_but_not_past_a_flipped_entry() {
    let folder = shared("data/tiles/log");
    let key = fs::read_to_string(shared("data/tiles/log.vkey"))
        .unwrap()
        .parse()
        .unwrap();
    let [honest, flipped] = [(); 2].map(|()| {
        Watch::new(
            &key,
            &[&NO_AVAILABILITY_WINDOW[..], &["--kind", "tlog-tiles"]].concat(),
        )
    });
    for size in 0..=15 {
        let note = folder.file(&format!("checkpoint.{size}")).unwrap();
        let root = Checkpoint::unverified(&note).unwrap().root;
        for (watch, flips) in [(&honest, false), (&flipped, true)] {
            let (note, files) = (note.clone(), folder.clone());
            watch.host.serve_but(&folder, move |path| match path {
                "checkpoint" => Some(Answer::body(note.clone())),
                _ if flips && size >= 9 && path.starts_with("tile/entries") => {
                    // The last byte of entry 8.
                    let (mut bundle, end) =
                        (files.file(path)?, files.file("tile/entries/000.p/9")?.len());
                    bundle[end - 1] ^= 1;
                    Some(Answer::body(bundle))
                }
                _ => None,
            });
        }
        honest.poll(0);
        assert_eq!(
            (honest.report().checked_size, honest.report().checked_root),
            (size, root)
        );
        flipped.poll(match size {
            ..9 => 0,
            9 => 2,
            _ => 1,
        });
        assert_eq!(flipped.report().checked_size, size.min(8));
    }
}
