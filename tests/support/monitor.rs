//! A monitor's folder and the log that it watches. Every poll is also held to what must always be true.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use onlooker_evidence::documents::report::Report;
use onlooker_evidence::documents::statement::{Finding, Standing, Statement};
use onlooker_evidence::tracekit::sample::{Log, Tree};
use onlooker_host::time::now;
use onlooker_monitor::status::Status;
use onlooker_tlog::tile::{ProvedTiles, Tile};
use onlooker_tlog::{Signer, VerifierKey};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::server::{Files, Host};
use crate::support::{self, Finished, Process};

pub const ORIGIN: &str = "log.example/watched";
pub const ACME: &str = "tenant-acme";
pub const GLOBEX: &str = "tenant-globex";
pub const RUN: &str = "run-id-open";
/// Parts of the tenants, run ids and content of every test's records.
const SECRETS: [&str; 4] = [ACME, GLOBEX, "run-id-", "sample-tool"];

pub const CONSISTENCY: &str = "checkpoint consistency";
pub const AVAILABILITY: &str = "data availability";
pub const LEAVES: &str = "registry leaves";

/// Each lapse is a conflict in the second poll that sees it.
pub const NO_WINDOWS: [&str; 4] = ["--availability-window", "0", "--leaf-window", "0"];
/// For a kind of log that has no registries.
pub const NO_AVAILABILITY_WINDOW: [&str; 2] = ["--availability-window", "0"];

/// Ten records of two tenants, of which [`ACME`]'s [`RUN`] is still open.
pub fn sample_log() -> Log {
    sample_log_at(now())
}

pub fn sample_log_at(time: u64) -> Log {
    let mut log = Log::new(ORIGIN, time).unwrap();
    log.run(ACME, "run-id-first", 2);
    log.run(GLOBEX, "run-id-first", 2);
    log.register(ACME, RUN);
    log
}

/// Adds a whole run of `records`, at least two.
pub fn grow(log: &mut Log, records: u64) {
    log.run(ACME, &format!("run-id-{}", log.size()), records - 2);
}

pub fn grown(log: &Log, records: u64) -> Log {
    let mut log = log.clone();
    grow(&mut log, records);
    log
}

/// Like [`grown`], with another history.
pub fn forked(log: &Log, records: u64) -> Log {
    let mut log = log.clone();
    log.run(ACME, "run-id-forked", records - 2);
    log
}

/// A plain tlog-tiles log. Logs of two labels differ from their first entry.
pub fn plain_log(label: &str, size: u64) -> Tree {
    let mut tree = Tree::new(ORIGIN, ORIGIN).unwrap();
    (0..size).for_each(|index| tree.add_entry(format!("{label} {index}").as_bytes()));
    tree
}

/// Where a signer serves a tenant's registry.
pub fn registry_path(log: &Log, tenant: &str) -> String {
    format!(
        "{}/",
        &log.registries[tenant].signer.vkey().name()[ORIGIN.len() + 1..]
    )
}

pub fn witness(name: &str) -> Signer {
    Signer::new(
        &format!("witness.example/{name}"),
        &onlooker_tlog::Hash::of(name).0,
    )
    .unwrap()
}

pub struct Watch {
    pub host: Host,
    pub state: PathBuf,
    /// For every start.
    pub flags: Vec<String>,
    pub log_url: String,
    pub log_key: VerifierKey,
    scratch: TempDir,
}

impl Watch {
    pub fn new(log_key: &VerifierKey, flags: &[&str]) -> Self {
        let (scratch, host) = (tempfile::tempdir().unwrap(), Host::new());
        let (state, log_url) = (scratch.path().join("state"), host.url.clone());
        let mut watch = Self {
            host,
            state,
            flags: Vec::new(),
            log_url,
            log_key: log_key.clone(),
            scratch,
        };
        watch.add(flags);
        watch
    }

    /// Serves `log`, and has not polled it yet.
    pub fn of(log: &Log, flags: &[&str]) -> Self {
        let watch = Self::new(log.vkey(), flags);
        watch.host.serve(log);
        watch
    }

    pub fn of_tiles(tree: &Tree, flags: &[&str]) -> Self {
        let watch = Self::new(
            tree.signer.vkey(),
            &[&["--kind", "tlog-tiles"], flags].concat(),
        );
        watch.host.serve(tree);
        watch
    }

    /// After a first, clean poll.
    #[track_caller]
    pub fn started(log: &Log, flags: &[&str]) -> Self {
        let watch = Self::of(log, flags);
        watch.poll(0);
        watch
    }

    pub fn add(&mut self, flags: &[&str]) {
        self.flags.extend(flags.iter().map(|&flag| flag.into()));
    }

