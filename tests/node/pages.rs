//! A node's overview in headless Chromium.

use crate::log::Log;
use crate::site::Site;
use crate::support::browser::{Browser, DESKTOP, PHONE};
use crate::support::{expect_parts, free_address, onlooker, post, run};

#[test]
#[ignore = "needs chromium"]
fn the_overview_follows_the_node_and_links_its_pages() {
    let site = Site::new();
    let witness = free_address();
    let witnessed = Log::new("witnessed", 3);
    let long = format!("a-{}", "long".repeat(20));
    let logs = [&long, "b", "witnessed", "z"]
        .map(|name| site.add_log(name))
        .concat();
    site.configure(&format!(
        "[witness]\nname = 'example.com/w'\nlisten = '{witness}'\nml-dsa-44 = true\nlog = '{}'\n\
         [monitor-defaults]\nevery = 0.2\n{logs}{}publish = 'www'",
        witnessed.vkey(),
        site.add_log("copied"),
    ));
    let mut node = site.start();
    node.wait_until("the copy", || site.path("www/report.json").exists());
    let url = format!("http://{}/", site.address);
    let mut browser = Browser::start();
    assert!(browser.open(&url, DESKTOP, "light").contains("As of 20"));
    browser.wait_for_text("5\nclean");

    site.fork("z");
    // A copy that is under way can write over the stranger's statement, so it is put there until one is refused.
    node.wait_until("a failing copy", || {
        std::fs::write(site.path("www/statement.json"), "{}").unwrap();
        site.metrics().contains("publish_failing{log=\"copied\"} 1")
    });
    assert_eq!(
        post(witness, "/add-checkpoint", witnessed.submission(0)).status,
        200
    );
    let fork = Log::forked("witnessed", 3).submission(3);
    assert_eq!(post(witness, "/add-checkpoint", fork).status, 422);
    for news in ["The witness caught a fork", "not published", "2\nproof"] {
        browser.wait_for_text(news);
    }
    browser.screenshot("node");
    let order = "[...document.querySelectorAll('#logs a')].map(link => link.innerText).join(' ')";
    assert_eq!(
        browser.evaluate(order),
        format!("witnessed z copied {long} b")
    );
    expect_parts(&browser.text(), &["example.com/witnessed", "2\nclean"]);
    let status = run(&mut onlooker(["status", "--check", &url])).expect_code(1);
    expect_parts(&status.stdout, &["proof that example.com/witnessed forked"]);

    browser.open(&url, PHONE, "light");
    browser.screenshot("node-phone");
    assert!(browser.is_in_view("#witness-forks") && browser.is_in_view("#log-witnessed .badge"));

    browser.click("z", &format!("{url}logs/z/"));
    assert!(
        browser
            .text()
            .contains(&format!("--monitors '{url}logs/z/'"))
    );
    browser.click("All logs", &url);
    browser.click("b", &format!("{url}logs/b/"));
    browser.click("This node's witness", &format!("http://{witness}/"));
    assert_eq!(browser.text_of("h1"), "example.com/w");
}
