//! A recorder that misbehaves below the signatures gets a quick refusal, and no clean report.

use onlooker_host::http::{self, Request, Response, StatusCode};
use serde_json::{Value, json};

use super::sign::{Agent, Run, uuid};
use super::{Recorder, summary, watch};
use crate::support::{Server, run};
use crate::watch::{Watch, query};

/// A recorder with one run, but that `answer` gives every page of the list whose path ends in `list`.
fn recorder(
    list: &'static str,
    answer: impl Fn(&Request) -> Response + Send + Sync + 'static,
) -> (Server, Watch) {
    let agent = Agent::new();
    let (identity, run) = (
        json!({ "delegation": agent.delegation }),
        Run::start(&agent),
    );
    let server = Server::start(move |request: Request| match request.uri().path() {
        path if path.ends_with(list) => answer(&request),
        "/api/identity" => ok(&identity),
        _ if query(&request, "offset").unwrap() == "0" => {
            ok(json!([summary(&run.id, &run.records)]))
        }
        _ => ok("[]"),
    });
    let watch = watch(&server.url(), &agent.principal.id());
    (server, watch)
}

fn ok(body: impl ToString) -> Response {
    http::json(StatusCode::OK, body.to_string())
}

fn page_of(run_id: impl Fn(usize) -> String) -> Response {
    let summaries: Vec<_> = (0..1000)
        .map(|row| {
            format!(
                r#"{{"run_id":"{}","first_seq":0,"record_count":1}}"#,
                run_id(row)
            )
        })
        .collect();
    ok(format!("[{}]", summaries.join(",")))
}

#[test]
fn a_list_of_runs_that_never_ends_is_refused() {
    let (_server, watch) = recorder("runs", |_| page_of(|_| uuid()));
    watch.expect_refusal("longer than the limit of 200000");
    let (_server, watch) = recorder("runs", |_| {
        page_of(|row| format!("ffffffff-0000-4000-8000-{row:012x}"))
    });
    watch.expect_refusal("repeats itself");
}

#[test]
fn replies_that_are_not_what_was_asked_for_are_refused() {
    let escaping =
        json!([{ "run_id": "../export", "first_seq": 0, "record_count": 1 }]).to_string();
    for (list, body, cause) in [
        (
            "identity",
            "<html>".into(),
            "not that of a SealedRun recorder",
        ),
        ("runs", escaping, "no valid run_id"),
        ("runs", " ".repeat(9 << 20), "larger than the limit"),
        ("records", "[".repeat(100_000), "not a JSON array"),
        (
            "records",
            json!(vec![Value::Null; 501]).to_string(),
            "longer than was asked for",
        ),
    ] {
        let (_server, watch) = recorder(list, move |_| ok(&body));
        watch.expect_refusal(cause);
    }
}

#[test]
fn a_record_past_the_limit_leaves_its_run_unchecked() {
    let (_server, watch) = recorder("records", |_| ok(" ".repeat(41 << 20)));
    watch.expect(0, &["not_checked"]);
    assert_eq!(watch.report().details["runs"], json!({}));
}

#[test]
fn a_redirect_is_not_followed_and_withheld_records_become_a_conflict() {
    let elsewhere = Recorder::start(Value::Null);
    let target = elsewhere.server.url();
    let (_server, watch) = recorder("records", move |_| http::redirect(&target));
    let watch = watch.with("--availability-window", "0");
    watch.expect_refusal("redirects are not followed");
    watch.expect(1, &["data availability"]);
    assert!(elsewhere.served().requests.is_empty());
}

#[test]
fn a_run_that_claims_more_records_than_it_serves_is_vouched_for_as_served() {
    let agent = Agent::new();
    let short = Run::start(&agent).steps(1);
    let (recorder, watch) = Recorder::watched(&agent, &[&short]);
    recorder.served().runs[0].0["record_count"] = ((1u64 << 53) - 1).into();
    watch.expect(0, &[]);
    assert_eq!(watch.report().details["runs"][&short.id]["seq"], 1);
}

#[test]
fn a_missing_token_is_named_by_its_status() {
    let (_recorder, watch) = Recorder::watched(&Agent::new(), &[]);
    run(watch
        .command()
        .arg("--once")
        .env_remove("SEALEDRUN_API_TOKEN"))
    .expect_error("401");
}
