//! Headless Chromium. Screenshots are kept in the folder that `SCREENSHOTS` names.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use onlooker_tlog::encoding::from_base64;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support;

pub const PHONE: u32 = 390;
pub const DESKTOP: u32 = 1080;

/// Speaks the DevTools protocol over a pipe.
pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    events: Vec<Value>,
    session: Option<Value>,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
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

    pub fn call(&mut self, method: &str, params: Value) -> Value {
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

    pub fn evaluate(&mut self, script: &str) -> Value {
        self.call(
            "Runtime.evaluate",
            json!({ "expression": script, "returnByValue": true }),
        )["result"]["value"]
            .take()
    }

    /// Loads `url`, which must fit the width, ask for nothing else and cause no complaint. Gives its visible text.
    pub fn open(&mut self, url: &str, width: u32, scheme: &str) -> String {
        let screen =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", screen);
        self.call(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
        self.navigate("about:blank");
        self.events.clear();
        self.navigate(url);
        let fits = "[...document.querySelectorAll('body *')].every(part => part.getBoundingClientRect().right <= innerWidth)
            && document.documentElement.scrollWidth <= innerWidth";
        assert_eq!(self.evaluate(fits), true, "{url} is too wide");
        let page = url.split('#').next();
        for event in &self.events {
            assert_ne!(event["method"], "Log.entryAdded", "{event}");
            let asked = event["params"]["request"]["url"].as_str();
            assert!(
                asked.is_none_or(|asked| Some(asked) == page || asked.starts_with("data:")),
                "{event}"
            );
        }
        self.text()
    }

    fn navigate(&mut self, url: &str) {
        self.call("Page.navigate", json!({ "url": url }));
        self.wait_for_page(url);
    }

    fn wait_for_page(&mut self, url: &str) {
        let loaded = format!("location.href == '{url}' && document.readyState == 'complete'");
        support::wait_until(url, || self.evaluate(&loaded) == true);
    }

    /// Clicks the link whose text is `text`, which must lead to `url`.
    pub fn click(&mut self, text: &str, url: &str) {
        let link = format!(
            "[...document.links].find(link => link.innerText == {})",
            json!(text)
        );
        assert_eq!(self.evaluate(&format!("{link}.href")), url);
        self.evaluate(&format!("{link}.click()"));
        self.wait_for_page(url);
    }

    /// Waits until the open page shows `text`, and gives all that it shows.
    #[track_caller]
    pub fn wait_for_text(&mut self, text: &str) -> String {
        support::wait_for(text, || Some(self.text()).filter(|all| all.contains(text)))
    }

    /// The visible text of the first element that `selector` finds.
    #[track_caller]
    pub fn text_of(&mut self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector('{selector}').innerText"));
        text.as_str().expect(selector).into()
    }

    /// Whether the element that `selector` finds can be seen whole without scrolling.
    pub fn is_in_view(&mut self, selector: &str) -> bool {
        let place = format!("document.querySelector('{selector}').getBoundingClientRect()");
        self.evaluate(&format!(
            "{place}.height > 0 && {place}.bottom <= innerHeight"
        )) == true
    }

    pub fn screenshot(&mut self, name: &str) {
        let Some(folder) = std::env::var_os("SCREENSHOTS") else {
            return;
        };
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

    pub fn text(&mut self) -> String {
        self.text_of("body")
    }

    pub fn banner_colour(&mut self) -> Value {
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
