//! A monitor's page in headless Chromium.

use std::path::{Path, PathBuf};

use onlooker_evidence::tracekit::sample::Log;
use onlooker_host::time::now;
use serde_json::json;

use crate::serving::Served;
use crate::support::browser::{Browser, DESKTOP, PHONE};
use crate::support::monitor::*;
use crate::support::{self, Finished, expect_parts};
use crate::text::odd_watch;

#[test]
#[ignore = "needs chromium"]
fn the_page_answers_at_a_glance_on_any_screen() {
    let base = sample_log_at(now() - 60);
    let witnesses = ["north", "south", "west"].map(witness);
    let mut log = grown(&base, 1200);
    log.records.cosign(&witnesses[0], log.time + 1);
    log.records.cosign(&witnesses[1], log.time + 14);
    let mut watch = Watch::of(&log, &[]);
    watch.trust(&witnesses.each_ref(), json!({ "witnesses_required": 2 }));
    let served = Served::start(&watch);
    let mut browser = Browser::start();

    served.page_when("clean");
    let text = browser.open(&served.url(), DESKTOP, "light");
    browser.screenshot("clean");
    expect_parts(
        &text,
        &[
            "Clean",
            "As of 20",
            "1,210",
            "2 of 3",
            "2 required",
            "Missing witnesses: witness.example/west",
            "The last day",
            "Lag of witness.example/west\nup to 1,210 entries behind",
            "14 s",
        ],
    );
    assert_eq!(browser.banner_colour(), "rgb(19, 104, 58)");
    let colours = "[...document.querySelectorAll('#day rect:last-child')].map(bar => getComputedStyle(bar).fill)";
    let [green, blue, amber] = ["rgb(19, 104, 58)", "rgb(21, 88, 192)", "rgb(128, 83, 0)"];
    assert_eq!(
        browser.evaluate(colours),
        json!([green, blue, green, green, amber])
    );

    watch.host.withhold(&grown(&log, 40), "tile/entries/", 404);
    served.page_when("stale");
    let text = browser.open(&served.url(), DESKTOP, "dark");
    browser.screenshot("stale");
    expect_parts(
        &text,
        &["Out of date", "40 behind", "a conflict from", "next step"],
    );

    let other = forked(&base, 1300);
    watch.host.serve(&other);
    served.page_when("conflict");
    let text = browser.open(&served.url(), PHONE, "light");
    browser.screenshot("fork-phone");
    expect_parts(
        &text,
        &["Fork caught", &other.records.hashes.root().to_string()],
    );
    assert!(browser.is_in_view("#verdict"));
    assert_eq!(browser.banner_colour(), "rgb(171, 28, 28)");
}

#[test]
#[ignore = "needs chromium"]
fn a_page_left_open_follows_the_log_keeps_the_readers_place_and_says_when_it_cannot_follow() {
    let mut log = sample_log();
    log.gap();
    let watch = Watch::started(&grown(&log, 2), &[]);
    let link = format!("#{}", watch.statement().findings[0].id);
    let served = Served::start(&watch);
    let mut browser = Browser::start();
    assert!(
        browser
            .open(&(served.url() + &link), DESKTOP, "light")
            .contains("Needs attention")
    );

    let other = forked(&log, 3);
    watch.host.serve(&other);
    assert!(!browser.wait_for_text("Fork caught").contains("check-fork"));
    assert_eq!(
        browser.evaluate("document.title"),
        format!("Fork caught: {ORIGIN}")
    );
    assert_eq!(browser.evaluate("location.hash"), link);

    browser
        .evaluate("var opened = document.querySelector('summary'); opened.focus(); opened.click()");
    let as_of = browser.text_of("nav .muted");
    support::wait_until("an update", || browser.text_of("nav .muted") != as_of);
    assert_eq!(
        browser.evaluate("opened.parentNode.open && document.activeElement == opened"),
        true
    );
    assert!(
        browser
            .text()
            .contains(&format!("curl -fsSO '{}statement.json'", served.url()))
    );

    assert!(!browser.is_in_view("#lost"));
    served.process.terminate().expect_code(0);
    browser.wait_for_text("No contact with the server");
    browser.screenshot("no-contact");
    assert!(browser.is_in_view("#lost"));
    assert_eq!(
        browser.evaluate("document.title.startsWith('No contact')"),
        true
    );
}

