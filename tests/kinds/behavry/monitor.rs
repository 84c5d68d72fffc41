//! The chain of heads, and their tokens and receipts.

use std::fs;

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::Feed;
use super::sign::{Key, TENANT, hour, token};
use crate::support::anchors::{Authority, Rekor, merged};
use crate::watch::{Guide, Watch, read_json};

fn files(watch: &Watch) -> usize {
    fs::read_dir(watch.state().join("heads")).unwrap().count()
}

#[test]
fn honest_heads_are_filed_and_checks_that_could_not_run_are_shown_as_skipped() {
    let key = Key::p256("deployment");
    let mut heads = key.extend(&[], 3);
    heads[1]["tsa"] = token(&heads[1], &Authority::new(), hour(2));
    heads[1]["witness"] = key.receipt(&heads[1], &Rekor::new(), hour(2));
    let (feed, watch) = Feed::watched(&key, &heads);
    let watch = watch.with("--tenant", format!(" {} ", TENANT.to_uppercase()));
    watch.expect(0, &[]);
    feed.served().heads.push(key.head(9, heads.last()));
    watch.expect(0, &[]);

    let report = watch.report();
    assert_eq!(
        report.details["timestamps"],
        json!({ "absent": 3, "skipped: no TSA root is pinned": 1 })
    );
    assert_eq!(
        report.details["heads"][1]["receipt"],
        "skipped: no Rekor key is pinned"
    );
    assert!(!report.rules_checked.contains(&"timestamps".into()));
    let name = format!(
        "heads/20260105T010000Z-{:.8}.json",
        heads[1]["anchor_id"].as_str().unwrap()
    );
    assert_eq!(
        (read_json(watch.state().join(name)), files(&watch)),
        (heads[1].clone(), 4)
    );
}

#[test]
fn a_replaced_head_is_a_fork_with_both_heads_in_the_report_and_in_files() {
    let key = Key::ed25519("deployment");
    let heads = key.extend(&[], 3);
    let (feed, watch) = Feed::watched(&key, &heads);
    watch.expect(0, &[]);
    let mut other = key.head_with(2, Some(&heads[1]), json!({ "event_count": 2 }));
    other["anchor_id"] = heads[2]["anchor_id"].clone();
    feed.served().heads[2] = other.clone();
    let fork = watch.expect(1, &["fork", "rollback"]).remove(0);
    assert_eq!(
        fork.evidence["proof"],
        json!([heads[2].to_string(), other.to_string()])
    );
    assert_eq!(files(&watch), 4);
    watch.acknowledge(&fork).expect_error("proof");
}

#[test]
fn each_bad_head_is_named_for_what_it_is() {
    let key = Key::ed25519("deployment");
    let heads = key.extend(&[], 2);
    let next = |members| key.head_with(2, heads.last(), members);
    let edited = |member: &str, value: Value| merged(next(json!({})), json!({ member: value }));
    for (kind, head) in [
        (
            "fork",
            next(json!({ "period_start": "2026-01-05T01:30:00+00:00" })),
        ),
        ("gap", key.head(3, Some(&next(json!({}))))),
        ("chain_reset", key.head(2, None)),
        ("wrong_tenant", next(json!({ "tenant_id": "another" }))),
        ("bad_digest", edited("event_count", 4.into())),
        (
            "bad_signature",
            edited("signature", heads[0]["signature"].clone()),
        ),
        ("unknown_key", edited("signature", Value::Null)),
        (
            "unknown_key",
            Key::ed25519("stranger").head(2, heads.last()),
        ),
        ("malformed", edited("anchor_id", "../../x".into())),
        ("malformed", edited("padding", "x".repeat(70_000).into())),
    ] {
        let (_feed, watch) = Feed::watched(&key, &[heads[0].clone(), heads[1].clone(), head]);
        watch.expect(1, &[kind]);
    }
    let (_feed, watch) = Feed::watched(
        &key,
        &[
            heads[0].clone(),
            next(json!({ "schema": "behavry.audit_anchor.v9" })),
        ],
    );
    watch.expect(0, &["unsupported"]);
}

