//! A witness to start and restart, and logs to send it checkpoints.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use onlooker_tlog::merkle::{Path, Tree};
use onlooker_tlog::{Checkpoint, Fork, Hash, Note, Signer, VerifierKey};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::postgres::Postgres;
use crate::support::{self, Finished, Process, Reply};

pub const NAME: &str = "witness.example/test";

/// One witness's state and address, which outlast its processes.
pub struct Site {
    pub address: SocketAddr,
    pub state: PathBuf,
    /// Flags that name the store, for the witness and for every command.
    pub store: Vec<String>,
    scratch: TempDir,
}

impl Site {
    pub fn sqlite() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        Self {
            address: support::free_address(),
            state: scratch.path().join("state"),
            store: Vec::new(),
            scratch,
        }
    }

    pub fn postgresql(server: &Postgres) -> Self {
        Self {
            store: vec!["--database".into(), server.url()],
            ..Self::sqlite()
        }
    }

    /// `onlooker witness ARGS…` on this site's state.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = support::onlooker(["witness"]);
        command
            .args(args)
            .arg("--state")
            .arg(&self.state)
            .args(&self.store);
        command
    }

    pub fn admin(&self, args: &[&str]) -> Finished {
        support::run(&mut self.command(args))
    }

    pub fn server(&self, flags: &[&str]) -> Command {
        let mut command = self.command(flags);
        command.args(["--name", NAME, "--listen", &self.address.to_string()]);
        command
    }

    pub fn start(&self, flags: &[&str]) -> Process {
        Process::listening(&mut self.server(flags), self.address)
    }

    /// Starts with a list of `logs`.
    pub fn start_with(&self, logs: &[&Log], flags: &[&str]) -> Process {
        self.start(&[&["--logs", &self.write("logs.txt", list(logs))], flags].concat())
    }

    /// Sets the false clock to the true time plus `seconds`.
    pub fn set_clock(&self, seconds: i64) {
        fs::rename(
            self.write("next", format!("{seconds:+}\n")),
            self.path("clock"),
        )
        .unwrap();
    }

    /// As [`Self::start_with`], under libfaketime.
    pub fn start_on_a_false_clock(&self, logs: &[&Log], flags: &[&str]) -> Process {
        let library = fs::read_dir("/usr/lib")
            .unwrap()
            .map(|entry| entry.unwrap().path().join("faketime/libfaketimeMT.so.1"))
            .find(|path| path.exists())
            .expect("libfaketime is missing");
        let mut command = self.server(&["--logs", &self.write("logs.txt", list(logs))]);
        command
            .args(flags)
            .env("LD_PRELOAD", library)
            .env("FAKETIME_TIMESTAMP_FILE", self.path("clock"))
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        Process::listening(&mut command, self.address)
    }

    /// A path outside the state folder.
    pub fn path(&self, name: &str) -> String {
        self.scratch.path().join(name).to_str().unwrap().into()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn vkey(&self) -> VerifierKey {
        fs::read_to_string(self.state.join("witness.vkey"))
            .unwrap()
            .lines()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }

    pub fn post(&self, body: impl AsRef<[u8]>) -> Reply {
        support::post(self.address, "/add-checkpoint", body)
    }

    pub fn add(&self, log: &Log, old: u64, size: u64) -> Reply {
        self.post(log.request(old, size))
    }

    /// Expects a valid cosignature, and gives its time.
    #[track_caller]
    pub fn cosign(&self, log: &Log, old: u64, size: u64) -> u64 {
        self.expect_cosigned(&log.text(size), &self.add(log, old, size))
    }

    #[track_caller]
    pub fn expect_cosigned(&self, text: &str, reply: &Reply) -> u64 {
        assert_eq!(reply.status, 200, "{}", reply.text());
        let note = format!("{text}\n{}", reply.text());
        let note = Note::parse(note.as_bytes()).unwrap();
        note.signed_by(&self.vkey(), &Checkpoint::parse(text).unwrap())
            .unwrap()
            .unwrap()
            .1
    }

    /// The size that the witness holds, by a request that changes nothing.
    #[track_caller]
    pub fn held(&self, log: &Log) -> u64 {
        let text = Checkpoint {
            origin: log.origin.clone(),
            size: u64::MAX,
            root: Hash::default(),
        }
        .text();
        let reply = self.post(request(u64::MAX, &[], &log.signer.sign_note(&text)));
        assert_eq!(
            (reply.status, reply.header("content-type")),
            (409, Some("text/x.tlog.size")),
            "{}",
            reply.text()
        );
        reply.text().strip_suffix('\n').unwrap().parse().unwrap()
    }

    pub fn get(&self, log: &Log, what: &str) -> Reply {
        support::get(
            self.address,
            &format!("/{}/{what}", Hash::of(&log.origin).to_hex()),
        )
    }

    pub fn forks(&self, log: &Log) -> Vec<Fork> {
        serde_json::from_slice(&self.get(log, "forks").body).unwrap()
    }

    pub fn register(&self, log: &Log) -> u16 {
        support::post(self.address, "/register", log.registration()).status
    }

    /// What `logs list --json` says of `log`.
    pub fn listed(&self, log: &Log) -> Option<Value> {
        let listing = self
            .admin(&["logs", "list", "--json"])
            .expect_code(0)
            .stdout;
        listing
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .find(|row| row["origin"] == log.origin)
    }
}

