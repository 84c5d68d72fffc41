//! `--monitors` and `--monitor-report`, against what the real monitor publishes.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use onlooker_evidence::documents::report::utc;
use onlooker_evidence::tracekit::sample::{Log, kid, record_key};
use onlooker_host::time;
use onlooker_tlog::Signer;
use serde_json::{Value, json};

use crate::audit::{
    Audit, MONITORED, ONLY_WITNESSED, Report, UNPROVED, cosigned, new_log, serve, witness,
};
use crate::export::{self, TENANT};
use crate::support::server::{Answer, Host};
use crate::support::zip::{Entry, zip};
use crate::support::{Process, free_address, get};

/// Writes `honest.tkb` and `forked.tkb`, both of size 8, and has the monitor read the honest history to size 310.
pub fn split_view() -> (Audit, Log) {
    let audit = Audit::new();
    let mut honest = new_log();
    let mut forked = honest.clone();
    for (log, name) in [(&mut honest, "honest"), (&mut forked, "forked")] {
        log.run(TENANT, name, 1);
        audit.export(&format!("{name}.tkb"), log, name);
    }
    honest.run(TENANT, "later", 300);
    audit.poll(&honest, "").expect_code(0);
    (audit, honest)
}

#[test]
fn a_split_view_fails_and_the_monitored_history_passes() {
    let (audit, _) = split_view();
    audit
        .verify("forked.tkb --strict")
        .says(0, &[ONLY_WITNESSED]);
    audit.write(
        "sized.json",
        audit
            .run("monitor report --state monitor --size 8")
            .expect_code(0)
            .stdout,
    );
    let copy = audit.serve_copy();
    let folder = copy.url();
    let statement = format!("{}/statement.json", copy.url());
    for source in [
        "monitor",
        "monitor/public",
        "monitor/public/statement.json",
        "sized.json",
        &folder,
        &statement,
    ] {
        audit
            .verify(&format!("honest.tkb --strict --monitors {source}"))
            .says(0, &["[PASS] monitor", MONITORED]);
        let evidence = [
            "[FAIL] monitor",
            "another root at tree size 8",
            "Integrity: FAILED.",
            ONLY_WITNESSED,
        ];
        audit
            .verify(&format!("forked.tkb --monitors {source}"))
            .says(1, &evidence);
    }
    audit
        .verify("honest.tkb --monitor-report sized.json")
        .says(0, &[MONITORED]);
    audit
        .verify("forked.tkb --monitor-report sized.json")
        .says(1, &[]);
}

#[test]
fn a_report_of_a_larger_tree_proves_nothing() {
    let (audit, _) = split_view();
    for bundle in ["honest.tkb", "forked.tkb"] {
        audit
            .verify(&format!("{bundle} --monitors monitor/report.json"))
            .says(2, &["report.json?size=8", UNPROVED]);
        audit
            .verify(&format!("{bundle} --monitor-report monitor/report.json"))
            .says(0, &["[WARN] monitor", ONLY_WITNESSED]);
        audit
            .verify(&format!(
                "{bundle} --monitor-report monitor/report.json --strict"
            ))
            .says(3, &[]);
    }
}

#[test]
fn a_monitor_that_is_behind_stale_unreachable_or_unpinned_proves_nothing() {
    let (audit, mut log) = split_view();
    log.run(TENANT, "ahead", 0);
    audit.export("ahead.tkb", &log, "ahead");
    audit.verify("ahead.tkb --monitors monitor").says(
        2,
        &["the checkpoint is of size 312", UNPROVED, "run this again"],
    );

    for time in [time::now() + 4000, time::now() - 4000] {
        audit
            .verify(&format!("honest.tkb --monitors monitor --as-of {time}"))
            .says(2, &["not fresh", UNPROVED]);
        audit
            .verify(&format!("forked.tkb --monitors monitor --as-of {time}"))
            .says(1, &["another root"]);
    }
    let nobody = format!("--monitors http://{}", free_address());
    audit
        .verify(&format!("honest.tkb {nobody}"))
        .says(2, &["cannot fetch", UNPROVED]);
    audit
        .verify(&format!("honest.tkb {nobody} --monitors monitor"))
        .says(0, &["[WARN] monitor", MONITORED]);
    audit
        .verify("honest.tkb --monitors absent")
        .says(2, &["cannot read absent", UNPROVED]);

    audit.pin_monitor("operator");
    audit
        .verify("honest.tkb --monitors monitor")
        .says(0, &["[PASS] monitor", ONLY_WITNESSED]);
    audit.change_trust(|trust| trust["monitors"][0]["vkey"] = json!(log.vkey()));
    audit
        .verify("honest.tkb --monitors monitor")
        .says(2, &["not a report of a pinned monitor", UNPROVED]);
}

