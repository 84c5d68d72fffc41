//! `--kind tlog-tiles`: any C2SP log.

use onlooker_evidence::documents::statement::Standing::{Conflict, Warning};
use onlooker_evidence::tracekit::sample::Tree;
use onlooker_tlog::{KeyType, Signer, VerifierKey};
use rcgen::{KeyPair, PublicKeyData, SigningKey};

use crate::support::monitor::*;
use crate::support::server::{Answer, Host};

#[test]
fn a_log_is_followed_across_the_edges_of_tiles() {
    let watch = Watch::of_tiles(&plain_log("first", 0), &NO_AVAILABILITY_WINDOW);
    for size in [0, 1, 2, 255, 256, 257, 512, 1000, 65_536, 65_800] {
        let tree = plain_log("first", size);
        watch.see(&tree, 0);
        watch.vouches_for(&tree);
    }
    assert!(!watch.public().join("tile/0/000.p").exists());
}

#[test]
fn a_flipped_entry_is_never_vouched_for() {
    for position in [5, 300, 599] {
        let mut tree = plain_log("first", 600);
        tree.entries[position][3] ^= 1;
        let watch = Watch::of_tiles(&tree, &NO_AVAILABILITY_WINDOW);
        watch.poll(2);
        watch.poll(1);
        watch.finding(AVAILABILITY, Conflict);
        assert_eq!(watch.report().checked_size, position as u64);
    }
}

#[test]
fn a_watch_that_starts_late_says_so_and_vouches_for_no_whole_tree() {
    for (start, from) in [("latest", 700), ("300", 300), ("512", 512)] {
        let watch = Watch::of_tiles(&plain_log("first", 700), &["--start-at", start]);
        watch.poll(0);
        watch.see(&plain_log("first", 1100), 0);
        let tree = watch.statement().trees.remove(0);
        assert_eq!(
            (tree.from, tree.size, watch.report().checked_size),
            (from, 1100, 0)
        );
        assert!(
            !watch
                .host
                .requests()
                .iter()
                .any(|request| request.path.ends_with("/000") && request.path.contains("entries"))
        );
        watch
            .order(&["report", "--size", "800"])
            .expect_error("vouches for no size");
        watch.see(&plain_log("second", 1200), 1);
    }
    Watch::of_tiles(&plain_log("first", 7), &["--start-at", "8"])
        .poll(2)
        .expect_error("it has 7 entries");
}

#[test]
fn a_note_from_before_the_start_is_compared_through_the_logs_tiles() {
    let (tree, other) = (plain_log("first", 700), Host::new());
    let located = format!("{}@{}", witness("a").cosignature_vkey(), other.url);
    let watch = Watch::of_tiles(
        &tree,
        &[
            &NO_AVAILABILITY_WINDOW[..],
            &["--start-at", "latest", "--witness", &located],
        ]
        .concat(),
    );
    other.answer(|_| Answer::body(plain_log("first", 30).note()));
    watch.poll(0);
    watch.has_no_finding();

    other.answer(|_| Answer::body(plain_log("second", 30).note()));
    watch.host.withhold(&tree, "tile/0/000", 404);
    watch.poll(0);
    watch.poll(0);
    watch.finding(AVAILABILITY, Warning);
    watch.see(&tree, 1);
    assert!(watch.finding(CONSISTENCY, Conflict).fork.is_some());
}

/// Serves `tree` under `note`, and without entry bundles unless it `has_entries`.
fn serve(watch: &Watch, tree: &Tree, note: String, has_entries: bool) {
    watch.host.serve_but(tree, move |path| match path {
        "checkpoint" => Some(Answer::body(note.clone())),
        _ => (!has_entries && path.starts_with("tile/entries")).then(|| Answer::status(404)),
    });
}

#[test]
fn an_origin_may_have_spaces_and_the_log_may_change_its_key() {
    let origin = "go.sum database tree";
    let mut watch = Watch::of_tiles(&plain_log("first", 0), &["--origin", origin]);
    for (seed, label, size, code) in [(1, "first", 5, 0), (2, "first", 9, 0), (2, "second", 12, 1)]
    {
        let (signer, tree) = (
            Signer::new("sum.example", &[seed; 32]).unwrap(),
            plain_log(label, size),
        );
        watch.log_key = signer.vkey().clone();
        serve(
            &watch,
            &tree,
            signer.sign_note(&tree.hashes.checkpoint(origin).text()),
            true,
        );
        watch.poll(code);
        assert_eq!(watch.report().origin, origin);
    }
}

#[test]
fn a_static_ct_log_is_followed_by_its_hashes() {
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let vkey = VerifierKey::new(ORIGIN, KeyType::StaticCt, &key.subject_public_key_info()).unwrap();
    let mut watch = Watch::new(&vkey, &["--kind", "tlog-tiles"]);
    let publish = |watch: &Watch, tree: Tree, millis: u64| {
        let head = [
            &[0, 1][..],
            &millis.to_be_bytes(),
            &tree.size().to_be_bytes(),
            &tree.hashes.root().0,
        ]
        .concat();
        let signature = key.sign(&head).unwrap();
        let line = vkey.line(
            &[
                &millis.to_be_bytes()[..],
                &[4, 3, 0, signature.len() as u8],
                &signature,
            ]
            .concat(),
        );
        serve(watch, &tree, format!("{}\n{line}", tree.text()), false);
    };
    publish(&watch, plain_log("first", 300), 1);
    watch.poll(2).expect_error("--without-records");
    watch.add(&["--without-records"]);
    for (label, size, millis, code) in [
        ("first", 300, 2, 0),
        ("first", 300, 3, 0),
        ("first", 600, 4, 0),
        ("second", 600, 5, 1),
    ] {
        publish(&watch, plain_log(label, size), millis);
        watch.poll(code);
    }
    assert_eq!(watch.statement().trees[0].size, 600);
}

#[test]
fn a_flag_that_would_do_nothing_is_refused() {
    let watch = Watch::of(&sample_log(), &[]);
    watch.refuses_to_start(&["--start-at", "latest"], "does not apply");
    watch.refuses_to_start(
        &["--kind", "tlog-tiles", "--allow", &"0".repeat(64)],
        "does not apply",
    );
    watch.refuses_to_start(&["--witness-window", "1h"], "needs witnesses");
    watch.refuses_to_start(&["--feed", "nobody"], "--feed");
    watch.refuses_to_start(
        &["--policy", &watch.write("policy", "\nquorum nobody\n")],
        "line 2",
    );
    assert!(!watch.state.exists());
}
