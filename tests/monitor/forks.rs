//! `checkpoint consistency`, on what the log itself serves.

use onlooker_evidence::documents::statement::Standing::{Conflict, Warning};
use onlooker_host::time::now;
use onlooker_tlog::Signer;

use crate::support::monitor::*;
use crate::support::server::Answer;
use crate::support::{onlooker, run};

#[test]
fn a_fork_at_any_size_is_proof_that_anyone_can_check() {
    let common = sample_log();
    let log = grown(&common, 300);
    for records in [5, 300, 600] {
        let (watch, mut fork) = (Watch::started(&log, &[]), forked(&common, records));
        fork.registries = log.registries.clone();
        watch.see(&fork, 1);
        assert!(watch.finding(CONSISTENCY, Conflict).proof);
        watch.vouches_for(&log.records);
        let report = watch.state.join("report.json");
        let checked =
            run(onlooker(["check-fork", "--log-key", &log.vkey().to_string()]).arg(report));
        let printed = checked.expect_code(0).stdout;
        let proved = format!("FORK PROVED: {ORIGIN} signed two checkpoints of {ORIGIN} ");
        assert!(printed.starts_with(&proved), "{printed}");
        assert!(!printed.contains("NOT PROVED"), "{printed}");
        for side in [&log.records, &fork.records] {
            let note = format!("size {}, root {}", side.size(), side.hashes.root());
            assert!(printed.contains(&note), "{printed}");
        }
    }
}

#[test]
fn a_log_restored_from_a_backup_forks_when_it_grows_again_and_stays_reported() {
    let backup = sample_log();
    let log = grown(&backup, 20);
    let watch = Watch::started(&log, &[]);
    watch.see(&backup, 2);
    assert!(watch.rules(Conflict).is_empty());

    // One finding stands for the record log and the tenant's registry.
    for records in [30, 40] {
        watch.see(&forked(&backup, records), 1);
        assert_eq!(watch.rules(Conflict), [CONSISTENCY]);
    }
    watch.host.answer(|_| Answer::status(404));
    watch.poll(1);
    let later = grown(&log, 5);
    watch.see(&later, 1);
    watch.vouches_for(&later.records);
    assert_eq!(watch.rules(Conflict), [CONSISTENCY]);
}

#[test]
fn a_fork_needs_no_entries() {
    let watch = Watch::of_tiles(&plain_log("first", 10), &[]);
    watch.poll(0);
    watch
        .host
        .withhold(&plain_log("second", 700), "tile/entries", 404);
    watch.poll(1);
    watch.finding(CONSISTENCY, Conflict);
}

#[test]
fn a_note_whose_tiles_were_kept_back_is_a_fork_once_the_log_passes_it() {
    let watch = Watch::of_tiles(&plain_log("first", 10), &[]);
    watch.poll(0);
    watch.host.withhold(&plain_log("second", 20), "tile/", 404);
    watch.poll(2);
    watch.see(&plain_log("first", 10), 0);
    assert!(
        watch
            .finding(AVAILABILITY, Warning)
            .detail
            .contains("size 20")
    );
    watch.see(&plain_log("first", 30), 1);
    watch.finding(CONSISTENCY, Conflict);
}

#[test]
fn other_extension_lines_are_no_fork() {
    let tree = plain_log("first", 10);
    let watch = Watch::of_tiles(&tree, &NO_AVAILABILITY_WINDOW);
    for extension in ["", "Timestamp: 1\n", "Timestamp: 2\n"] {
        let note = tree.signer.sign_note(&(tree.text() + extension));
        watch.host.serve_but(&tree, move |path| {
            (path == "checkpoint").then(|| Answer::body(note.clone()))
        });
        watch.poll(0);
        watch.has_no_finding();
    }
}

#[test]
fn a_note_that_does_not_open_is_never_a_conflict() {
    let common = sample_log();
    let (log, fork) = (grown(&common, 3), forked(&common, 3));
    let watch = Watch::started(&log, &NO_WINDOWS);
    let stranger = Signer::new(ORIGIN, &[9; 32]).unwrap();
    let (text, genuine) = (fork.records.text(), fork.records.note());
    let of_a_registry = fork.registries[ACME].note();
    for note in [
        stranger.sign_note(&text),
        genuine.replace("\n13\n", "\n12\n"),
        of_a_registry,
        ACME.into(),
    ] {
        watch.host.serve_but(&fork, move |path| {
            (path == "checkpoint").then(|| Answer::body(note.clone()))
        });
        watch.poll(2);
        watch.has_no_finding();
    }
}

#[test]
fn a_log_cannot_spoil_the_evidence_by_padding_its_note() {
    let (mut tree, cosigner) = (plain_log("first", 10), witness("a"));
    let mut watch = Watch::of_tiles(&tree, &[]);
    watch.policy(&format!(
        "witness a {}\nquorum a\n",
        cosigner.cosignature_vkey()
    ));
    tree.cosign(&cosigner, now());
    watch.see(&tree, 0);
    tree.cosignatures.clear();
    (0..99).for_each(|index| tree.cosign(&witness(&index.to_string()), 1));
    watch.see(&tree, 0);
    assert!(
        watch.statement().trees[0]
            .note
            .as_ref()
            .unwrap()
            .contains(cosigner.vkey().name())
    );
    watch.see(&plain_log("second", 10), 1);
    assert!(watch.finding(CONSISTENCY, Conflict).fork.is_some());
}

#[test]
fn a_fork_is_proved_against_an_earlier_note_when_the_log_keeps_back_its_tiles() {
    let (ours, other) = (plain_log("first", 600), plain_log("second", 5));
    let watch = Watch::of_tiles(&plain_log("first", 10), &[]);
    watch.poll(0);
    watch.host.withhold(&ours, "tile/entries", 404);
    watch.poll(2);
    watch.host.withhold(&other, "tile/", 404);
    watch.poll(1);
    let statement = watch.statement();
    let fork = statement.findings_that_are(Conflict).next().unwrap();
    assert!(fork.proof && fork.fork.is_some());
}

#[test]
fn a_fork_says_where_the_histories_part_and_the_other_is_accused_of_nothing_else() {
    let common = grown(&sample_log(), 300);
    let watch = Watch::started(&grown(&common, 8), &NO_WINDOWS);
    let mut other = forked(&common, 500);
    other.drop_leaf(ACME);
    watch.see(&other, 1);
    watch.poll(1);
    let parting = watch.finding(CONSISTENCY, Conflict).parting.unwrap();
    let sizes = (parting.agreed, parting.followed_size, parting.other_size);
    assert_eq!((sizes, parting.exact), ((310, 318, 810), true));
}

#[test]
fn a_fork_counts_though_a_pinned_witnesses_line_on_it_is_bad() {
    let common = sample_log();
    let mut watch = Watch::of(&grown(&common, 8), &[]);
    watch.trust(&[&witness("a")], serde_json::json!({}));
    watch.poll(0);
    let (mut other, mut elsewhere) = (forked(&common, 8), common.records.clone());
    elsewhere.cosign(&witness("a"), common.time);
    other.records.cosignatures = elsewhere.cosignatures;
    watch.see(&other, 1);
    assert!(watch.finding(CONSISTENCY, Conflict).proof);
}
