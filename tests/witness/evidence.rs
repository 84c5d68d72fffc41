//! Proof of forks: what is kept, and who is told.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use onlooker_host::http::{self, Request, StatusCode};
use onlooker_tlog::{Fork, Hash};
use serde_json::Value;

use crate::support::witness::{Log, Site, metric, request};
use crate::support::{self, Server};

on_each_store!(
    both_kinds_of_proof_are_kept_served_and_exported,
    a_proof_that_merely_fails_is_only_counted,
    the_first_proofs_are_never_pushed_out,
    a_stranger_can_neither_wake_the_operator_nor_frame_an_origins_owner,
    an_alert_outlasts_a_crash_and_is_sent_once_on_each_channel,
);

fn both_kinds_of_proof_are_kept_served_and_exported(site: Site) {
    let log = Log::new("fork.example");
    let honest = Log::new("honest.example");
    let witness = site.start_with(&[&log, &honest], &[]);
    site.cosign(&log, 0, 7);
    assert_eq!(site.add(&log.fork(6, 1), 7, 7).status, 422);
    assert_eq!(site.add(&log.fork(6, 2), 0, 7).status, 409);
    assert_eq!(site.add(&log.fork(2, 3), 7, 20).status, 422);
    assert_eq!(site.add(&log.fork(2, 3), 7, 20).status, 422);

    let forks = site.forks(&log);
    assert_eq!((forks.len(), site.forks(&honest).len()), (3, 0));
    for fork in &forks {
        let [cosigned, _] = fork
            .verify(&log.origin, &[log.signer.vkey().clone()], &[site.vkey()])
            .unwrap();
        assert_eq!((cosigned.size, cosigned.cosignatures().len()), (7, 1));
    }
    site.cosign(&log, 7, 8);
    drop(witness);

    let export = |args: &[&str]| {
        serde_json::from_str::<Vec<Fork>>(&site.admin(args).expect_code(0).stdout).unwrap()
    };
    assert_eq!(export(&["forks"]), forks);
    assert_eq!(export(&["forks", &log.origin]), forks);
    assert_eq!(export(&["forks", &honest.origin]), []);
    site.admin(&["forks", "mistyped.example"])
        .expect_error("no log has the origin");
}

fn a_proof_that_merely_fails_is_only_counted(site: Site) {
    let log = Log::new("framed.example");
    let ops = support::free_address();
    let _witness = site.start_with(&[&log], &["--metrics-listen", &ops.to_string()]);
    site.cosign(&log, 0, 7);
    let proof = log.proof(7, 20);
    for wrong in 0..proof.len() {
        let mut proof = proof.clone();
        proof[wrong] = Hash::default();
        assert_eq!(site.post(request(7, &proof, &log.note(20))).status, 422);
    }
    assert_eq!(site.post(request(7, &proof, &log.note(7))).status, 422);
    assert_eq!(site.add(&log.fork(0, 1).rekeyed(), 7, 7).status, 403);
    assert_eq!(site.add(&log, 3, 3).status, 409);
    assert_eq!(site.forks(&log), []);
    assert_eq!(
        [metric(ops, "failed_proofs_total"), metric(ops, "incidents")],
        [proof.len() as f64 + 1.0, 0.0]
    );
}

fn the_first_proofs_are_never_pushed_out(site: Site) {
    let log = Log::new("many-forks.example");
    let _witness = site.start_with(&[&log], &[]);
    site.cosign(&log, 0, 3);
    let after = |labels: std::ops::Range<u64>| {
        labels.for_each(|label| assert_eq!(site.add(&log.fork(0, label), 3, 3).status, 422));
        site.forks(&log)
    };
    let first = after(0..8);
    assert_eq!((first.len(), after(8..20)), (8, first));
}