#[test]
fn each_hint_fits_its_case() {
    let (audit, mut log) = split_view();
    audit
        .verify("honest.tkb --monitors monitor --save-monitors saved")
        .expect_code(0);
    log.run(TENANT, "ahead", 0);
    audit.export("ahead.tkb", &log, "ahead");
    let hints = |arguments: &str, hint: &str| {
        let verdict = audit.verify(arguments).says(2, &[hint, UNPROVED]);
        assert!(!verdict.stdout.contains("next poll"), "{}", verdict.stdout);
    };
    hints("ahead.tkb --monitors saved --wait 1h", "get a newer copy");
    let later = time::now() + 4000;
    hints(
        &format!("honest.tkb --monitors saved --as-of {later}"),
        "as of its own time with --as-of 20",
    );
    hints(
        &format!("honest.tkb --monitors monitor --as-of {later}"),
        "ask its operator why",
    );
    hints(
        "honest.tkb --monitors absent",
        "check the address or the path",
    );

    audit
        .run("monitor retire --state monitor --reason over")
        .expect_code(0);
    audit.poll(&log, "");
    log.run(TENANT, "after", 0);
    audit.export("after.tkb", &log, "after");
    hints(
        "after.tkb --monitors monitor --wait 1h",
        "the monitor was retired at",
    );

    let statement = audit.read("monitor/public/statement.json");
    audit.write(
        "monitor/public/statement.json",
        statement.replace("over", "done"),
    );
    hints(
        "honest.tkb --monitors monitor",
        "changed after it was signed",
    );
    audit.write("monitor/public/statement.json", statement);
    audit.change_trust(|trust| trust["monitors"] = json!([]));
    let signer = format!(
        "it is signed by {}",
        audit.read("monitor/monitor.vkey").trim()
    );
    for source in ["monitor", "monitor/public/report.json"] {
        hints(&format!("honest.tkb --monitors {source}"), &signer);
    }
}

#[test]
fn a_nodes_own_url_leads_to_the_monitor_of_the_bundles_log() {
    let (audit, log) = split_view();
    let address = free_address();
    let other = Log::new("other.example", time::now()).unwrap();
    let other_key = other.vkey().clone();
    let other_server = serve(move |path| other.get(path));
    let table = |name, state, url, key| {
        format!("[monitor.{name}]\nstate = '{state}'\nlog = '{url}'\nlog-key = '{key}'\n")
    };
    let tables = [
        table("another", "another", other_server.url(), &other_key),
        table("ours", "monitor", audit.log_url(), log.vkey()),
    ];
    audit.write(
        "node.toml",
        format!("listen = '{address}'\n{}", tables.concat()),
    );
    let mut node = Process::listening(&mut audit.command("run --config node.toml"), address);
    node.wait_until("both monitors", || get(address, "/readyz").status == 200);
    let root = format!("--monitors http://{address}");
    audit
        .verify(&format!("honest.tkb {root} --strict --save-monitors saved"))
        .says(0, &[MONITORED]);
    audit
        .verify("honest.tkb --monitors saved --strict")
        .says(0, &[MONITORED]);
    audit
        .verify(&format!("forked.tkb {root}"))
        .says(1, &["another root"]);

    let mut third = Log::new("third.example", time::now()).unwrap();
    third.run(TENANT, "run", 0);
    audit.export("third.tkb", &third, "run");
    audit.change_trust(|trust| trust["logs"] = json!([third.vkey()]));
    audit
        .verify(&format!("third.tkb {root}"))
        .says(2, &["lists no monitor of third.example"]);
}

