//! Every case of the shared fixtures.

use std::path::PathBuf;

use onlooker_host::http::StatusCode;
use serde_json::{Value, json};

use super::Feed;
use crate::support::shared;
use crate::watch::{Watch, kind, read_json};

fn path(name: &Value) -> PathBuf {
    shared(&format!("data/behavry/{}", name.as_str().unwrap()))
}

#[test]
#[ignore = "needs ../shared"]
fn each_case_gives_its_recommended_findings_and_the_honest_ones_none() {
    let expected = read_json(path(&json!("expected.json")));
    let head = |name: &Value| &expected["heads"][name.as_str().unwrap()];
    for (name, case) in expected["cases"].as_object().unwrap() {
        let feed = Feed::start();
        feed.served().history = case
            .get("key_history")
            .map(|name| (StatusCode::OK, read_json(path(name))));
        let log_key = if name.len() % 2 == 0 {
            expected["log_key"].clone()
        } else {
            json!("trust/trusted_root.json")
        };
        let watch = Watch::new("behavry", &feed.server.url())
            .with("--tenant", expected["tenant_id"].as_str().unwrap())
            .with("--trust", path(&case["trust_anchor"]))
            .with("--tsa-roots", path(&expected["tsa_roots"]))
            .with("--rekor-key", path(&log_key))
            .with("--witness-since", "2026-11-02T11:00:00Z");
        let recommended = case["recommended_findings"].as_array().unwrap();
        let polls = case["polls"].as_array().unwrap();
        for (poll, number) in polls.iter().zip(1..) {
            feed.served().heads = read_json(path(poll))["heads"].as_array().unwrap().clone();
            watch
                .poll()
                .expect_code(i32::from(number == polls.len() && !recommended.is_empty()));
        }

        let mut wanted: Vec<_> = (recommended.iter())
            .map(|finding| {
                let ids = finding["heads"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|name| &head(name)["anchor_id"]);
                json!([finding["kind"], ids.collect::<Vec<_>>()]).to_string()
            })
            .collect();
        // The head that a fork replaced is no longer served.
        wanted.extend(
            name.starts_with("fork")
                .then(|| json!(["rollback", [head(&json!("h4"))["anchor_id"]]]).to_string()),
        );
        let mut found: Vec<_> = (watch.report().findings.iter())
            .map(|finding| {
                let ids = finding.evidence["heads"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|head| &head["anchor_id"]);
                json!([kind(finding), ids.collect::<Vec<_>>()]).to_string()
            })
            .collect();
        wanted.sort();
        found.sort();
        assert_eq!(found, wanted, "{name}");

        for name in case["heads"]
            .as_object()
            .unwrap()
            .keys()
            .filter(|_| recommended.is_empty())
        {
            let head = &expected["heads"][name];
            let filed = read_json(
                watch
                    .state()
                    .join("heads")
                    .join(head["file_name"].as_str().unwrap()),
            );
            assert_eq!(filed["anchor_digest"], head["anchor_digest"]);
        }
    }
}
