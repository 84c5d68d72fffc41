//! A real PostgreSQL server on loopback, from the programs on PATH.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use super::{Finished, Process, free_address, run};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    server: Option<Process>,
    home: TempDir,
    pub address: SocketAddr,
}

impl Postgres {
    pub fn start() -> Self {
        let mut postgres = Self::without_data();
        run(postgres.command("initdb").args([
            "-D",
            "data",
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]))
        .expect_code(0);
        postgres.restart();
        postgres
    }

    /// A standby that streams from this server.
    pub fn standby(&self) -> Self {
        let mut standby = Self::without_data();
        let options = [
            "-D",
            "data",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
            "-d",
            &self.url(),
        ];
        run(standby.command("pg_basebackup").args(options)).expect_code(0);
        standby.restart();
        standby
    }

    fn without_data() -> Self {
        let home = tempfile::tempdir().unwrap();
        if geteuid().is_root() {
            std::os::unix::fs::chown(home.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Self {
            server: None,
            home,
            address: free_address(),
        }
    }

    /// A program that runs as the server's user, in the folder above its data.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.home.path())
            .env("LC_ALL", "C")
            .env("HOME", self.home.path());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn url(&self) -> String {
        format!("postgresql://postgres@{}/postgres", self.address)
    }

    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        self.try_sql(statement).expect_code(0).stdout.trim().into()
    }

    pub fn try_sql(&self, statement: &str) -> Finished {
        run(self.command("psql").args([
            "-XAtq",
            "-v",
            "ON_ERROR_STOP=1",
            "-c",
            statement,
            &self.url(),
        ]))
    }

    /// What `pg_dump` prints.
    pub fn dump(&self, flags: &[&str]) -> String {
        run(self.command("pg_dump").args(flags).arg(self.url()))
            .expect_code(0)
            .stdout
    }

    #[track_caller]
    pub fn restore(&self, dump: &str) {
        fs::write(self.path("dump.sql"), dump).unwrap();
        let flags = [
            "-Xq",
            "-v",
            "ON_ERROR_STOP=1",
            "-f",
            "dump.sql",
            &self.url(),
        ];
        run(self.command("psql").args(flags)).expect_code(0);
    }

    /// Adds lines to postgresql.conf, and restarts.
    pub fn configure(&mut self, lines: &str) {
        let path = self.path("data/postgresql.conf");
        fs::write(&path, fs::read_to_string(&path).unwrap() + lines + "\n").unwrap();
        self.restart();
    }

    /// Ends every process of the server at once, so that what it has not written is lost.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            if server.is_running() {
                server.signal(Signal::QUIT);
            }
            server.wait();
        }
    }

    pub fn restart(&mut self) {
        self.crash();
        let port = self.address.port().to_string();
        let mut server = Process::spawn(self.command("postgres").args([
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-p",
            &port,
        ]));
        let is_ready = || {
            run(self
                .command("pg_isready")
                .args(["-h", "127.0.0.1", "-p", &port, "-U", "postgres"]))
            .code
                == Some(0)
        };
        server.wait_until("it accepts connections", is_ready);
        self.server = Some(server);
    }

    /// Copies the stopped server's files from one folder to another, in place of what is there.
    pub fn copy(&mut self, from: &str, to: &str) {
        self.crash();
        let _ = fs::remove_dir_all(self.path(to));
        run(self.command("cp").args(["-a", from, to])).expect_code(0);
        self.restart();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