/// Runs what the element shows, as a reader who pastes it does.
fn paste(browser: &mut Browser, selector: &str, folder: &Path, more: &str) -> Finished {
    support::run(&mut support::guide::shell(
        &(browser.text_of(selector) + more),
        folder,
    ))
}

#[test]
#[ignore = "needs chromium and curl"]
fn the_commands_on_the_demos_page_work_as_they_are() {
    let (_demo, address) = crate::demo::serve();
    let folder = tempfile::tempdir().unwrap();
    let mut browser = Browser::start();
    let text = browser.open(&format!("http://{address}/"), DESKTOP, "light");
    browser.screenshot("demo");
    expect_parts(
        &text,
        &["The histories part at entry", " new entries", "Log's key"],
    );
    assert!(!text.contains("\n0 new entries"), "{text}");
    browser.evaluate("document.querySelector('summary').click()");
    let checked = paste(&mut browser, "details .command", folder.path(), "").expect_code(0);
    assert!(checked.stdout.starts_with("FORK PROVED"), "{checked:?}");
}

#[test]
#[ignore = "needs chromium"]
fn an_auditor_can_paste_the_pin_and_the_check() {
    let log = sample_log();
    let watch = Watch::started(&log, &[]);
    let served = Served::start(&watch);
    let folder = PathBuf::from(watch.path(""));
    let mut browser = Browser::start();
    browser.open(&served.url(), DESKTOP, "light");
    let rest = format!(" --class public --log {}", log.vkey());
    paste(&mut browser, "#audit .command", &folder, &rest).expect_code(0);
    let trust = std::fs::read_to_string(folder.join("trust.json")).unwrap();
    assert!(trust.contains(&watch.vkey().to_string()), "{trust}");
    let check = format!(
        "onlooker verify run.tkb --trust trust.json --monitors '{}'",
        served.url()
    );
    assert_eq!(browser.text_of("#audit .command:last-child"), check);
    let key = browser.evaluate("document.querySelector('#audit a').href");
    assert_eq!(key, served.url() + "monitor.vkey");
}

#[test]
#[ignore = "needs chromium"]
fn a_long_name_leaves_the_verdict_in_view_on_a_phone() {
    let mut log = Log::new(&format!("log.example/{}", "long".repeat(50)), now()).unwrap();
    let witness = witness(&"long".repeat(20));
    log.run(ACME, RUN, 1);
    log.records.cosign(&witness, now());
    let mut watch = Watch::of(&log, &[]);
    watch.trust(&[&witness], json!({}));
    let served = Served::start(&watch);
    served.page_when("clean");
    let mut browser = Browser::start();
    browser.open(&served.url(), PHONE, "light");
    browser.screenshot("long-phone");
    assert!(browser.is_in_view("#verdict"));
    let width = browser.evaluate("document.querySelector('#witnesses td').offsetWidth");
    assert!(width.as_u64().unwrap() > 200, "{width}");
}

#[test]
#[ignore = "needs chromium"]
fn odd_text_is_shown_and_not_obeyed() {
    let watch = odd_watch();
    let served = Served::start(&watch);
    let mut browser = Browser::start();
    let text = browser.open(&served.url(), PHONE, "light");
    expect_parts(
        &text,
        &["<script>alert(1)</script>", "<script>alert(2)</script>"],
    );
    assert_eq!(
        browser.evaluate("document.querySelectorAll('main script, img').length"),
        0
    );
}
