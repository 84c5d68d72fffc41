//! Other people's text stays text in pages, metrics and terminals.

use std::process::Command;

use onlooker_evidence::tracekit::sample::{self, Log};
use onlooker_host::time::now;
use serde_json::{Value, json};

use crate::serving::Served;
use crate::status::status;
use crate::support;
use crate::support::monitor::*;

/// As odd as a key's name can be: it holds no space, plus or control.
pub const ODD_NAME: &str =
    "</title><script>alert(1)</script><img/src=\"x\">\\\"}1,forged{\u{202e}é";
const ODD_REASON: &str = "<script>alert(2)</script>\n[proof] forged\r\u{1b}[2J\u{9b}2J\u{2028}";

/// A fork and an acknowledged conflict, with odd text in the origin, a witness's name and the reason.
pub fn odd_watch() -> Watch {
    let mut log = Log::new(ODD_NAME, now()).unwrap();
    let witness = witness(ODD_NAME);
    log.rotate_key(sample::record_key("unannounced").unwrap());
    let mut other = log.clone();
    let mut watch = Watch::new(log.vkey(), &[]);
    log.write_own("note", json!(1));
    other.write_own("note", json!(2));
    log.records.cosign(&witness, now());
    watch.trust(&[&witness], json!({}));
    watch.see(&log, 1);
    watch.see(&other, 1);
    watch
        .order(&[
            "acknowledge",
            &watch.statement().findings[0].id,
            "--reason",
            ODD_REASON,
        ])
        .expect_code(0);
    watch.poll(1);
    watch
}

fn steers(character: char) -> bool {
    character.is_control() && character != '\n' || matches!(character, '\u{202e}' | '\u{2028}')
}

#[test]
fn in_the_page_the_metrics_and_the_terminal() {
    let watch = odd_watch();
    let served = Served::start(&watch);
    let page = served.page_when("conflict");
    assert!(
        page.contains("alert(1)") && page.contains("alert(2)"),
        "{page}"
    );
    assert!(
        page.matches("<script").count() == 1 && !page.contains("<img") && !page.contains(steers),
        "{page}"
    );
    assert_eq!(
        page.matches("</title>").count(),
        page.matches("<title>").count()
    );

    let escaped = ODD_NAME.replace('\\', "\\\\").replace('"', "\\\"");
    assert_eq!(
        served.metric(&format!("acknowledged{{log=\"{escaped}\"}} ")),
        1
    );
    assert_eq!(
        served.metric(&format!(
            "witness_size{{log=\"{escaped}\",witness=\"witness.example/{escaped}\","
        )),
        4
    );

    let text = status(&watch, &[]).stdout;
    let json = status(&watch, &["--json"]).stdout;
    assert!(
        text.contains("alert(2)") && !text.contains("\n[proof] forged") && !text.contains(steers),
        "{text}"
    );
    let parsed: Value = serde_json::from_str(&json).unwrap();
    assert!(
        !json.contains(steers) && parsed["statement"]["origin"] == ODD_NAME,
        "{json}"
    );
    assert!(!served.process.stderr().contains(steers));
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_reads_the_metrics() {
    let watch = odd_watch();
    let scraped = Served::start(&watch).text("/metrics");
    // This command reads OpenMetrics, as a scrape does, but wants a time on each sample.
    let dated = |line: &str| {
        if line.starts_with('#') {
            format!("{line}\n")
        } else {
            format!("{line} 1\n")
        }
    };
    let file = watch.write("metrics", scraped.lines().map(dated).collect::<String>());
    let import = [
        "tsdb",
        "create-blocks-from",
        "openmetrics",
        &file,
        &watch.path("blocks"),
    ];
    let table = support::run(Command::new("promtool").args(import))
        .expect_code(0)
        .stdout;
    let series = scraped
        .lines()
        .filter(|line| !line.starts_with('#'))
        .count()
        .to_string();
    assert!(
        table.split_whitespace().any(|cell| cell == series),
        "not {series} series:\n{table}"
    );
}