#[test]
fn no_manifest_takes_a_fork_past_the_monitors() {
    let (audit, log) = split_view();
    let mut forked = new_log();
    forked.run(TENANT, "forked", 1);
    for manifest in [
        json!({ "format": "tracekit.bundle.v2", "verifier_min_version": "99.0.0", "files": {} }),
        json!({ "format": "tracekit.bundle.v9" }),
        json!({ "spec_version": "0.6" }),
    ] {
        for (history, code, text) in [
            (&forked, 1, "another root at tree size 8"),
            (&log, 2, "[PASS] monitor"),
        ] {
            let mut entries =
                export::entries(&export::files(&cosigned(history), &["first"], false));
            entries[0] = Entry::stored("manifest.json", manifest.to_string().as_bytes());
            audit.write("later.tkb", zip(&entries));
            let verdict = audit
                .verify("later.tkb --monitors monitor")
                .says(code, &[text]);
            assert!(!verdict.stdout.contains("+monitored"), "{}", verdict.stdout);
        }
    }
}

#[test]
fn a_bundle_that_fails_is_never_called_monitored() {
    let (audit, log) = split_view();
    let mut files = export::files(&cosigned(&log), &["first"], false);
    let run = files.values_mut().last().unwrap();
    *run = String::from_utf8_lossy(run)
        .replace("sample-tool", "other-tool")
        .into();
    audit.write_bundle("edited.tkb", &files);
    let verdict = audit
        .verify("edited.tkb --monitors monitor")
        .says(1, &["[PASS] monitor", ONLY_WITNESSED]);
    assert!(!verdict.stdout.contains("monitored"), "{}", verdict.stdout);
}

#[test]
fn retirements_are_complete_once_an_independent_monitor_has_read_them() {
    let audit = Audit::new();
    let mut log = new_log();
    let old_key = kid(&log.record_key);
    log.rotate_key(record_key("second").unwrap());
    log.run(TENANT, "after", 0);
    audit.export("run.tkb", &log, "after");
    audit
        .poll(
            &log,
            &format!("--allow {old_key} --allow {}", kid(&log.record_key)),
        )
        .expect_code(0);
    let doubt = "retirements not proven complete";
    audit.verify("run.tkb --strict").says(3, &[doubt]);
    let verdict = audit
        .verify("run.tkb --strict --monitors monitor")
        .says(0, &["retirements complete"]);
    assert!(!verdict.stdout.contains(doubt), "{}", verdict.stdout);
    audit.pin_monitor("operator");
    audit
        .verify("run.tkb --strict --monitors monitor")
        .says(3, &[doubt]);
}

#[test]
fn a_cosignature_with_time_zero_counts_and_dates_nothing() {
    let audit = Audit::new();
    let mut log = new_log();
    log.records.cosign(&witness(1), 0);
    audit.write_bundle("run.tkb", &export::files(&log, &["first"], false));
    let verdict = audit
        .verify("run.tkb")
        .says(0, &[ONLY_WITNESSED, "(customer) with no time"]);
    assert!(
        !verdict.stdout.contains("1970") && !verdict.stdout.contains("earliest"),
        "{}",
        verdict.stdout
    );
}

#[test]
fn a_rotating_witness_cannot_meet_a_quorum_of_two() {
    let audit = Audit::new();
    let rotated = Signer::new(witness(1).vkey().name(), &[9; 32]).unwrap();
    let mut log = cosigned(&new_log());
    log.records.cosign(&rotated, time::now());
    audit.write_bundle("run.tkb", &export::files(&log, &["first"], false));
    audit.change_trust(|trust| {
        let pin = json!({ "vkey": rotated.cosignature_vkey(), "class": "customer" });
        trust["witnesses"].as_array_mut().unwrap().push(pin);
    });
    audit.verify("run.tkb").says(0, &[ONLY_WITNESSED]);
    audit.change_trust(|trust| trust["witnesses_required"] = json!(2));
    audit
        .verify("run.tkb")
        .says(1, &["2 pinned cosignature(s) by 1 witness(es), 2 required"]);
}

#[test]
fn wrong_tiles_neither_prove_nor_accuse() {
    let (audit, _) = split_view();
    let mut tile = fs::read(audit.path("monitor/public/tile/0/000")).unwrap();
    tile[0] ^= 1;
    audit.write("monitor/public/tile/0/000", tile);
    audit
        .verify("honest.tkb --monitors monitor")
        .says(2, &["its tiles give no proof", UNPROVED]);
}

