//! `timely witnessing`: a warning by default, and a conflict only under a window.

use onlooker_evidence::documents::statement::Standing::{Conflict, Warning};
use onlooker_evidence::tracekit::sample::Log;
use onlooker_host::time::now;
use onlooker_monitor::status::Status;
use serde_json::json;

use crate::support::in_process::{HOUR, InProcess};
use crate::support::monitor::*;

pub const WITNESSING: &str = "timely witnessing";

fn two_of_three(log: &Log, flags: &[&str]) -> Watch {
    let mut watch = Watch::of(log, flags);
    watch.trust(
        &[&witness("a"), &witness("b"), &witness("c")],
        json!({ "witnesses_required": 2 }),
    );
    watch
}

fn cosigned(log: &Log, names: &[&str], time: u64) -> Log {
    let mut log = log.clone();
    names
        .iter()
        .for_each(|name| log.records.cosign(&witness(name), time));
    log
}

#[test]
fn a_note_without_its_quorum_is_a_warning_after_15_minutes_until_it_gets_it() {
    let fresh = two_of_three(&sample_log(), &[]);
    fresh.poll(0);
    fresh.has_no_finding();

    let log = sample_log_at(now() - 1000);
    let watch = two_of_three(&log, &[]);
    watch.see(&cosigned(&log, &["a", "stranger"], log.time + 7), 0);
    assert_eq!(watch.finding(WITNESSING, Warning).conflict_at, None);
    watch.see(&cosigned(&log, &["b"], log.time + 990), 0);
    watch.has_no_finding();
    let witnesses = Status::read(&watch.state).unwrap().witnesses;
    let delays: Vec<_> = witnesses
        .iter()
        .map(|witness| witness.last.map(|last| last.delay_s))
        .collect();
    assert_eq!(delays, [Some(7), Some(990), None]);
}

#[test]
fn under_a_window_only_a_timely_quorum_counts() {
    let log = sample_log_at(now() - 2 * HOUR);
    for (names, delay, code) in [
        (&["a", "b"][..], HOUR, 0),
        (&["a", "b"], HOUR + 1, 1),
        (&["a"], 1, 1),
        (&[], 0, 1),
    ] {
        let watch = two_of_three(&log, &["--witness-window", "1h"]);
        watch.see(&cosigned(&log, names, log.time + delay), code);
        // Lines come and go.
        watch.see(&log, code);
        assert_eq!(watch.rules(Conflict), vec![WITNESSING; code as usize]);
    }
}

#[test]
fn a_cosignature_without_a_time_counts_from_when_it_is_seen() {
    for (age, code) in [(0, 0), (2 * HOUR, 1)] {
        let log = sample_log_at(now() - age);
        let watch = two_of_three(&log, &["--witness-window", "1h"]);
        watch.see(&cosigned(&log, &["a", "b"], 0), code);
        assert_eq!(watch.rules(Conflict), vec![WITNESSING; code as usize]);
    }
}

#[test]
fn a_record_dated_before_a_cosigned_tree_that_lacks_it_is_backdated() {
    let start = now() - 5 * HOUR;
    for (names, code) in [(&["a", "b"][..], 1), (&["a"], 0)] {
        let mut log = sample_log_at(start);
        let watch = two_of_three(&log, &["--witness-window", "1h"]);
        watch.see(&cosigned(&log, &["a", "b"], start), 0);
        watch.see(&cosigned(&log, names, start + 3 * HOUR), 0);
        log.time = start + HOUR;
        grow(&mut log, 3);
        log.time = now();
        watch.see(&grown(&log, 3), code);
        assert_eq!(watch.rules(Conflict), vec![WITNESSING; code as usize]);
    }
}

#[test]
fn a_pinned_witnesses_bad_or_repeated_line_keeps_the_note_shut() {
    let log = sample_log();
    let (watch, mut wrong) = (two_of_three(&log, &NO_WINDOWS), log.clone());
    wrong.records.cosignatures = witness("a").cosign("another text\n", now());
    for served in [wrong, cosigned(&log, &["a", "a"], now())] {
        watch.see(&served, 2);
        watch.has_no_finding();
    }
}

#[test]
fn a_policy_gives_the_quorum_in_nested_groups() {
    let log = sample_log_at(now() - 2 * HOUR);
    let pins = ["a", "b", "c"]
        .map(|name| format!("witness {name} {}\n", witness(name).cosignature_vkey()))
        .concat();
    for (names, code) in [(["a", "c"], 0), (["b", "c"], 0), (["a", "b"], 1)] {
        let mut watch = Watch::of(
            &cosigned(&log, &names, log.time),
            &["--witness-window", "1h"],
        );
        watch.policy(&format!(
            "{pins}group either any a b\ngroup both all either c\nquorum both\n"
        ));
        watch.poll(code);
    }
}

#[test]
fn a_log_that_grows_and_is_never_cosigned_is_a_warning() {
    let mut log = sample_log();
    let watch = InProcess::new(two_of_three(&log, &["--witness-window", "1h"]), &log);
    watch.poll(0);
    watch.machine.wait(2 * HOUR);
    log.time = watch.machine.now();
    grow(&mut log, 3);
    watch.see(&log, 0);
    assert!(
        watch
            .finding(WITNESSING, Warning)
            .detail
            .contains("has grown")
    );
    watch.see(&cosigned(&log, &["a", "b"], log.time), 0);
    watch.has_no_finding();
}

#[test]
fn a_warning_ends_with_its_rule() {
    let log = sample_log();
    let watch = two_of_three(&log, &[]);
    let mut watch = InProcess::new(watch, &log);
    for _ in 0..20 {
        watch.poll(0);
        watch.machine.wait(60);
    }
    assert_eq!(watch.rules(Warning).len(), 1);
    watch.watch.flags.clear();
    watch.poll(0);
    watch.has_no_finding();
}
