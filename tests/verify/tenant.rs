//! What a tenant's own monitor proves, and `docs/tenant-monitor.md`.

use onlooker_evidence::tracekit::sample::salt;

use crate::audit::{Audit, Report, UNPROVED, cosigned, new_log};
use crate::export::{self, TENANT};
use crate::support::{self, guide};

/// Writes `run.tkb` and `run-set.tkb`, and has a monitor with `flags` read on past them.
fn watched_with(flags: &str) -> Audit {
    let audit = Audit::new();
    let mut log = new_log();
    audit.export("run.tkb", &log, "first");
    audit.write_bundle(
        "run-set.tkb",
        &export::files(&cosigned(&log), &["first"], true),
    );
    log.run(TENANT, "later", 0);
    log.run("neighbour", "theirs", 0);
    audit.poll(&log, flags).expect_code(0);
    audit
}

#[test]
fn it_proves_the_checkpoint_and_its_registry_and_raises_no_assurance() {
    let audit = watched_with("--run-set run-set.tkb");
    for (command, text) in [
        (
            "verify run.tkb",
            "a tenant's monitor, which proves the checkpoint but",
        ),
        (
            "verify run-set.tkb",
            "a tenant's monitor, which proves the checkpoint and the registry",
        ),
        (
            "audit run.tkb run-set.tkb --out audit",
            "the checkpoint of 2 bundle(s) and the registry of 1 run-set(s)",
        ),
    ] {
        let finished = audit.run(&format!("{command} --trust trust.json --monitors monitor"));
        assert!(!finished.stdout.contains("+monitored"));
        finished.says(0, &[text]);
    }
    assert!(
        audit
            .read("audit/index.html")
            .contains("the registry of 1 run-set(s)")
    );
    assert!(audit.read("audit/result.json").contains("tenant_monitors"));

    let log_key = new_log().vkey().to_string();
    let with_one_run = format!(
        "monitor --once --state other --log {} --log-key {log_key} --run-set run.tkb",
        audit.log_url()
    );
    audit
        .run(&with_one_run)
        .expect_error("holds no tenant salt");
}

#[test]
fn it_proves_no_run_set_of_another_tenant_and_is_not_waited_for() {
    let audit = watched_with(&format!("--tenant-salt {}", hex::encode(salt("neighbour"))));
    audit
        .verify("run.tkb --monitors monitor")
        .says(0, &["proves the checkpoint but"]);
    audit
        .verify("run-set.tkb --monitors monitor --wait 1h")
        .says(2, &["that monitor is another tenant's", UNPROVED]);
}

#[test]
fn the_manuals_commands_run() {
    let audit = watched_with("--run-set run-set.tkb");
    let page = guide::read("docs/tenant-monitor.md");
    let printed: String = guide::scripts(&page)
        .into_iter()
        .map(|script| {
            let mut shell = guide::shell(script, &audit.path(""));
            shell
                .env("LOG_URL", audit.log_url())
                .env("LOG_VKEY", new_log().vkey().to_string())
                .env("RUN_ID", "never-logged");
            support::run(&mut shell).expect_code(0).stdout
        })
        .collect();
    support::expect_parts(
        &printed,
        &[
            "waiting never-logged",
            "proves the checkpoint and the registry",
        ],
    );
}
