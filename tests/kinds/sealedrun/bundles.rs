//! `onlooker verify` on a SealedRun bundle.

use serde_json::{Value, json};

use super::sign::{Agent, Export, Keys, PAIRS, Run, uuid};
use super::{Recorder, verify, verify_against};
use crate::support::anchors::{Authority, Rekor};
use crate::support::zip::{Entry, zip};

fn trust(agent: &Agent) -> Value {
    json!({ "principals": [agent.principal.id()] })
}

#[test]
fn a_good_bundle_verifies_under_every_pair_and_says_what_was_not_checked() {
    for (pair, hash_alg) in PAIRS.into_iter().zip(["sha-256", "sha-384", "sha-256"]) {
        let agent = Agent::under(&Keys::new(pair).into(), hash_alg);
        let open = Run::start(&agent).steps(2);
        verify(&open.bundle(), &trust(&agent), &[]).expect(0, "VERIFIED TO SEQ 2 (open)");
        let closed = open.end();
        verify(&closed.export_from(2).zip(), &trust(&agent), &[]).expect(0, "VERIFIED FROM SEQ 2");
        let report =
            verify(&closed.bundle(), &trust(&agent), &["--strict"]).expect(0, "JSON Schema");
        assert_eq!(report["integrity"], "VERIFIED");
    }
}

