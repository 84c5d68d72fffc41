//! The rules on records: each fires alone, once and for good, and none fires on an honest log.

use onlooker_evidence::documents::statement::Standing::{Conflict, Warning};
use onlooker_evidence::json::canonical;
use onlooker_evidence::tracekit::sample::{Log, Tree, kid, record_key};
use onlooker_evidence::tracekit::{SIGNER_RUN_ID, SIGNER_TENANT, spell_hash};
use onlooker_host::time::now;
use onlooker_tlog::encoding::{from_base64, to_base64};
use onlooker_tlog::{Hash, Signer};
use serde_json::{Value, json};

use crate::support::monitor::{
    ACME, GLOBEX, NO_WINDOWS, ORIGIN, RUN, Watch, grow, grown, sample_log, witness,
};
use crate::support::run;

const SIGNATURES: &str = "record signatures";
const ANNOUNCEMENTS: &str = "key announcements";

/// Writes a record of the open run, with `value` as its event's `field`.
pub fn write_wrongly(log: &mut Log, field: &str, value: Value) {
    let mut event = log.event(ACME, RUN, "tool.call", json!({ "tool": "sample-tool" }));
    event[field] = value;
    log.append(&log.seal(&event));
}

fn wrong_hash() -> Value {
    spell_hash(&Hash::of("wrong")).into()
}

fn key(label: &str) -> Signer {
    record_key(label).unwrap()
}

fn allowing_rotation(log: &Log) -> Watch {
    Watch::started(
        log,
        &[
            "--allow",
            &kid(&log.record_key),
            "--allow",
            &kid(&key("next")),
        ],
    )
}

/// One test for each fault that is proof in the first poll that reads it.
macro_rules! proofs {
    ($($name:ident: $rule:expr, $fault:expr;)*) => {$(
        #[test]
        fn $name() {
            is_proof($rule, $fault);
        }
    )*};
}

fn is_proof<T>(rule: &str, fault: fn(&mut Log) -> T) {
    let mut log = sample_log();
    let watch = allowing_rotation(&log);
    fault(&mut log);
    watch.see(&log, 1);
    let finding = watch.finding(rule, Conflict);
    assert!(
        finding.proof && finding.evidence["seq"].as_u64() >= Some(10),
        "{finding:?}"
    );

    grow(&mut log, 3);
    watch.see(&log, 1);
    watch.vouches_for(&log.records);
    assert_eq!(watch.statement().findings.first(), Some(&finding));
    assert_eq!(
        watch.report().conflicts.len(),
        if rule == "log closed" {
            watch.rules(Conflict).len()
        } else {
            1
        }
    );
}

proofs! {
    a_wrong_seq: "log chain", |log| write_wrongly(log, "seq", json!(3));
    a_wrong_prev_hash: "log chain", |log| write_wrongly(log, "prev_hash", wrong_hash());
    an_event_that_is_no_object: "log chain", |log| log.append(&log.seal(&json!([ACME])));
    another_log_id: SIGNATURES, |log| write_wrongly(log, "log_id", json!("0".repeat(32)));
    a_wrong_run_seq: "run chain", |log| write_wrongly(log, "run_seq", json!(7));
    a_wrong_run_prev_hash: "run chain", |log| write_wrongly(log, "run_prev_hash", wrong_hash());
    a_run_that_was_not_registered: "one run.registered per run", |log| log.write(GLOBEX, RUN, "tool.call", json!({}));
    a_run_registered_twice: "one run.registered per run", |log| log.register(ACME, RUN);
    a_record_after_its_final: "one run.final per run, nothing after it",
        |log| log.write(ACME, "run-id-first", "tool.call", json!({}));
    a_final_with_another_head: "run.final head",
        |log| log.write(ACME, RUN, "run.final", json!({ "head_run_seq": 0, "head_hash": wrong_hash() }));
    a_close_with_another_seq: "log closed", |log| log.write_own("log.closed", json!({ "final_seq": 3 }));
    a_record_after_the_close: "log closed", |log| (log.close(), log.finish(ACME, RUN));
    a_kid_that_is_not_its_keys_hash: ANNOUNCEMENTS, |log| {
        let mut declared = declaration(&key("other"));
        declared["kid"] = kid(&key("next")).into();
        log.write_own("signer.epoch", json!({ "keys": [declared] }))
    };
    a_retirement_before_a_signature: ANNOUNCEMENTS, |log| {
        let old = std::mem::replace(&mut log.record_key, key("next"));
        log.write_own("signer.epoch", json!({ "keys": [declaration(&key("next"))] }));
        log.write_own("key.retire", json!({ "kid": kid(&old), "last_seq": 4 }))
    };
    a_signature_by_a_retired_key: SIGNATURES, |log| {
        let old = log.record_key.clone();
        log.rotate_key(key("next"));
        log.record_key = old;
        log.finish(ACME, RUN)
    };
}

