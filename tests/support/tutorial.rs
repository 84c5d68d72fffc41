//! Following a tutorial of the manual, step by step.

use std::process::Command;

use tempfile::TempDir;

use super::{Process, guide};

/// A page's steps, in a folder of their own.
pub struct Tutorial {
    /// Dropped first, so that nothing writes to the folder while it is removed.
    pub servers: Vec<Process>,
    pub steps: std::vec::IntoIter<String>,
    pub variables: Vec<(&'static str, String)>,
    pub folder: TempDir,
}

impl Tutorial {
    /// `swaps` puts the test's own addresses and keys in place of the page's.
    #[track_caller]
    pub fn open(page: &str, swaps: &[(&str, String)]) -> Self {
        let mut text = guide::read(page);
        for (shown, local) in swaps {
            assert!(text.contains(shown), "{page} has no {shown}");
            text = text.replace(shown, local);
        }
        let steps: Vec<_> = guide::scripts(&text)
            .into_iter()
            .map(String::from)
            .collect();
        Self {
            servers: Vec::new(),
            steps: steps.into_iter(),
            variables: Vec::new(),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    fn shell(&self, script: &str) -> Command {
        let script = format!("PATH=\"${{PATH%%:*}}:$OUTER_PATH\"\n{script}");
        let mut shell = guide::shell(&script, self.folder.path());
        shell.env("OUTER_PATH", std::env::var_os("PATH").unwrap());
        shell.env("HOME", self.folder.path());
        shell.envs(self.variables.iter().cloned());
        shell
    }

    /// Runs the next step, and gives its output.
    #[track_caller]
    pub fn run(&mut self) -> String {
        let step = self.steps.next().unwrap();
        super::run(&mut self.shell(&step)).expect_code(0).stdout
    }

    /// For a step at which the reader is told to wait, and to try again.
    #[track_caller]
    pub fn run_until(&mut self, text: &str) -> String {
        let step = self.steps.next().unwrap();
        super::wait_for(text, || {
            let finished = super::run(&mut self.shell(&step));
            eprintln!("{}{}", finished.stdout, finished.stderr);
            (finished.code == Some(0) && finished.stdout.contains(text)).then_some(finished.stdout)
        })
    }

    /// Starts the next step, a command that keeps running, and waits until it `is_ready`.
    #[track_caller]
    pub fn start(&mut self, is_ready: impl Fn(&Process) -> bool) {
        let step = self.steps.next().unwrap();
        let command = step.strip_suffix(" &\n").unwrap();
        let server = Process::spawn(&mut self.shell(&format!("exec {command}")));
        super::wait_until(command, || is_ready(&server));
        self.servers.push(server);
    }
}