#[test]
fn a_statement_still_proves_once_its_partial_tiles_are_full() {
    let (audit, mut log) = split_view();
    let earlier = audit.read("monitor/public/statement.json");
    log.run(TENANT, "much-later", 210);
    audit.poll(&log, "").expect_code(0);
    assert!(!audit.path("monitor/public/tile/0/001.p").exists());
    audit.write("monitor/public/statement.json", earlier);
    audit
        .verify("honest.tkb --monitors monitor")
        .says(0, &["to size 310", MONITORED]);
}

#[test]
fn a_conflict_fails_every_bundle_and_an_acknowledged_one_is_history() {
    let audit = Audit::new();
    let mut log = new_log();
    audit.export("run.tkb", &log, "first");
    audit.poll(&log, "").expect_code(0);
    let clean = audit.read("monitor/public/statement.json");
    let old_key = kid(&log.record_key);
    log.rotate_key(record_key("unannounced").unwrap());
    let allow = format!("--allow {old_key}");
    audit.poll(&log, &allow).expect_code(1);
    for source in ["--monitors monitor", "--monitor-report monitor/report.json"] {
        audit
            .verify(&format!("run.tkb {source}"))
            .says(1, &["reports conflicts", "key announcements: "]);
    }
    let statement: Value =
        serde_json::from_str(&audit.read("monitor/public/statement.json")).unwrap();
    audit.write("monitor/public/statement.json", clean);
    audit
        .verify("run.tkb --monitors monitor")
        .says(1, &["key announcements: ", ONLY_WITNESSED]);

    let id = statement["statement"]["findings"][0]["id"]
        .as_str()
        .unwrap();
    audit
        .run(&format!(
            "monitor acknowledge --state monitor {id} --reason planned"
        ))
        .expect_code(0);
    audit.poll(&log, &allow).expect_code(0);
    audit
        .verify("run.tkb --monitors monitor --strict")
        .says(0, &["is over", "acknowledged: planned", MONITORED]);
}

#[test]
fn a_monitors_warning_is_a_warning() {
    let audit = Audit::new();
    let mut log = new_log();
    audit.export("run.tkb", &log, "first");
    log.gap();
    audit.poll(&log, "").expect_code(0);
    audit
        .verify("run.tkb --monitors monitor --strict")
        .says(3, &["1 warning(s)", MONITORED]);
}

#[test]
fn a_copy_cannot_hide_warnings_by_withholding_the_statement() {
    let audit = Audit::new();
    let log = new_log();
    audit.export("run.tkb", &log, "first");
    audit.poll(&log, "").expect_code(0);
    fs::remove_file(audit.path("monitor/public/statement.json")).unwrap();
    for (source, saved, code) in [("monitor", "folder", 3), ("monitor/report.json", "file", 0)] {
        audit
            .verify(&format!(
                "run.tkb --strict --monitors {source} --save-monitors {saved}"
            ))
            .says(code, &[MONITORED]);
        audit
            .verify(&format!("run.tkb --strict --monitors {saved}"))
            .says(code, &[MONITORED]);
    }
}

#[test]
fn a_monitor_without_records_proves_but_earns_nothing() {
    let audit = Audit::new();
    let mut log = new_log();
    let mut forked = log.clone();
    audit.export("run.tkb", &log, "first");
    forked.run(TENANT, "forked", 0);
    audit.export("forked.tkb", &forked, "forked");
    log.run(TENANT, "later", 3);
    log.serves_records = false;
    audit.poll(&log, "--without-records").expect_code(0);
    audit
        .verify("run.tkb --monitors monitor")
        .says(0, &["it runs without records", ONLY_WITNESSED]);
    audit
        .verify("forked.tkb --monitors monitor")
        .says(1, &["another root"]);
}

#[test]
fn only_the_final_statement_of_a_closed_log_counts_at_any_age() {
    for closed in [true, false] {
        let audit = Audit::new();
        let mut log = new_log();
        audit.export("run.tkb", &log, "first");
        if closed {
            log.close();
        }
        audit.poll(&log, "").expect_code(0);
        let years_later = "run.tkb --monitors monitor --as-of 2100-01-01T00:00:00Z";
        audit.verify(years_later).says(2, &[UNPROVED]);
        audit
            .run("monitor retire --state monitor --reason over")
            .expect_code(0);
        audit.poll(&log, "");
        let (code, text) = if closed {
            (0, MONITORED)
        } else {
            (2, UNPROVED)
        };
        audit.verify(years_later).says(code, &[text]);
    }
}

