//! Neither the log nor a wrong clock decides when a window ends.

use onlooker_evidence::documents::statement::Standing::{Conflict, Warning};
use onlooker_evidence::tracekit::sample::Log;

use crate::support::in_process::*;
use crate::support::monitor::*;

const YEAR: i64 = 365 * DAY as i64;
const MINUTE: u64 = 60;

/// A watch of a log that then loses a leaf. By default that is a conflict after an hour.
fn missing_a_leaf() -> (InProcess, Log) {
    let mut log = sample_log();
    let watch = InProcess::new(Watch::new(log.vkey(), &[]), &log);
    watch.poll(0);
    grow(&mut log, 3);
    log.drop_leaf(ACME);
    watch.machine.serve(&log);
    (watch, log)
}

/// Polls each minute, with the log up whenever `is_up`, and gives the minutes until there is a conflict.
fn minutes_to_conflict(watch: &InProcess, log: &Log, is_up: fn(u64) -> bool) -> u64 {
    let monitor = watch.open();
    let is_conflict_after = |minute: &u64| {
        if is_up(*minute) {
            watch.machine.serve(log);
        } else {
            watch.machine.answer(|_| Response::status(404));
        }
        watch.machine.poll(&monitor);
        watch.machine.wait(MINUTE);
        watch.rules(Conflict).contains(&LEAVES.into())
    };
    (0..300).find(is_conflict_after).expect("no conflict")
}

#[test]
fn a_log_that_seldom_answers_does_not_stretch_a_window() {
    let (watch, log) = missing_a_leaf();
    let minutes = minutes_to_conflict(&watch, &log, |minute| minute % 20 == 0);
    assert!((60..=100).contains(&minutes), "{minutes}");
}

#[test]
fn a_clock_that_was_once_wrong_neither_hides_a_missing_leaf_nor_hastens_it() {
    for error in [YEAR, -YEAR] {
        let (watch, log) = missing_a_leaf();
        watch.machine.set_clock_error(error);
        watch.poll(0);
        watch.machine.set_clock_error(0);
        let minutes = minutes_to_conflict(&watch, &log, |_| true);
        assert!((58..=63).contains(&minutes), "{error}: {minutes}");
    }
}

#[test]
fn a_clock_that_was_once_wrong_does_not_make_a_conflict_of_a_damaged_reply() {
    let log = grown(&sample_log(), 5);
    let mut damaged = log.clone();
    damaged.records.entries[12][30] ^= 1;
    let watch = InProcess::new(Watch::new(log.vkey(), &[]), &damaged);
    let monitor = watch.open();
    for error in [0, YEAR] {
        watch.machine.set_clock_error(error);
        watch.machine.poll(&monitor);
        watch.machine.wait(MINUTE);
        assert_eq!(watch.rules(Warning).len(), 1);
    }
    drop(monitor);
    watch.machine.set_clock_error(0);
    watch.see(&log, 0);
    watch.has_no_finding();
}
