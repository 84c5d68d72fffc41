//! Child processes that end with their test.

use std::ffi::OsStr;
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

/// The binary under test. `ONLOOKER` names another than the one that was built with the tests, such as a release build.
pub fn program() -> &'static str {
    static NAMED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("ONLOOKER").ok());
    NAMED.as_deref().unwrap_or(env!("CARGO_BIN_EXE_onlooker"))
}

/// The binary under test, with `args` and none of the caller's proxy settings.
pub fn onlooker(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new(program());
    for name in [
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "ALL_PROXY",
        "NO_PROXY",
        "ONLOOKER_LOG",
        "ONLOOKER_ALERT_WEBHOOK",
    ] {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
    command.args(args);
    command
}

/// Runs any command to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    Process::spawn(command).wait()
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "stdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Expects exit 2 and an error that holds `cause`.
    #[track_caller]
    pub fn expect_error(self, cause: &str) -> Self {
        assert!(
            self.stderr.contains(cause),
            "no {cause:?} in:\n{}",
            self.stderr
        );
        self.expect_code(2)
    }
}

/// A running child. Dropping it sends SIGKILL, and prints its stderr if the test is failing.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        let child = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        Self {
            child,
            stdout,
            stderr,
        }
    }

    /// Spawns a server and waits until it accepts connections.
    #[track_caller]
    pub fn listening(command: &mut Command, address: SocketAddr) -> Self {
        let mut process = Self::spawn(command);
        process.wait_until("its port", || TcpStream::connect(address).is_ok());
        process
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    /// Waits for `condition`, and fails at once if the process ends first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        super::wait_until(what, || {
            let running = self.is_running();
            let met = condition();
            assert!(met || running, "the process ended before {what}");
            met
        });
    }

    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) {
        let path = self.stderr.path().to_owned();
        self.wait_until(text, || {
            String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains(text)
        });
    }

    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "the process has ended");
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn terminate(mut self) -> Finished {
        self.signal(Signal::TERM);
        self.wait()
    }

    #[track_caller]
    pub fn wait(mut self) -> Finished {
        let status = super::wait_for("the process to end", || self.child.try_wait().unwrap());
        Finished {
            code: status.code(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    /// The most memory that it has had resident. Linux only.
    pub fn peak_mib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))
            .unwrap();
        kib.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let stderr = self.stderr();
            let lines: Vec<_> = stderr.lines().collect();
            eprintln!(
                "stderr of process {}:\n{}",
                self.id(),
                lines[lines.len().saturating_sub(60)..].join("\n")
            );
        }
    }
}

fn contents(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file.path()).unwrap_or_default()).into_owned()
}
