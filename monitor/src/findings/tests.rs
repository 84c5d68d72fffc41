//! A finding's life, with no log.

use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::documents::statement::Standing::{self, Acknowledged, Conflict, Warning};

use super::{Fault, Topic};
use crate::poll::Transaction;
use crate::poll::testing::TestStore;

const RULE: &str = "rule";
const TOPIC: Topic = Topic("topic");
const WINDOW: Duration = Duration::from_secs(100);

fn fault() -> Fault {
    Fault::new(RULE, TOPIC.only(), "it is wrong")
}

fn seen(tx: &Transaction<'_>) -> Result<()> {
    tx.findings.lapse(fault(), WINDOW)?;
    tx.findings.end_unseen(TOPIC)
}

fn unseen(tx: &Transaction<'_>) -> Result<()> {
    tx.findings.end_unseen(TOPIC)
}

/// Each finding's standing, and whether its cause is over.
fn standings(store: &TestStore) -> Vec<(Standing, bool)> {
    store
        .findings()
        .iter()
        .map(|finding| (finding.standing, finding.ended_at.is_some()))
        .collect()
}

fn acknowledge_last(store: &TestStore) -> Result<()> {
    let id = store.findings().pop().unwrap().id;
    store
        .writer
        .write(|tx| tx.findings.acknowledge(&id, "We know."))
}

fn in_conflict() -> TestStore {
    let mut store = TestStore::new(&[]);
    store.poll_after(0, seen);
    store.poll_after(101, seen);
    store
}

#[test]
fn a_conflict_is_history_once_it_is_acknowledged_and_over_and_its_return_is_a_new_finding() {
    let mut store = in_conflict();
    acknowledge_last(&store).unwrap();
    store.poll_after(1, seen);
    assert_eq!(standings(&store), [(Acknowledged, false)]);
    store.poll_after(1, unseen);
    store.poll_after(1, seen);
    assert_eq!(standings(&store), [(Acknowledged, true), (Warning, false)]);
}

#[test]
fn a_conflict_that_nobody_acknowledged_goes_on_only_after_another_window() {
    let mut store = in_conflict();
    store.poll_after(1, unseen);
    store.poll_after(1, seen);
    assert_eq!(standings(&store), [(Conflict, true)]);
    store.poll_after(101, seen);
    assert_eq!(standings(&store), [(Conflict, false)]);
}

#[test]
fn acknowledging_a_warning_does_not_stop_its_window() {
    let mut store = TestStore::new(&[]);
    store.poll_after(0, seen);
    acknowledge_last(&store).unwrap();
    store.poll_after(1, seen);
    assert_eq!(standings(&store), [(Acknowledged, false)]);
    store.poll_after(100, seen);
    assert_eq!(standings(&store), [(Acknowledged, true), (Conflict, false)]);
}

#[test]
fn what_was_passed_unverified_is_acknowledged_only_after_its_repair() {
    let mut store = TestStore::new(&[]);
    store.poll_after(0, |tx| tx.findings.unverified(fault()));
    store.poll_after(1, |tx| tx.findings.end_all_unseen());
    acknowledge_last(&store).unwrap_err();
    store.poll_after(1, |tx| tx.findings.repaired(RULE));
    acknowledge_last(&store).unwrap();
}

#[test]
fn a_conflict_in_question_stays_only_if_it_is_raised_again_and_proof_always() {
    for (is_raised_again, expected) in [(true, 2), (false, 1)] {
        let mut store = TestStore::new(&[]);
        store.poll_after(0, |tx| {
            tx.findings.proof(fault().with_key(TOPIC.key("proof")))
        });
        store.poll_after(0, |tx| tx.findings.conflict(fault()));
        let signed = store.findings();
        store.poll_after(1, |tx| {
            tx.findings.reconsider(RULE)?;
            if is_raised_again {
                tx.findings.conflict(fault())?;
            }
            tx.findings.withdraw_unconfirmed(&[RULE])?;
            // The earlier statement does not bring it back.
            signed
                .iter()
                .try_for_each(|finding| tx.findings.take_back(finding).map(drop))
        });
        assert_eq!(store.findings().len(), expected);
    }
}

#[test]
fn a_store_takes_back_each_stage_that_it_lacks_and_no_earlier_one() {
    let later = in_conflict();
    let conflict = later.findings().remove(0);
    acknowledge_last(&later).unwrap();
    let acknowledged = later.findings().remove(0);

    let store = TestStore::new(&[]);
    for (signed, is_new) in [
        (&conflict, true),
        (&conflict, false),
        (&acknowledged, true),
        (&conflict, false),
    ] {
        assert_eq!(
            store
                .writer
                .write(|tx| tx.findings.take_back(signed))
                .unwrap(),
            is_new
        );
    }
    assert_eq!(store.findings(), [acknowledged]);
}
