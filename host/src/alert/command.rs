//! The alert command. The shell parses only the operator's own line; the alert reaches it as data.

use std::time::Duration;

use anyhow::{Context, Result};

use super::Alert;
use crate::{shell, text};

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
    let variables = variables.map(|(name, value)| {
        (
            name,
            text::printable(&text::shorten(value, 4000)).into_owned(),
        )
    });
    let json = serde_json::to_string(alert)? + "\n";
    tokio::time::timeout(TIME_LIMIT, shell::run(line, variables, json.as_bytes()))
        .await
        .context("it ran for more than 30 seconds")?
}
