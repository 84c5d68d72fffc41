//! A monitor's folder with its flags, and what the monitor wrote there.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use onlooker_evidence::documents::statement::{Finding, Standing, Statement};
use onlooker_host::http::Request;
use onlooker_tlog::VerifierKey;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Finished, Process, free_address, get, onlooker, repository, run};

pub const TOKEN: &str = "secret-token";
const TOKENS: [(&str, &str); 2] = [("SEALEDRUN_API_TOKEN", TOKEN), ("BEHAVRY_TOKEN", TOKEN)];

pub struct Watch {
    dir: TempDir,
    flags: Vec<String>,
}

impl Watch {
    pub fn new(kind: &str, log: &str) -> Self {
        Self {
            dir: TempDir::new().unwrap(),
            flags: vec![format!("--kind={kind}"), format!("--log={log}")],
        }
    }

    /// Sets a flag, in place of its earlier value.
    pub fn with(mut self, flag: &str, value: impl AsRef<OsStr>) -> Self {
        self.flags
            .retain(|earlier| !earlier.starts_with(&format!("{flag}=")));
        self.flags
            .push(format!("{flag}={}", value.as_ref().display()));
        self
    }

    pub fn with_switch(mut self, flag: &str) -> Self {
        self.flags.push(flag.into());
        self
    }

    pub fn with_file(self, flag: &str, content: impl ToString) -> Self {
        let path = self.write(flag.trim_start_matches('-'), content.to_string());
        self.with(flag, path)
    }

    /// A file beside the monitor's folder.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir.path().join(name);
        fs::write(&path, content).unwrap();
        path
    }

    pub fn state(&self) -> PathBuf {
        self.dir.path().join("state")
    }

    pub fn command(&self) -> Command {
        let mut command = onlooker(["monitor", "--state"]);
        command.arg(self.state()).args(&self.flags).envs(TOKENS);
        command
    }

    pub fn poll(&self) -> Finished {
        let finished = run(self.command().arg("--once"));
        assert!(!finished.stderr.contains(TOKEN));
        finished
    }

    /// Polls, and expects the exit code and just these kinds of finding.
    #[track_caller]
    pub fn expect(&self, code: i32, kinds: &[&str]) -> Vec<Finding> {
        self.poll().expect_code(code);
        let mut findings = self.report().findings;
        findings.sort_by(|one, other| kind(one).cmp(kind(other)));
        assert_eq!(
            findings.iter().map(kind).collect::<Vec<_>>(),
            kinds,
            "{findings:#?}"
        );
        assert_eq!(
            findings
                .iter()
                .any(|finding| finding.standing == Standing::Conflict),
            code == 1
        );
        findings
    }

    pub fn vkey(&self) -> VerifierKey {
        fs::read_to_string(self.state().join("monitor.vkey"))
            .unwrap()
            .parse()
            .unwrap()
    }

    pub fn report(&self) -> Statement {
        Statement::open(
            &fs::read(self.state().join("report.json")).unwrap(),
            &self.vkey(),
        )
        .unwrap()
    }

    /// Expects a poll that names `cause`, and that leaves no report.
    #[track_caller]
    pub fn expect_refusal(&self, cause: &str) {
        self.poll().expect_error(cause);
        assert!(!self.state().join("report.json").exists());
    }

    /// This monitor with the store `name` of `fixtures/`. With `WRITE_FIXTURE` set, it first polls and writes that.
    /// That is for a new format version: keep the older folders.
    pub fn with_stored(self, name: &str) -> Self {
        let fixture = repository("tests/kinds/fixtures").join(name);
        let copy = |from: &Path, to: &Path| {
            fs::create_dir_all(to).unwrap();
            for name in ["monitor.db", "monitor.db.mark"] {
                fs::copy(from.join(name), to.join(name)).unwrap();
            }
        };
        let key = self.write("key", [1; 32]);
        let watch = self.with("--key", key);
        if std::env::var_os("WRITE_FIXTURE").is_some() {
            let today = format!("--first-use={}", jiff::Timestamp::now().strftime("%F"));
            run(watch.command().args(["--once", &today])).expect_code(0);
            copy(&watch.state(), &fixture);
        }
        copy(&fixture, &watch.state());
        watch
    }

    /// Polls with a listener. Expects `verdict`, and `texts` both on the page, which it gives, and in `onlooker status`.
    #[track_caller]
    pub fn expect_status(&self, verdict: &str, texts: &[&str]) -> String {
        let address = free_address();
        let mut monitor =
            Process::listening(self.command().arg(format!("--listen={address}")), address);
        monitor.wait_for_stderr("is checked");
        let page = get(address, "/").text().to_owned();
        assert!(
            page.contains(&format!(r#"data-verdict="{verdict}""#)) && !page.contains("?size="),
            "{page}"
        );
        assert_eq!(
            get(address, "/report.json").body,
            fs::read(self.state().join("report.json")).unwrap()
        );
        assert_eq!(get(address, "/report.json?size=0").status, 404);
        let terminal = run(onlooker(["status"]).arg(self.state())).stdout;
        for text in texts {
            assert!(
                page.contains(text) && terminal.contains(text),
                "no {text:?} in\n{page}\n{terminal}"
            );
        }
        monitor.terminate().expect_code(0);
        page
    }

    pub fn acknowledge(&self, finding: &Finding) -> Finished {
        run(onlooker([
            "monitor",
            "acknowledge",
            &finding.id,
            "--reason",
            "known",
            "--state",
        ])
        .arg(self.state()))
    }
}

/// A page of the manual, and a folder to run its commands in.
pub struct Guide {
    pub text: String,
    dir: TempDir,
}

impl Guide {
    pub fn open(page: &str) -> Self {
        Self {
            text: crate::support::guide::read(page),
            dir: TempDir::new().unwrap(),
        }
    }

    pub fn fill(&mut self, placeholder: &str, value: &str) -> &mut Self {
        self.text = self.text.replace(placeholder, value);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn commands(&self) -> Vec<String> {
        self.text
            .lines()
            .filter_map(|line| line.strip_prefix("onlooker "))
            .map(String::from)
            .collect()
    }

    /// A monitor polls once.
    pub fn run(&self, command: &str) -> Finished {
        let once =
            (command.starts_with("monitor") && !command.contains("--once")).then_some("--once");
        run(onlooker(command.split_whitespace().chain(once))
            .envs(TOKENS)
            .current_dir(&self.dir))
    }
}

pub fn kind(finding: &Finding) -> &str {
    finding.evidence["kind"].as_str().unwrap_or(&finding.rule)
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn query(request: &Request, name: &str) -> Option<String> {
    let mut pairs =
        url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    pairs
        .find(|(own, _)| own == name)
        .map(|(_, value)| value.into())
}

/// Both products' servers want the token, and we send them nothing but GET.
pub fn is_allowed(request: &Request) -> bool {
    let bearer = format!("Bearer {TOKEN}");
    request.method() == "GET"
        && request
            .headers()
            .get("authorization")
            .is_some_and(|given| *given == bearer)
}
