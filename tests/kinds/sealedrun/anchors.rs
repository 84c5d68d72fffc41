//! Anchors, in the monitor and in `verify`.

use onlooker_evidence::documents::statement::Standing;
use rcgen::ExtendedKeyUsagePurpose;
use serde_json::{Value, json};

use super::sign::{Agent, REKOR, Run, TSA, minutes_ago, uuid};
use super::{Recorder, verify};
use crate::support::anchors::{Authority, Rekor};

pub fn trust(agent: &Agent, authority: &Authority, rekor: &Rekor) -> Value {
    let valid_for = json!({ "start": "2020-01-01T00:00:00Z" });
    let witnesses = json!([
        { "type": "rfc3161", "uri": TSA, "valid_for": valid_for, "roots": [authority.root_pem] },
        { "type": "rekor", "uri": REKOR, "valid_for": valid_for, "public_key": rekor.key_pem() },
    ]);
    json!({ "principals": [agent.principal.id()], "witnesses": witnesses })
}

fn old_run(agent: &std::sync::Arc<Agent>) -> Run {
    Run::start_as(agent, &uuid(), minutes_ago(600)).steps(1)
}

#[test]
fn timely_anchors_of_either_kind_cover_their_steps() {
    let (agent, authority, rekor) = (Agent::new(), Authority::new(), Rekor::new());
    let trust = trust(&agent, &authority, &rekor);
    let anchored = old_run(&agent)
        .minutes_later(59)
        .stamped(&authority)
        .steps(1)
        .logged(&rekor)
        .end();
    let (_recorder, watch) = Recorder::watched(&agent, &[&anchored, &Run::start(&agent).steps(1)]);
    let watch = watch
        .with_file("--trust", &trust)
        .with("--reread-every", "0");
    watch.expect(0, &[]);
    watch.expect(0, &[]);
    let report = verify(&anchored.bundle(), &trust, &["--strict"]).expect(0, "2 of 2");
    assert!(
        report["assurance"]
            .as_str()
            .unwrap()
            .starts_with("anchored")
    );
}

#[test]
fn a_receipt_that_the_listed_witness_did_not_sign_is_bad() {
    let (agent, rekor) = (Agent::new(), Rekor::new());
    let web_server = Authority::certified_for(ExtendedKeyUsagePurpose::ServerAuth);
    let trust = trust(&agent, &web_server, &rekor);
    let start = || Run::start(&agent);
    let mut backdated = start().logged(&rekor);
    let mut anchor = backdated.records.pop().unwrap();
    anchor["extensions"]["sealedrun.anchor"]["receipt"]["integrated_time"] = 1_700_000_000.into();
    let runs = [
        start().stamped(&Authority::new()),
        start().stamped(&web_server),
        start().logged(&Rekor::new()),
        backdated.with(anchor),
    ];
    let (_recorder, watch) = Recorder::watched(&agent, &runs.each_ref());
    watch
        .with_file("--trust", &trust)
        .expect(1, &["bad_anchor"; 4]);
    for run in runs {
        assert_eq!(
            verify(&run.bundle(), &trust, &[]).expect(1, "seq 1")["failures"],
            json!(["witness"])
        );
    }
}

#[test]
fn a_late_anchor_is_found_also_when_the_witnesses_are_listed_later() {
    let (agent, authority) = (Agent::new(), Authority::new());
    let (_recorder, watch) = Recorder::watched(
        &agent,
        &[&old_run(&agent).minutes_later(61).stamped(&authority)],
    );
    watch.expect(0, &[]);
    assert!(
        !watch
            .report()
            .rules_checked
            .contains(&"anchor receipts".into())
    );
    watch
        .with_file("--trust", trust(&agent, &authority, &Rekor::new()))
        .expect(1, &["late_anchor"]);
}

#[test]
fn a_missing_anchor_is_a_warning_and_then_a_conflict() {
    let (agent, authority) = (Agent::new(), Authority::new());
    let run = old_run(&agent);
    let (recorder, watch) = Recorder::watched(&agent, &[&run]);
    let watch = watch.with_file("--trust", trust(&agent, &authority, &Rekor::new()));
    let warning = watch.expect(0, &["missing_anchor"]).remove(0);
    assert!(
        warning.standing == Standing::Warning && warning.conflict_at > Some(warning.first_seen)
    );

    let anchored = run.minutes_later(1).stamped(&authority);
    recorder.serve(&[&anchored]);
    watch.expect(0, &[]);
    recorder.serve(&[&anchored.steps(1).end()]);
    watch.expect(0, &["missing_anchor"]);
    // Under another window, the first anchor is judged again too.
    watch
        .with("--witness-window", "0")
        .expect(1, &["late_anchor", "missing_anchor"]);
}

#[test]
fn steps_from_before_anchors_were_required_need_none() {
    let agent = Agent::new();
    let (_recorder, watch) = Recorder::watched(&agent, &[&old_run(&agent)]);
    let watch = watch.with_file("--trust", trust(&agent, &Authority::new(), &Rekor::new()));
    watch
        .with("--witness-since", minutes_ago(300).to_string())
        .expect(0, &[]);
}

#[test]
fn an_anchor_of_another_record_is_proof_with_no_witness_listed() {
    let agent = Agent::new();
    let anchor = Run::start(&agent)
        .stamped(&Authority::new())
        .records
        .pop()
        .unwrap();
    let run =
        Run::start(&agent).with(json!({ "kind": "anchor", "extensions": anchor["extensions"] }));
    let (_recorder, watch) = Recorder::watched(&agent, &[&run]);
    assert!(watch.expect(1, &["anchor"])[0].proof);
}

#[test]
fn a_timestamp_that_we_cannot_evaluate_is_not_called_forged() {
    let agent = Agent::new();
    let authority = Authority::with_unknown_extension();
    let trust = trust(&agent, &authority, &Rekor::new());
    let run = old_run(&agent).stamped(&authority).end();
    let (_recorder, watch) = Recorder::watched(&agent, &[&run]);
    let watch = watch
        .with_file("--trust", &trust)
        .with("--witness-window", "0");
    for _ in 0..2 {
        assert_eq!(
            watch.expect(0, &["not_checked"])[0].evidence["ids"],
            json!([run.id])
        );
    }
    verify(&run.bundle(), &trust, &["--strict"]).expect(3, "an extension that we cannot check");
}