#[test]
fn a_stale_page_is_no_rollback_and_an_old_loss_is_found_by_the_scheduled_reading() {
    let key = Key::ed25519("deployment");
    let heads = key.extend(&[], 130);
    let (feed, watch) = Feed::watched(&key, &heads);
    watch.expect(0, &[]);
    feed.served().heads_sent = 0;
    watch.expect(0, &[]);
    assert_eq!(feed.served().heads_sent, 100);

    feed.served().heads.pop();
    feed.served().next_heads = Some(heads[1..].into());
    watch.expect(0, &[]);
    let watch = watch.with("--reread-every", "0");
    let lost = watch.expect(1, &["rollback"]);
    assert_eq!(
        lost[0].evidence["heads"][0]["digest"],
        heads[0]["anchor_digest"]
    );

    // What comes back and is lost again is news.
    watch.acknowledge(&lost[0]).expect_code(0);
    watch.expect(0, &["rollback"]);
    feed.served().heads = heads.clone();
    watch.expect(0, &["rollback"]);
    feed.served().heads.remove(0);
    watch.expect(1, &["rollback", "rollback"]);
}

#[test]
fn tokens_and_receipts_must_be_genuine_and_in_time() {
    let (key, authority, rekor) = (Key::ed25519("deployment"), Authority::new(), Rekor::new());
    let (head, other, late) = (
        key.head(0, None),
        key.head(1, None),
        hour(3) + SignedDuration::from_secs(1),
    );
    let mut backdated = key.receipt(&head, &rekor, late);
    backdated["integrated_time"] = hour(1).as_second().into();
    for (member, value, kinds) in [
        ("tsa", token(&head, &authority, hour(3)), &[][..]),
        ("tsa", token(&head, &authority, late), &["late_witness"]),
        (
            "tsa",
            token(&other, &authority, hour(1)),
            &["bad_timestamp"],
        ),
        (
            "tsa",
            token(&head, &Authority::new(), hour(1)),
            &["bad_timestamp"],
        ),
        ("witness", key.receipt(&head, &rekor, hour(3)), &[]),
        (
            "witness",
            key.receipt(&head, &rekor, late),
            &["late_witness"],
        ),
        (
            "witness",
            key.receipt(&head, &rekor, hour(0)),
            &["late_witness"],
        ),
        ("witness", backdated, &["bad_receipt"]),
        (
            "witness",
            key.receipt(&other, &rekor, hour(1)),
            &["bad_receipt"],
        ),
        (
            "witness",
            key.receipt(&head, &Rekor::new(), hour(1)),
            &["bad_receipt"],
        ),
        (
            "witness",
            Key::ed25519("stranger").receipt(&head, &rekor, hour(1)),
            &["bad_receipt"],
        ),
    ] {
        let (feed, watch) = Feed::watched(&key, std::slice::from_ref(&head));
        feed.served().heads[0]["tsa"] = token(&head, &authority, hour(1));
        feed.served().heads[0][member] = value;
        let watch = watch
            .with_file("--tsa-roots", &authority.root_pem)
            .with_file("--rekor-key", rekor.key_pem());
        watch.expect(i32::from(!kinds.is_empty()), kinds);
    }
}

#[test]
fn receipts_that_stop_are_a_warning_unless_they_are_required() {
    let (key, rekor) = (Key::ed25519("deployment"), Rekor::new());
    let mut heads = key.extend(&[], 3);
    heads[1]["witness"] = key.receipt(&heads[1], &rekor, hour(2));
    let (feed, watch) = Feed::watched(&key, &heads);
    let watch = watch.with_file("--rekor-key", rekor.key_pem());
    watch.expect(0, &["missing_receipt"]);

    // A receipt may be added to a head that was served, and counts even if it is dropped again.
    feed.served().heads[2]["witness"] = key.receipt(&heads[2], &rekor, hour(3));
    watch.expect(0, &[]);
    feed.served().heads = heads.clone();
    let watch = watch.with("--witness-since", "2026-01-05T01:00:00Z");
    watch.expect(0, &[]);
    let missing = watch
        .with("--witness-since", "2026-01-05")
        .expect(1, &["missing_receipt"]);
    assert_eq!(
        missing[0].evidence["heads"][0]["anchor_id"],
        heads[0]["anchor_id"]
    );
}

