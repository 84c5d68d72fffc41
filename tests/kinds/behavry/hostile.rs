//! A feed that misbehaves below the signatures gets a quick refusal, and no clean report.

use std::sync::atomic::{AtomicI64, Ordering};

use onlooker_host::http::{self, Request, StatusCode};
use serde_json::{Value, json};

use super::sign::{Key, hour};
use super::watch;
use crate::support::Server;

/// A feed whose pages `page` makes from their numbers.
fn feed(page: impl Fn(i64) -> String + Send + Sync + 'static) -> Server {
    let pages = AtomicI64::new(0);
    Server::start(
        move |request: Request| match request.uri().path().ends_with("heads") {
            true => http::json(StatusCode::OK, page(pages.fetch_add(1, Ordering::Relaxed))),
            false => http::not_found(),
        },
    )
}

#[test]
fn pages_that_lead_nowhere_are_refused() {
    let key = Key::ed25519("deployment");
    for (page, cause) in [
        (
            json!({ "heads": [key.head(0, None)] }).to_string(),
            "does not move forward",
        ),
        (
            json!({ "detail": "an error with status 200" }).to_string(),
            "not a JSON object with `heads`",
        ),
        (
            json!({ "heads": vec![0; 10_001] }).to_string(),
            "more than 10000 heads",
        ),
        ("[".repeat(100_000), "not a JSON object"),
        (" ".repeat(17 << 20), "larger than the limit"),
    ] {
        let server = feed(move |_| page.clone());
        watch(&server, &key).expect_refusal(cause);
    }
}

#[test]
fn a_feed_that_never_ends_is_refused() {
    let key = Key::ed25519("deployment");
    let endless = |head: Value| {
        feed(move |page| {
            json!({ "heads": vec![&head; 100], "next_since": hour(page).to_string() }).to_string()
        })
    };
    let repeating = endless(key.head(0, None));
    watch(&repeating, &key).expect_refusal("more than 1000 heads that repeat or do not verify");

    let junk = endless(json!("\u{1b}[2J"));
    let watch = watch(&junk, &key);
    let refused = watch.poll().expect_code(1);
    assert!(refused.stderr.contains("do not verify") && !refused.stderr.contains('\u{1b}'));
    assert_eq!(watch.report().checked_at, None);
}
