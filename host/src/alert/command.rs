//! The alert command. The shell parses only the operator's own line; the alert reaches it as data.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::Alert;
use crate::text;

const TIME_LIMIT: Duration = Duration::from_secs(30);

pub(super) async fn run(line: &str, alert: &Alert) -> Result<()> {
    let variables = [
        ("ONLOOKER_ALERT_ID", &alert.id),
        ("ONLOOKER_ALERT_SEVERITY", &alert.severity.to_string()),
        ("ONLOOKER_ALERT_KIND", &alert.kind),
        ("ONLOOKER_ALERT_ORIGIN", &alert.origin),
        ("ONLOOKER_ALERT_SUMMARY", &alert.summary),
        ("ONLOOKER_ALERT_TEXT", &alert.line()),
    ];
    let child = Command::new("/bin/sh")
        .args(["-c", line])
        .envs(variables.map(|(name, value)| {
            (
                name,
                text::printable(&text::shorten(value, 4000)).into_owned(),
            )
        }))
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .process_group(0)
        .spawn();
    let mut group = Group(child.context("cannot start /bin/sh")?);
    let json = serde_json::to_string(alert)? + "\n";
    let finished = async {
        if let Some(mut stdin) = group.0.stdin.take() {
            // A command need not read its input.
            let _ = stdin.write_all(json.as_bytes()).await;
        }
        group.0.wait().await
    };
    let status = tokio::time::timeout(TIME_LIMIT, finished)
        .await
        .context("it ran for more than 30 seconds")??;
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
