//! Second opinions from witnesses and peers, and feeding witnesses.

use std::fs;
use std::net::SocketAddr;

use onlooker_evidence::documents::statement::Standing::{Acknowledged, Conflict, Warning};
use onlooker_evidence::tracekit::sample::{Log, Tree};
use onlooker_host::time::now;
use onlooker_tlog::{Fork, Hash, SignedCheckpoint, Signer, VerifierKey};

use crate::support::monitor::*;
use crate::support::server::{Answer, Host};
use crate::support::{self, Process};

/// Pins the witness `a` with a URL, and gives its server.
fn ask_witness(watch: &mut Watch) -> Host {
    let host = Host::new();
    watch.policy(&format!(
        "witness a {} {}/prefix\nquorum a\n",
        witness("a").cosignature_vkey(),
        host.url
    ));
    host
}

pub fn was_shown(host: &Host, tree: &Tree, time: u64) {
    let (mut tree, path) = (
        tree.clone(),
        format!("prefix/{}/checkpoint", Hash::of(ORIGIN).to_hex()),
    );
    tree.cosign(&witness("a"), time);
    host.answer(move |asked| {
        if asked == path {
            Answer::body(tree.note())
        } else {
            Answer::status(404)
        }
    });
}

#[test]
fn a_witness_that_was_shown_another_history_brings_the_fork() {
    let common = sample_log();
    let log = grown(&common, 300);
    let mut watch = Watch::of(&log, &[]);
    let host = ask_witness(&mut watch);
    for honest in [&plain_log("empty", 0), &common.records, &log.records] {
        was_shown(&host, honest, now());
        watch.poll(0);
        watch.has_no_finding();
    }
    was_shown(&host, &forked(&common, 5).records, now());
    watch.poll(1);
    assert_eq!(watch.rules(Conflict), [CONSISTENCY]);
    let named = watch
        .statement()
        .findings_that_are(Warning)
        .next()
        .unwrap()
        .clone();
    assert!(
        named
            .detail
            .contains("witness.example/a cosigned both sides")
    );
    let key = [witness("a").cosignature_vkey().clone()];
    let sides = named
        .fork
        .unwrap()
        .verify(ORIGIN, &[log.vkey().clone()], &key)
        .unwrap();
    assert!(sides.iter().all(|side| side.cosignatures().len() == 1));
}

#[test]
fn a_witness_that_cosigned_only_what_both_sides_share_is_not_named() {
    let common = sample_log();
    let mut watch = Watch::of(&grown(&common, 9), &[]);
    let host = ask_witness(&mut watch);
    was_shown(&host, &common.records, now());
    watch.poll(0);
    was_shown(&host, &forked(&common, 5).records, now());
    watch.poll(1);
    watch.finding(CONSISTENCY, Conflict);
}

#[test]
fn a_witness_ahead_of_the_log_is_a_warning_then_withheld_data() {
    let log = sample_log();
    let (mut watch, later) = (Watch::of(&log, &NO_WINDOWS), grown(&log, 5));
    let host = ask_witness(&mut watch);
    was_shown(&host, &later.records, now());
    watch.poll(0);
    watch.finding(AVAILABILITY, Warning);
    watch.see(&later, 0);
    watch.has_no_finding();

    let latest = grown(&later, 5);
    was_shown(&host, &latest.records, now());
    watch.poll(0);
    watch.poll(1);
    watch.acknowledge(&watch.finding(AVAILABILITY, Conflict));
    watch.poll(0);
    watch.finding(AVAILABILITY, Acknowledged);
    was_shown(&host, &grown(&latest, 5).records, now());
    watch.poll(0);
    watch.poll(1);
}

#[test]
fn a_busy_log_may_show_its_witnesses_each_checkpoint_first() {
    let mut watch = Watch::of_tiles(&plain_log("first", 5), &NO_AVAILABILITY_WINDOW);
    let host = ask_witness(&mut watch);
    watch.poll(0);
    for size in [10, 20, 30] {
        was_shown(&host, &plain_log("first", size + 3), now());
        watch.see(&plain_log("first", size), 0);
        watch.has_no_finding();
    }
}

#[test]
fn a_cosignature_that_the_log_does_not_serve_counts_and_is_published() {
    let log = sample_log_at(now() - 7200);
    let mut watch = Watch::of(&log, &["--witness-window", "1h"]);
    let host = ask_witness(&mut watch);
    was_shown(&host, &log.records, log.time);
    watch.poll(0);
    host.answer(|_| Answer::status(404));
    watch.poll(0);
    watch.has_no_finding();
    assert_eq!(
        cosigned_size(&watch, witness("a").cosignature_vkey()),
        Some(10)
    );
}

