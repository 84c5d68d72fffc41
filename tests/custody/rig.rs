//! A log, and a witness's directory with the flags that go with it.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use onlooker_tlog::encoding::to_base64;
use onlooker_tlog::merkle::{Path, Tree};
use onlooker_tlog::{Hash, SignedCheckpoint, Signer, VerifierKey};
use tempfile::TempDir;

use crate::support::{Finished, Process, Reply, free_address, get, onlooker, post, run};

pub const NAME: &str = "witness.example/w1";

#[derive(Clone)]
pub struct Log {
    pub origin: String,
    pub signer: Signer,
    pub tree: Tree,
}

impl Log {
    pub fn new(origin: &str) -> Self {
        Self::with_leaves(origin, "honest")
    }

    /// The same log with other leaves.
    pub fn fork(&self) -> Self {
        Self::with_leaves(&self.origin, "forked")
    }

    fn with_leaves(origin: &str, word: &str) -> Self {
        let mut tree = Tree::default();
        (0..256).for_each(|index| tree.push(format!("{word} {index}").as_bytes()));
        Self { origin: origin.into(), signer: Signer::new(origin, &[1; 32]).unwrap(), tree }
    }

    pub fn vkey(&self) -> String {
        self.signer.vkey().to_string()
    }

    pub fn root(&self, size: u64) -> Hash {
        self.tree.hash(0..size).unwrap()
    }

    pub fn text(&self, size: u64) -> String {
        format!("{}\n{size}\n{}\n", self.origin, self.root(size))
    }

    pub fn note(&self, size: u64) -> String {
        self.signer.sign_note(&self.text(size))
    }

    pub fn proof(&self, path: &Path) -> String {
        self.tree.proof(path).unwrap().iter().map(|hash| format!("{hash}\n")).collect()
    }

    pub fn request(&self, old: u64, new: u64) -> String {
        format!("old {old}\n{}\n{}", self.proof(&Path::consistency(old, new).unwrap()), self.note(new))
    }

    pub fn submit(&self, witness: SocketAddr, old: u64, new: u64) -> Reply {
        post(witness, "/add-checkpoint", self.request(old, new))
    }

    /// Expects cosignatures, and gives those of `keys` that verify.
    #[track_caller]
    pub fn cosigners(&self, witness: SocketAddr, old: u64, new: u64, keys: &[VerifierKey]) -> Vec<VerifierKey> {
        let reply = self.submit(witness, old, new);
        assert_eq!(reply.status, 200, "{}", reply.text());
        let note = self.note(new) + reply.text();
        let note = SignedCheckpoint::open(note.as_bytes(), &self.origin, [self.signer.vkey()], keys).unwrap();
        assert_eq!(note.cosignatures().len(), reply.text().lines().count(), "a line by another key");
        note.cosignatures().iter().map(|cosignature| cosignature.key.clone()).collect()
    }
}

pub struct Witness {
    home: TempDir,
    pub address: SocketAddr,
    /// Given to every command.
    pub database: Option<String>,
    /// Given to the commands that load the keys.
    pub key_flags: Vec<String>,
    /// Given to the server.
    pub flags: Vec<String>,
}

impl Witness {
    pub fn of(logs: &[&Log]) -> Self {
        let flags = logs.iter().map(|log| format!("--log={}", log.vkey())).collect();
        Self { home: tempfile::tempdir().unwrap(), address: free_address(), database: None, key_flags: vec![], flags }
    }

    pub fn on(self, database: String) -> Self {
        Self { database: Some(database), ..self }
    }

    pub fn with_keys(self, flags: &[&str]) -> Self {
        Self { key_flags: flags.iter().map(|&flag| flag.into()).collect(), ..self }
    }

    /// Another machine, with a copy of this one's key and nothing else.
    pub fn replica(&self) -> Self {
        let replica = Self { database: self.database.clone(), flags: self.flags.clone(), ..Self::of(&[]) };
        fs::create_dir(replica.path("state")).unwrap();
        fs::copy(self.path("state/witness.key"), replica.path("state/witness.key")).unwrap();
        replica
    }

    /// Commands run in the folder that holds `state`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// Runs another program, which must succeed.
    #[track_caller]
    pub fn tool(&self, program: &str, args: &[&str]) -> String {
        run(Command::new(program).args(args).current_dir(self.home.path())).expect_code(0).stdout
    }

    /// `onlooker witness WORDS…` on this witness's store.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = onlooker(["witness"]);
        command.current_dir(self.home.path()).args(words).arg("--state=state");
        command.env_remove("SSH_AUTH_SOCK").env_remove("ONLOOKER_DATABASE").env_remove("PGPASSWORD");
        command
            .env("SOFTHSM2_CONF", self.path("softhsm.conf"))
            .envs(self.database.iter().map(|url| ("ONLOOKER_DATABASE", url)));
        command
    }

    pub fn admin(&self, words: &[&str]) -> Finished {
        run(&mut self.command(words))
    }

    /// A command that takes the witness's name and keys.
    pub fn set_up(&self, words: &[&str]) -> Finished {
        run(self.command(words).args(["--name", NAME]).args(&self.key_flags))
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
        assert_eq!(log.cosigners(self.address, old, new, &self.vkeys()), self.vkeys());
    }

    /// Expects the witness to hold `log` at `size`, and so to refuse its fork.
    #[track_caller]
    pub fn holds(&self, log: &Log, size: u64) {
        let reply = log.fork().submit(self.address, 0, size + 1);
        assert_eq!((reply.status, reply.text()), (409, &*format!("{size}\n")));
        assert_eq!(log.fork().submit(self.address, size, size + 1).status, 422);
    }

    pub fn checkpoint(&self, log: &Log) -> Reply {
        get(self.address, &format!("/{}/checkpoint", Hash::of(&log.origin).to_hex()))
    }

    /// Writes `signer`'s key as Go's tools would, and signs with it.
    pub fn with_note_key(self, seed: [u8; 32]) -> Self {
        let id = u32::from_be_bytes(Signer::new(NAME, &seed).unwrap().vkey().id());
        let text = format!("PRIVATE+KEY+{NAME}+{id:08x}+{}\n", to_base64([&[1], &seed[..]].concat()));
        fs::write(self.path("note.key"), text).unwrap();
        self.with_keys(&["--key=note.key"])
    }
}

pub fn vkeys_in(text: &str) -> Vec<VerifierKey> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}
