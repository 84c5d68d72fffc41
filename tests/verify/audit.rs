//! An auditor's folder, a served log with one witness, and a real monitor of it.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use onlooker_evidence::tracekit::sample::Log;
use onlooker_host::http::{self, Request};
use onlooker_host::time;
use onlooker_tlog::Signer;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::export::{self, Files, TENANT};
use crate::support::zip::zip;
use crate::support::{Finished, Server, onlooker, run};

pub const ORIGIN: &str = "log.example/1";

pub fn witness(number: u8) -> Signer {
    Signer::new(&format!("witness.example/{number}"), &[number; 32]).unwrap()
}

/// A log with one whole run, `first`.
pub fn new_log() -> Log {
    let mut log = Log::new(ORIGIN, time::now()).unwrap();
    log.run(TENANT, "first", 2);
    log
}

pub fn cosigned(log: &Log) -> Log {
    let mut log = log.clone();
    for tree in log.registries.values_mut().chain([&mut log.records]) {
        tree.cosign(&witness(1), time::now());
    }
    log
}

pub fn serve(get: impl Fn(&str) -> Option<Vec<u8>> + Send + Sync + 'static) -> Server {
    Server::start(move |request: Request| match get(request.uri().path()) {
        Some(body) => http::Response::new(body.into()),
        None => http::not_found(),
    })
}

pub struct Audit {
    folder: TempDir,
    served: Arc<Mutex<Log>>,
    server: Server,
}

impl Audit {
    /// Writes `trust.json`, with no monitor yet.
    pub fn new() -> Self {
        let served = Arc::new(Mutex::new(new_log()));
        let log = Arc::clone(&served);
        let audit = Self {
            folder: TempDir::new().unwrap(),
            served,
            server: serve(move |path| log.lock().unwrap().get(path)),
        };
        let witnesses = json!([{ "vkey": witness(1).cosignature_vkey(), "class": "customer" }]);
        let trust = json!({ "logs": [new_log().vkey()], "algs": ["ed25519"], "witnesses": witnesses, "witnesses_required": 1 });
        audit.write("trust.json", format!("{trust:#}"));
        audit
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn change_trust(&self, change: impl FnOnce(&mut Value)) {
        let mut trust = serde_json::from_str(&self.read("trust.json")).unwrap();
        change(&mut trust);
        self.write("trust.json", trust.to_string());
    }

    /// Pins the monitor whose folder is `monitor`, for an hour's age.
    pub fn pin_monitor(&self, class: &str) {
        let pin = json!({ "vkey": self.read("monitor/monitor.vkey").trim(), "class": class, "max_age_s": 3600 });
        self.change_trust(|trust| trust["monitors"] = json!([pin]));
    }

    pub fn write_bundle(&self, name: &str, files: &Files) {
        self.write(name, zip(&export::entries(files)));
    }

    pub fn export(&self, name: &str, log: &Log, run_id: &str) {
        self.write_bundle(name, &export::files(&cosigned(log), &[run_id], false));
    }

    /// The binary, in the folder. `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = onlooker(line.split_whitespace());
        command.current_dir(self.folder.path());
        command
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Finished {
        run(&mut self.command(line))
    }

    #[track_caller]
    pub fn verify(&self, arguments: &str) -> Finished {
        self.run(&format!("verify --trust trust.json {arguments}"))
    }

    /// That is less than one entry of a zip may hold. Each thread's stack counts, so their number is fixed.
    pub fn run_in_48_mib(&self, line: &str) -> Finished {
        let mut command = Command::new("sh");
        command.args([
            "-c",
            "ulimit -d 49152 && exec \"$@\"",
            "sh",
            crate::support::program(),
        ]);
        command
            .args(line.split_whitespace())
            .envs([("TOKIO_WORKER_THREADS", "2"), ("RAYON_NUM_THREADS", "2")]);
        run(command.current_dir(self.folder.path()))
    }

    pub fn verify_in_48_mib(&self, bundle: Vec<u8>) -> Finished {
        self.write("run.tkb", bundle);
        self.run_in_48_mib("verify run.tkb --trust trust.json")
    }

    /// Serves `log`, has the monitor poll it once, and pins that monitor.
    #[track_caller]
    pub fn poll(&self, log: &Log, flags: &str) -> Finished {
        *self.served.lock().unwrap() = cosigned(log);
        let polled = self.run(&format!(
            "monitor --once --state monitor --log {} --log-key {} {flags}",
            self.server.url(),
            log.vkey()
        ));
        self.pin_monitor("customer");
        polled
    }

    /// Where the log is served.
    pub fn log_url(&self) -> String {
        self.server.url()
    }

    /// Serves the monitor's public folder as a static copy would.
    pub fn serve_copy(&self) -> Server {
        let public = self.path("monitor/public");
        serve(move |path| std::fs::read(public.join(path.trim_start_matches('/'))).ok())
    }
}

pub trait Report: Sized {
    /// Expects this exit code, and each of `texts` in the output.
    fn says(self, code: i32, texts: &[&str]) -> Self;
}

impl Report for Finished {
    #[track_caller]
    fn says(self, code: i32, texts: &[&str]) -> Self {
        for text in texts {
            assert!(
                self.stdout.contains(text),
                "no {text:?} in:\n{}{}",
                self.stdout,
                self.stderr
            );
        }
        self.expect_code(code)
    }
}

pub const MONITORED: &str = "Assurance: witnessed+monitored;";
pub const ONLY_WITNESSED: &str = "Assurance: witnessed;";
pub const UNPROVED: &str = "Integrity: UNVERIFIABLE (no pinned monitor proves the checkpoint).";
