//! `onlooker audit`: many bundles at once, and repeating that from the folder that it writes.

use std::fs;
use std::sync::{Arc, Mutex};

use onlooker_evidence::tracekit::sample::Log;
use onlooker_tlog::Hash;
use serde_json::{Value, json};

use crate::audit::{Audit, Report, cosigned, new_log, serve};
use crate::export::{self, TENANT};
use crate::monitors::split_view;
use crate::support::{Process, onlooker, repository, run};

const AUDIT: &str = "audit bundles --trust trust.json --out out";
const AGAIN: &str = "audit --again out --trust trust.json";

/// Writes `bundles/run-0.tkb` and so on, each of another size, and has the monitor read on past them.
pub fn exported(count: usize) -> (Audit, Log) {
    let audit = Audit::new();
    let mut log = new_log();
    fs::create_dir(audit.path("bundles")).unwrap();
    for number in 0..count {
        let run_id = format!("run-{number}");
        log.run(TENANT, &run_id, 1);
        audit.export(&format!("bundles/{run_id}.tkb"), &log, &run_id);
    }
    log.run(TENANT, "later", 260);
    audit.poll(&log, "").expect_code(0);
    (audit, log)
}

fn result(audit: &Audit) -> Value {
    serde_json::from_str(&audit.read("out/result.json")).unwrap()
}

/// Makes the list of hashes agree with the files again, as whoever holds the folder can.
fn relist(audit: &Audit) {
    let list = audit.read("out/SHA256SUMS");
    let lines = list.lines().filter_map(|line| {
        let name = &line[66..];
        let content = fs::read(audit.path("out").join(name)).ok()?;
        Some(format!("{}  {name}\n", Hash::of(content).to_hex()))
    });
    audit.write("out/SHA256SUMS", lines.collect::<String>());
}

