//! Telling the operator, by webhook and by command.

mod command;
pub mod outbox;
mod pacing;
mod webhook;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use url::Url;

pub use self::outbox::Outbox;
use crate::client::{Client, SecretUrl};
use crate::text;
use crate::time::Backoff;

const RETRIES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

#[derive(Debug, Clone, Default, PartialEq, Eq, clap::Args)]
pub struct AlertOptions {
    /// POST each alert here as JSON that Slack accepts; @FILE reads the URL from a file
    #[arg(
        long,
        value_name = "URL",
        env = "ONLOOKER_ALERT_WEBHOOK",
        hide_env_values = true,
        help_heading = "Alerts"
    )]
    pub alert_webhook: Option<SecretUrl>,
    /// Run this shell command for each alert, which it gets as JSON on stdin and in ONLOOKER_ALERT_* variables
    #[arg(long, value_name = "COMMAND", help_heading = "Alerts")]
    pub alert_command: Option<String>,
    /// GET this URL while all is working, for a service that notices silence; @FILE reads the URL from a file
    #[arg(long, value_name = "URL", help_heading = "Alerts")]
    pub heartbeat_url: Option<SecretUrl>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alert {
    /// The same in every delivery of this alert. An outbox takes each id once.
    pub id: String,
    pub severity: Severity,
    /// What happened, from a fixed set: a rule's name, say.
    pub kind: String,
    /// The log that it concerns.
    pub origin: String,
    pub summary: String,
    /// Seconds since 1970.
    pub time: u64,
}

impl Alert {
    /// One line for people, of bounded length and without control characters.
    pub fn line(&self) -> String {
        let Self {
            severity,
            kind,
            origin,
            summary,
            ..
        } = self;
        let line = format!(
            "onlooker {severity}: {kind} at {}: {summary}",
            text::shorten(origin, 200)
        );
        text::shorten(&text::printable(&line), 2000).into_owned()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A recovery, or another change that needs no action.
    Info,
    Warning,
    Critical,
}

impl fmt::Display for Severity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    Webhook,
    Command,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Alerter {
    client: Client,
    targets: Arc<Targets>,
}

struct Targets {
    webhook: Option<Url>,
    command: Option<String>,
    heartbeat: Option<Url>,
}

impl Alerter {
    /// Takes the proxy and TLS settings of `client`, but never its token.
    pub fn new(options: &AlertOptions, client: &Client) -> Result<Self> {
        // The shell would take an empty command for a delivery. An unset variable in `--alert-command "$X"` gives one.
        ensure!(
            options
                .alert_command
                .as_ref()
                .is_none_or(|line| !line.trim().is_empty()),
            "--alert-command is empty"
        );
        let resolve =
            |url: &Option<SecretUrl>, flag| url.as_ref().map(|url| url.resolve(flag)).transpose();
        let targets = Targets {
            webhook: resolve(&options.alert_webhook, "--alert-webhook")?,
            command: options.alert_command.clone(),
            heartbeat: resolve(&options.heartbeat_url, "--heartbeat-url")?,
        };
        Ok(Self {
            client: client.anonymous(),
            targets: Arc::new(targets),
        })
    }

    /// Whether there is a webhook or a command.
    pub fn is_configured(&self) -> bool {
        self.uses(Channel::Webhook) || self.uses(Channel::Command)
    }

    pub fn uses(&self, channel: Channel) -> bool {
        match channel {
            Channel::Webhook => self.targets.webhook.is_some(),
            Channel::Command => self.targets.command.is_some(),
        }
    }

    /// One try on every channel. [`Self::run`] retries from an outbox, without repeating a channel that worked.
    pub async fn deliver(&self, alert: &Alert) -> Result<()> {
        let (posted, ran) = tokio::join!(
            self.send(Channel::Webhook, alert),
            self.send(Channel::Command, alert)
        );
        posted.and(ran)
    }

    /// For an alert that no store keeps: tries each channel until it has taken it.
    pub async fn insist(&self, alert: &Alert) {
        let on = async |channel| {
            let mut backoff = RETRIES;
            while let Err(error) = self.send(channel, alert).await {
                let pause = pacing::pause(&mut backoff, &error);
                tracing::warn!("{error:#}; trying again in {pause:?}");
                tokio::time::sleep(pause).await;
            }
        };
        tokio::join!(on(Channel::Webhook), on(Channel::Command));
    }

    /// One try on one channel. It does nothing if the channel is not in use.
    pub async fn send(&self, channel: Channel, alert: &Alert) -> Result<()> {
        let Targets {
            webhook, command, ..
        } = &*self.targets;
        match (channel, webhook, command) {
            (Channel::Webhook, Some(url), _) => {
                pacing::notify(&self.client, url, Some(webhook::body(alert).into()))
                    .await
                    .context("the alert webhook failed")
            }
            (Channel::Command, _, Some(line)) => command::run(line, alert)
                .await
                .context("the alert command failed"),
            _ => Ok(()),
        }
    }

    /// Tells the heartbeat URL, if there is one, that all is working. A failure is only logged.
    pub async fn heartbeat(&self) {
        if let Some(url) = &self.targets.heartbeat
            && let Err(error) = pacing::notify(&self.client, url, None).await
        {
            tracing::warn!("the heartbeat failed: {error}");
        }
    }
}

impl fmt::Debug for Alerter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Alerter(..)")
    }
}
