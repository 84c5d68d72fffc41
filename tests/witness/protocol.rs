//! C2SP tlog-witness, and the mistakes that other witnesses have made.

use std::sync::Barrier;
use std::thread;

use aws_lc_rs::signature::{KeyPair, ML_DSA_44_SIGNING, PqdsaKeyPair};
use onlooker_tlog::{Checkpoint, Hash, KeyType, VerifierKey, cosignature};

use crate::support;
use crate::support::witness::{Log, Site, request};

on_each_store!(
    follows_a_log_across_a_crash,
    one_of_many_racing_requests_is_cosigned,
    a_replay_gets_a_fresh_time_and_is_not_stored,
    other_extension_lines_are_no_fork,
    a_refusal_has_its_status_and_changes_nothing,
);

fn follows_a_log_across_a_crash(site: Site) {
    let log = Log::new("go.sum database tree + more");
    let witness = site.start_with(&[&log], &[]);
    assert_eq!(site.get(&log, "checkpoint").status, 404);
    site.cosign(&log, 0, 0);
    site.cosign(&log, 0, 5);
    let cosigned = site.add(&log, 5, 11);
    let vkey = site.vkey();
    drop(witness);

    let _witness = site.start(&[]);
    assert_eq!(
        site.get(&log, "checkpoint").text(),
        log.note(11) + cosigned.text()
    );
    assert_eq!((site.held(&log), site.vkey()), (11, vkey));
    assert_eq!(site.add(&log.fork(10, 1), 11, 12).status, 422);
    site.cosign(&log, 11, 12);
}

fn one_of_many_racing_requests_is_cosigned(site: Site) {
    const RACERS: u64 = 16;
    let log = Log::new("race.example");
    let _witness = site.start_with(&[&log], &[]);
    let mut old = 0;
    let ready = Barrier::new(RACERS as usize);
    for _ in 0..4 {
        let race = |size| {
            let body = log.request(old, size);
            ready.wait();
            (size, site.post(body))
        };
        let replies: Vec<_> = thread::scope(|scope| {
            let racers: Vec<_> = (1..=RACERS)
                .map(|step| scope.spawn(move || race(old + step)))
                .collect();
            racers
                .into_iter()
                .map(|racer| racer.join().unwrap())
                .collect()
        });
        let (won, lost): (Vec<_>, Vec<_>) = replies
            .into_iter()
            .partition(|(_, reply)| reply.status == 200);
        assert_eq!(won.len(), 1);
        old = won[0].0;
        assert!(
            lost.iter()
                .all(|(_, reply)| (reply.status, reply.text()) == (409, &format!("{old}\n"))),
            "{lost:?}"
        );
    }
}

fn a_replay_gets_a_fresh_time_and_is_not_stored(site: Site) {
    let log = Log::new("replay.example");
    let _witness = site.start_with(&[&log], &[]);
    let first = site.cosign(&log, 0, 3);
    let stored = site.get(&log, "checkpoint").body;
    let later = support::wait_for("a later time", || {
        Some(site.cosign(&log, 3, 3)).filter(|&time| time > first)
    });
    assert!(later >= first + 60 || site.get(&log, "checkpoint").body == stored);
}

fn other_extension_lines_are_no_fork(site: Site) {
    let log = Log::new("extensions.example");
    let _witness = site.start_with(&[&log], &[]);
    for (old, extension) in [(0, "one\n"), (4, "two\n"), (4, "")] {
        let text = log.text(4) + extension;
        site.expect_cosigned(
            &text,
            &site.post(request(old, &[], &log.signer.sign_note(&text))),
        );
    }
    assert_eq!(site.forks(&log), []);
}

fn a_refusal_has_its_status_and_changes_nothing(site: Site) {
    let log = Log::new("refusals.example");
    let fresh = Log::new("fresh.example");
    let _witness = site.start_with(&[&log, &fresh], &[]);
    site.cosign(&log, 0, 3);

    let honest = log.request(3, 7);
    let proof = log.proof(3, 7);
    let signed = |text: &str| request(3, &proof, &log.signer.sign_note(text));
    let not_empty = Checkpoint {
        origin: fresh.origin.clone(),
        size: 0,
        root: Hash::of("x"),
    }
    .text();
    let mut stray_bits = honest.clone().into_bytes();
    stray_bits[honest.len() - 3] += 1;
    for (status, body) in [
        (400, String::new()),
        (400, honest.replace('\n', "\r\n")),
        (400, honest.replace("old 3", "old 03")),
        (400, String::from_utf8(stray_bits).unwrap()),
        (400, request(3, &[Hash::default(); 64], &log.note(7))),
        (400, request(8, &[], &log.note(7))),
        (
            400,
            signed(&format!("{}{}\n", log.text(7), "x".repeat(4096))),
        ),
        (403, log.rekeyed().request(3, 7)),
        (403, honest.replace("\n7\n", "\n8\n")),
        (403, format!("{honest}{}\n", honest.lines().last().unwrap())),
        (404, Log::new("unknown.example").request(0, 1)),
        (409, log.request(0, 7)),
        (413, honest.clone() + &"x".repeat(1 << 20)),
        (422, request(3, &proof[1..], &log.note(7))),
        (422, request(0, &proof, &fresh.note(7))),
        (422, request(0, &[], &fresh.signer.sign_note(&not_empty))),
    ] {
        // A server may hang up on a body that it will not read.
        let reply = support::http::request(
            site.address,
            "POST",
            "/add-checkpoint",
            &[],
            body.as_bytes(),
        );
        assert_eq!(
            reply.map_or(413, |reply| reply.status),
            status,
            "{body:.400}"
        );
    }
    assert_eq!(support::get(site.address, "/add-checkpoint").status, 405);
    assert_eq!(site.get(&fresh, "checkpoint").status, 404);
    site.cosign(&log, 3, 7);
}

#[test]
fn lines_that_an_ml_dsa_signature_does_not_cover_are_never_cosigned_or_kept() {
    let site = Site::sqlite();
    let log = Log::new("quantum.example");
    let pair = PqdsaKeyPair::from_seed(&ML_DSA_44_SIGNING, &[1; 32]).unwrap();
    let vkey = VerifierKey::new(&log.origin, KeyType::MlDsa44, pair.public_key().as_ref()).unwrap();
    let line = |log: &Log| {
        let root = log.tree(4).checkpoint(&log.origin).root;
        let message =
            cosignature::subtree_message(&log.origin, 1, &log.origin, 0..4, &root).unwrap();
        let mut signature = vec![0; ML_DSA_44_SIGNING.signature_len()];
        pair.sign(&message, &mut signature).unwrap();
        cosignature::line(&vkey, 1, &signature)
    };
    let send = |log: &Log, old, more: &str| {
        site.post(request(
            old,
            &[],
            &format!("{}{more}\n{}", log.text(4), line(log)),
        ))
        .status
    };
    let _witness = site.start(&["--log", &vkey.to_string(), "--log", &log.vkey()]);
    assert_eq!(
        [
            send(&log, 0, "added\n"),
            send(&log, 0, ""),
            send(&log, 4, "added\n")
        ],
        [403, 200, 403]
    );

    assert_eq!(send(&log.fork(0, 1), 4, "added\n"), 403);
    let forks = site.get(&log, "forks");
    assert!(site.forks(&log).len() == 1 && !forks.text().contains("added"));

    let covered = log.signer.sign_note(&(log.text(4) + "signed\n")) + &line(&log);
    assert_eq!(site.post(request(4, &[], &covered)).status, 200);
}
