use onlooker_tlog::encoding::to_base64;
use onlooker_tlog::{Checkpoint, Hash, Policy, Signer};
use serde_json::{Value, json};

use super::chain::{Faults, Run};
use super::keys::{RecordKey, Signature, check_claims};
use super::*;
use crate::json;

fn line(event: &Value) -> Value {
    let hash = spell_hash(&Hash::of(json::canonical(event)));
    json!({ "v": 2, "event": event, "hash": hash, "alg": "ed25519", "kid": null, "sig": null })
}

fn parse(line: &Value) -> (Record, Claim) {
    Record::parse(line.to_string().as_bytes()).unwrap()
}

fn record(event: Value) -> Record {
    parse(&line(&event)).0
}

#[test]
fn only_the_envelope_can_make_a_line_no_record() {
    let odd = record(json!("text"));
    assert!(odd.hash_matches && !odd.event_is_object);
    let odd = record(
        json!({ "seq": "1", "prev_hash": 2, "log_id": "AB", "ts": [], "type": "run.final", "data": 3 }),
    );
    assert_eq!(
        (odd.seq, odd.prev_hash, odd.log_id, odd.ts),
        (None, None, None, None)
    );
    assert_eq!(
        odd.kind,
        Kind::RunFinal {
            head_run_seq: None,
            head_hash: None
        }
    );

    for (key, value) in [
        ("v", json!(1)),
        ("extra", json!(0)),
        ("hash", json!(format!("sha256:{}", "A".repeat(64)))),
    ] {
        let mut line = line(&json!({}));
        line[key] = value;
        assert_eq!(
            Record::parse(line.to_string().as_bytes()),
            Err(RecordError::Shape)
        );
    }
}

#[test]
fn a_spelling_changes_nothing() {
    let line = line(
        &json!({ "seq": 1, "type": "run.registered", "tenant": "a", "ts": "1970-01-01T00:01:00.500000Z" }),
    );
    let respelt = format!("{line:#}")
        .replace("\"seq\": 1", "\"s\\u0065q\": 1.0")
        .replace("run.reg", "run\\u002ereg");
    let (record, claim) = parse(&line);
    assert_eq!(
        (record.unix_time(), record.tenant),
        (Some(60), tenant_digest("a"))
    );
    assert_eq!(Record::parse(respelt.as_bytes()), Ok((record, claim)));
}

#[test]
fn a_run_is_a_pair_and_not_the_two_joined() {
    assert_eq!(
        record(json!({ "tenant": "a/b", "run_id": "c" })).run,
        run_digest("a/b", "c")
    );
    assert_ne!(run_digest("a/b", "c"), run_digest("a", "b/c"));
}

#[test]
fn leaves_are_owed_by_type_run_and_level() {
    use {LeafType::*, Owed::*};
    for (kind, tenant, run_id, tenant_level, owed) in [
        ("run.final", "a", "r", false, Some(OwnTenant(RunFinal))),
        (
            "capture.gap",
            "a",
            SIGNER_RUN_ID,
            true,
            Some(OwnTenant(Gap)),
        ),
        (
            "capture.gap",
            SIGNER_TENANT,
            SIGNER_RUN_ID,
            true,
            Some(EveryTenant(Gap)),
        ),
        ("capture.gap", SIGNER_TENANT, SIGNER_RUN_ID, false, None),
        ("trace.tamper", "a", SIGNER_RUN_ID, false, None),
        (
            "key.retire",
            SIGNER_TENANT,
            SIGNER_RUN_ID,
            false,
            Some(EveryTenant(KeyRetire)),
        ),
        ("tool.call", "a", "r", true, None),
    ] {
        let event = json!({ "type": kind, "tenant": tenant, "run_id": run_id, "data": { "tenant_level": tenant_level } });
        assert_eq!(record(event).owed, owed, "{kind} {tenant} {run_id}");
    }
}

