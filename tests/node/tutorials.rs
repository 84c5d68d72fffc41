//! The tutorials for a customer and for a witness's operator work as they are written.

use std::net::TcpStream;

use onlooker_host::http::{self, StatusCode};

use crate::support::tutorial::Tutorial;
use crate::support::witness::{Log, list};
use crate::support::{self, Server, expect_parts, free_address, guide};

#[test]
#[ignore = "needs tracekit"]
fn a_customer_gets_a_monitored_verdict_in_six_commands() {
    let page = "docs/tutorial-customer.md";
    let commands = guide::scripts(&guide::read(page)).concat();
    assert!(commands.matches("onlooker ").count() <= 6);

    let [witness, signer, monitor] = [(); 3].map(|()| free_address());
    let swaps = [
        ("127.0.0.1:7380", witness.to_string()),
        ("127.0.0.1:9464", signer.to_string()),
        ("127.0.0.1:7381", monitor.to_string()),
    ];
    let mut tutorial = Tutorial::open(page, &swaps);
    tutorial.start(|_| TcpStream::connect(witness).is_ok());
    tutorial.run();
    tutorial.start(|signer| (signer.stdout() + &signer.stderr()).contains(" serving"));
    tutorial.run();
    tutorial.start(|_| TcpStream::connect(monitor).is_ok());
    tutorial.run();
    tutorial.run();
    tutorial.run_until("witnessed+monitored");
    tutorial.run_until("\nClean. ");
    assert_eq!(tutorial.steps.next(), None);

    // The manual's way to close that log leaves its run monitored.
    let step = |text| guide::script_with("docs/what-to-do.md", text);
    let steps = [
        step("close-log"),
        step("monitor submit"),
        "onlooker status monitor".into(),
        step("monitor retire"),
        "onlooker verify run.tkb --trust trust.json --monitors monitor/public --as-of 2100-01-01T00:00:00Z".into(),
    ];
    tutorial.steps = Vec::from(steps).into_iter();
    tutorial.servers.remove(1).terminate();
    tutorial.run();
    tutorial.run();
    tutorial.run_until("\nClosed ");
    tutorial.run();
    expect_parts(&tutorial.run(), &["witnessed+monitored"]);
}

#[test]
#[ignore = "needs curl"]
fn a_public_witness_cosigns_a_listed_log() {
    let log = Log::new("log.example.org/listed");
    let listing = list(&[&log]);
    let lists = Server::start(move |_| http::text(StatusCode::OK, listing.clone()));
    let [witness, node] = [(); 2].map(|()| free_address());
    let swaps = [
        ("127.0.0.1:7380", witness.to_string()),
        ("127.0.0.1:7382", node.to_string()),
    ];
    let mut tutorial = Tutorial::open("docs/tutorial-witness.md", &swaps);
    tutorial.variables = vec![("LIST_URL", lists.url()), ("ORIGIN", log.origin.clone())];

    expect_parts(&tutorial.run(), &["The configuration is valid: a witness."]);
    expect_parts(&tutorial.run(), &["onlooker info: "]);
    tutorial.start(|node| node.stderr().contains("running a witness"));
    expect_parts(
        &tutorial.run(),
        &["The witness is cosigning.", "witness.example.org/w1+"],
    );
    tutorial.run();
    assert_eq!(
        support::post(witness, "/add-checkpoint", log.request(0, 7)).status,
        200
    );
    expect_parts(&tutorial.run(), &[&log.origin]);
    expect_parts(
        &tutorial.run(),
        &[&log.text(7), "\n— witness.example.org/w1 "],
    );
    assert_eq!(tutorial.steps.next(), None);
}
