//! `onlooker test-alert`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use onlooker_host::alert::{Alert, AlertOptions, Alerter, Channel, Severity};
use onlooker_host::client::{Client, ClientOptions};
use onlooker_host::text::printable;
use onlooker_host::time;

use crate::node::config::{ConfigFile, RoleOptions};

#[derive(clap::Args)]
// A ping would tell the service behind it that a role works, when none may be running.
#[command(mut_arg("heartbeat_url", |flag| flag.hide(true)))]
pub struct Args {
    /// Test the channels of this node's file, and of each role in it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    alerts: AlertOptions,

    #[command(flatten)]
    client: ClientOptions,
}

/// Flags or a table of a node's file, with the alerts that they set up.
struct Sender {
    name: String,
    alerts: AlertOptions,
    client: ClientOptions,
}

impl Sender {
    /// Whether an alert on `channel` would go the same way from both.
    fn shares(&self, channel: Channel, other: &Self) -> bool {
        match channel {
            Channel::Webhook => {
                self.alerts.alert_webhook == other.alerts.alert_webhook
                    && self.webhook_client() == other.webhook_client()
            }
            Channel::Command => self.alerts.alert_command == other.alerts.alert_command,
        }
    }

    /// A log's token never goes to a webhook.
    fn webhook_client(&self) -> ClientOptions {
        ClientOptions {
            token_file: None,
            token_env: None,
            ..self.client.clone()
        }
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        args.alerts.heartbeat_url.is_none(),
        "--heartbeat-url takes no alerts: only a running role calls it"
    );
    let senders = senders(args)?;
    let mut delivered = Vec::new();
    for (index, sender) in senders.iter().enumerate() {
        let alerter = Alerter::new(&sender.alerts, &Client::new(&sender.webhook_client())?)?;
        for (channel, kind) in [(Channel::Webhook, "webhook"), (Channel::Command, "command")] {
            let mut earlier = senders.iter().take(index);
            if !alerter.uses(channel) || earlier.any(|other| sender.shares(channel, other)) {
                continue;
            }
            let outcome = alerter.send(channel, &alert(&sender.name)).await;
            delivered.push(outcome.is_ok());
            let verdict = match outcome {
                Ok(()) => format!("the alert {kind} took the alert"),
                Err(error) => format!("{error:#}"),
            };
            writeln!(io::stdout(), "{}: {}", sender.name, printable(&verdict))?;
        }
    }
    ensure!(
        !delivered.is_empty(),
        "no alert channel is configured: give --alert-webhook, --alert-command, or a --config that has one"
    );
    Ok(ExitCode::from(u8::from(delivered.contains(&false))))
}

fn senders(args: Args) -> Result<Vec<Sender>> {
    let mut senders = Vec::new();
    if let Some(path) = &args.config {
        let config = ConfigFile::enter(path)?.load()?;
        senders.push(Sender {
            name: "the node".into(),
            alerts: config.node.alerts,
            client: ClientOptions::default(),
        });
        let templates = config.lists.into_iter().map(|list| list.template);
        for role in config.roles.into_iter().chain(templates) {
            let (alerts, client) = match role.options {
                RoleOptions::Witness(options) => (options.alerts, options.client),
                RoleOptions::Monitor(options) => (options.alerts, options.client),
            };
            senders.push(Sender {
                name: format!("[{}]", role.table),
                alerts,
                client,
            });
        }
    }
    senders.push(Sender {
        name: "the command line".into(),
        alerts: args.alerts,
        client: args.client,
    });
    Ok(senders)
}

fn alert(sender: &str) -> Alert {
    Alert {
        id: format!("test {sender} {}", time::since_epoch().as_nanos()),
        severity: Severity::Info,
        kind: "test".into(),
        origin: sender.into(),
        summary: "`onlooker test-alert` sent this. Nothing is wrong".into(),
        time: time::now(),
    }
}