#[test]
fn each_defect_fails_its_own_check() {
    let agent = Agent::new();
    let start = || Run::start(&agent).steps(1);
    let changed = |change: &dyn Fn(&mut Export)| {
        let mut export = start().export_from(0);
        change(&mut export);
        export.zip()
    };
    let body = start().export_from(0).digest("body");
    let with_body = |size: u64, content: Option<&str>| {
        let payload = json!({ "storage": "bundle", "request_hash": body, "request_size": size });
        let mut export = start().with(json!({ "payload": payload })).export_from(0);
        export
            .files
            .extend(content.map(|content| (format!("payloads/sha-256/{body}"), content.into())));
        export.zip()
    };
    verify(&with_body(4, Some("body")), &trust(&agent), &[]).expect(0, "VERIFIED");

    let stamped = start().stamped(&Authority::new());
    let mut misfiled = stamped.export_from(0);
    misfiled.files.push((
        format!(
            "anchors/{}.json",
            stamped.records[2]["record_id"].as_str().unwrap()
        ),
        "{}".into(),
    ));
    let (first, mut edited) = (start(), start());
    edited.records[1]["outcome"] = "blocked".into();
    for (check, bundle) in [
        ("trust", Run::start(&Agent::new()).bundle()),
        (
            "bundle",
            start()
                .export_from(0)
                .zip_after(|files| files.push(("runs/more.jsonl".into(), String::new()))),
        ),
        (
            "bundle",
            start()
                .export_from(0)
                .zip_after(|files| files[0].1.push('\n')),
        ),
        ("bundle", with_body(4, Some("BODY"))),
        (
            "manifest",
            start()
                .export_from(0)
                .zip_after(|files| files[2].1 = files[2].1.replace("tests", "other")),
        ),
        ("manifest", changed(&|export| export.agent = Agent::new())),
        (
            "manifest",
            changed(&|export| export.manifest["runs"][0]["complete"] = true.into()),
        ),
        (
            "manifest",
            changed(&|export| export.manifest["runs"] = json!([])),
        ),
        (
            "delegation",
            changed(&|export| export.files[1].1 = export.files[1].1.replacen('{', r#"{"x":1,"#, 1)),
        ),
        ("hash", edited.bundle()),
        (
            "schema",
            start().with(json!({ "kind": "run_start" })).bundle(),
        ),
        ("run", start().with(json!({ "run_id": uuid() })).bundle()),
        ("seq", start().with(json!({ "seq": 7 })).bundle()),
        (
            "record_id",
            first
                .clone()
                .with(json!({ "record_id": first.records[0]["record_id"] }))
                .bundle(),
        ),
        (
            "chain",
            start()
                .with(json!({ "prev_hash": "ab".repeat(32) }))
                .bundle(),
        ),
        ("run_end", start().end().steps(1).bundle()),
        ("payload", with_body(4, None)),
        ("payload", with_body(5, Some("body"))),
        (
            "context",
            start()
                .with(json!({ "extensions": { "sealedrun.context": {} } }))
                .bundle(),
        ),
        ("anchor", misfiled.zip()),
        ("anchor", stamped.export_from(2).zip()),
        (
            "anchor",
            changed(&|export| {
                export
                    .files
                    .push((format!("anchors/{}.json", uuid()), "{}".into()))
            }),
        ),
    ] {
        assert_eq!(
            verify(&bundle, &trust(&agent), &[]).expect(1, "FAILED")["failures"],
            json!([check])
        );
    }
}

#[test]
fn a_zip_may_hide_nothing_in_a_folders_entry_or_an_overlap() {
    let agent = Agent::new();
    let mut entries = Vec::new();
    let export = Run::start(&agent).export_from(0);
    export.zip_after(|files| {
        entries.extend(
            files
                .iter()
                .map(|(name, text)| Entry::stored(name, text.as_bytes())),
        )
    });
    let with_folder =
        |content: &[u8]| zip(&[&[Entry::deflated("runs/", content)], &entries[..]].concat());
    let mut bundle = with_folder(b"");
    verify(&bundle, &trust(&agent), &[]).expect(0, "VERIFIED");
    verify(&with_folder(b"hidden"), &trust(&agent), &[])
        .expect(1, "not those that the manifest lists");

    let directory = bundle
        .windows(4)
        .position(|bytes| bytes == b"PK\x01\x02")
        .unwrap();
    let packed_size = directory + 20;
    bundle[packed_size] += 1;
    verify(&bundle, &trust(&agent), &[]).expect(2, "overlaps");
}

#[test]
fn a_file_that_is_no_bundle_is_named_as_the_fault() {
    let agent = Agent::new();
    let bundle = Run::start(&agent).bundle();
    for flags in [&[][..], &["--run", "any"]] {
        let report =
            verify(&bundle[..bundle.len() - 1], &trust(&agent), flags).expect(2, "not a zip file");
        assert_eq!(report["failures"], json!(["bundle readable"]));
    }
}

#[test]
fn delegations_are_limited_before_any_is_read() {
    let agent = Agent::new();
    let mut export = Run::start(&agent).export_from(0);
    export
        .files
        .extend((0..16).map(|number| (format!("delegations/{number}.json"), " ".repeat(1 << 20))));
    verify(&export.zip(), &trust(&agent), &[])
        .expect(1, "delegations are larger than 16 MiB in all");
}

#[test]
fn a_timestamps_signed_attributes_count_in_the_order_that_they_come() {
    let (agent, mut authority) = (Agent::new(), Authority::new());
    let trust = super::anchors::trust(&agent, &authority, &Rekor::new());
    authority.sorts_attributes = false;
    verify(
        &Run::start(&agent).stamped(&authority).bundle(),
        &trust,
        &[],
    )
    .expect(0, "1 of 1");
}

#[test]
fn what_cannot_be_checked_does_not_pass() {
    let agent = Agent::new();
    let run = Run::start(&agent).stamped(&Authority::new());
    verify(&run.bundle(), &trust(&agent), &[]).expect(0, "no anchor's receipt was checked");
    let mut others = super::anchors::trust(&agent, &Authority::new(), &Rekor::new());
    others["witnesses"][0]["uri"] = "https://another.test".into();
    verify(&run.bundle(), &others, &["--strict"]).expect(3, "0 of 1");
    verify(&run.bundle(), &json!({}), &[]).expect(2, "`principals` is missing");
    verify(&run.bundle(), &trust(&agent), &["--run", &run.id]).expect(0, "VERIFIED");
    verify(&run.bundle(), &trust(&agent), &["--run", &uuid()]).expect(1, "does not hold");
    verify(
        &run.with(json!({ "spec_version": "0.2" })).bundle(),
        &trust(&agent),
        &[],
    )
    .expect(2, "UNVERIFIABLE");
}

#[test]
fn only_the_run_that_the_monitor_saw_is_monitored() {
    let agent = Agent::new();
    let backup = Run::start(&agent).steps(1);
    let seen = backup.clone().minutes_later(1).steps(2);
    let (recorder, watch) = Recorder::watched(&agent, &[&seen]);
    watch.expect(0, &[]);
    let against = |bundle: Vec<u8>| verify_against(&watch, "", &bundle, json!({}));
    verify_against(&watch, "report.json", &seen.bundle(), json!({})).expect(0, "signed+monitored");
    against(seen.export_from(3).zip()).expect(0, "signed+monitored");
    against(backup.clone().steps(2).bundle()).expect(1, "a fork: at seq 3");
    against(backup.clone().end().bundle()).expect(1, "a fork: the bundle ends it");
    against(backup.clone().minutes_later(2).bundle()).expect(1, "cut short");
    against(backup.bundle()).expect(2, "ask for a new export");
    against(seen.clone().steps(1).bundle()).expect(2, "the bundle goes to 4");
    against(Run::start(&agent).bundle()).expect(2, "it has not seen run");
    verify_against(&watch, "", &seen.bundle(), json!({ "monitors": [] }))
        .expect(2, "pinned monitor");

    recorder.serve(&[]);
    watch.expect(1, &["vanished"]);
    against(seen.bundle()).expect(1, "is gone from the recorder");
}

#[test]
fn a_stale_monitor_proves_nothing_and_a_saved_one_does_as_of_then() {
    let agent = Agent::new();
    let run = Run::start(&agent).end();
    let (_recorder, watch) = Recorder::watched(&agent, &[&run]);
    watch.expect(0, &[]);
    let monitors = json!([{ "vkey": watch.vkey(), "class": "operator", "max_age_s": 3600 }]);
    let trust = json!({ "principals": [agent.principal.id()], "monitors": monitors });
    let [state, saved] = [watch.state(), watch.state().with_file_name("saved")]
        .map(|path| path.display().to_string());
    let report = verify(
        &run.bundle(),
        &trust,
        &["--monitors", &state, "--save-monitors", &saved],
    )
    .expect(0, "monitored by");
    assert!(!report["assurance"].as_str().unwrap().contains("+monitored"));
    let as_of = |delay: u64| {
        let time = (watch.report().time + delay).to_string();
        verify(
            &run.bundle(),
            &trust,
            &["--monitors", &saved, "--as-of", &time],
        )
    };
    as_of(0).expect(0, "monitored by");
    as_of(7200).expect(2, "not fresh");
}

#[test]
fn a_step_as_deep_as_a_recorder_takes_verifies_and_a_deeper_one_is_not_checked() {
    let agent = Agent::new();
    verify(
        &Run::start(&agent).nested(990).bundle(),
        &trust(&agent),
        &[],
    )
    .expect(0, "VERIFIED");
    verify(
        &Run::start(&agent).nested(1001).bundle(),
        &trust(&agent),
        &[],
    )
    .expect(2, "nested more than 1000 deep");
}
