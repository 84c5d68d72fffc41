//! `--listen`.

use std::fs;
use std::net::SocketAddr;

use onlooker_evidence::documents::report::Report;
use onlooker_host::client::{Client, ClientOptions};

use crate::support::monitor::*;
use crate::support::server::Answer;
use crate::support::{self, Process, get};

/// A monitor that keeps polling and serving.
pub struct Served {
    pub address: SocketAddr,
    pub process: Process,
}

impl Served {
    pub fn start(watch: &Watch) -> Self {
        let address = support::free_address();
        let mut command = watch.command(&["--every", "0.05", "--listen", &address.to_string()]);
        Self {
            address,
            process: Process::listening(&mut command, address),
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    pub fn text(&self, path: &str) -> String {
        get(self.address, path).text().into()
    }

    /// The page, once it gives `verdict`.
    #[track_caller]
    pub fn page_when(&self, verdict: &str) -> String {
        let mark = format!("data-verdict=\"{verdict}\"");
        support::wait_for(verdict, || {
            Some(self.text("/")).filter(|page| page.contains(&mark))
        })
    }

    /// The value of the one series that begins so.
    #[track_caller]
    pub fn metric(&self, start: &str) -> u64 {
        let metrics = self.text("/metrics");
        let start = format!("onlooker_monitor_{start}");
        let [line] = metrics
            .lines()
            .filter(|line| line.starts_with(&start))
            .collect::<Vec<_>>()[..]
        else {
            panic!("not one {start} in\n{metrics}")
        };
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }
}

#[test]
fn every_public_file_is_served_with_its_type_and_cache_rule() {
    let watch = Watch::started(&grown(&sample_log(), 300), &[]);
    watch.host.answer(|_| Answer::silence());
    let served = Served::start(&watch);
    let mut count = 0;
    visit(&watch.public(), &mut |path| {
        let name = path.strip_prefix(watch.public()).unwrap().to_str().unwrap();
        let expected = match name {
            _ if name.contains("tile/") => (
                "application/octet-stream",
                "public, max-age=31536000, immutable",
            ),
            _ if name.ends_with(".json") => ("application/json", "no-cache"),
            _ => ("text/plain; charset=utf-8", "no-cache"),
        };
        let reply = get(served.address, &format!("/{name}"));
        assert_eq!(
            (
                reply.header("content-type").unwrap(),
                reply.header("cache-control").unwrap()
            ),
            expected,
            "{name}"
        );
        assert_eq!(
            (reply.status, reply.body),
            (200, fs::read(path).unwrap()),
            "{name}"
        );
        count += 1;
    });
    assert_eq!(count, 11);
    let later = get(served.address, "/tile/0/001");
    assert_eq!(
        (later.status, later.header("cache-control")),
        (404, Some("no-store"))
    );
    served.process.terminate().expect_code(0);
}

#[test]
fn it_serves_https_under_a_prefix() {
    let mut watch = Watch::started(&sample_log(), &[]);
    support::write_certificate(watch.path("").as_ref());
    let [certificate, key] = ["tls.pem", "tls.key"].map(|name| watch.path(name));
    watch.add(&[
        "--tls-cert",
        &certificate,
        "--tls-key",
        &key,
        "--path-prefix",
        "/watch",
    ]);
    let served = Served::start(&watch);
    let client = Client::new(&ClientOptions {
        ca_file: Some(certificate.into()),
        ..Default::default()
    })
    .unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let fetch = |scheme: &str, path: &str| {
        runtime.block_on(
            client.get(
                &format!("{scheme}://{}{path}", served.address)
                    .parse()
                    .unwrap(),
                1 << 20,
            ),
        )
    };
    let report = fetch("https", "/watch/report.json?size=10").unwrap();
    assert_eq!(
        Report::open(&report, &watch.vkey()).unwrap().checked_size,
        10
    );
    assert_eq!(
        fetch("https", "/report.json")
            .unwrap_err()
            .status()
            .unwrap(),
        404
    );
    assert!(fetch("http", "/watch/report.json").is_err());
}

#[test]
fn nothing_else_is_served() {
    let watch = Watch::started(&sample_log(), &[]);
    fs::write(watch.public().join("notes.txt"), "the operator's").unwrap();
    let served = Served::start(&watch);
    let registry = registry_path(&sample_log(), ACME);
    let beside_a_registry = format!("{registry}../../../monitor.key");
    let names = [
        "monitor.key",
        "../monitor.key",
        "%2e%2e/monitor.key",
        "status.json",
        "notes.txt",
        "tile",
        "tile/0/",
    ];
    for name in names.into_iter().chain([
        &*registry,
        &beside_a_registry,
        "registry/../checkpoint",
        "/etc/hostname",
    ]) {
        assert_eq!(
            get(served.address, &format!("/{name}")).status,
            404,
            "{name}"
        );
    }
    assert_eq!(
        support::post(served.address, "/report.json", "").status,
        405
    );
}

#[test]
fn a_report_is_made_for_any_checked_size_and_for_no_mistyped_one() {
    let log = grown(&sample_log(), 300);
    let watch = Watch::started(&log, &[]);
    let served = Served::start(&watch);
    for size in [0, 1, 10, 256, 257, 310] {
        let report = Report::open(
            &get(served.address, &format!("/report.json?size={size}")).body,
            &watch.vkey(),
        )
        .unwrap();
        assert_eq!(
            (report.checked_size, Some(report.checked_root)),
            (size, log.records.hashes.hash(0..size))
        );
    }
    let past = get(served.address, "/report.json?size=311");
    assert_eq!(
        (past.status, past.text()),
        (
            404,
            "this monitor has checked the log only up to size 310\n"
        )
    );
    for query in [
        "size=",
        "size=-1",
        "size=1e1",
        "Size=10",
        "size=10&size=11",
        "size=18446744073709551616",
    ] {
        assert_eq!(
            get(served.address, &format!("/report.json?{query}")).status,
            400,
            "{query}"
        );
    }

    fs::write(watch.public().join("tile/0/000"), [0; 8192]).unwrap();
    let damaged = get(served.address, "/report.json?size=10");
    assert_eq!(
        (damaged.status, damaged.text()),
        (500, "the monitor cannot read its files\n")
    );
}

#[test]
fn without_records_there_is_no_sized_report_and_no_clean_page() {
    let watch = Watch::started(&sample_log(), &["--without-records"]);
    let served = Served::start(&watch);
    let page = served.page_when("partial");
    assert!(!page.contains("?size="));
    support::expect_parts(
        &page,
        &[
            "Entries read</span> <span class=\"figure\">0<",
            "10 hashes checked",
        ],
    );
    assert_eq!(get(served.address, "/report.json?size=10").status, 404);
}

#[test]
fn the_page_and_metrics_follow_the_log_while_the_health_checks_hold() {
    let log = sample_log();
    let watch = Watch::new(log.vkey(), &[]);
    let served = Served::start(&watch);
    let expect = |verdict: &str, stale: u64, conflicts: u64| {
        let shown = served.page_when(verdict)
            + &["/metrics", "/statement.json", "/status"]
                .map(|path| served.text(path))
                .concat();
        assert_eq!(
            shown.to_lowercase().contains("clean"),
            verdict == "clean",
            "{shown}"
        );
        assert!(
            !shown.contains("127.0.0.1") && !shown.contains(&watch.path("")),
            "{shown}"
        );
        check_for_secrets(shown.as_bytes(), "what is served");
        assert_eq!(
            (served.metric("stale"), served.metric("conflicts")),
            (stale, conflicts)
        );
        assert_eq!(
            ["/healthz", "/readyz"].map(|path| get(served.address, path).status),
            [200, 200]
        );
    };
    expect("unchecked", 1, 0);
    assert_eq!(get(served.address, "/report.json").status, 404);
    watch.host.serve(&grown(&log, 2));
    expect("clean", 0, 0);
    assert_eq!(
        (
            served.metric("checked_size"),
            served.metric("backlog"),
            served.metric("registries")
        ),
        (12, 0, 2)
    );
    watch.host.answer(|_| Answer::status(503));
    expect("stale", 1, 0);
    let mut other = log.clone();
    other.write(ACME, RUN, "tool.call", serde_json::json!({}));
    watch.host.serve_but(&grown(&log, 2), move |path| {
        match path.starts_with("registry/") {
            true => None,
            false => other.get(path).map(Answer::body),
        }
    });
    expect("conflict", 1, 1);
}

#[test]
fn each_witness_has_its_delay() {
    let mut log = sample_log_at(onlooker_host::time::now() - 100);
    let [quick, absent] = ["quick", "absent"].map(witness);
    log.records.cosign(&quick, log.time + 7);
    let mut watch = Watch::of(&log, &[]);
    watch.trust(&[&quick, &absent], serde_json::json!({}));
    let served = Served::start(&watch);
    let page = served.page_when("clean");
    assert!(
        page.contains(">1 of 2<") && page.contains(">7 s<") && page.contains("none seen"),
        "{page}"
    );
    let series = |name, witness| {
        served.metric(&format!(
            "{name}{{log=\"{ORIGIN}\",witness=\"witness.example/{witness}\""
        ))
    };
    assert_eq!(series("witness_delay_seconds", "quick"), 7);
    assert_eq!(
        (
            series("witness_size", "quick"),
            series("witness_size", "absent")
        ),
        (10, 0)
    );
}

#[test]
fn a_catch_up_that_hangs_holds_up_no_answer_and_shows_how_far_it_is() {
    let log = sample_log();
    let watch = Watch::started(&log, &[]);
    watch.host.serve_but(&grown(&log, 300), |path| {
        path.starts_with("tile/entries/001").then(Answer::silence)
    });
    let served = Served::start(&watch);
    support::wait_until("the first bundle", || served.metric("backlog") == 54);
    assert!(served.text("/").contains("54 behind"));
    assert_eq!(
        ["10", "256"].map(|size| get(served.address, &format!("/report.json?size={size}")).status),
        [200, 404]
    );
    watch.wait_until("progress in the status file", |status| {
        status.backlog() == 54
    });
}

#[test]
fn sighup_ends_no_monitor() {
    let watch = Watch::started(&sample_log(), &[]);
    let mut served = Served::start(&watch);
    served.process.signal(rustix::process::Signal::HUP);
    served.process.wait_for_stderr("SIGHUP changes nothing");
    assert_eq!(get(served.address, "/healthz").status, 200);
    served.process.terminate().expect_code(0);
}

#[test]
fn a_port_that_is_taken_or_useless_is_an_error() {
    let watch = Watch::of(&sample_log(), &[]);
    let taken = watch.host.url.trim_start_matches("http://");
    support::run(&mut watch.command(&["--listen", taken])).expect_error("cannot listen on");
    watch.refuses_to_start(&["--listen", "127.0.0.1:0"], "cannot be used with");
}

#[test]
fn the_statement_is_served_compressed_and_not_again_to_one_who_has_it() {
    let watch = Watch::started(&sample_log(), &[]);
    watch.order(&["retire", "--reason", "It stays as it is."]);
    watch.poll(0);
    let served = Served::start(&watch);
    let ask = |header: &str| {
        support::http::request(served.address, "GET", "/statement.json", &[header], b"").unwrap()
    };
    let plain = ask("Accept-Encoding: identity");
    assert_eq!(
        plain.body,
        fs::read(watch.public().join("statement.json")).unwrap()
    );

    let compressed = ask("Accept-Encoding: br, gzip");
    assert_eq!(compressed.header("content-encoding"), Some("gzip"));
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(&*compressed.body));
    assert_eq!(text.unwrap(), plain.text());

    let tag = plain.header("etag").unwrap();
    assert_eq!(ask(&format!("If-None-Match: {tag}")).status, 304);
    assert_eq!(ask("If-None-Match: \"another\"").status, 200);
}
