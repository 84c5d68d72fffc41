//! `registry leaves`: each registry is exactly the leaves that it is owed.

use onlooker_evidence::documents::statement::Standing::{Conflict, Warning};
use onlooker_evidence::tracekit::sample::Log;
use onlooker_evidence::tracekit::{Leaf, LeafType};
use onlooker_tlog::Hash;

use crate::support::in_process::{InProcess, MINUTE};
use crate::support::monitor::{
    ACME, AVAILABILITY, GLOBEX, LEAVES, NO_WINDOWS, RUN, Watch, grown, registry_path, sample_log,
};
use crate::support::server::Answer;

/// Adds something else in place of the leaf that is due.
pub type LeafFault = fn(&mut Log, Leaf);

/// `log` after the end of its open run, but without the leaf for that, which it gives too.
pub fn without_last_leaf(log: &Log) -> (Log, Leaf) {
    let mut log = log.clone();
    log.finish(ACME, RUN);
    let leaf = log.drop_leaf(ACME).unwrap();
    (log, leaf)
}

#[test]
fn a_wrong_leaf_is_proof_at_once() {
    let faults: [(&str, LeafFault); 9] = [
        ("89 bytes", |log, leaf| {
            log.add_leaf(ACME, &leaf.encode()[1..])
        }),
        ("another type", |log, leaf| {
            log.add_leaf(
                ACME,
                &Leaf {
                    leaf_type: LeafType::Gap,
                    ..leaf
                }
                .encode(),
            )
        }),
        ("another type", |log, leaf| {
            log.add_leaf(
                ACME,
                &Leaf {
                    log_id: [1; 16],
                    ..leaf
                }
                .encode(),
            )
        }),
        ("another type", |log, leaf| {
            log.add_leaf(
                ACME,
                &Leaf {
                    record_hash: Hash::of("x"),
                    ..leaf
                }
                .encode(),
            )
        }),
        ("another run hash", |log, leaf| {
            log.add_leaf(
                ACME,
                &Leaf {
                    run_hash: Hash::of("x"),
                    ..leaf
                }
                .encode(),
            )
        }),
        ("owed no leaf", |log, leaf| {
            log.add_leaf(ACME, &Leaf { seq: 2, ..leaf }.encode())
        }),
        ("not owed", |log, leaf| log.add_leaf(GLOBEX, &leaf.encode())),
        ("second registry", |log, leaf| {
            log.add_leaf("another", &leaf.encode())
        }),
        ("passing over", |log, _| log.run(ACME, "run-id-later", 0)),
    ];
    for (detail, fault) in faults {
        let honest = sample_log();
        let watch = Watch::started(&honest, &[]);
        let (mut log, leaf) = without_last_leaf(&honest);
        fault(&mut log, leaf);
        watch.see(&log, 1);
        let finding = watch.finding(LEAVES, Conflict);
        assert!(
            finding.proof && finding.detail.contains(detail),
            "{finding:?}"
        );
    }
}

#[test]
fn a_leaf_may_come_late_but_must_come() {
    let (mut log, leaf) = without_last_leaf(&sample_log());
    let [late, never] = [(); 2].map(|()| Watch::started(&log, &NO_WINDOWS));
    never.poll(1);
    let finding = never.finding(LEAVES, Conflict);
    assert_eq!(
        (finding.proof, finding.evidence["seq"].as_u64()),
        (false, Some(leaf.seq))
    );

    log.add_leaf(ACME, &leaf.encode());
    late.see(&log, 0);
    late.has_no_finding();
    never.see(&log, 1);
    let ended = never.finding(LEAVES, Conflict);
    assert!(ended.id == finding.id && ended.ended_at.is_some());
}

#[test]
fn a_leaf_for_every_tenant_is_owed_to_each() {
    let mut log = sample_log();
    log.close();
    log.drop_leaf(GLOBEX);
    let watch = Watch::started(&log, &NO_WINDOWS);
    watch.poll(1);
    assert!(
        watch
            .finding(LEAVES, Conflict)
            .detail
            .contains(registry_path(&log, GLOBEX).trim_end_matches('/'))
    );
}

#[test]
fn a_registry_may_be_ahead_of_the_records_but_not_for_ever() {
    let log = sample_log();
    let (later, mut ahead) = (grown(&log, 4), log.clone());
    ahead.registries = later.registries.clone();
    let [briefly, for_ever] = [(); 2].map(|()| Watch::started(&ahead, &NO_WINDOWS));
    briefly.see(&later, 0);
    briefly.has_no_finding();
    for_ever.poll(1);
    assert!(
        for_ever
            .finding(LEAVES, Conflict)
            .detail
            .contains("past the end")
    );
}

#[test]
fn a_registry_that_never_gets_a_note_or_is_never_listed_owes_its_leaves() {
    let log = sample_log();
    let mut unlisted = log.clone();
    unlisted.registries.remove(GLOBEX);
    let watches = [
        Watch::of(&log, &NO_WINDOWS),
        Watch::of(&unlisted, &NO_WINDOWS),
    ];
    watches[0]
        .host
        .withhold(&log, &registry_path(&log, GLOBEX), 404);
    for watch in watches {
        watch.poll(0);
        watch.poll(1);
        watch.finding(LEAVES, Conflict);
    }
}

#[test]
fn a_small_registry_is_bound_to_its_root_without_hash_tiles() {
    let log = sample_log();
    let asked = Watch::started(&log, &[]).host.requests();
    assert_eq!(
        asked
            .iter()
            .filter(|request| request.path.starts_with("registry/"))
            .count(),
        2 * 2
    );

    let mut damaged = log.clone();
    damaged.registries.get_mut(GLOBEX).unwrap().entries[1][20] ^= 1;
    let watch = Watch::of(&damaged, &[]);
    watch.poll(2);
    assert!(
        watch
            .finding(AVAILABILITY, Warning)
            .detail
            .contains("entry 1 is not the one")
    );
}

#[test]
fn a_registry_is_followed_after_it_leaves_the_list() {
    let mut log = sample_log();
    let watch = Watch::started(&log, &[]);
    log.add_leaf(GLOBEX, b"wrong");
    watch.host.serve_but(&log, |path| {
        (path == "logs/v0").then(|| Answer::body("logs/v0\n"))
    });
    watch.poll(1);
    watch.finding(LEAVES, Conflict);
}

#[test]
fn one_registry_that_fails_hides_no_fault_of_another() {
    let mut log = sample_log();
    let watch = Watch::started(&log, &[]);
    log.add_leaf(GLOBEX, b"wrong");
    watch.host.withhold(&log, &registry_path(&log, ACME), 403);
    watch.poll(1);
    assert_eq!(
        (watch.rules(Conflict), watch.rules(Warning)),
        (vec![LEAVES.into()], vec![AVAILABILITY.into()])
    );
}

#[test]
fn by_default_a_missing_leaf_is_a_warning_after_a_minute_and_a_conflict_after_an_hour() {
    let (log, _) = without_last_leaf(&sample_log());
    let watch = InProcess::new(Watch::new(log.vkey(), &[]), &log);
    watch.poll(0);
    watch.has_no_finding();
    watch.machine.wait(2 * MINUTE);
    watch.poll(0);
    let due = watch.finding(LEAVES, Warning).conflict_at.unwrap();
    assert_eq!(due - watch.statement().watched_since, 60 * MINUTE);
    watch.machine.wait(59 * MINUTE);
    watch.poll(1);
}