#[test]
fn leaves_and_registries_follow_the_worked_example() {
    let salt =
        hex::decode("c9a7e476bacbbf87e60c30ba2612595b5a1a0bd1dcb1ba8dbd37c30be1fec8a8").unwrap();
    let origin = registry_origin("log/1", &salt);
    assert_eq!(origin, "log/1/registry/62d28187e34b4d26bb63c6d6f490e8b3");
    assert!(
        is_registry_origin(&origin, "log/1")
            && !is_registry_origin(&format!("{origin}/.."), "log/1")
    );
    assert!(
        run_hash(&salt, "run-1")
            .to_hex()
            .starts_with("34bc0067fd0081b5")
    );

    let at =
        |seq: u64| record(json!({ "type": "run.final", "seq": seq, "log_id": "ab".repeat(16) }));
    let leaf = Leaf::of(&at(258), run_hash(&salt, "run-1")).unwrap();
    let bytes = leaf.encode();
    assert_eq!(
        (bytes.len(), bytes[0], bytes[33], &bytes[55..57]),
        (Leaf::SIZE, 2, 0xab, &[1, 2][..])
    );
    assert_eq!(
        (Leaf::parse(&bytes), Leaf::parse(&bytes[..88])),
        (Some(leaf), None)
    );
    assert!(leaf.points_to(&at(258)) && !leaf.points_to(&at(259)));
}

#[test]
fn a_chain_fault_is_named_once_and_alone() {
    let step = |run: Run, kind: &str, skip: u64| {
        let (last, head) = if let Run::Open { run_seq, head } = run {
            (Some(run_seq), head)
        } else {
            (None, ZERO_HASH)
        };
        let run_seq = last.map_or(0, |last| last + 1) + skip;
        let head = spell_hash(&head);
        let data = json!({ "head_run_seq": last.map(|last| last + skip), "head_hash": head });
        run.step(&record(
            json!({ "type": kind, "run_seq": run_seq, "run_prev_hash": head, "data": data }),
        ))
    };
    let none = Faults::default();
    assert_eq!(
        step(Run::New, "tool.call", 0).1,
        Faults {
            registered: true,
            ..none
        }
    );
    let (open, faults) = step(Run::New, "run.registered", 0);
    assert_eq!(faults, none);
    assert_eq!(
        step(open, "run.registered", 0).1,
        Faults {
            registered: true,
            ..none
        }
    );
    assert_eq!(
        step(open, "run.final", 1).1,
        Faults {
            chain: true,
            final_head: true,
            ..none
        }
    );
    let (skipped, faults) = step(open, "tool.call", 1);
    assert_eq!(
        faults,
        Faults {
            chain: true,
            ..none
        }
    );
    assert_eq!(step(skipped, "run.final", 0), (Run::Finished, none));
    assert_eq!(
        step(Run::Finished, "run.registered", 0),
        (
            Run::Finished,
            Faults {
                after_final: true,
                ..none
            }
        )
    );
}

#[test]
fn claims_are_checked_under_the_key_that_they_name() {
    let signer = Signer::new("key", &[7; 32]).unwrap();
    let key = RecordKey::new(signer.vkey().ed25519().unwrap().clone());
    let signed = |seq: usize, alg: &str, kid: Hash| {
        let mut line = line(&json!({ "seq": seq }));
        (line["alg"], line["kid"]) = (alg.into(), spell_hash(&kid).into());
        line["sig"] = to_base64(signer.sign(&parse(&line).1.message)).into();
        parse(&line).1
    };
    let mut claims: Vec<_> = (0..300)
        .map(|seq| signed(seq, "ed25519", key.kid()))
        .collect();
    let mut expected = vec![Signature::Good; claims.len()];
    (claims[3], expected[3]) = (signed(3, "ed448", key.kid()), Signature::Bad);
    (claims[5], expected[5]) = (signed(5, "ed25519", ZERO_HASH), Signature::UnknownKey);
    (claims[200].signature, expected[200]) = (None, Signature::Bad);
    (claims[250].signature, expected[250]) = (claims[251].signature, Signature::Bad);
    assert_eq!(
        check_claims(&claims, |kid| (*kid == key.kid()).then_some(&key)),
        expected
    );
}

#[test]
fn a_note_has_three_lines_and_no_signer_twice() {
    let log = Signer::new("log", &[1; 32]).unwrap();
    let stranger = Signer::new("stranger", &[2; 32]).unwrap();
    let open = |note: String| {
        open_note(
            note.as_bytes(),
            std::slice::from_ref(log.vkey()),
            &Policy::default(),
        )
        .is_ok()
    };
    let text = Checkpoint {
        origin: "log".into(),
        size: 1,
        root: ZERO_HASH,
    }
    .text();
    assert!(open(log.sign_note(&text) + &stranger.cosign(&text, 1)));
    assert!(!open(
        log.sign_note(&text) + &stranger.cosign(&text, 1) + &stranger.cosign(&text, 2)
    ));
    assert!(!open(log.sign_note(&format!("{text}extension\n"))));
    assert!(!open(log.sign_note(&format!("other-{text}"))));
}
