//! The public pages.

use onlooker_tlog::policy::Policy;
use onlooker_tlog::{Hash, SignedCheckpoint};

use crate::support::browser::Browser;
use crate::support::witness::{Log, NAME, Site};
use crate::support::{self, Process};

fn about(site: &Site, headers: &[&str]) -> String {
    support::http::request(site.address, "GET", "/", headers, b"")
        .unwrap()
        .text()
        .into()
}

fn await_listing(site: &Site, witness: &mut Process) -> String {
    let index = || support::get(site.address, "/logs").text().to_owned();
    witness.wait_until("the listing", || !index().contains("still listing"));
    index()
}

#[test]
fn only_pinned_and_listed_logs_are_shown() {
    let site = Site::sqlite();
    let [pinned, listed, stranger] = [
        "pinned.example",
        "<b>listed</b> \u{202e}",
        "stranger.example",
    ]
    .map(Log::new);
    let tenant = pinned.registry(1);
    let ops = support::free_address();
    let flags = [
        "--log",
        &pinned.vkey(),
        "--open-registration",
        "--metrics-listen",
        &ops.to_string(),
    ];
    let witness = site.start_with(&[&listed], &flags);
    assert_eq!(
        [site.register(&tenant), site.register(&stranger)],
        [200, 200]
    );
    site.admin(&[
        "logs",
        "add",
        &pinned.registry(2).vkey(),
        "--contact",
        "private",
    ])
    .expect_code(0);
    site.admin(&["logs", "add", &pinned.vkey(), "--contact", "private"])
        .expect_code(0);
    drop(witness);

    let mut witness = site.start(&flags);
    let index = await_listing(&site, &mut witness);
    for log in [&pinned, &listed] {
        assert!(index.contains(&format!("href=\"{}/\"", Hash::of(&log.origin).to_hex())));
        let page = site.get(log, "");
        assert!(page.status == 200 && page.text().contains("Not cosigned yet"));
        assert!(
            ["<b>", "\u{202e}", "private"]
                .iter()
                .all(|text| !page.text().contains(text))
        );
    }
    for shown in [
        index,
        about(&site, &[]),
        support::get(ops, "/metrics/logs").text().into(),
    ] {
        assert!(shown.contains("pinned.example"), "{shown}");
        assert!(
            ["/registry/", "stranger", "\u{202e}"]
                .iter()
                .all(|text| !shown.contains(text)),
            "{shown}"
        );
    }
    for log in [
        &tenant,
        &pinned.registry(2),
        &stranger,
        &Log::new("unknown.example"),
    ] {
        assert_eq!(site.get(log, "").status, 404);
    }
    let found = support::get(site.address, "/logs?origin=pinned%2Eexample");
    assert_eq!(
        found.header("location"),
        Some(&*format!("{}/", Hash::of(&pinned.origin).to_hex()))
    );
}

#[test]
fn the_address_shown_works_or_is_asked_for() {
    let site = Site::sqlite();
    let everywhere = format!(":{}", site.address.port());
    let mut command = site.command(&["--name", "w.example", "--listen", &everywhere]);
    let _witness = Process::listening(&mut command, site.address);
    let direct = about(&site, &[]);
    assert!(
        direct.contains(&format!("POST http://{}/add-checkpoint", site.address))
            && !direct.contains("0.0.0.0")
    );
    let proxied = about(&site, &["X-Forwarded-For: 192.0.2.1"]);
    assert!(
        proxied.contains("--public-url") && !proxied.contains("127.0.0.1"),
        "{proxied}"
    );
}

#[test]
fn each_policy_works_as_it_is_pasted_and_each_key_is_labelled() {
    let site = Site::sqlite();
    let key = Log::new("key");
    let log = key.renamed(&format!(
        "sigsum.org/v1/tree/{}",
        Hash::of(key.signer.vkey().public()).to_hex()
    ));
    let flags = ["--log", &log.vkey(), "--ml-dsa-44"];
    drop(site.start(&flags));
    site.admin(&["keys", "rotate"]).expect_code(0);
    let mut witness = site.start(&flags);
    await_listing(&site, &mut witness);
    let note = log.note(3) + site.add(&log, 0, 3).text();

    for page in [about(&site, &[]), site.get(&log, "").text().into()] {
        let blocks = page
            .split("<pre>")
            .filter_map(|rest| Some(rest.split_once("</pre>")?.0));
        let policies: Vec<_> = blocks.filter(|block| block.contains("\nquorum ")).collect();
        assert_eq!(
            policies
                .iter()
                .map(|text| text.contains('+'))
                .collect::<Vec<_>>(),
            [true, false]
        );
        for text in policies {
            let policy = Policy::parse(text).unwrap();
            let log_keys = policy.logs().iter().map(|log| &log.key);
            let opened = SignedCheckpoint::open(
                note.as_bytes(),
                &log.origin,
                log_keys,
                policy.witness_keys(),
            );
            assert!(policy.is_met_by(&opened.unwrap()), "{text}");
        }
    }
    for label in [
        "Ed25519 key, old",
        "Ed25519 key, new",
        "ML-DSA-44 key, old",
        "ML-DSA-44 key, new",
    ] {
        assert_eq!(about(&site, &[]).matches(label).count(), 1, "{label}");
    }
}

#[test]
#[ignore = "needs chromium"]
fn a_logs_operator_finds_the_verdict_on_a_phone() {
    let site = Site::sqlite();
    let long = "long".repeat(50);
    let log = Log::new(&format!("{long}.example"));
    let public_url = format!("https://example.org/{long}");
    let flags = [
        "--ml-dsa-44",
        "--public-url",
        &public_url,
        "--operator",
        &long,
        "--description",
        &long,
    ];
    let mut witness = site.start_with(&[&log], &flags);
    await_listing(&site, &mut witness);
    site.cosign(&log, 0, 1);
    assert_eq!(site.add(&log.rekeyed(), 1, 2).status, 403);

    let about = format!("http://{}/", site.address);
    let index = format!("{about}logs");
    let page = format!("{about}{}/", Hash::of(&log.origin).to_hex());
    let mut browser = Browser::start();
    for url in [&index, &page, &about] {
        browser.open(url, 390, "light");
    }
    browser.click("see how a log is doing", &index);
    browser.click(&log.origin, &page);
    assert!(
        browser.text_of(".banner").starts_with("Refused since") && browser.is_in_view(".banner")
    );
    browser.click(NAME, &about);
}
