//! The about page, metrics and health, and other people's text in all that the witness shows.

use std::fs;

use crate::support;
use crate::support::witness::{Log, NAME, Site, list, metric};

on_each_store!(
    metrics_have_their_own_port_and_do_not_grow_with_the_logs,
    other_peoples_text_stays_text
);

fn metrics_have_their_own_port_and_do_not_grow_with_the_logs(site: Site) {
    let logs = (0..50)
        .map(|n| Log::new(&format!("log{n}.example")))
        .collect::<Vec<_>>();
    let ops = support::free_address();
    let mut witness = site.start_with(
        &logs.iter().collect::<Vec<_>>(),
        &["--metrics-listen", &ops.to_string()],
    );
    witness.wait_for_stderr("listening on");
    let series_after = |logs: &[Log]| {
        logs.iter().for_each(|log| _ = site.cosign(log, 0, 1));
        support::get(ops, "/metrics").text().lines().count()
    };
    assert_eq!(series_after(&logs[..1]), series_after(&logs[1..]));
    assert_eq!(
        metric(
            ops,
            r#"requests_total{endpoint="add-checkpoint",code="200"}"#
        ),
        50.0
    );
    witness.wait_until("the count of logs", || metric(ops, "logs") == 50.0);
    for path in ["/metrics", "/healthz", "/readyz"] {
        witness.wait_until(path, || support::get(ops, path).status == 200);
        assert_eq!(support::get(site.address, path).status, 404);
    }
    witness.terminate().expect_code(0);
}

fn other_peoples_text_stays_text(site: Site) {
    const STEERING: [char; 3] = ['\u{1b}', '\u{9b}', '\u{202e}'];
    let origin = "../<script>\u{9b}2J\u{202e}\"}x";
    let listed = Log::new(origin);
    let registered = Log::new(&format!("{origin}/registered"));
    let list = site.write(
        "list.txt",
        list(&[&listed]).replace("contact ops", "contact \u{1b}[2J<script>"),
    );
    let ops = support::free_address();
    let witness = site.start(&[
        "--logs",
        &list,
        "--open-registration",
        "--metrics-listen",
        &ops.to_string(),
    ]);
    assert_eq!(site.register(&registered), 200);
    for log in [&listed, &registered] {
        site.cosign(log, 0, 3);
        assert_eq!(site.add(&log.fork(0, 1), 3, 3).status, 422);
    }

    let refusal = site.post(listed.request(3, 4).replace("\n4\n", "\n5\n"));
    let checkpoint = site.get(&listed, "checkpoint");
    for reply in [&refusal, &checkpoint] {
        assert_eq!(
            reply.header("content-type"),
            Some("text/plain; charset=utf-8")
        );
        assert_eq!(reply.header("x-content-type-options"), Some("nosniff"));
    }
    let commands = [
        &["logs", "list"][..],
        &["logs", "list", "--json"],
        &["forks"],
    ];
    for shown in commands
        .map(|args| site.admin(args).stdout)
        .into_iter()
        .chain([witness.stderr(), refusal.text().into()])
    {
        assert!(
            shown.contains("<script>") && !shown.contains(STEERING),
            "{shown}"
        );
    }
    assert_eq!(
        site.listed(&listed).unwrap()["contact"],
        "\u{1b}[2J<script>"
    );
    for page in [
        support::get(site.address, "/"),
        support::get(ops, "/metrics"),
    ] {
        assert!(!page.text().contains("<script>"));
    }
    assert!(
        fs::read_dir(&site.state)
            .unwrap()
            .all(|entry| !format!("{entry:?}").contains("script"))
    );
}

#[test]
fn the_about_page_has_what_a_log_needs() {
    let site = Site::sqlite();
    let lists = support::Server::start(|_| onlooker_host::http::not_found());
    let flags = [
        "--logs",
        &lists.url(),
        "--public-url",
        "https://w.example/w/",
        "--operator",
        "<b>Example</b> Ltd",
    ];
    let _witness = site.start_with(&[], &flags);
    let page = support::get(site.address, "/")
        .text()
        .replace("&#34;", "\"");
    let vkey = site.vkey();
    for wanted in [
        NAME,
        &lists.url(),
        "every 10m",
        "https://w.example/w/add-checkpoint",
        &format!("- {{url: \"https://w.example/w\", vkey: \"{vkey}\", class: public}}"),
        &format!("witness {NAME} {vkey} https://w.example/w\n"),
    ] {
        assert!(page.contains(wanted), "no {wanted} in {page}");
    }
    assert!(!page.contains("<b>") && !page.contains("logs.txt"));
}