#[test]
fn witnesses_and_peers_that_are_down_slow_or_lying_cause_nothing() {
    let common = sample_log();
    let (log, fork, liar) = (grown(&common, 5), forked(&common, 5), witness("a"));
    let forged = Signer::new(ORIGIN, &[9; 32])
        .unwrap()
        .sign_note(&fork.records.text());
    let mut statement = Watch::started(&log, &[]).statement();
    statement.trees[0].note = Some(forged.clone());
    let false_fork = |notes| Fork {
        notes,
        prefix_root: log.records.hashes.root(),
        proof: Vec::new(),
    };
    for notes in [
        [forged.clone(), log.records.note()],
        [plain_log("empty", 0).note(), log.records.note()],
    ] {
        let finding = serde_json::json!({
            "id": "1", "rule": CONSISTENCY, "detail": "", "standing": "conflict", "proof": true, "first_seen": 0,
            "fork": false_fork(notes),
        });
        statement
            .findings
            .push(serde_json::from_value(finding).unwrap());
    }
    let bodies = [
        forged.into(),
        fork.registries[ACME].note().into(),
        vec![b'a'; 2 << 20],
        statement.sign(&liar),
    ];
    let mut urls = vec![format!("http://{}", support::free_address())];
    for body in bodies.map(Some).into_iter().chain([None]) {
        let host = Host::new();
        host.answer(move |_| body.clone().map_or_else(Answer::silence, Answer::body));
        urls.push(host.url);
    }
    let mut watch = Watch::of(&log, &NO_WINDOWS);
    for (index, url) in urls.iter().enumerate() {
        let key = witness(&index.to_string()).cosignature_vkey().clone();
        watch.add(&[
            "--feed",
            &format!("{key}@{url}"),
            "--peer",
            &format!("{}@{url}", liar.vkey()),
        ]);
    }
    watch.poll(0);
    watch.has_no_finding();
    watch.vouches_for(&log.records);
}

#[test]
fn a_peer_brings_the_history_that_it_was_shown_and_the_forks_that_it_caught() {
    let common = sample_log();
    let (log, fork) = (grown(&common, 8), forked(&common, 5));
    let cases: [(&[&Log], i32); 3] = [(&[&common], 0), (&[&fork], 1), (&[&log, &fork], 1)];
    for (shown, code) in cases {
        let (peer, host) = (Watch::started(&common, &[]), Host::new());
        for (index, history) in (0..).zip(shown) {
            peer.see(*history, index);
        }
        host.serve(&peer.public());
        let unpinned = Watch::of(
            &log,
            &["--peer", &format!("{}@{}", witness("a").vkey(), host.url)],
        );
        assert!(unpinned.poll(0).stderr.contains("not signed by this key"));
        let watch = Watch::of(&log, &["--peer", &format!("{}@{}", peer.vkey(), host.url)]);
        watch.poll(code);
        assert_eq!(watch.rules(Conflict), vec![CONSISTENCY; code as usize]);
    }
}

/// The size of the published note, if `key` cosigned it.
pub fn cosigned_size(watch: &Watch, key: &VerifierKey) -> Option<u64> {
    let note = watch.statement().trees.remove(0).note.unwrap();
    assert_eq!(
        fs::read_to_string(watch.public().join("checkpoint")).unwrap(),
        note
    );
    let note = SignedCheckpoint::open(
        note.as_bytes(),
        watch.log_key.name(),
        [&watch.log_key],
        [key],
    )
    .unwrap();
    note.cosignatures().first().map(|_| note.size)
}

/// Our own witness, with its folder beside that of `watch`.
pub fn start_witness(
    watch: &Watch,
    address: SocketAddr,
    log: &VerifierKey,
) -> (Process, VerifierKey) {
    let state = watch.path("witness");
    let mut command = support::onlooker([
        "witness",
        "--state",
        &state,
        "--name",
        "witness.example/own",
    ]);
    let process = Process::listening(
        command.args(["--listen", &address.to_string(), "--log", &log.to_string()]),
        address,
    );
    (
        process,
        fs::read_to_string(format!("{state}/witness.vkey"))
            .unwrap()
            .parse()
            .unwrap(),
    )
}

#[test]
fn a_log_that_pushes_to_nobody_gets_witnessed() {
    let mut watch = Watch::of_tiles(&plain_log("first", 5), &[]);
    let address = support::free_address();
    let (witness, key) = start_witness(&watch, address, &watch.log_key);
    watch.add(&["--feed", &format!("{key}@http://{address}")]);
    // Each new process first guesses size 0, and learns better from a 409.
    for size in [5, 5, 300] {
        watch.see(&plain_log("first", size), 0);
        assert_eq!(cosigned_size(&watch, &key), Some(size));
    }
    let by_another_feeder = plain_log("first", 400).add_checkpoint(300).unwrap();
    assert_eq!(
        support::post(address, "/add-checkpoint", by_another_feeder).status,
        200
    );
    let mut flipped = plain_log("first", 600);
    flipped.entries[500][3] ^= 1;
    watch.see(&flipped, 2);
    let held = support::get(
        address,
        &format!("/{}/checkpoint", Hash::of(ORIGIN).to_hex()),
    );
    assert!(
        held.text().contains("\n400\n"),
        "what was not checked was fed"
    );

    watch.see(&plain_log("first", 600), 0);
    drop(witness);
    watch.poll(0);
    assert_eq!(cosigned_size(&watch, &key), Some(600));
}

#[test]
fn feeding_a_witness_that_is_on_another_history_ends_in_the_fork() {
    let mut watch = Watch::of_tiles(&plain_log("first", 20), &[]);
    let address = support::free_address();
    let (_witness, key) = start_witness(&watch, address, &watch.log_key);
    watch.policy(&format!("witness own {key} http://{address}\nquorum own\n"));
    watch.add(&["--feed", "own"]);
    assert_eq!(
        support::post(
            address,
            "/add-checkpoint",
            plain_log("second", 7).add_checkpoint(0).unwrap()
        )
        .status,
        200
    );
    watch.poll(1);
    watch.finding(CONSISTENCY, Conflict);
    assert_eq!(cosigned_size(&watch, &key), None);
}
