//! `rekor anchors`: what the signer says that it anchored, and what Rekor holds under its publishing key.

use jiff::Timestamp;
use onlooker_evidence::documents::statement::Standing::{Conflict, Warning};
use onlooker_evidence::json::canonical;
use onlooker_evidence::tracekit::sample::{Log, Tree};
use onlooker_monitor::status::Status;
use onlooker_tlog::Hash;
use onlooker_tlog::encoding::{from_base64, to_base64};
use onlooker_tlog::merkle::Path;
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use serde_json::json;

use crate::support::anchors::{Authority, p256};
use crate::support::monitor::*;
use crate::support::server::{Answer, Host};

const ANCHORS: &str = "rekor anchors";
const SHARD: &str = "rekor.example";
const ED25519_SPKI: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

/// A Rekor v2 shard, a timestamp authority, and a signer's publishing key.
struct Sigstore {
    host: Host,
    shard: Tree,
    authority: Authority,
    publishing_key: KeyPair,
}

impl Sigstore {
    fn new() -> Self {
        let mut shard = Tree::new(SHARD, SHARD).unwrap();
        (0..300).for_each(|index| shard.add_entry(format!("{{\"another\":{index}}}").as_bytes()));
        Self {
            host: Host::new(),
            shard,
            authority: Authority::new(),
            publishing_key: p256(),
        }
    }

    /// Its first four bytes are the key ID.
    fn id(&self) -> Hash {
        Hash::of_parts(&[
            SHARD.as_bytes(),
            b"\n\x01",
            self.shard.signer.vkey().public(),
        ])
    }

    fn watch(&self, log: &Log, flags: &[&str]) -> Watch {
        let always = json!({ "start": "2020-01-01T00:00:00Z" });
        let key = to_base64([ED25519_SPKI, self.shard.signer.vkey().public()].concat());
        let key = json!({ "rawBytes": key, "keyDetails": "PKIX_ED25519", "validFor": always });
        let chain =
            json!({ "certificates": [{ "rawBytes": to_base64(&self.authority.certificate) }] });
        let root = json!({
            "tlogs": [{ "baseUrl": self.host.url, "logId": { "keyId": self.id() }, "publicKey": key }],
            "timestampAuthorities": [{ "certChain": chain, "validFor": always }],
        });
        let mut watch = Watch::of(log, &[&NO_WINDOWS, flags].concat());
        let spki = to_base64(self.publishing_key.subject_public_key_info());
        watch.add(&[
            "--rekor",
            &watch.write("root.json", root.to_string()),
            "--publishing-key",
            &spki,
        ]);
        watch
    }

    /// Gives the line of `/anchors`.
    fn anchor(&mut self, log: &Log) -> String {
        let (note, index) = (log.records.note(), self.shard.size());
        let key = json!({ "rawBytes": to_base64(self.publishing_key.subject_public_key_info()) });
        let signature = json!({
            "content": to_base64(self.publishing_key.sign(note.as_bytes()).unwrap()),
            "verifier": { "keyDetails": "PKIX_ECDSA_P256_SHA_256", "publicKey": key },
        });
        let entry = json!({ "data": { "algorithm": "SHA2_256", "digest": Hash::of(&note) }, "signature": signature });
        let body = canonical(
            &json!({ "apiVersion": "0.0.2", "kind": "hashedrekord", "spec": { "hashedRekordV002": entry } }),
        );
        self.shard.add_entry(&body);
        let shard = self.shard.clone();
        self.host.answer(move |path| {
            shard
                .get(&path["api/v2/".len()..])
                .map_or(Answer::status(404), Answer::body)
        });

        let proof = json!({
            "logIndex": index.to_string(), "treeSize": (index + 1).to_string(), "rootHash": self.shard.hashes.root(),
            "hashes": self.shard.hashes.proof(&Path::inclusion(index, index + 1).unwrap()),
            "checkpoint": { "envelope": self.shard.note() },
        });
        let rekor = json!({ "logId": { "keyId": self.id() }, "canonicalizedBody": to_base64(body), "inclusionProof": proof });
        let token = from_base64(self.authority.stamp(&Hash::of(&note), Timestamp::now())).unwrap();
        let granted = [&[0x30, 3, 2, 1, 0], &token[..]].concat();
        let response = [
            &[0x30, 0x82],
            &(granted.len() as u16).to_be_bytes()[..],
            &granted,
        ]
        .concat();
        format!(
            "{}\n",
            json!({ "size": log.size(), "note": note, "rekor": rekor, "tsa": to_base64(response) })
        )
    }
}