    /// A path outside the state folder.
    pub fn path(&self, name: &str) -> String {
        self.scratch.path().join(name).to_str().unwrap().into()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// Pins `witnesses`, and the members of `more`, in a trust config.
    pub fn trust(&mut self, witnesses: &[&Signer], mut more: Value) {
        let pin =
            |witness: &&Signer| json!({ "vkey": witness.cosignature_vkey(), "class": "public" });
        (more["algs"], more["witnesses"]) =
            (json!(["ed25519"]), witnesses.iter().map(pin).collect());
        more["logs"] = json!([self.log_key]);
        let path = self.write("trust.json", more.to_string());
        self.add(&["--trust", &path]);
    }

    pub fn policy(&mut self, text: &str) {
        let path = self.write("policy", text);
        self.add(&["--policy", &path]);
    }

    pub fn command(&self, flags: &[&str]) -> Command {
        let mut command = support::onlooker([
            "monitor",
            "--log",
            &self.log_url,
            "--log-key",
            &self.log_key.to_string(),
        ]);
        command
            .arg("--state")
            .arg(&self.state)
            .args(&self.flags)
            .args(flags);
        command
    }

    /// A monitor that keeps polling.
    pub fn spawn(&self) -> Process {
        Process::spawn(&mut self.command(&["--every", "0.05"]))
    }

    /// `onlooker monitor SUBCOMMAND…` on this folder.
    pub fn order(&self, args: &[&str]) -> Finished {
        support::run(
            support::onlooker(["monitor"])
                .args(args)
                .arg("--state")
                .arg(&self.state),
        )
    }

    #[track_caller]
    pub fn acknowledge(&self, finding: &Finding) {
        self.order(&["acknowledge", &finding.id, "--reason", "We know why."])
            .expect_code(0);
    }

    #[track_caller]
    pub fn refuses_to_start(&self, flags: &[&str], cause: &str) {
        support::run(self.command(flags).arg("--once")).expect_error(cause);
    }

    /// Serves `files`, and polls.
    #[track_caller]
    pub fn see(&self, files: &impl Files, code: i32) -> Finished {
        self.host.serve(files);
        self.poll(code)
    }

    #[track_caller]
    pub fn poll(&self, code: i32) -> Finished {
        let report = || fs::read(self.state.join("report.json")).ok();
        let (before, finished) = (
            report(),
            support::run(&mut self.command(&["--once"])).expect_code(code),
        );
        let statement = self.statement();
        if statement
            .findings_that_are(Standing::Acknowledged)
            .next()
            .is_none()
            && code == 2
        {
            assert!(report() == before, "an unfinished poll wrote a report");
        } else {
            assert_eq!(self.report().conflicts.is_empty(), code != 1);
        }
        self.check_published(&statement);
        check_for_secrets(finished.stderr.as_bytes(), "the log lines");
        visit(&self.state, &mut |path| {
            // Tracekit's own monitor wrote that one.
            if !path.ends_with("state.json.imported") {
                check_for_secrets(&fs::read(path).unwrap(), path.to_str().unwrap());
            }
        });
        finished
    }

    /// The tiles give each root, and each fork can be confirmed with the log's key alone.
    #[track_caller]
    pub fn check_published(&self, statement: &Statement) {
        for tree in &statement.trees {
            let stored = |tile: Tile| {
                anyhow::Ok(fs::read(self.public().join(&tree.path).join(tile.path()))?)
            };
            let read = |tile: Tile| tile.read(stored);
            let leaves: Vec<_> = (tree.from..tree.size)
                .step_by(255)
                .map(|index| index..index + 1)
                .collect();
            ProvedTiles::new(tree.size, tree.root)
                .load(&leaves, read)
                .unwrap();
        }
        for fork in statement
            .findings
            .iter()
            .filter_map(|finding| finding.fork.as_ref())
        {
            let origin = fork.origin().unwrap();
            let key = if origin == statement.origin {
                self.log_key.clone()
            } else {
                self.log_key.renamed(&origin).unwrap()
            };
            fork.verify(&origin, &[key], &[]).unwrap();
        }
    }

    pub fn public(&self) -> PathBuf {
        self.state.join("public")
    }

    pub fn vkey(&self) -> VerifierKey {
        fs::read_to_string(self.state.join("monitor.vkey"))
            .unwrap()
            .parse()
            .unwrap()
    }

    #[track_caller]
    pub fn report(&self) -> Report {
        Report::open(
            &fs::read(self.state.join("report.json")).unwrap(),
            &self.vkey(),
        )
        .unwrap()
    }

    #[track_caller]
    pub fn statement(&self) -> Statement {
        Statement::open(
            &fs::read(self.public().join("statement.json")).unwrap(),
            &self.vkey(),
        )
        .unwrap()
    }

    /// Waits until what a running monitor has published meets `condition`.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut(&Status) -> bool) -> Status {
        support::wait_for(what, || {
            Status::read(&self.state).ok().filter(&mut condition)
        })
    }

    /// The rules of the findings that stand so, oldest first.
    pub fn rules(&self, standing: Standing) -> Vec<String> {
        self.statement()
            .findings_that_are(standing)
            .map(|finding| finding.rule.clone())
            .collect()
    }

    /// The one finding that there is.
    #[track_caller]
    pub fn finding(&self, rule: &str, standing: Standing) -> Finding {
        let mut findings = self.statement().findings;
        let found: Vec<_> = findings
            .iter()
            .map(|finding| (finding.rule.as_str(), finding.standing))
            .collect();
        assert_eq!(found, [(rule, standing)], "{findings:#?}");
        findings.remove(0)
    }

    #[track_caller]
    pub fn has_no_finding(&self) {
        assert_eq!(self.statement().findings, []);
    }

    #[track_caller]
    pub fn vouches_for(&self, tree: &Tree) {
        let report = self.report();
        assert_eq!(
            (report.checked_size, report.checked_root),
            (tree.size(), tree.hashes.root())
        );
    }
}

#[track_caller]
pub fn check_for_secrets(bytes: &[u8], place: &str) {
    let text = String::from_utf8_lossy(bytes);
    assert!(
        !SECRETS.iter().any(|secret| text.contains(secret)),
        "{place} names a tenant, a run or content"
    );
}

/// Calls `take` with every file under `folder`.
pub fn visit(folder: &Path, take: &mut impl FnMut(&Path)) {
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if path.is_dir() {
            visit(&path, take)
        } else {
            take(&path)
        }
    }
}

/// Changes one character of the last signature in these record lines.
pub fn damage_last_signature(records: &mut [u8]) {
    let field = br#""sig":""#;
    let mut windows = records.windows(field.len());
    let at = windows.rposition(|window| window == field).unwrap() + field.len();
    records[at] = if records[at] == b'A' { b'B' } else { b'A' };
}
