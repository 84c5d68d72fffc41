//! The tutorial for someone who watches a domain or a module works as it is written.

use std::fs;

use onlooker_host::http::{self, StatusCode};
use onlooker_tlog::VerifierKey;
use rcgen::CertificateParams;
use serde_json::json;

use super::mock::{Log, timestamped};
use crate::support::anchors::p256;
use crate::support::tutorial::Tutorial;
use crate::support::{Server, expect_parts, guide};

const PAGE: &str = "docs/tutorial-watch.md";
const GO_KEY: &str = "sum.golang.org+033de0ae+Ac4zctda0e5eza+HJyk9SxEdh+s3Ux18htTTAD8OuAn8";
const CT_LIST: &str = "https://www.gstatic.com/ct/log_list/v3/log_list.json";

/// A list that has `log`, and an RFC 6962 log beside it.
fn serve_list(log: &Log) -> Server {
    let url = log.server.url();
    let shard = json!({ "key": log.key(), "submission_url": url, "monitoring_url": url });
    let operator = json!({ "logs": [{ "url": "https://old.example/" }], "tiled_logs": [shard] });
    let list = json!({ "operators": [operator] }).to_string();
    Server::start(move |_| http::text(StatusCode::OK, list.clone()))
}

#[test]
#[ignore = "needs openssl"]
fn a_strangers_entries_are_alerted_and_ones_own_are_not() {
    // A vkey holds a hash of the rest of it, so a mistyped one does not parse.
    GO_KEY.parse::<VerifierKey>().unwrap();
    let [sumdb, ct] = ["sumdb", "static-ct"].map(Log::start);
    let list = serve_list(&ct);
    let swaps = [
        ("https://sum.golang.org", sumdb.server.url()),
        (GO_KEY, sumdb.state().signer.vkey().to_string()),
        (CT_LIST, list.url()),
        ("\"10s\"", "\"200ms\"".into()),
    ];
    let mut tutorial = Tutorial::open(PAGE, &swaps);
    let steps = tutorial.steps.as_slice().concat();
    assert!(
        !steps.contains("https://"),
        "a public URL is left:\n{steps}"
    );
    tutorial.variables = vec![
        ("DOMAIN", "ada.example".into()),
        ("MODULE", "ada.example/app".into()),
        ("EMAIL", "ada@example.com".into()),
    ];
    for log in [&sumdb, &ct] {
        log.add("bob", 3);
    }

    expect_parts(&tutorial.run(), &["The configuration is valid"]);
    tutorial.start(|node| node.stderr().matches("is checked").count() >= 2);
    expect_parts(
        &tutorial.run_until("does not watch https://old.example/"),
        &["partial"],
    );

    let look = guide::script_with(PAGE, "monitor matches");
    sumdb.add("ada", 1);
    tutorial.run_until("go.sum database tree: entry 3 matches ada.example/app");

    let key = p256();
    fs::write(tutorial.folder.path().join("site.key"), key.serialize_pem()).unwrap();
    tutorial.run();
    assert_eq!(tutorial.steps.next(), None);
    // A poll that is under way has read the file already, so two more must begin.
    ct.state().requests.clear();
    crate::support::wait_until("the next poll", || {
        let state = ct.state();
        state
            .requests
            .iter()
            .filter(|path| *path == "checkpoint")
            .count()
            >= 2
    });
    let own = CertificateParams::new(["www.ada.example".into()]).unwrap();
    ct.state()
        .push(&timestamped(own.self_signed(&key).unwrap().der()));
    ct.add("ada", 1);
    tutorial.steps = vec![look].into_iter();
    let found = tutorial.run_until(": entry 4 matches ada.example: ");
    assert!(!found.contains("www.ada.example"), "{found}");
}
