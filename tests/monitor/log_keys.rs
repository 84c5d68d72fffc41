//! A folder is bound to the log whose entries it has read.

use onlooker_evidence::tracekit::sample::{Log, Tree};
use onlooker_tlog::Signer;

use crate::support::monitor::*;
use crate::support::server::Answer;

fn signed_by(tree: &Tree, origin: &str, seed: u8) -> Tree {
    let signer = Signer::new(origin, &[seed; 32]).unwrap();
    Tree {
        signer,
        ..tree.clone()
    }
}

fn point_at(watch: &mut Watch, tree: &Tree) {
    watch.log_key = tree.signer.vkey().clone();
    watch.host.serve(tree);
}

#[test]
fn another_log_under_the_same_origin_is_refused_and_harms_nothing() {
    let tree = plain_log("first", 300);
    let mut watch = Watch::of_tiles(&tree, &[]);
    watch.poll(0);
    for size in [5, 300, 400] {
        point_at(
            &mut watch,
            &signed_by(&plain_log("staging", size), ORIGIN, 1),
        );
        watch.refuses_to_start(&[], "holds the state of another log");
    }
    point_at(&mut watch, &tree);
    watch.poll(0);
    watch.has_no_finding();
}

#[test]
fn a_new_key_or_origin_is_taken_with_a_note_that_extends_the_history() {
    let mut watch = Watch::of_tiles(&plain_log("first", 300), &[]);
    watch.poll(0);
    for (origin, seed, size) in [
        (ORIGIN, 1, 300),
        (ORIGIN, 2, 310),
        ("log.example/new", 3, 600),
    ] {
        let tree = signed_by(&plain_log("first", size), origin, seed);
        point_at(&mut watch, &tree);
        watch.poll(0);
        watch.vouches_for(&tree);
        watch.has_no_finding();
    }
    assert_eq!(watch.statement().former_origins, [ORIGIN]);
}

#[test]
fn a_folder_that_has_read_nothing_is_bound_to_nothing() {
    let tree = plain_log("first", 10);
    let mut watch = Watch::of_tiles(&tree, &[]);
    watch.log_key = signed_by(&tree, "log.example/mistyped", 1)
        .signer
        .vkey()
        .clone();
    watch.poll(2);
    point_at(&mut watch, &tree);
    watch.poll(0);
    watch.vouches_for(&tree);
}

/// As a signer serves it after a change of `origin`: a registry gets a new note only with its next leaf.
fn renamed(log: &Log, origin: &str) -> Log {
    let mut log = log.clone();
    log.records.signer = Tree::new(ORIGIN, origin).unwrap().signer;
    log
}

#[test]
fn an_idle_registry_may_keep_its_note_under_the_logs_former_origin() {
    let log = sample_log();
    let mut watch = Watch::started(&log, &NO_WINDOWS);
    let renamed = renamed(&log, "log.example/new");
    watch.log_key = renamed.vkey().clone();
    watch.host.serve_but(&log, move |path| {
        (path == "checkpoint").then(|| Answer::body(renamed.records.note()))
    });
    watch.poll(0);
    watch.poll(0);
    watch.has_no_finding();
    assert_eq!(watch.statement().trees.len(), 3);
}
