//! The commands of docs/verify.md, docs/audit.md and the auditor's tutorial work as they are shown.

use crate::audit::{MONITORED, ONLY_WITNESSED, Report, cosigned, witness};
use crate::forks::caught_fork;
use crate::many_bundles::exported;
use crate::monitors::split_view;
use crate::proofs::write_proof;
use crate::support::{guide, run};

#[test]
fn every_command_of_the_guide_succeeds() {
    let (audit, log) = split_view();
    std::fs::rename(audit.path("honest.tkb"), audit.path("run.tkb")).unwrap();
    write_proof(&audit, &cosigned(&log));
    audit.write("report.json", caught_fork().0.read("monitor/report.json"));
    let copy = audit.serve_copy();
    let now = onlooker_evidence::documents::report::utc(onlooker_host::time::now());

    let guide = guide::read("docs/verify.md");
    let commands: Vec<_> = guide::scripts(&guide)
        .into_iter()
        .flat_map(str::lines)
        .filter_map(|line| line.strip_prefix("onlooker "))
        .collect();
    assert!(commands.len() >= 6, "{commands:?}");
    for command in commands {
        let command = command
            .replace("https://monitor.example.org", &copy.url())
            .replace("2027-01-02T09:05:18Z", &now);
        let expected = if command.contains("--monitors") {
            MONITORED
        } else {
            ""
        };
        audit
            .run(&command.replace("\"$LOG_VKEY\"", &log.vkey().to_string()))
            .says(0, &[expected]);
    }
}

#[test]
fn a_forked_bundle_handed_to_the_monitor_becomes_proof_for_anyone() {
    let (audit, log) = split_view();
    audit
        .run("monitor submit --state monitor forked.tkb")
        .expect_code(0);
    audit.poll(&log, "").expect_code(1);
    audit.verify("honest.tkb --monitors monitor").says(
        1,
        &[
            "checkpoint consistency",
            "`onlooker check-fork` confirms it",
        ],
    );
    audit
        .run(&format!(
            "check-fork monitor/report.json --log-key {}",
            log.vkey()
        ))
        .says(0, &["FORK PROVED"]);
}

#[test]
fn every_command_of_the_audit_guide_succeeds() {
    let (audit, _) = exported(2);
    let copy = audit.serve_copy();
    let guide = guide::read("docs/audit.md").replace("https://monitor.example.org", &copy.url());
    let [script] = guide::scripts(&guide)[..] else {
        panic!("the guide has one script");
    };
    run(&mut guide::shell(script, &audit.path(""))).says(0, &["2 verified", "Repeated as of"]);
}

#[test]
fn the_auditors_tutorial_gives_the_results_that_it_shows() {
    let (audit, log) = exported(2);
    std::fs::remove_file(audit.path("trust.json")).unwrap();
    audit.write("log.vkey", log.vkey().to_string());
    audit.write("witness.vkey", witness(1).cosignature_vkey().to_string());
    audit.write("monitor.vkey", audit.read("monitor/monitor.vkey"));
    let copy = audit.serve_copy();
    let tutorial =
        guide::read("docs/tutorial-auditor.md").replace("https://monitor.example.org", &copy.url());
    let scripts = guide::scripts(&tutorial);
    let results = [
        "1 monitor(s)",
        ONLY_WITNESSED,
        MONITORED,
        "2 verified",
        "Repeated as of",
    ];
    assert_eq!(scripts.len(), results.len());
    for (script, result) in scripts.into_iter().zip(results) {
        run(&mut guide::shell(script, &audit.path(""))).says(0, &[result]);
    }
}
