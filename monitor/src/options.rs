//! The monitor's flags. Each part is handed a small configuration of its own, so nothing else imports this.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::Resettable;
use jiff::civil::Date;
use onlooker_evidence::documents::statement::Statement;
use onlooker_host::alert::{AlertOptions, Alerter};
use onlooker_host::client::{Client, ClientOptions, parse_url};
use onlooker_host::listen::ListenOptions;
use onlooker_host::time::parse_duration;

use crate::clock::{SystemClock, WallClock};
use crate::engine::{Config, KeyConfig, Monitor, Parts, Service, recover};
use crate::fetch::{Network, Networks, Remote};
use crate::kinds::{KindOptions, Setup};
use crate::publish::{BucketOptions, Copier, PublishConfig, PublishOptions, Target};

const LISTEN: &str =
    "Serve the status page, metrics, health checks and DIR/public here, such as 127.0.0.1:7381";

#[derive(Debug, Clone, PartialEq, clap::Args)]
// clap leaves the group of a struct with flattened parts empty, and `Option<Options>` needs a member to look for.
#[group(arg = "log")]
// Unlike a witness, a monitor needs no port.
#[command(mut_arg("listen", |listen| listen.required_unless_present(Resettable::Reset).help(LISTEN)))]
pub struct Options {
    #[command(flatten)]
    pub watched: KindOptions,
    /// The folder of this log's state and reports; it is created if missing
    #[arg(long, value_name = "DIR", help_heading = None)]
    pub state: PathBuf,
    /// The time between polls
    #[arg(long, value_name = "D", default_value = "60s", value_parser = parse_duration)]
    pub every: Duration,
    /// The monitor's Ed25519 key, made on first use [default: DIR/monitor.key]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// The name in a new DIR/monitor.vkey [default: onlooker-monitor- and eight digits of its key's hash]
    #[arg(long)]
    name: Option<String>,
    /// Declare that an existing key has never reported on this log; takes today's date, so that it expires
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = parse_date)]
    first_use: Option<Date>,
    /// How long a poll may get nothing that it can check before it is given up; doubles with each such poll in a row
    #[arg(long, value_name = "D", default_value = "2m", value_parser = parse_duration)]
    progress_timeout: Duration,

    #[command(flatten)]
    pub listen: ListenOptions,
    #[command(flatten)]
    publish: PublishOptions,
    #[command(flatten)]
    pub client: ClientOptions,
    #[command(flatten)]
    pub alerts: AlertOptions,
}

/// What the monitor takes from the machine. A test gives its own, and runs the real engine through years in seconds.
#[derive(Clone)]
pub struct Environment {
    pub clock: Arc<dyn WallClock>,
    /// In place of HTTP to the log, its witnesses and its peers.
    pub network: Option<Arc<dyn Network>>,
}

impl Environment {
    fn networks(&self, client: &Client) -> Networks {
        self.network
            .clone()
            .map_or_else(|| Networks::Http(client.clone()), Networks::Given)
    }
}

impl Default for Environment {
    fn default() -> Self {
        Self {
            clock: Arc::new(SystemClock),
            network: None,
        }
    }
}

impl Options {
    /// Checks the flags and the files that they name, without touching the state folder.
    pub fn check(&self) -> Result<()> {
        self.listen.check()?;
        self.parts(Environment::default())?.config.key.check()
    }

    /// The origin of the log that the flags name, or what names it in a kind that has none.
    pub fn origin(&self) -> Result<String> {
        let source = self.parts(Environment::default())?.source;
        Ok(source.kind().origin().into())
    }

    /// Takes the state folder until the monitor is dropped.
    pub async fn open(&self, environment: Environment) -> Result<Monitor> {
        Monitor::open(self.parts(environment)?).await
    }

    /// Opens the monitor, and its listener if it has one.
    pub async fn start(&self) -> Result<Service> {
        let monitor = self.open(Environment::default()).await?;
        Ok(Service::new(monitor, self.listen.bind(&self.state).await?))
    }

    fn parts(&self, environment: Environment) -> Result<Parts> {
        let client = Client::new(&self.client)?;
        let networks = environment.networks(&client);
        let pace = Arc::default();
        let setup = Setup {
            pace: &pace,
            options: &self.watched.log,
            folder: &self.state,
            networks: &networks,
            hints: self.watched.hints(),
        };
        let key = KeyConfig {
            file: self.key.clone(),
            name: self.name.clone(),
            first_use: self.first_use,
        };
        let publish = PublishConfig {
            options: &self.publish,
            state: &self.state,
            key: self.key.as_deref(),
            client: &client,
        };
        Ok(Parts {
            source: self.watched.source(&setup)?,
            copier: Copier::new(&publish)?,
            alerter: Alerter::new(&self.alerts, &client)?,
            clock: environment.clock,
            pace,
            config: Config {
                kind: self.watched.kind_name(),
                folder: self.state.clone(),
                key,
                every: self.every,
                progress_timeout: self.progress_timeout,
            },
        })
    }
}

/// The flags of `onlooker monitor recover`.
#[derive(Debug, Clone, clap::Args)]
pub struct RecoverOptions {
    /// The monitor's folder, in which the new store is made
    #[arg(long, value_name = "DIR")]
    pub state: PathBuf,
    /// What the monitor published: its copy at --publish, or a server of that
    #[arg(long, value_name = "URL|DIR|s3://BUCKET/PREFIX")]
    pub from: String,
    /// The monitor's key [default: DIR/monitor.key]
    #[arg(long, value_name = "FILE")]
    pub key: Option<PathBuf>,
    #[command(flatten)]
    pub bucket: BucketOptions,
    #[command(flatten)]
    pub client: ClientOptions,
}

impl RecoverOptions {
    /// Makes a store that knows all that the monitor published, and gives the statement that it was made from.
    pub async fn recover(&self, environment: Environment) -> Result<Statement> {
        let client = Client::new(&self.client)?;
        let place = match parse_url(&self.from) {
            Ok(url) => Target::Served(Remote::new(
                environment.networks(&client).for_log(None)?,
                url,
                1,
            )),
            Err(_) => Target::to_read(
                &self
                    .from
                    .parse()
                    .map_err(anyhow::Error::msg)
                    .context("--from")?,
                &self.bucket,
                &client,
            )?,
        };
        let key = KeyConfig {
            file: self.key.clone(),
            ..KeyConfig::default()
        };
        recover(&self.state, &key, &place, environment.clock)
            .await
            .context("cannot recover from --from")
    }
}

fn parse_date(text: &str) -> Result<Date, &'static str> {
    text.trim()
        .parse()
        .map_err(|_| "expected a date such as 2027-01-31")
}