#[track_caller]
fn see(watch: &Watch, log: &Log, anchors: &str, code: i32) {
    let anchors = anchors.to_owned();
    watch.host.serve_but(log, move |path| {
        (path == "anchors").then(|| Answer::body(anchors.clone()))
    });
    watch.poll(code);
}

#[test]
fn honest_anchors_are_clean_and_the_shard_is_read_from_the_first() {
    let (mut sigstore, log) = (Sigstore::new(), sample_log());
    let (watch, later) = (sigstore.watch(&log, &[]), grown(&log, 5));
    see(&watch, &log, "", 0);
    // The second is made between our reading of the note and of the anchors.
    let anchors = sigstore.anchor(&log) + &sigstore.anchor(&later);
    see(&watch, &log, &anchors, 0);
    see(&watch, &later, &anchors, 0);
    watch.has_no_finding();
    assert!(
        watch.report().rules_checked.contains(&ANCHORS.into())
            && watch.statement().trees.len() == 3
    );
    let bundles = sigstore
        .host
        .requests()
        .into_iter()
        .map(|request| request.path)
        .filter(|path| path.contains("entries"));
    assert_eq!(
        bundles.collect::<Vec<_>>(),
        ["api/v2/tile/entries/001.p/46"]
    );
}

#[test]
fn an_anchor_of_another_history_is_proof() {
    let (mut sigstore, common) = (Sigstore::new(), sample_log());
    let log = grown(&common, 9);
    let watch = sigstore.watch(&log, &[]);
    see(&watch, &log, &sigstore.anchor(&forked(&common, 4)), 1);
    assert_eq!(watch.rules(Conflict), [ANCHORS, CONSISTENCY]);
}

#[test]
fn an_anchor_that_does_not_verify_is_a_conflict_only_if_it_lasts() {
    let (mut sigstore, log) = (Sigstore::new(), sample_log());
    let (watch, good) = (sigstore.watch(&log, &[]), sigstore.anchor(&log));
    let bad = good.replace("\"logIndex\":\"300\"", "\"logIndex\":\"299\"");
    see(&watch, &log, &bad, 2);
    watch.finding(ANCHORS, Warning);
    see(&watch, &log, &good, 0);
    watch.has_no_finding();
    see(&watch, &log, &bad, 2);
    see(&watch, &log, &bad, 1);
    watch.finding(ANCHORS, Conflict);
}

#[test]
fn an_entry_that_the_signer_does_not_serve_is_only_ever_a_warning() {
    let (mut sigstore, log) = (Sigstore::new(), sample_log());
    let (hidden, served) = (sigstore.anchor(&forked(&log, 3)), sigstore.anchor(&log));
    let [by_default, from_the_start] =
        [&[][..], &["--rekor-start-at", "0"]].map(|flags| sigstore.watch(&log, flags));
    for _ in 0..3 {
        see(&by_default, &log, &served, 0);
        see(&from_the_start, &log, &served, 0);
    }
    by_default.has_no_finding();
    assert!(
        from_the_start
            .finding(ANCHORS, Warning)
            .detail
            .contains("entry 300")
    );
    see(&from_the_start, &grown(&log, 3), &(hidden + &served), 1);
}

#[test]
fn rekors_outage_or_fork_is_not_held_against_the_log() {
    let (mut sigstore, log) = (Sigstore::new(), sample_log());
    let (watch, anchor) = (sigstore.watch(&log, &[]), sigstore.anchor(&log));
    see(&watch, &log, &anchor, 0);
    sigstore.host.answer(|_| Answer::status(403));
    (0..3).for_each(|_| see(&watch, &log, &anchor, 0));
    watch.has_no_finding();
    let parties = Status::read(&watch.state).unwrap().third_parties;
    assert!(parties.len() == 1 && parties[0].trouble.is_some());

    sigstore.shard = Sigstore::new().shard;
    sigstore.anchor(&grown(&log, 3));
    watch.host.serve_but(&log, move |path| {
        (path == "anchors").then(|| Answer::body(anchor.clone()))
    });
    crate::support::run(&mut watch.command(&["--once"])).expect_code(0);
    assert!(watch.rules(Warning).contains(&CONSISTENCY.into()));
}

#[test]
fn an_endless_list_of_anchors_is_cut_short() {
    let log = sample_log();
    let watch = Sigstore::new().watch(&log, &[]);
    see(&watch, &log, &"\n".repeat(8 << 20), 2);
    assert!(
        watch
            .statement()
            .findings
            .last()
            .unwrap()
            .detail
            .contains("100 of them do not verify")
    );
}
