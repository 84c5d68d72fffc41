//! Running a command line that the operator gave. The shell parses only that line; all else reaches it as data.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

/// Runs `line` with `input` on its standard input, and fails unless it exits with 0. If the future is dropped, the
/// command is ended, with whatever it started.
pub async fn run(
    line: &str,
    variables: impl IntoIterator<Item = (&str, String)>,
    input: &[u8],
) -> Result<()> {
    let child = Command::new("/bin/sh")
        .args(["-c", line])
        .envs(variables)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .process_group(0)
        .spawn();
    let mut group = Group(child.context("cannot start /bin/sh")?);
    if let Some(mut stdin) = group.0.stdin.take() {
        // A command need not read its input.
        let _ = stdin.write_all(input).await;
    }
    let status = group.0.wait().await?;
    ensure!(status.success(), "it ended with {status}");
    Ok(())
}

/// Ends a command that was given up on, with whatever it started.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        // The id is gone once the shell has been waited for, so it cannot be another process's.
        if let Some(leader) = self
            .0
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?))
        {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}
