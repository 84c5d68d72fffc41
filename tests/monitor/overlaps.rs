//! Events that are harmless alone, and that the simulation showed to go wrong together.

use std::fs;

use onlooker_evidence::documents::statement::Standing::{Acknowledged, Conflict, Warning};
use onlooker_evidence::tracekit::sample::{Log, record_key};
use onlooker_monitor::inbox::Command;
use serde_json::json;

use crate::support::in_process::{DAY, HOUR, InProcess, MINUTE};
use crate::support::issuer;
use crate::support::monitor::*;
use crate::support::signer_store::write_store;

fn watch_of(log: &Log, flags: &[&str]) -> InProcess {
    let watch = InProcess::new(Watch::new(log.vkey(), flags), log);
    watch.poll(0);
    watch
}

/// Leaves `command` for the next poll.
fn give(watch: &InProcess, command: &Command) {
    let command = serde_json::to_vec(command).unwrap();
    fs::write(watch.state.join("inbox/1.json"), command).unwrap();
}

fn acknowledge_the_conflict(watch: &InProcess, rule: &str) {
    let id = watch.finding(rule, Conflict).id;
    let reason = "We know why.".into();
    give(watch, &Command::Acknowledge { id, reason });
}

/// Any change of the pinned issuers has every record read again.
fn pin_an_issuer(watch: &mut InProcess) {
    watch
        .watch
        .trust(&[], json!({ "issuers": [issuer::pin()] }));
}

#[test]
fn a_clock_that_is_behind_once_makes_no_entry_late_or_backdated() {
    for flags in [&[][..], &["--without-records"]] {
        let mut log = sample_log();
        let mut watch = Watch::new(log.vkey(), &[flags, &["--witness-window", "1h"]].concat());
        watch.trust(&[&witness("a")], json!({}));
        log.records.cosign(&witness("a"), log.time);
        let watch = InProcess::new(watch, &log);
        watch.poll(0);

        watch.machine.wait(DAY);
        log.time = watch.machine.now();
        grow(&mut log, 3);
        log.records.cosign(&witness("a"), log.time);
        for error in [-2 * DAY as i64, 0] {
            watch.machine.set_clock_error(error);
            watch.see(&log, 0);
            watch.has_no_finding();
            watch.machine.wait(MINUTE);
        }
    }
}

#[test]
fn a_change_of_pins_does_not_start_a_window_again() {
    let log = sample_log();
    let mut watch = watch_of(&log, &[]);
    watch.machine.withhold(&grown(&log, 5), "tile/entries");
    watch.poll(2);
    let warning = watch.finding(AVAILABILITY, Warning);
    watch.machine.wait(23 * HOUR);
    pin_an_issuer(&mut watch);
    watch.poll(2);
    watch.machine.wait(2 * HOUR);
    watch.poll(1);
    assert_eq!(watch.finding(AVAILABILITY, Conflict).id, warning.id);
}

/// A log that has lost the registry of [`GLOBEX`]. The operator has acknowledged that, and then changed a pin.
fn after_a_lost_registry_and_new_pins() -> (InProcess, Log) {
    let mut log = sample_log();
    let mut watch = watch_of(&log, &[]);
    log.registries.remove(GLOBEX);
    watch.see(&log, 2);
    watch.machine.wait(DAY + HOUR);
    watch.poll(1);
    acknowledge_the_conflict(&watch, AVAILABILITY);
    watch.poll(0);
    pin_an_issuer(&mut watch);
    watch.poll(0);
    (watch, log)
}

#[test]
fn a_lost_registry_owes_no_leaves_after_a_change_of_pins_but_excuses_no_other() {
    let (watch, mut log) = after_a_lost_registry_and_new_pins();
    watch.machine.wait(2 * HOUR);
    watch.poll(0);
    watch.finding(AVAILABILITY, Acknowledged);

    log.run("hidden", "run-id-hidden", 0);
    log.registries.remove("hidden");
    watch.see(&log, 0);
    watch.machine.wait(2 * HOUR);
    watch.poll(1);
    assert_eq!(watch.rules(Conflict), [LEAVES]);
}

#[test]
fn a_log_with_a_lost_registry_can_be_closed_and_its_status_counts_the_last_records() {
    let (watch, mut log) = after_a_lost_registry_and_new_pins();
    let monitor = watch.open();
    watch.machine.poll(&monitor);
    watch.machine.withhold(&log, "");
    let seq = log.close();
    let store = watch.path("signer");
    write_store(&log, store.as_ref());
    let notes = Vec::new();
    let files = vec![store.into()];
    give(&watch, &Command::Submit { notes, files });
    watch.machine.poll(&monitor);
    let status = monitor.live().status();
    assert_eq!(status.statement.closed_at_seq, Some(seq));
    assert_eq!(status.read_size, log.size());
    assert!(status.polls.problems.is_empty(), "{status:?}");
}

#[test]
fn a_certified_keys_renewal_that_a_cache_damaged_needs_no_announcement_once_it_is_mended() {
    let mut log = sample_log();
    let mut watch = Watch::new(log.vkey(), &[]);
    watch.trust(&[&witness("a")], json!({ "issuers": [issuer::pin()] }));
    issuer::renew_key(&mut log, record_key("next").unwrap(), &[ACME]);
    log.records.cosign(&witness("a"), log.time);
    let mut damaged = log.clone();
    damage_last_signature(damaged.records.entries.last_mut().unwrap());
    let watch = InProcess::new(watch, &damaged);
    watch.poll(2);
    watch.machine.wait(DAY + HOUR);
    watch.poll(1);
    watch.see(&log, 1);
    acknowledge_the_conflict(&watch, "record signatures");
    watch.poll(0);
}