#[test]
fn heads_that_no_token_covers_are_a_warning() {
    let (key, authority) = (Key::ed25519("deployment"), Authority::new());
    let (feed, watch) = Feed::watched(&key, &key.extend(&[], 3));
    let watch = watch.with_file("--tsa-roots", &authority.root_pem);
    let stamp = |index: usize| {
        let head = &mut feed.served().heads[index];
        head["tsa"] = token(head, &authority, hour(index as i64 + 1));
    };
    assert!(
        watch.expect(0, &["missing_timestamp"])[0]
            .detail
            .contains("2 later")
    );
    stamp(1);
    assert!(
        watch.expect(0, &["missing_timestamp"])[0]
            .detail
            .contains("0 later")
    );
    let watch = watch.with("--witness-window", "36500d");
    watch.expect(0, &[]);
    stamp(2);
    watch.with("--witness-window", "2h").expect(0, &[]);
}

#[test]
fn the_best_copy_of_a_head_is_the_one_that_is_kept() {
    let (key, authority, rekor) = (Key::ed25519("deployment"), Authority::new(), Rekor::new());
    let head = key.head(0, None);
    let (good, bad) = (
        token(&head, &authority, hour(1)),
        token(&head, &Authority::new(), hour(1)),
    );
    let (feed, watch) = Feed::watched(&key, std::slice::from_ref(&head));
    let watch = watch
        .with_file("--tsa-roots", &authority.root_pem)
        .with_file("--rekor-key", rekor.key_pem());
    for (tsa, receipt, kept) in [
        (&bad, Value::Null, "failed"),
        (&good, Value::Null, "passed"),
        (&bad, key.receipt(&head, &rekor, hour(1)), "passed"),
    ] {
        feed.served().heads[0] = merged(head.clone(), json!({ "tsa": tsa, "witness": receipt }));
        watch.expect(1, &["bad_timestamp"]);
        assert_eq!(watch.report().details["heads"][0]["timestamp"], kept);
    }
    assert_eq!(files(&watch), 1);
}

#[test]
fn the_status_shows_the_heads_and_a_fork_with_their_ids_as_text() {
    let key = Key::ed25519("deployment");
    let heads = key.extend(&[], 3);
    let (feed, watch) = Feed::watched(&key, &heads);
    watch.expect_status("clean", &[TENANT, "behavry", "Entries read", "head chain"]);
    let other = key.head_with(2, Some(&heads[1]), json!({ "event_count": 2 }));
    feed.served()
        .heads
        .push(merged(other, json!({ "anchor_id": "00000000<script>" })));
    let page = watch.expect_status("conflict", &["Misbehaviour caught", "both seal"]);
    assert!(
        page.contains("merkle_root")
            && page.contains("00000000&#60;script")
            && page.matches("<script").count() == 1,
        "{page}"
    );
}

#[test]
fn a_feed_with_no_head_is_a_warning() {
    let (_feed, watch) = Feed::watched(&Key::ed25519("deployment"), &[]);
    watch.expect(0, &["quiet"]);
}

#[test]
fn the_store_of_format_1_opens_and_its_heads_still_prove_a_fork() {
    let key = Key::fixed("deployment");
    let heads = key.extend(&[], 2);
    let (feed, watch) = Feed::watched(&key, &heads);
    let watch = watch
        .with_stored("behavry-v1")
        .with("--quiet-window", "36500d");
    feed.served().heads[1] = key.head_with(1, heads.first(), json!({ "event_count": 2 }));
    watch.expect(1, &["fork", "rollback"]);
    assert_eq!(files(&watch), 3);
}

#[test]
fn the_command_of_the_guide_succeeds() {
    let key = Key::ed25519("deployment");
    let (feed, _) = Feed::watched(&key, &key.extend(&[], 2));
    let mut guide = Guide::open("docs/behavry.md");
    guide
        .fill("https://behavry.example", &feed.server.url())
        .fill("\"$TENANT\"", TENANT);
    fs::write(guide.path("anchor.json"), key.anchor().to_string()).unwrap();
    fs::write(guide.path("tsa-roots.pem"), Authority::new().root_pem).unwrap();
    fs::write(guide.path("rekor.pem"), Rekor::new().key_pem()).unwrap();
    guide.run(&guide.commands()[0]).expect_code(0);
    assert_eq!(
        fs::read_dir(guide.path("monitor/heads")).unwrap().count(),
        2
    );
}
