//! Key rotation and compromise.

use onlooker_host::http::StatusCode;

use super::Feed;
use super::sign::{Key, hour, token};
use crate::support::anchors::Authority;

fn keys() -> [Key; 3] {
    [
        Key::ed25519("deployment"),
        Key::p256("first"),
        Key::ed25519("second"),
    ]
}

#[test]
fn a_rotation_is_learnt_from_the_server_and_cannot_be_taken_back() {
    let [deployment, first, _] = keys();
    let heads = first.extend(&deployment.extend(&[], 1), 2);
    let (feed, watch) = Feed::watched(&deployment, &heads);
    feed.served().history = Some((StatusCode::SERVICE_UNAVAILABLE, ().into()));
    watch.expect_refusal("503");
    feed.served().history = Some((
        StatusCode::OK,
        deployment.history(&[deployment.hand_over(&first, 2, None)]),
    ));
    watch.expect(0, &[]);

    feed.served().history = None;
    let mut backdated = deployment.head(3, heads.last());
    backdated["sealed_at"] = heads[0]["sealed_at"].clone();
    feed.served().heads.push(backdated);
    watch.expect(1, &["key_window"]);
}

#[test]
fn a_stolen_old_key_cannot_displace_its_successor() {
    let [deployment, first, thief] = keys();
    let (feed, watch) = Feed::watched(&deployment, &first.extend(&deployment.extend(&[], 1), 1));
    let honest = deployment.hand_over(&first, 2, None);
    feed.served().history = Some((
        StatusCode::OK,
        deployment.history(std::slice::from_ref(&honest)),
    ));
    watch.expect(0, &[]);
    feed.served().history = Some((
        StatusCode::OK,
        deployment.history(&[deployment.hand_over(&thief, 1, None), honest]),
    ));
    watch.expect(1, &["bad_key_statement"]);
}

#[test]
fn stored_heads_are_judged_again_when_their_key_is_declared_compromised() {
    let [deployment, first, second] = keys();
    let heads = first.extend(&deployment.extend(&[], 1), 2);
    let rotation = deployment.hand_over(&first, 2, None);
    let (feed, watch) = Feed::watched(&deployment, &heads);
    let watch = watch.with_file(
        "--trust",
        deployment.history(std::slice::from_ref(&rotation)),
    );
    watch.expect(0, &[]);

    feed.served().heads.pop();
    let history = deployment.history(&[
        rotation,
        first.hand_over(&second, 4, Some((&deployment, 3))),
    ]);
    let watch = watch.with_file("--key-history", history);
    let compromised = watch.expect(1, &["compromised_key"]);
    assert_eq!(
        compromised[0].evidence["heads"][0]["anchor_id"],
        heads[2]["anchor_id"]
    );
    assert_eq!(watch.report().details["heads"][2]["signature"], "failed");
}

#[test]
fn a_compromised_pinned_key_cannot_declare_another_one_compromised() {
    let ([deployment, stolen, next], thief) = (keys(), Key::ed25519("thief"));
    let mut anchor = deployment.anchor();
    anchor["keys"]
        .as_array_mut()
        .unwrap()
        .push(stolen.anchor()["keys"][0].take());
    let (_feed, watch) = Feed::watched(&deployment, &deployment.extend(&[], 1));
    let declared = deployment.history(&[stolen.hand_over(&next, 5, Some((&deployment, 4)))]);
    let watch = watch
        .with_file("--trust", anchor)
        .with_file("--key-history", declared);
    watch.expect(0, &[]);
    let takeover = stolen.history(&[deployment.hand_over(&thief, 6, Some((&stolen, 6)))]);
    watch
        .with_file("--key-history", takeover)
        .expect(1, &["bad_key_statement"]);
}

#[test]
fn a_compromise_that_is_declared_during_a_poll_counts_in_that_poll() {
    let [deployment, first, second] = keys();
    let heads = first.extend(&deployment.extend(&[], 1), 2);
    let rotation = deployment.hand_over(&first, 2, None);
    let (feed, watch) = Feed::watched(&deployment, &heads);
    feed.served().history = Some((
        StatusCode::OK,
        deployment.history(std::slice::from_ref(&rotation)),
    ));
    watch.expect(0, &[]);

    feed.served().heads = second.extend(&heads, 1);
    // The head of hour 1 is on an earlier page than the one that the new key signed.
    let compromise = first.hand_over(&second, 4, Some((&deployment, 2)));
    feed.served().next_history = Some(deployment.history(&[rotation, compromise]));
    watch.expect(1, &["compromised_key", "compromised_key", "gap"]);
}

#[test]
fn a_token_from_after_the_key_was_retired_is_a_warning() {
    let ([deployment, first, _], authority) = (keys(), Authority::new());
    let mut head = deployment.head(0, None);
    head["tsa"] = token(&head, &authority, hour(3));
    let (_feed, watch) = Feed::watched(&deployment, &[head]);
    let watch = watch.with_file(
        "--key-history",
        deployment.history(&[deployment.hand_over(&first, 2, None)]),
    );
    watch
        .with_file("--tsa-roots", authority.root_pem)
        .expect(0, &["witnessed_after_key"]);
}

#[test]
fn a_pinned_history_with_one_bad_statement_is_refused_whole() {
    let [deployment, first, second] = keys();
    let (_feed, mut watch) = Feed::watched(&deployment, &[]);
    for (statement, cause) in [
        (
            first.hand_over(&second, 2, None),
            "predecessor is not a trusted key",
        ),
        (
            Key::ed25519("deployment").hand_over(&first, 2, None),
            "lacks its predecessor's signature",
        ),
        (
            deployment.hand_over(&first, 2, Some((&deployment, 1))),
            "lacks the deployment key's signature",
        ),
        (
            deployment.hand_over(&Key::p256("t-0a1b2c3d-ecdsa-p256-00"), 2, None),
            "successor_kid is not of its key",
        ),
    ] {
        watch = watch.with_file("--trust", deployment.history(&[statement]));
        watch.expect_refusal(cause);
    }
    watch
        .with_file("--trust", deployment.history(&[]))
        .with("--tenant", "other")
        .expect_refusal("another tenant's");
}

#[test]
fn a_long_compromise_does_not_stop_the_reading() {
    let [deployment, second, first] = keys();
    let heads = second.extend(&first.extend(&deployment.extend(&[], 1), 1100), 1);
    let (_feed, watch) = Feed::watched(&deployment, &heads);
    let statements = [
        deployment.hand_over(&first, 2, None),
        first.hand_over(&second, 1102, Some((&deployment, 2))),
    ];
    let watch = watch.with_file("--key-history", deployment.history(&statements));
    watch.poll().expect_code(1);
    assert!(watch.report().checked_at.is_some() && watch.report().details["head_count"] == 2);
}

#[test]
fn another_root_ends_a_conflict_only_if_it_was_the_right_one() {
    let [deployment, ..] = keys();
    let authority = Authority::new();
    let mut head = deployment.head(0, None);
    head["tsa"] = token(&head, &authority, hour(1));
    let (_feed, watch) = Feed::watched(&deployment, &[head]);
    let watch = watch.with_file("--tsa-roots", Authority::new().root_pem);
    watch.expect(1, &["bad_timestamp"]);
    watch.write("tsa-roots", Authority::new().root_pem);
    watch.expect(1, &["bad_timestamp"]);
    watch.write("tsa-roots", &authority.root_pem);
    watch.expect(0, &[]);
}
