//! `onlooker pin`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::audit::{Audit, MONITORED, ONLY_WITNESSED, Report, new_log, witness};
use crate::monitors::split_view;
use crate::support::{Finished, Process, free_address, guide, run};

fn config(audit: &Audit, name: &str) -> Value {
    serde_json::from_str(&audit.read(name)).unwrap()
}

/// Runs `line` with a terminal for its input, on which `answers` have been typed.
fn on_a_terminal(audit: &Audit, line: &str, answers: &str) -> Finished {
    audit.write("answers", answers);
    let script = format!("script -qec 'onlooker {line}' /dev/null < answers");
    run(&mut guide::shell(&script, &audit.path("")))
}

#[test]
fn one_command_makes_a_config_that_earns_monitored() {
    let (audit, log) = split_view();
    fs::remove_file(audit.path("trust.json")).unwrap();
    fs::create_dir(audit.path("signer")).unwrap();
    audit.write(
        "signer/log.vkey",
        format!("\u{feff}{} \r\n\r\n", log.vkey()),
    );
    let pin = format!(
        "pin --log signer --witness {} --monitor monitor",
        witness(1).cosignature_vkey()
    );
    audit.run(&pin).expect_error("give --class");
    assert!(!audit.path("trust.json").exists());
    audit
        .run(&format!("{pin} --class Customer"))
        .says(0, &["1 witness(es) of which 1 must cosign"]);
    audit
        .verify("honest.tkb --monitors monitor --strict")
        .says(0, &[MONITORED]);

    let first = audit.read("trust.json");
    let copy = audit.serve_copy();
    let fetched = audit
        .run(&format!("pin --monitor {} --class public", copy.url()))
        .expect_code(2);
    assert!(
        fetched
            .stderr
            .contains(audit.read("monitor/monitor.vkey").trim())
    );
    audit.run(&format!("{pin} --class customer")).expect_code(0);
    assert_eq!(audit.read("trust.json"), first);
    audit
        .run("pin --monitor monitor/public --class operator --max-age 2d")
        .says(0, &["never earns `+monitored`"]);
    assert_eq!(
        config(&audit, "trust.json")["monitors"][0]["max_age_s"],
        172_800
    );
    audit
        .verify("honest.tkb --monitors monitor")
        .says(0, &[ONLY_WITNESSED]);
}

#[test]
fn extending_keeps_the_rest_and_a_refusal_changes_nothing() {
    let audit = Audit::new();
    audit.change_trust(|trust| trust["analyzers"] = json!(["uid:7"]));
    fs::set_permissions(audit.path("trust.json"), fs::Permissions::from_mode(0o600)).unwrap();
    let before = audit.read("trust.json");
    let key = witness(1).cosignature_vkey().clone();
    for (flags, cause) in [
        (
            format!("--witness {} --class public", key.renamed("alias").unwrap()),
            "the same public key",
        ),
        (
            format!("--witness {} --class public", witness(2).vkey()),
            "cannot serve as a witness's key",
        ),
        (
            format!("--log {} --log absent", witness(2).vkey()),
            "cannot read absent",
        ),
        ("--log name+00000000+AAAA".into(), "not supported"),
        ("--monitor . --class public".into(), "monitor.vkey"),
        ("--issuer trust.json".into(), "tracekit issuer vkey"),
        ("--required 2".into(), "1 witness(es) are pinned"),
    ] {
        audit.run(&format!("pin {flags}")).expect_error(cause);
        assert_eq!(audit.read("trust.json"), before);
    }
    let issuer = json!({ "vkey": witness(3).vkey(), "issuance_log_vkey": witness(4).vkey() });
    let second = witness(2).cosignature_vkey().clone();
    audit
        .run(&format!(
            "pin --issuer {issuer} --witness {second} --class public --required 2"
        ))
        .expect_code(0);
    let mut expected: Value = serde_json::from_str(&before).unwrap();
    expected["issuers"] = json!([issuer]);
    expected["witnesses_required"] = json!(2);
    expected["witnesses"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "vkey": second, "class": "public" }));
    assert_eq!(config(&audit, "trust.json"), expected);
    assert_eq!(
        audit
            .path("trust.json")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
}

#[test]
#[ignore = "needs util-linux's script"]
fn a_key_from_a_url_is_shown_and_needs_a_yes() {
    let audit = Audit::new();
    let log = new_log();
    audit.poll(&log, "").expect_code(0);
    let address = free_address();
    let serving = format!(
        "witness --state witness --name witness.example --listen {address} --log {}",
        log.vkey()
    );
    let _witness = Process::listening(&mut audit.command(&serving), address);
    let copy = audit.serve_copy();
    for (role, url, key) in [
        ("log", audit.log_url(), log.vkey().to_string()),
        (
            "witness",
            format!("http://{address}"),
            audit.read("witness/witness.vkey"),
        ),
        ("monitor", copy.url(), audit.read("monitor/monitor.vkey")),
    ] {
        let pin = format!("pin --trust {role}.json --{role} {url}");
        let shown = audit.run(&format!("{pin} --class public")).expect_code(2);
        assert!(shown.stderr.contains(key.trim()), "{}", shown.stderr);
        on_a_terminal(&audit, &pin, "no\n").says(2, &["nothing was pinned"]);
        assert!(!audit.path(&format!("{role}.json")).exists());
        on_a_terminal(&audit, &pin, "yes\ncustomer\n").says(0, &["Pinned the"]);
        assert!(audit.read(&format!("{role}.json")).contains(key.trim()));
    }
    assert_eq!(
        config(&audit, "witness.json")["witnesses"][0]["class"],
        "customer"
    );
}
