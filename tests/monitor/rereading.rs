//! The slow sweep over entries that were read before.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use onlooker_evidence::documents::statement::Standing::Conflict;

use crate::support::in_process::*;
use crate::support::monitor::*;

#[test]
fn a_log_is_read_again_evenly_once_in_thirty_days() {
    let tree = plain_log("first", 256 * 30);
    let watch = InProcess::new(Watch::of_tiles(&tree, &[]), &tree);
    watch.poll(0);
    let bundles = Arc::new(AtomicU64::new(0));
    let counter = bundles.clone();
    watch.machine.answer(move |request| {
        counter.fetch_add(
            request.path.starts_with("tile/entries").into(),
            Ordering::Relaxed,
        );
        Response::file(tree.get(request.path))
    });
    let monitor = watch.open();
    for day in 1..=30 {
        for _ in 0..4 {
            watch.machine.wait(DAY / 4);
            watch.machine.poll(&monitor);
        }
        let read = bundles.load(Ordering::Relaxed);
        assert!(read.abs_diff(day) <= 1, "{read} bundles in {day} days");
    }
    watch.has_no_finding();
}

#[test]
fn a_record_that_is_edited_after_it_was_read_is_found() {
    let log = grown(&sample_log(), 300);
    let flags = ["--reread-every", "1h", "--availability-window", "10m"];
    let watch = InProcess::new(Watch::new(log.vkey(), &flags), &log);
    watch.poll(0);
    let mut edited = log.clone();
    let line = String::from_utf8(edited.records.entries[20].clone()).unwrap();
    edited.records.entries[20] = line.replace("sample-tool", "simple-tool").into();
    assert_ne!(edited.records.entries[20], log.records.entries[20]);
    watch.machine.serve(&edited);

    let monitor = watch.open();
    for _ in 0..20 {
        watch.machine.wait(HOUR / 12);
        watch.machine.poll(&monitor);
    }
    drop(monitor);
    assert_eq!(watch.finding(AVAILABILITY, Conflict).evidence["entry"], 20);
    watch.see(&log, 1);
    assert!(watch.finding(AVAILABILITY, Conflict).ended_at.is_some());
}