/// As an epoch declares `key`.
fn declaration(key: &Signer) -> Value {
    let mut log = Log::new(ORIGIN, 0).unwrap();
    log.rotate_key(key.clone());
    serde_json::from_slice::<Value>(&log.records.entries[1]).unwrap()["event"]["data"]["keys"][0]
        .take()
}

#[test]
fn an_honest_log_stays_clean_through_all_that_a_signer_does() {
    let mut log = sample_log();
    let mut watch = allowing_rotation(&log);
    watch.add(&NO_WINDOWS);
    let steps: [fn(&mut Log); 6] = [
        |log| grow(log, 246),
        |log| grow(log, 300),
        |log| log.rotate_key(key("next")),
        |log| {
            // Two runs whose tenant and id would join to the same text.
            log.run("a/b", "c", 0);
            log.run("a", "b/c", 0);
            log.write(
                ACME,
                RUN,
                "a.type.of.the.future",
                json!({ "text": "é\n\u{1f600}", "number": 1.5 }),
            );
        },
        |log| _ = log.write(GLOBEX, SIGNER_RUN_ID, "capture.gap", json!({})),
        |log| _ = log.close(),
    ];
    for step in steps {
        step(&mut log);
        watch.see(&log, 0);
        watch.vouches_for(&log.records);
    }
    watch.poll(0);
    watch.has_no_finding();
    let statement = watch.statement();
    assert_eq!(
        (statement.closed_at_seq, statement.trees.len()),
        (Some(log.size() - 1), 5)
    );
}

#[test]
fn an_idle_poll_reads_only_notes_and_the_list() {
    let watch = Watch::started(&grown(&sample_log(), 600), &[]);
    watch.host.take_requests();
    watch.poll(0);
    let paths: Vec<_> = watch
        .host
        .requests()
        .into_iter()
        .map(|request| request.path)
        .collect();
    assert!(
        paths.len() == 4 && !paths.iter().any(|path| path.contains("tile")),
        "{paths:?}"
    );
}

#[test]
fn a_rotation_that_nobody_announced_is_a_conflict_but_no_proof() {
    let mut log = sample_log();
    log.rotate_key(key("next"));
    let watch = Watch::of(&log, &[]);
    watch.poll(1);
    assert_eq!(watch.rules(Conflict), [ANNOUNCEMENTS; 2]);
    assert!(
        watch
            .statement()
            .findings
            .iter()
            .all(|finding| !finding.proof)
    );
}

/// A log whose second key is certified for a minute, and the trust config's members that pin its issuer.
fn certified() -> (Log, Value) {
    let (mut log, next, cosigner) = (sample_log(), key("next"), witness("a"));
    let (issuer, mut issuance) = (
        key("issuer"),
        Tree::new("issuance.example", "issuance.example").unwrap(),
    );
    let mut declared = declaration(&next);
    let cert = json!({
        "kid": declared["kid"], "spki": declared["spki"], "log_id": log.event("", "", "", json!({}))["log_id"],
        "tenants": [ACME], "not_before": log.time, "not_after": log.time + 60, "serial": "1",
    });
    let mut tagged = cert.clone();
    tagged["t"] = "tracekit.cert.v2".into();
    let certificate = json!({ "cert": cert, "sig": to_base64(issuer.sign(&canonical(&tagged))) });
    issuance.add_entry(&Hash::of(canonical(&certificate)).0);
    issuance.cosign(&cosigner, now());
    declared["cert"] = json!({ "certificate": certificate, "index": 0, "inclusion": [], "checkpoint": issuance.note() });
    let old = std::mem::replace(&mut log.record_key, next);
    let seq = log.write_own("signer.epoch", json!({ "keys": [declared] }));
    log.write_own(
        "key.retire",
        json!({ "kid": kid(&old), "last_seq": seq - 1 }),
    );

    let pin = json!({ "vkey": issuer.vkey(), "issuance_log_vkey": issuance.signer.vkey() });
    (log, json!({ "issuers": [pin] }))
}

#[test]
fn an_issuer_that_is_pinned_late_gives_what_a_fresh_folder_would() {
    for (late_by, code) in [(0, 0), (61, 1)] {
        let (mut log, issuers) = certified();
        log.time += late_by;
        grow(&mut log, 4);
        let [mut old, mut fresh] = [(); 2].map(|()| Watch::of(&log, &[]));
        old.poll(1);
        assert_eq!(old.rules(Conflict), [ANNOUNCEMENTS; 2]);
        for watch in [&mut old, &mut fresh] {
            watch.trust(&[&witness("a")], issuers.clone());
            watch.poll(code);
        }
        let [old, fresh] = [old, fresh].map(|watch| watch.report().conflicts);
        assert_eq!(old, fresh);
    }
}

