//! One cause gives one finding however many tenants it touches, and one tenant's loss is not the others'.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use onlooker_evidence::documents::statement::Standing::Conflict;
use onlooker_evidence::tracekit::sample::Log;
use onlooker_monitor::Outcome;

use crate::support::in_process::*;
use crate::support::monitor::*;

#[test]
fn an_outage_of_every_registry_is_one_finding_with_one_alert_at_each_step() {
    let mut log = sample_log();
    for tenant in 0..40 {
        log.run(&format!("tenant-{tenant}"), "run", 0);
    }
    let watch = InProcess::new(Watch::new(log.vkey(), &NO_WINDOWS), &log);
    watch.poll(0);
    watch.machine.withhold(&log, "registry/");
    for code in [2, 1] {
        watch.machine.wait(60);
        assert_eq!(alerts_in(&watch.poll(code)).len(), 1);
    }
    assert_eq!(alerts_in(&watch.see(&log, 1)).len(), 1);
    watch.acknowledge(&watch.finding(AVAILABILITY, Conflict));
    watch.poll(0);
    assert!(watch.statement().findings[0].is_history());
}

#[test]
fn an_acknowledged_lost_registry_leaves_the_other_tenants_their_reports() {
    let mut log = sample_log();
    let watch = InProcess::new(Watch::new(log.vkey(), &NO_WINDOWS), &log);
    watch.poll(0);
    let lost = log.registries.remove(GLOBEX).unwrap();
    watch.see(&log, 2);
    watch.machine.wait(60);
    watch.poll(1);
    watch.acknowledge(&watch.finding(AVAILABILITY, Conflict));

    grow(&mut log, 5);
    watch.see(&log, 0);
    watch.vouches_for(&log.records);
    for tree in watch.statement().trees {
        assert_eq!(tree.lost, tree.origin == lost.signer.vkey().name());
    }

    log.registries.insert(GLOBEX.into(), lost);
    watch.see(&log, 0);
    assert!(watch.statement().trees.iter().all(|tree| !tree.lost));
}

/// Enough that not all are asked for in every poll.
const TENANTS: usize = 1200;

/// Serves `log`, and gives the registries whose notes have been asked for since.
fn serve_counting(watch: &InProcess, log: &Log) -> Arc<Mutex<HashSet<String>>> {
    let asked = Arc::new(Mutex::new(HashSet::new()));
    let (log, noted) = (log.clone(), asked.clone());
    watch.machine.answer(move |request| {
        let registry = request.path.strip_suffix("checkpoint");
        noted
            .lock()
            .unwrap()
            .extend(registry.filter(|path| !path.is_empty()).map(Into::into));
        Response::file(log.get(request.path))
    });
    asked
}

#[test]
fn registries_that_are_owed_a_leaf_are_asked_at_once_and_the_rest_in_turn() {
    let mut log = sample_log();
    for tenant in 2..TENANTS {
        log.register(&format!("tenant-{tenant}"), "run");
    }
    let watch = InProcess::new(Watch::new(log.vkey(), &[]), &log);
    let monitor = watch.open();
    let poll = |log: &Log, after: u64| {
        watch.machine.wait(after);
        let asked = serve_counting(&watch, log);
        let outcome = watch.machine.poll(&monitor);
        (outcome, std::mem::take(&mut *asked.lock().unwrap()))
    };
    assert_eq!(poll(&log, 0).1.len(), TENANTS);
    assert_eq!(poll(&log, 60).1.len(), 500);

    let mut in_turn = HashSet::new();
    for _ in 0..3 {
        grow(&mut log, 2);
        let (outcome, asked) = poll(&log, 60);
        assert!(outcome == Outcome::Clean && asked.len() <= 501);
        assert!(asked.contains(&registry_path(&log, ACME)));
        in_turn.extend(asked);
    }
    assert_eq!(in_turn.len(), TENANTS);

    // A monitor that is run once an hour asks all. One that fails is then asked in every poll.
    let lost = log.registries.remove(GLOBEX).unwrap();
    for after in [HOUR, 60, 60, 60] {
        assert_eq!(poll(&log, after).0, Outcome::Unfinished);
    }
    log.registries.insert(GLOBEX.into(), lost);
    assert_eq!(poll(&log, 60).0, Outcome::Clean);
    watch.has_no_finding();

    log.add_leaf(GLOBEX, b"that no record is owed");
    assert!((0..3).any(|_| poll(&log, 60).0 == Outcome::Conflicts));
}