fn a_stranger_can_neither_wake_the_operator_nor_frame_an_origins_owner(site: Site) {
    let pinned = Log::new("pinned.example");
    let owner = Log::new("taken.example");
    let ops = support::free_address();
    let squatter = owner.rekeyed().fork(0, 1);
    let flags = [
        "--open-registration",
        "--log",
        &pinned.vkey(),
        "--metrics-listen",
        &ops.to_string(),
    ];
    let _witness = site.start(&flags);
    let kept = || {
        ["warning", "critical"].map(|it| metric(ops, &format!("forks_total{{severity=\"{it}\"}}")))
    };
    for (log, expected) in [
        (&squatter, [1.0, 0.0]),
        (&squatter.registry(1), [2.0, 0.0]),
        (&pinned.registry(1), [2.0, 1.0]),
    ] {
        assert_eq!(site.register(log), 200);
        site.cosign(log, 0, 3);
        assert_eq!(
            (site.add(&log.fork(0, 2), 3, 3).status, kept()),
            (422, expected)
        );
    }

    assert!(
        site.admin(&["logs", "add", &owner.vkey()])
            .expect_code(0)
            .stderr
            .contains("must extend it")
    );
    for log in [&owner, &owner.registry(1).fork(0, 3)] {
        assert_eq!(
            (
                site.add(log, 3, 5).status,
                site.get(log, "checkpoint").status,
                kept()
            ),
            (422, 404, [2.0, 1.0])
        );
    }

    // Once the head is the owner's own word, a fork is the owner's too.
    let owner = owner.fork(0, 1);
    site.cosign(&owner, 3, 5);
    assert_eq!(
        (site.add(&owner.fork(4, 2), 5, 5).status, kept()),
        (422, [2.0, 2.0])
    );

    // So is one across a change of key.
    let next = owner.rekeyed().rekeyed();
    site.cosign(&owner.registry(1), 3, 5);
    site.admin(&["logs", "add-key", &next.vkey()])
        .expect_code(0);
    site.admin(&["logs", "remove-key", &owner.vkey()])
        .expect_code(0);
    for log in [&next, &next.registry(1)] {
        assert_eq!(site.add(&log.fork(4, 3), 5, 5).status, 422);
    }
    assert_eq!(kept(), [2.0, 4.0]);
}

fn an_alert_outlasts_a_crash_and_is_sent_once_on_each_channel(site: Site) {
    let is_up = Arc::new(AtomicBool::new(false));
    let posted = site.write("posted", "");
    let ran = site.write("ran", "");
    let webhook = Server::start({
        let is_up = is_up.clone();
        let posted = posted.clone();
        move |request: Request| {
            if !is_up.load(SeqCst) {
                return http::text(StatusCode::SERVICE_UNAVAILABLE, "");
            }
            fs::write(
                &posted,
                [&fs::read(&posted).unwrap(), &request.body()[..], b"\n"].concat(),
            )
            .unwrap();
            http::text(StatusCode::OK, "")
        }
    });
    let alerts = |path: &str| -> Vec<Value> {
        serde_json::Deserializer::from_slice(&fs::read(path).unwrap())
            .into_iter()
            .map_while(Result::ok)
            .collect()
    };
    let log = Log::new("$(touch${IFS}pwned)`id`<!channel>'\".example");
    let witness = site.start_with(&[&log], &["--alert-webhook", &webhook.url()]);
    site.cosign(&log, 0, 3);
    assert_eq!(site.add(&log.fork(0, 1), 3, 3).status, 422);
    drop(witness);

    is_up.store(true, SeqCst);
    let _witness = site.start(&[
        "--alert-webhook",
        &webhook.url(),
        "--alert-command",
        &format!("cat >> {ran}"),
    ]);
    support::wait_until("the first alert", || {
        !alerts(&posted).is_empty() && !alerts(&ran).is_empty()
    });
    for label in [1, 2] {
        assert_eq!(site.add(&log.fork(0, label), 3, 3).status, 422);
    }
    support::wait_until("the second alert", || {
        alerts(&posted).len() > 1 && alerts(&ran).len() > 1
    });
    let posted = alerts(&posted);
    let ran = alerts(&ran);
    assert_eq!(
        posted
            .iter()
            .map(|body| body["alert"].clone())
            .collect::<Vec<_>>(),
        ran
    );
    assert_ne!(ran[0]["id"], ran[1]["id"]);
    assert_eq!([&ran[0]["kind"], &ran[0]["origin"]], ["fork", &log.origin]);
    assert!(!posted[0]["text"].as_str().unwrap().contains('<'));
}