#[test]
fn a_run_sets_registry_must_be_the_one_that_the_monitor_saw() {
    let audit = Audit::new();
    let mut log = new_log();
    log.run(TENANT, "hidden", 0);
    log.run(TENANT, "third", 0);
    audit.write_bundle(
        "honest.tkb",
        &export::files(&cosigned(&log), &["first", "hidden", "third"], true),
    );
    let mut forked = log.clone();
    let leaves: Vec<_> = (0..4).map(|_| forked.drop_leaf(TENANT).unwrap()).collect();
    leaves[..2]
        .iter()
        .rev()
        .for_each(|leaf| forked.add_leaf(TENANT, &leaf.encode()));
    audit.write_bundle(
        "forked.tkb",
        &export::files(&cosigned(&forked), &["first", "third"], true),
    );
    audit.verify("forked.tkb").says(0, &["COMPLETE"]);

    let mut unlisted = log.clone();
    unlisted.registries.clear();
    audit.poll(&unlisted, "").expect_code(0);
    let same_size = audit.read("monitor/report.json");
    audit
        .verify("forked.tkb --monitors monitor")
        .says(2, &["it has not checked this tree", UNPROVED]);

    log.run(TENANT, "later", 0);
    audit.poll(&log, "").expect_code(0);
    audit
        .verify("honest.tkb --monitors monitor")
        .says(0, &[MONITORED, "has seen 2 more leaves after it, 8 in all"]);
    audit
        .verify("forked.tkb --monitors monitor")
        .says(1, &["/registry/", "another root at tree size 4"]);

    // A mirror that withholds the statement must not get the forked registry through.
    fs::create_dir(audit.path("mirror")).unwrap();
    audit.write("mirror/report.json", same_size);
    audit
        .verify("forked.tkb --monitors mirror")
        .says(2, &["cannot prove the run-set's registry", UNPROVED]);
    audit
        .verify("forked.tkb --monitor-report mirror/report.json")
        .says(0, &[ONLY_WITNESSED]);
}

#[test]
fn an_unverifiable_bundle_still_gets_its_monitor_lines() {
    let audit = Audit::new();
    let log = new_log();
    audit.export("run.tkb", &log, "first");
    audit.poll(&log, "").expect_code(0);
    audit
        .verify("run.tkb --monitors monitor --revocations absent")
        .says(
            2,
            &[
                "[PASS] monitor",
                "UNVERIFIABLE (a revocations file cannot be read)",
            ],
        );
}

#[test]
fn what_was_saved_gives_the_same_report_offline() {
    let (audit, _) = split_view();
    let copy = audit.serve_copy();
    let now = utc(time::now());
    let online = [("honest", 0), ("forked", 1)].map(|(name, code)| {
        let flags = format!(
            "--monitors {} --save-monitors {name} --as-of {now}",
            copy.url()
        );
        (
            name,
            code,
            audit
                .verify(&format!("{name}.tkb {flags}"))
                .expect_code(code),
        )
    });
    drop(copy);
    fs::remove_dir_all(audit.path("monitor")).unwrap();
    for (name, code, online) in online {
        let replay = format!("--monitors {name} --as-of {now}");
        assert!(
            online
                .stderr
                .contains(&format!("--monitors '{name}' --as-of {now}")),
            "{}",
            online.stderr
        );
        assert_eq!(
            audit
                .verify(&format!("{name}.tkb {replay}"))
                .expect_code(code)
                .stdout,
            online.stdout
        );
    }
    audit
        .verify("honest.tkb --monitors honest --save-monitors honest")
        .expect_error("new or empty folder");
}

#[test]
fn a_token_goes_to_one_server_only() {
    let audit = Audit::new();
    audit.write("token", "secret");
    let servers = format!(
        "--monitors http://{} --monitors http://{}",
        free_address(),
        free_address()
    );
    audit
        .verify(&format!("run.tkb --token-file token {servers}"))
        .expect_error("a token is for one server");
}

#[test]
fn a_monitor_that_is_busy_at_first_is_asked_again() {
    let (audit, _) = split_view();
    let host = Host::new();
    let has_refused = AtomicBool::new(false);
    host.serve_but(&audit.path("monitor/public"), move |_| {
        (!has_refused.swap(true, Ordering::Relaxed)).then(|| Answer::status(503))
    });
    audit
        .verify(&format!("honest.tkb --strict --monitors {}", host.url))
        .says(0, &[MONITORED]);
}