#[test]
fn each_file_of_a_monitor_is_fetched_once_and_the_folder_repeats_offline() {
    let (audit, _) = exported(5);
    let public = audit.path("monitor/public");
    let asked = Arc::new(Mutex::new(Vec::new()));
    let requests = Arc::clone(&asked);
    let copy = serve(move |path| {
        requests.lock().unwrap().push(path.to_owned());
        fs::read(public.join(&path[1..])).ok()
    });
    let first = audit
        .run(&format!("{AUDIT} --strict --monitors {}", copy.url()))
        .says(
            0,
            &["run-4.tkb  VERIFIED   witnessed+monitored", "5 verified"],
        );
    let mut asked = asked.lock().unwrap().clone();
    let count = asked.len();
    asked.sort();
    asked.dedup();
    assert_eq!(asked.len(), count, "{asked:?}");

    let result = result(&audit);
    let hash = |name: &str| Hash::of(fs::read(audit.path(name)).unwrap()).to_hex();
    assert_eq!(result["trust_sha256"], hash("trust.json"));
    assert_eq!(result["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(result["bundles"][2]["name"], "run-2.tkb");
    assert_eq!(result["bundles"][2]["sha256"], hash("bundles/run-2.tkb"));
    assert!(first.stdout.contains(&hash("out/SHA256SUMS")));

    drop(copy);
    for gone in ["monitor", "bundles"] {
        fs::remove_dir_all(audit.path(gone)).unwrap();
    }
    let again = audit.run(&format!("{AGAIN} --json")).expect_code(0);
    assert_eq!(
        serde_json::from_str::<Value>(&again.stdout).unwrap(),
        result
    );
    let one = format!(
        "out/bundles/run-0.tkb --monitors out/monitors --as-of {}",
        result["unix_time"]
    );
    audit.verify(&one).says(0, &["+monitored"]);
}

/// The folder was written by the first release that had `audit`, long before this test runs.
#[test]
fn an_old_audit_repeats_as_of_its_own_time() {
    let fixture = repository("tests/verify/fixtures/audit-v1");
    let mut repeat = onlooker(["audit", "--again", "folder", "--trust", "trust.json"]);
    let repeated = run(repeat.current_dir(fixture)).says(0, &["witnessed+monitored", "2 verified"]);
    assert!(
        !repeated.stdout.contains("was recorded as"),
        "{}",
        repeated.stdout
    );
}

#[test]
fn the_exit_code_is_the_worst_and_no_bundle_drops_out() {
    let (audit, mut log) = split_view();
    fs::create_dir_all(audit.path("bundles/inner")).unwrap();
    fs::copy(
        audit.path("honest.tkb"),
        audit.path("bundles/inner/renamed.bin"),
    )
    .unwrap();
    audit.write("bundles/readme.txt", "Enclosed are the bundles.");
    let outcome = |out: &str, paths: &str| {
        audit.run(&format!(
            "audit {paths} --trust trust.json --monitors monitor --out {out}"
        ))
    };
    outcome("good", "bundles").says(0, &["inner/renamed.bin", "readme.txt is not a bundle"]);
    audit.write("bundles/empty.tkb", "");
    outcome("damaged", "bundles").says(
        2,
        &[
            "empty.tkb: UNUSABLE BUNDLE",
            "1 verified, 0 failed, 1 not judged",
        ],
    );
    outcome("forked", "bundles forked.tkb")
        .says(1, &["forked.tkb: FAILED", "another root at tree size 8"]);
    audit
        .run("audit --again forked --trust trust.json")
        .says(1, &["1 verified, 1 failed, 1 not judged"]);

    log.gap();
    audit.poll(&log, "").expect_code(0);
    outcome("warned", "honest.tkb").expect_code(0);
    outcome("strict", "honest.tkb --strict").says(3, &["1 with warnings"]);
    audit
        .run("audit --again strict --trust trust.json")
        .expect_code(3);
    outcome("both", "bundles --strict").expect_code(2);
}

#[test]
fn two_bundles_show_a_fork_with_no_monitor_and_keep_their_own_names() {
    let (audit, _) = split_view();
    fs::create_dir(audit.path("other")).unwrap();
    fs::rename(audit.path("forked.tkb"), audit.path("other/HONEST.tkb")).unwrap();
    audit
        .run("audit honest.tkb ./honest.tkb other --trust trust.json --out out")
        .says(
            1,
            &[
                "2 verified",
                "no monitor was asked",
                "honest.tkb and 2/HONEST.tkb show two histories",
            ],
        );
    assert!(
        audit
            .read("out/index.html")
            .contains("The log signed two different histories")
    );
}

#[test]
fn two_run_sets_show_a_fork_of_their_registry() {
    let audit = Audit::new();
    fs::create_dir(audit.path("bundles")).unwrap();
    // The logs differ in size, so only the registries can be compared.
    for (run_id, calls) in [("one", 1), ("other", 2)] {
        let mut log = new_log();
        log.run(TENANT, run_id, calls);
        let files = export::files(&cosigned(&log), &["first", run_id], true);
        audit.write_bundle(&format!("bundles/{run_id}.tkb"), &files);
    }
    audit.run(AUDIT).says(
        1,
        &["one.tkb and other.tkb show two histories", "/registry/"],
    );
}

/// A running monitor removes old partial tiles, so those must be fetched before the bundles take their time.
#[test]
fn the_tiles_of_every_tree_are_fetched_before_any_bundle_is_checked() {
    let audit = Audit::new();
    let mut log = new_log();
    fs::create_dir(audit.path("bundles")).unwrap();
    audit.export("bundles/run.tkb", &log, "first");
    audit.write_bundle(
        "bundles/set.tkb",
        &export::files(&cosigned(&log), &["first"], true),
    );
    log.run(TENANT, "later", 0);
    audit.poll(&log, "").expect_code(0);
    let public = audit.path("monitor/public");
    let first_copy = audit.path("out/bundles/run.tkb");
    let monitor = serve(move |path| {
        let is_gone = path.contains(".p/") && first_copy.exists();
        fs::read(public.join(&path[1..])).ok().filter(|_| !is_gone)
    });
    audit
        .run(&format!("{AUDIT} --monitors {}", monitor.url()))
        .says(0, &["2 verified"]);
}

#[test]
fn the_page_does_not_blame_the_witnesses_for_a_self_approval() {
    let audit = Audit::new();
    let mut log = new_log();
    fs::create_dir(audit.path("bundles")).unwrap();
    log.register(TENANT, "own");
    let grant = json!({ "name": "intent.grant", "self_approved": true });
    log.write(TENANT, "own", "ext", grant);
    audit.export("bundles/own.tkb", &log, "own");
    audit.run(AUDIT).says(0, &["dev", "no run-set passed"]);
    let page = audit.read("out/index.html");
    assert!(
        page.contains("self-approved") && !page.contains("No independent party"),
        "{page}"
    );
}

#[test]
fn any_changed_missing_or_added_file_fails_a_repeat() {
    let (audit, _) = exported(2);
    audit
        .run(&format!("{AUDIT} --monitors monitor"))
        .expect_code(0);
    let list = audit.read("out/SHA256SUMS");
    assert!(
        ["statement.json", "tile/0/000", "index.html"]
            .iter()
            .all(|name| list.contains(name))
    );
    for name in list.lines().map(|line| &line[66..]).chain(["SHA256SUMS"]) {
        let path = audit.path("out").join(name);
        let content = fs::read(&path).unwrap();
        fs::write(&path, [&content[..], b"\n"].concat()).unwrap();
        audit.run(AGAIN).says(1, &[&format!("{name} was changed")]);
        fs::remove_file(&path).unwrap();
        audit.run(AGAIN).says(1, &[&format!("{name} is missing")]);
        fs::write(&path, content).unwrap();
    }
    for harmless in ["out/letter.txt", "out/bundles/.DS_Store"] {
        audit.write(harmless, "Dear regulator");
    }
    audit.run(AGAIN).expect_code(0);
    audit.write("out/bundles/extra.tkb", "");
    audit
        .run(AGAIN)
        .says(1, &["bundles/extra.tkb is not listed"]);
}

#[test]
fn a_repeat_believes_neither_the_folders_keys_nor_its_results() {
    let (audit, log) = split_view();
    audit
        .run("audit forked.tkb --trust trust.json --monitors monitor --out out")
        .expect_code(1);
    let recorded = audit.read("out/result.json");
    audit.write("out/result.json", recorded.replace("FAILED", "VERIFIED"));
    relist(&audit);
    audit
        .run(AGAIN)
        .says(1, &["forked.tkb was recorded as VERIFIED"]);

    fs::copy(
        audit.path("honest.tkb"),
        audit.path("out/bundles/forked.tkb"),
    )
    .unwrap();
    relist(&audit);
    audit
        .run(AGAIN)
        .says(1, &["result.json does not list the bundles"]);

    fs::remove_dir_all(audit.path("out")).unwrap();
    audit
        .run("audit honest.tkb --trust trust.json --monitors monitor --out out")
        .expect_code(0);
    fs::copy(audit.path("trust.json"), audit.path("out/trust.json")).unwrap();
    audit
        .run("audit --again out --trust out/trust.json")
        .expect_error("inside the audit's folder");
    audit.change_trust(|trust| trust["monitors"][0]["vkey"] = json!(log.vkey()));
    audit
        .run(AGAIN)
        .says(2, &["another trust config", "is now UNVERIFIABLE"]);
}

#[test]
fn a_mistake_leaves_no_folder_and_overwrites_none() {
    let (audit, _) = exported(1);
    fs::create_dir(audit.path("nothing")).unwrap();
    for (flags, cause) in [
        ("absent.tkb --trust trust.json", "cannot read absent.tkb"),
        ("nothing --trust trust.json", "nothing holds no bundle"),
        ("bundles --trust absent.json", "cannot read absent.json"),
        (
            "bundles --trust trust.json --monitors ftp://127.0.0.1",
            "must start with https://",
        ),
    ] {
        audit
            .run(&format!("audit {flags} --out out"))
            .expect_error(cause);
        assert!(!audit.path("out").exists());
    }
    audit
        .run("audit bundles --trust trust.json --out bundles")
        .expect_error("new or empty folder");
    audit
        .run("audit --again bundles --trust trust.json")
        .expect_error("not the folder of a finished audit");
}

#[test]
fn the_page_shows_others_text_as_text() {
    let (audit, _) = exported(1);
    let mut log = new_log();
    log.run(TENANT, "<script>alert(1)", 0);
    audit.export("bundles/odd.tkb", &log, "<script>alert(1)");
    audit.write("bundles/<img src=x>\u{202e}.txt", "");
    audit.run(AUDIT);
    let page = audit.read("out/index.html");
    assert!(page.contains("img src=x"), "{page}");
    for markup in ["<script", "<img", "\u{202e}", "src=\"", "://"] {
        assert!(!page.contains(markup), "{markup} in {page}");
    }
}

#[test]
fn run_sets_say_which_runs_they_cover_and_which_leaves_are_left() {
    let audit = Audit::new();
    let mut log = new_log();
    fs::create_dir(audit.path("bundles")).unwrap();
    log.register(TENANT, "slow");
    log.register(TENANT, "endless");
    audit.write_bundle(
        "bundles/set.tkb",
        &export::files(&cosigned(&log), &["first"], true),
    );
    log.finish(TENANT, "slow");
    audit.export("bundles/slow.tkb", &log, "slow");
    log.run(TENANT, "left-out", 0);
    audit.poll(&log, "").expect_code(0);
    audit.run(&format!("{AUDIT} --monitors monitor")).says(
        0,
        &[
            "set.tkb, leaves 0 to 3: covers 2 run(s): first, slow",
            "no bundle shows the end of 1 run(s): endless",
            "no bundle accounts for 2 of the registry's leaves (leaves 5 to 6)",
        ],
    );
    assert_eq!(
        result(&audit)["registries"][0]["unaccounted"],
        json!([{ "start": 5, "end": 7 }])
    );
    assert!(audit.read("out/index.html").contains("leaves 5 to 6"));
}

#[test]
fn a_single_runs_bundle_accounts_for_its_own_leaves_in_a_repeat_too() {
    let audit = Audit::new();
    let mut log = new_log();
    fs::create_dir(audit.path("bundles")).unwrap();
    audit.write_bundle(
        "bundles/set.tkb",
        &export::files(&cosigned(&log), &["first"], true),
    );
    for number in 1..=260 {
        let run_id = format!("run-{number}");
        log.run(TENANT, &run_id, 0);
        if [1, 130, 260].contains(&number) {
            audit.export(&format!("bundles/{run_id}.tkb"), &log, &run_id);
        }
    }
    audit.poll(&log, "").expect_code(0);
    let left = "514 of the registry's leaves (leaves 4 to 259, leaves 262 to 519)";
    audit
        .run(&format!("{AUDIT} --monitors monitor"))
        .says(0, &[left]);
    fs::remove_dir_all(audit.path("monitor")).unwrap();
    audit.run(AGAIN).says(0, &[left]);
}

#[test]
fn wait_holds_on_until_the_monitor_has_read_the_bundle() {
    let (audit, mut log) = exported(1);
    log.run(TENANT, "fresh", 0);
    audit.export("bundles/fresh.tkb", &log, "fresh");
    let copy = audit.serve_copy();
    audit
        .verify("bundles/fresh.tkb --monitors monitor --wait 0.3")
        .says(2, &["the monitor is behind"]);
    let waiting = ["verify bundles/fresh.tkb --trust trust.json", AUDIT].map(|command| {
        let line = format!("{command} --monitors {} --wait 10m", copy.url());
        let mut process = Process::spawn(&mut audit.command(&line));
        process.wait_for_stderr("to catch up");
        process
    });
    audit.poll(&log, "").expect_code(0);
    for process in waiting {
        process.wait().says(0, &["witnessed+monitored"]);
    }
    assert!(audit.path("out/SHA256SUMS").exists());
}