/// A log of any size, whose entries follow from their index.
#[derive(Clone)]
pub struct Log {
    pub origin: String,
    pub qpd: u32,
    pub signer: Signer,
    pub seed: Hash,
    /// From each of these indexes on, entries carry this label.
    pub branches: Vec<(u64, u64)>,
}

impl Log {
    pub fn new(origin: &str) -> Self {
        Self::keyed(origin, Hash::of(origin), Vec::new())
    }

    fn keyed(origin: &str, seed: Hash, branches: Vec<(u64, u64)>) -> Self {
        let signer = Signer::new(&origin.replace([' ', '+'], "-"), &seed.0).unwrap();
        Self {
            origin: origin.into(),
            qpd: i32::MAX.cast_unsigned(),
            signer,
            seed,
            branches,
        }
    }

    /// The same log under another key.
    pub fn rekeyed(&self) -> Self {
        Self::keyed(&self.origin, Hash::of(self.seed), self.branches.clone())
    }

    /// Another log under the same key.
    pub fn renamed(&self, origin: &str) -> Self {
        Self::keyed(origin, self.seed, Vec::new())
    }

    pub fn registry(&self, tenant: u128) -> Self {
        self.renamed(&format!("{}/registry/{tenant:032x}", self.origin))
    }

    /// The log with other entries from index `from` on.
    pub fn fork(&self, from: u64, label: u64) -> Self {
        let mut branches: Vec<_> = self
            .branches
            .iter()
            .copied()
            .filter(|&(start, _)| start < from)
            .collect();
        branches.push((from, label));
        Self {
            branches,
            ..self.clone()
        }
    }

    pub fn vkey(&self) -> String {
        self.signer.vkey().to_string()
    }

    pub fn tree(&self, size: u64) -> Tree {
        let label = |index| {
            self.branches[..self.branches.partition_point(|&(start, _)| start <= index)].last()
        };
        (0..size)
            .map(|index| format!("{index} {:?}", label(index)))
            .collect()
    }

    pub fn text(&self, size: u64) -> String {
        self.tree(size).checkpoint(&self.origin).text()
    }

    pub fn note(&self, size: u64) -> String {
        self.signer.sign_note(&self.text(size))
    }

    pub fn proof(&self, old: u64, size: u64) -> Vec<Hash> {
        self.tree(size)
            .proof(&Path::consistency(old, size).unwrap())
            .unwrap()
    }

    pub fn request(&self, old: u64, size: u64) -> String {
        request(old, &self.proof(old, size), &self.note(size))
    }

    pub fn registration(&self) -> String {
        json!({"origin": self.origin, "vkey": self.vkey(), "checkpoint": self.note(0)}).to_string()
    }
}

pub fn request(old: u64, proof: &[Hash], note: &str) -> String {
    format!(
        "old {old}\n{}\n{note}",
        proof
            .iter()
            .map(|hash| format!("{hash}\n"))
            .collect::<String>()
    )
}

pub fn list(logs: &[&Log]) -> String {
    let entry = |log: &&Log| {
        format!(
            "vkey {}\norigin {}\nqpd {}\ncontact ops\n\n",
            log.vkey(),
            log.origin,
            log.qpd
        )
    };
    format!("logs/v0\n\n{}", logs.iter().map(entry).collect::<String>())
}

/// The value of the series `onlooker_witness_<name>`.
#[track_caller]
pub fn metric(address: SocketAddr, name: &str) -> f64 {
    let metrics = support::get(address, "/metrics");
    let series = format!("onlooker_witness_{name} ");
    let value = metrics
        .text()
        .lines()
        .find_map(|line| line.strip_prefix(&series));
    value
        .unwrap_or_else(|| panic!("no {name} in\n{}", metrics.text()))
        .parse()
        .unwrap()
}
