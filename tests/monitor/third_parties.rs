//! A witness or peer in trouble is the operator's to know, and is never held against the log.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use onlooker_evidence::documents::statement::Standing::{Conflict, Warning};
use onlooker_evidence::tracekit::sample::Tree;
use onlooker_monitor::status::{Status, TroubleKind};
use onlooker_tlog::Hash;

use crate::support::in_process::*;
use crate::support::monitor::*;

const WITNESS: &str = "witness.test";

fn located() -> String {
    format!("{}@https://{WITNESS}", witness("a").cosignature_vkey())
}

/// Serves `files` as the log, and gives the witness's requests to `answer`.
fn with_witness(
    watch: &InProcess,
    files: &impl crate::support::server::Files,
    mut answer: impl FnMut(&Request<'_>) -> Response + Send + 'static,
) {
    let files = files.clone();
    watch.machine.answer(move |request| match request.host {
        WITNESS => answer(request),
        _ => Response::file(files.file(request.path)),
    });
}

/// What a witness that has cosigned `tree` answers.
fn holding(tree: &Tree, request: &Request<'_>) -> Response {
    let mut tree = tree.clone();
    tree.cosign(&witness("a"), request.time.as_secs());
    let path = format!(
        "{}/checkpoint",
        Hash::of(tree.signer.vkey().name()).to_hex()
    );
    Response::file((request.path == path).then(|| tree.note().into()))
}

fn trouble(watch: &InProcess) -> Option<TroubleKind> {
    let party = Status::read(&watch.state).unwrap().third_parties.remove(0);
    party.trouble.map(|trouble| trouble.kind)
}

#[test]
fn one_that_gives_nothing_is_named_after_three_polls_and_again_when_it_is_back() {
    let tree = plain_log("first", 5);
    let watch = InProcess::new(Watch::of_tiles(&tree, &["--witness", &located()]), &tree);
    with_witness(&watch, &tree, |_| Response::status(403));
    let alerts: Vec<_> = (0..5).map(|_| alerts_in(&watch.poll(0)).len()).collect();
    assert_eq!(alerts, [0, 0, 1, 0, 0]);
    assert_eq!(trouble(&watch), Some(TroubleKind::GivesNothing));
    watch.has_no_finding();

    let held = tree.clone();
    with_witness(&watch, &tree, move |request| holding(&held, request));
    let alerts: usize = (0..5).map(|_| alerts_in(&watch.poll(0)).len()).sum();
    assert_eq!((alerts, trouble(&watch)), (1, None));
}

#[test]
fn one_that_stays_behind_a_growing_log_is_named() {
    let first = plain_log("first", 5);
    let watch = InProcess::new(Watch::of_tiles(&first, &["--witness", &located()]), &first);
    for size in 5..12 {
        let held = first.clone();
        with_witness(&watch, &plain_log("first", size), move |request| {
            holding(&held, request)
        });
        watch.poll(0);
        watch.machine.wait(60);
    }
    assert_eq!(trouble(&watch), Some(TroubleKind::FallsBehind));
}

#[test]
fn a_fed_witness_that_answers_422_is_a_warning() {
    let tree = plain_log("first", 5);
    let watch = InProcess::new(Watch::of_tiles(&tree, &["--feed", &located()]), &tree);
    with_witness(&watch, &tree, |request| {
        Response::status(if request.posted.is_some() { 422 } else { 404 })
    });
    for _ in 0..3 {
        watch.poll(0);
        watch.machine.wait(60);
    }
    assert!(
        watch
            .finding(CONSISTENCY, Warning)
            .detail
            .contains("witness.example/a")
    );
    assert_eq!(trouble(&watch), Some(TroubleKind::RefusesFeed));
}

#[test]
fn a_quiet_logs_cosignature_is_renewed_each_minute_at_most() {
    let tree = plain_log("first", 5);
    let watch = InProcess::new(Watch::of_tiles(&tree, &["--feed", &located()]), &tree);
    let (posts, held) = (Arc::new(AtomicU64::new(0)), tree.clone());
    let counter = posts.clone();
    with_witness(&watch, &tree, move |request| {
        if request.posted.is_none() {
            return Response::status(404);
        }
        counter.fetch_add(1, Ordering::Relaxed);
        let mut cosigned = held.clone();
        cosigned.cosign(&witness("a"), request.time.as_secs());
        Response::with(200, cosigned.cosignatures)
    });
    let monitor = watch.open();
    for _ in 0..60 {
        watch.machine.poll(&monitor);
        watch.machine.wait(10);
    }
    let posts = posts.load(Ordering::Relaxed);
    assert!((8..=10).contains(&posts), "{posts} in ten minutes");
}

#[test]
fn a_witness_that_holds_a_forked_registry_brings_the_fork() {
    let common = sample_log();
    let (log, fork) = (grown(&common, 5), forked(&common, 5));
    let watch = InProcess::new(Watch::new(log.vkey(), &["--witness", &located()]), &log);
    let honest = log.records.clone();
    with_witness(&watch, &log, move |request| {
        match holding(&honest, request) {
            Response { status: 404, .. } => holding(&fork.registries[ACME], request),
            found => found,
        }
    });
    watch.poll(1);
    assert!(watch.finding(CONSISTENCY, Conflict).proof);
}

#[test]
fn the_report_stays_fresh_while_the_operators_own_program_fails() {
    let watch = Watch::of(&sample_log(), &["--on-entries", "exit 3"]);
    let time_of_report = || {
        crate::support::run(&mut watch.command(&["--once"])).expect_code(2);
        watch.report().time
    };
    let first = time_of_report();
    crate::support::wait_until("a fresher report", || time_of_report() != first);
}
