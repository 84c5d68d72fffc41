//! The status page in headless Chromium. Screenshots are kept in the folder that `SCREENSHOTS` names.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use onlooker_tlog::encoding::from_base64;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::serving::Served;
use crate::support;
use crate::support::monitor::*;
use crate::text::odd_watch;

/// Speaks the DevTools protocol over a pipe.
struct Browser {
    child: Child,
    messages: Receiver<Value>,
    events: Vec<Value>,
    session: Option<Value>,
    _profile: TempDir,
}

impl Browser {
    fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args([
            "-c",
            "exec chromium \"$@\" 3<&0 4>&1 >/dev/null 2>&1",
            "sh",
            "--headless",
            "--remote-debugging-pipe",
        ]);
        command.args([
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--hide-scrollbars",
            "--disable-background-networking",
            "--no-proxy-server",
        ]);
        command.args([
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]);
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        command.args(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (sender, messages) = mpsc::channel();
        let mut incoming = BufReader::new(child.stdout.take().unwrap())
            .split(0)
            .map_while(Result::ok);
        std::thread::spawn(move || {
            incoming.try_for_each(|text| sender.send(serde_json::from_slice(&text).unwrap()))
        });
        let mut browser = Self {
            child,
            messages,
            events: Vec::new(),
            session: None,
            _profile: profile,
        };
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attached = browser.call(
            "Target.attachToTarget",
            json!({ "targetId": tab["targetId"], "flatten": true }),
        );
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Network", "Log", "Page"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut message = json!({ "id": 1, "method": method, "params": params });
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        write!(self.child.stdin.as_ref().unwrap(), "{message}\0").unwrap();
        loop {
            let mut message = self
                .messages
                .recv_timeout(support::DEADLINE)
                .expect("chromium does not answer");
            if message["id"] == 1 {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    fn evaluate(&mut self, script: &str) -> Value {
        self.call(
            "Runtime.evaluate",
            json!({ "expression": script, "returnByValue": true }),
        )["result"]["value"]
            .take()
    }

    /// Loads the page, which must fit the width, ask for nothing more and cause no complaint. Gives its visible text.
    fn open(&mut self, served: &Served, name: &str, width: u32, scheme: &str) -> String {
        let url = format!("http://{}/?{name}", served.address);
        let screen =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", screen);
        self.call(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
        self.events.clear();
        self.call("Page.navigate", json!({ "url": url }));
        let loaded = format!("location.href == '{url}' && document.readyState == 'complete'");
        support::wait_until("the page", || self.evaluate(&loaded) == true);
        if let Some(folder) = std::env::var_os("SCREENSHOTS") {
            let shot = self.call(
                "Page.captureScreenshot",
                json!({ "captureBeyondViewport": true }),
            );
            let png = from_base64(shot["data"].as_str().unwrap()).unwrap();
            std::fs::write(
                std::path::Path::new(&folder).join(format!("{name}.png")),
                png,
            )
            .unwrap();
        }
        assert_eq!(
            self.evaluate("document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{name} is too wide"
        );
        assert_eq!(
            self.evaluate("document.querySelectorAll('script, img').length"),
            0
        );
        for event in &self.events {
            assert_ne!(event["method"], "Log.entryAdded", "{event}");
            let asked = event["params"]["request"]["url"].as_str();
            assert!(
                asked.is_none_or(|asked| asked == url || asked.starts_with("data:")),
                "{event}"
            );
        }
        self.text()
    }

    fn text(&mut self) -> String {
        self.evaluate("document.body.innerText")
            .as_str()
            .unwrap()
            .into()
    }

    fn banner_colour(&mut self) -> Value {
        self.evaluate("getComputedStyle(document.getElementById('verdict')).color")
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It ends, with its helpers, when the pipe closes.
        drop(self.child.stdin.take());
        while self.messages.recv_timeout(support::DEADLINE).is_ok() {}
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
#[ignore = "needs chromium"]
fn the_page_answers_at_a_glance_on_any_screen() {
    let (base, witnesses) = (
        sample_log_at(onlooker_host::time::now() - 60),
        ["north", "south", "west"].map(witness),
    );
    let mut log = grown(&base, 1200);
    log.records.cosign(&witnesses[0], log.time + 1);
    log.records.cosign(&witnesses[1], log.time + 14);
    let mut watch = Watch::of(&log, &[]);
    watch.trust(&witnesses.each_ref(), json!({}));
    let (served, mut browser) = (Served::start(&watch), Browser::start());

    served.page_when("clean");
    let text = browser.open(&served, "clean", 1000, "light");
    assert!(
        ["Clean", "1,210", "2 of 3", "14 s"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
    assert_eq!(browser.banner_colour(), "rgb(19, 104, 58)");

    watch.host.withhold(&grown(&log, 40), "tile/entries/", 404);
    served.page_when("stale");
    let text = browser.open(&served, "stale", 1000, "dark");
    assert!(
        ["Out of date", "40 behind", "a conflict from"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );

    let other = forked(&base, 1300);
    watch.host.serve(&other);
    served.page_when("conflict");
    browser.open(&served, "fork-phone", 360, "light");
    let text = browser.open(&served, "fork", 1000, "light");
    assert!(
        text.contains("Fork caught") && text.contains(&other.records.hashes.root().to_string()),
        "{text}"
    );
    assert_eq!(browser.banner_colour(), "rgb(171, 28, 28)");
    assert!(!text.contains("check-fork"));
    browser.evaluate("document.querySelector('summary').click()");
    assert!(
        browser
            .text()
            .contains("onlooker check-fork statement.json")
    );
}

#[test]
#[ignore = "needs chromium"]
fn odd_text_is_shown_and_not_obeyed() {
    let watch = odd_watch();
    let text = Browser::start().open(&Served::start(&watch), "odd", 360, "light");
    assert!(
        text.contains("<script>alert(1)</script>") && text.contains("<script>alert(2)</script>"),
        "{text}"
    );
}
