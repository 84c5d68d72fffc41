//! A witness with the keys and the database that each of its commands is given.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use onlooker_tlog::encoding::to_base64;
use onlooker_tlog::{SignedCheckpoint, Signer, VerifierKey};

use crate::support::http::request;
use crate::support::witness::Site;
pub use crate::support::witness::{Log, NAME};
use crate::support::{Finished, Process, Reply, run};

pub struct Witness {
    site: Site,
    /// Given to every command.
    pub database: Option<String>,
    /// Given to the commands that load the keys.
    pub key_flags: Vec<String>,
    /// Given to the server.
    pub flags: Vec<String>,
}

impl Deref for Witness {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Witness {
    pub fn of(logs: &[&Log]) -> Self {
        let flags = logs
            .iter()
            .map(|log| format!("--log={}", log.vkey()))
            .collect();
        Self {
            site: Site::sqlite(),
            database: None,
            key_flags: Vec::new(),
            flags,
        }
    }

    pub fn on(self, database: String) -> Self {
        Self {
            database: Some(database),
            ..self
        }
    }

    pub fn with_keys(self, flags: &[&str]) -> Self {
        Self {
            key_flags: flags.iter().map(|&flag| flag.into()).collect(),
            ..self
        }
    }

    /// Another machine, with a copy of this one's key and nothing else.
    pub fn replica(&self) -> Self {
        let replica = Self {
            database: self.database.clone(),
            flags: self.flags.clone(),
            ..Self::of(&[])
        };
        fs::create_dir(replica.path("state")).unwrap();
        fs::copy(
            self.path("state/witness.key"),
            replica.path("state/witness.key"),
        )
        .unwrap();
        replica
    }

    /// Commands run in the folder that holds `state`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.site.path(name).into()
    }

    /// Runs another program, which must succeed.
    #[track_caller]
    pub fn tool(&self, program: &str, args: &[&str]) -> String {
        run(Command::new(program).args(args).current_dir(self.path("")))
            .expect_code(0)
            .stdout
    }

    #[track_caller]
    pub fn shell(&self, script: &str) {
        self.tool("sh", &["-euc", script]);
    }

    /// The status of a request, or `None` if the witness has gone.
    pub fn try_add(&self, log: &Log, old: u64, new: u64) -> Option<u16> {
        let body = log.request(old, new);
        let reply = request(
            self.address,
            "POST",
            "/add-checkpoint",
            &[],
            body.as_bytes(),
        );
        reply.ok().map(|reply| reply.status)
    }

    /// `onlooker witness WORDS…` on this witness's store.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = self.site.command(words);
        command
            .current_dir(self.path(""))
            .env("SOFTHSM2_CONF", self.path("softhsm.conf"));
        command
            .env_remove("SSH_AUTH_SOCK")
            .env_remove("ONLOOKER_DATABASE")
            .env_remove("PGPASSWORD");
        command.envs(self.database.iter().map(|url| ("ONLOOKER_DATABASE", url)));
        command
    }

    pub fn admin(&self, words: &[&str]) -> Finished {
        run(&mut self.command(words))
    }

    /// A command that takes the witness's name and keys.
    pub fn set_up(&self, words: &[&str]) -> Finished {
        run(self
            .command(words)
            .args(["--name", NAME])
            .args(&self.key_flags))
    }

    pub fn server(&self) -> Command {
        let mut command = self.command(&["--name", NAME, "--listen", &self.address.to_string()]);
        command.args(&self.key_flags).args(&self.flags);
        command
    }

    #[track_caller]
    pub fn start(&self) -> Process {
        Process::listening(&mut self.server(), self.address)
    }

    #[track_caller]
    pub fn refuses_to_start(&self, cause: &str) -> Finished {
        run(&mut self.server()).expect_error(cause)
    }

    pub fn vkeys(&self) -> Vec<VerifierKey> {
        vkeys_in(&fs::read_to_string(self.path("state/witness.vkey")).unwrap())
    }

    /// Expects a cosignature by each published key.
    #[track_caller]
    pub fn cosigns(&self, log: &Log, old: u64, new: u64) {
        expect_cosigned_by(&self.vkeys(), log, new, &self.add(log, old, new));
    }

    /// Expects the witness to hold `log` at `size`, and so to refuse its fork.
    #[track_caller]
    pub fn holds(&self, log: &Log, size: u64) {
        assert_eq!(self.held(log), size);
        assert_eq!(self.add(&log.fork(0, 1), size, size + 1).status, 422);
    }

    pub fn checkpoint(&self, log: &Log) -> Reply {
        self.get(log, "checkpoint")
    }

    /// Writes the key of `seed` as Go's tools would, and signs with it.
    pub fn with_note_key(self, seed: [u8; 32]) -> Self {
        let id = u32::from_be_bytes(Signer::new(NAME, &seed).unwrap().vkey().id());
        let text = format!(
            "PRIVATE+KEY+{NAME}+{id:08x}+{}\n",
            to_base64([&[1], &seed[..]].concat())
        );
        fs::write(self.path("note.key"), text).unwrap();
        self.with_keys(&["--key=note.key"])
    }
}

/// Expects one valid line by each of `keys`, and no other.
#[track_caller]
pub fn expect_cosigned_by(keys: &[VerifierKey], log: &Log, size: u64, reply: &Reply) {
    assert_eq!(
        (reply.status, reply.text().lines().count()),
        (200, keys.len()),
        "{}",
        reply.text()
    );
    let note = log.note(size) + reply.text();
    let note =
        SignedCheckpoint::open(note.as_bytes(), &log.origin, [log.signer.vkey()], keys).unwrap();
    assert_eq!(note.cosignatures().len(), keys.len());
}

pub fn vkeys_in(text: &str) -> Vec<VerifierKey> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}
