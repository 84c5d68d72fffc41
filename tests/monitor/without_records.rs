//! `--without-records`: conflicts still fail bundles, but no report vouches for a record.

use onlooker_evidence::documents::statement::Standing::Conflict;
use onlooker_evidence::tracekit::Leaf;
use onlooker_evidence::tracekit::sample::Log;
use onlooker_tlog::Hash;
use serde_json::json;

use crate::leaves::{LeafFault, without_last_leaf};
use crate::records::write_wrongly;
use crate::support::monitor::*;

fn hashes_only(log: &Log) -> Watch {
    Watch::of(log, &[&NO_WINDOWS[..], &["--without-records"]].concat())
}

#[test]
fn it_asks_for_no_record_and_vouches_for_none() {
    let mut log = grown(&sample_log(), 300);
    log.gap();
    log.close();
    let watch = hashes_only(&log);
    watch.poll(0);
    watch.poll(0);
    assert!(
        !watch
            .host
            .requests()
            .iter()
            .any(|request| request.path.starts_with("tile/entries"))
    );
    let (report, statement) = (watch.report(), watch.statement());
    assert_eq!((report.checked_size, statement.records_checked), (0, false));
    assert_eq!(report.rules_checked, [CONSISTENCY, AVAILABILITY, LEAVES]);
    assert_eq!(
        (statement.trees[0].root, statement.trees.len()),
        (log.records.hashes.root(), 3)
    );
    watch
        .order(&["report", "--size", "5"])
        .expect_error("vouches for no size");

    watch.see(&forked(&sample_log(), 400), 1);
    assert_eq!(watch.report().checked_size, 0);
}

#[test]
fn it_catches_the_wrong_leaves_that_hashes_show() {
    let faults: [(&str, LeafFault); 4] = [
        ("another hash", |log, leaf| {
            log.add_leaf(
                ACME,
                &Leaf {
                    record_hash: Hash::of("x"),
                    ..leaf
                }
                .encode(),
            )
        }),
        ("another log id", |log, leaf| {
            log.add_leaf(
                ACME,
                &Leaf {
                    log_id: [1; 16],
                    ..leaf
                }
                .encode(),
            )
        }),
        ("no leaf registered", |log, leaf| {
            log.add_leaf(
                ACME,
                &Leaf {
                    run_hash: Hash::of("x"),
                    ..leaf
                }
                .encode(),
            )
        }),
        ("record order", |log, leaf| {
            (0..2).for_each(|_| log.add_leaf(ACME, &leaf.encode()))
        }),
    ];
    for (detail, fault) in faults {
        let (mut log, leaf) = without_last_leaf(&sample_log());
        fault(&mut log, leaf);
        let watch = hashes_only(&log);
        watch.poll(1);
        assert!(watch.finding(LEAVES, Conflict).detail.contains(detail));
    }
}

#[test]
fn a_registry_whose_first_note_comes_late_is_held_against_the_others_and_not_they_against_it() {
    for lacks_the_leaf in [false, true] {
        let mut log = sample_log();
        log.close();
        let watch = hashes_only(&log);
        watch.host.withhold(&log, &registry_path(&log, GLOBEX), 404);
        watch.poll(0);
        if lacks_the_leaf {
            log.drop_leaf(GLOBEX);
        }
        watch.see(&log, 0);
        watch.poll(lacks_the_leaf.into());
    }
}

#[test]
fn switching_it_reads_everything_again_and_forgets_nothing() {
    let common = sample_log();
    let mut log = grown(&common, 300);
    let mut watch = hashes_only(&log);
    watch.poll(0);

    watch.flags.pop();
    watch.host.withhold(&log, "tile/entries", 404);
    watch.poll(2);
    watch
        .order(&["report", "--size", "5"])
        .expect_error("only up to size 0");
    watch.see(&log, 0);
    watch.vouches_for(&log.records);

    watch.add(&["--without-records"]);
    write_wrongly(&mut log, "run_seq", json!(9));
    watch.see(&log, 0);
    assert_eq!(watch.report().checked_size, 0);
    watch.flags.pop();
    watch.poll(1);
    watch.finding("run chain", Conflict);

    watch.add(&["--without-records"]);
    watch.see(&forked(&common, 5), 1);
    assert_eq!(watch.rules(Conflict), ["run chain", CONSISTENCY]);
    assert!(watch.report().rules_checked.contains(&"run chain".into()));
}