#[test]
fn a_rotation_stands_or_falls_with_todays_allow() {
    let mut log = sample_log();
    log.rotate_key(key("next"));
    let mut watch = Watch::of(&log, &[]);
    for _ in 0..2 {
        watch.flags.clear();
        watch.poll(1);
        watch.add(&["--allow", &kid(&sample_log().record_key)]);
        watch.add(&["--allow", &kid(&key("next"))]);
        watch.poll(0);
        watch.has_no_finding();
    }
}

#[test]
fn a_certified_key_needs_no_announcement_and_is_held_to_its_certificate() {
    let (mut log, issuers) = certified();
    let mut watch = Watch::of(&log, &[]);
    watch.trust(&[&witness("a")], issuers);
    watch.poll(0);
    log.time += 61;
    watch.see(&grown(&log, 4), 1);
    assert!(
        watch
            .finding(SIGNATURES, Conflict)
            .detail
            .contains("outside its certificate")
    );
}

#[test]
fn a_bad_signature_is_read_again_and_can_be_acknowledged_once_the_record_verifies() {
    let damages: [fn(&mut Value); 3] = [
        |line| line["sig"] = to_base64([7; 64]).into(),
        |line| line["alg"] = "ed448".into(),
        |line| line["kid"] = kid(&key("undeclared")).into(),
    ];
    for damage in damages {
        let log = grown(&sample_log(), 5);
        let (mut damaged, mut line) = (
            log.clone(),
            serde_json::from_slice(&log.records.entries[12]).unwrap(),
        );
        damage(&mut line);
        damaged.records.entries[12] = format!("{line}\n").into();

        let [healed, lasting] = [(); 2].map(|()| Watch::of(&damaged, &NO_WINDOWS));
        healed.poll(2);
        healed.finding(SIGNATURES, Warning);
        healed.see(&log, 0);
        healed.has_no_finding();

        lasting.poll(2);
        lasting.poll(1);
        let finding = lasting.finding(SIGNATURES, Conflict);
        assert!(finding.needs_repair && !finding.proof);
        lasting
            .order(&["acknowledge", &finding.id, "--reason", "A bad disk."])
            .expect_error("serves that data intact again");
        lasting.see(&log, 1);
        lasting.acknowledge(&finding);
        lasting.poll(0);
        assert!(lasting.statement().findings[0].is_history());
    }
}

#[test]
fn what_the_signer_records_against_itself_is_a_warning_that_stays() {
    let mut log = sample_log();
    log.write(ACME, RUN, "capture.gap", json!({}));
    let watch = Watch::started(&log, &NO_WINDOWS);
    watch.has_no_finding();
    log.gap();
    log.write(
        SIGNER_TENANT,
        SIGNER_RUN_ID,
        "trace.tamper",
        json!({ "tenant_level": true }),
    );
    watch.see(&log, 0);
    watch.poll(0);
    assert_eq!(watch.rules(Warning), ["signer reports"; 2]);
}

#[test]
fn a_flood_of_one_rule_is_capped_and_hides_neither_another_rule_nor_the_latest_warning() {
    let mut log = sample_log();
    (0..150).for_each(|_| write_wrongly(&mut log, "prev_hash", wrong_hash()));
    let last_gap = (0..150).map(|_| log.gap()).max();
    log.register(ACME, RUN);
    let watch = Watch::of(&log, &[]);
    watch.poll(1);
    let (report, statement) = (watch.report(), watch.statement());
    assert_eq!(
        (report.conflicts.len(), statement.findings_omitted),
        (101, 100)
    );
    assert_eq!(report.conflicts[100].rule, "one run.registered per run");
    assert_eq!(
        statement
            .findings_that_are(Warning)
            .last()
            .unwrap()
            .evidence["seq"]
            .as_u64(),
        last_gap
    );
}

#[test]
fn a_program_gets_no_event_that_was_changed_after_it_was_read() {
    let log = sample_log();
    let mut watch = Watch::started(&log, &[]);
    let taken = watch.write("taken", "");
    watch.add(&["--on-entries", &format!("cat >> '{taken}'")]);
    let mut edited = log.clone();
    for entry in &mut edited.records.entries {
        let line = String::from_utf8(entry.clone()).unwrap();
        *entry = line.replace("sample-tool", "simple-tool").into();
    }
    watch.host.serve(&edited);
    run(&mut watch.command(&["--once"])).expect_error("its hash is not its event's");
    watch.see(&log, 0);

    let line_of = |handed: &str| {
        let handed: Value = serde_json::from_str(handed).unwrap();
        let record = from_base64(handed["entry"].as_str().unwrap()).unwrap();
        [record, b"\n".into()].concat()
    };
    let taken = std::fs::read_to_string(taken).unwrap();
    assert!(taken.lines().map(line_of).eq(log.records.entries));
}
