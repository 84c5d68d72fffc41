//! The flags of `onlooker witness`.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::Resettable;
use onlooker_host::alert::{AlertOptions, Alerter};
use onlooker_host::client::{Client, ClientOptions, Url, parse_url};
use onlooker_host::listen::{ListenOptions, parse_address};
use onlooker_host::time::parse_duration;
use onlooker_tlog::VerifierKey;

use crate::admin::TokenFile;
use crate::catalog;
use crate::lists::List;
use crate::pinned::PinnedLog;
use crate::state::Identity;

pub(crate) const REGISTERED_QPD: u32 = 172_800;

#[derive(Clone, Debug, clap::Args)]
// clap leaves the group of a struct with flattened parts empty, and `Option<Options>` needs a member to look for.
#[group(arg = "name")]
// These two serve the logs' own bastions too, which no flag names.
#[command(
    mut_arg("bastion_key", |flag| flag.requires(Resettable::Reset)),
    mut_arg("bastion_ca_file", |flag| flag.requires(Resettable::Reset))
)]
pub struct Options {
    #[command(flatten)]
    pub identity: Identity,

    #[command(flatten, next_help_heading = None)]
    pub listen: ListenOptions,

    /// Witness this log, and admit its Tracekit registries. A vkey or a Sigsum key names its log; any other key, or
    /// file of one, needs the origin before it (repeatable)
    #[arg(long = "log", value_name = "[ORIGIN=]KEY", help_heading = "Logs")]
    pinned: Vec<PinnedLog>,

    /// Add the logs of this logs/v0 list, a file or a URL (repeatable)
    #[arg(long = "logs", value_name = "FILE|URL", help_heading = "Logs")]
    pub lists: Vec<List>,

    /// How often to read the lists again
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_duration, help_heading = "Logs")]
    pub logs_refresh: Duration,

    #[command(flatten)]
    pub registration: RegistrationOptions,

    /// Serve /metrics, /metrics/logs, /healthz and /readyz on this address
    #[arg(long, value_name = "ADDR", value_parser = parse_address, help_heading = "Operations")]
    pub metrics_listen: Option<SocketAddr>,

    /// Serve those and the admin API on this address: HTTP on loopback, and elsewhere HTTPS with --tls-cert
    #[arg(long, value_name = "ADDR", value_parser = parse_address, help_heading = "Operations")]
    pub admin_listen: Option<SocketAddr>,

    /// The admin API's bearer token [default: DIR/admin.token, made on first use]
    #[arg(
        long,
        value_name = "FILE",
        requires = "admin_listen",
        help_heading = "Operations"
    )]
    pub admin_token_file: Option<PathBuf>,

    /// The URL at which logs reach this witness, for the about page
    #[arg(long, value_name = "URL", value_parser = parse_url, help_heading = "Operations")]
    pub public_url: Option<Url>,

    /// Who runs this witness and how to reach them, for the about page
    #[arg(long, value_name = "TEXT", help_heading = "Operations")]
    pub operator: Option<String>,

    /// What else a log's operator should know, for the about page
    #[arg(long, value_name = "TEXT", help_heading = "Operations")]
    pub description: Option<String>,

    #[command(flatten)]
    pub alerts: AlertOptions,

    #[command(flatten)]
    pub client: ClientOptions,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Registration")]
pub struct RegistrationOptions {
    /// Admit any log by POST /register; the first key for an origin wins
    #[arg(long)]
    pub open_registration: bool,

    /// How many registries one log may register
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    pub max_registries: u64,

    /// Open registration ends when this many logs have registered
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    pub max_registered: u64,

    /// Open registrations a day from one IPv4 /24 or IPv6 /48
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    pub registrations_per_day: u32,

    /// Checkpoints a day for an openly registered log
    #[arg(long, value_name = "N", default_value_t = REGISTERED_QPD, value_parser = clap::value_parser!(u32).range(1..))]
    pub registered_qpd: u32,

    /// Drop an open registration that is not cosigned above size 0 within this time
    #[arg(long, value_name = "DURATION", default_value = "1d", value_parser = parse_duration)]
    pub registration_ttl: Duration,
}

impl Options {
    pub(crate) fn pinned_keys(&self) -> Vec<VerifierKey> {
        self.pinned.iter().flat_map(|log| log.0.clone()).collect()
    }

    /// Reads the files that the options name, and changes nothing.
    pub fn check(&self) -> Result<()> {
        self.identity.state.database.check()?;
        self.identity.keys.check(&self.identity.name)?;
        self.lists.iter().try_for_each(List::check)?;
        self.clients().map(drop)
    }

    pub(crate) fn clients(&self) -> Result<(Client, Alerter)> {
        ensure!(
            !self.logs_refresh.is_zero(),
            "--logs-refresh must be above 0"
        );
        ensure!(
            !self.registration.registration_ttl.is_zero(),
            "--registration-ttl must be above 0"
        );
        self.listen.check()?;
        ensure!(
            self.admin_listen
                .is_none_or(|address| self.listen.can_be_private(address)),
            "the admin token would cross the network in the clear: give --admin-listen a loopback address, or --tls-cert"
        );
        self.admin_token_file
            .as_deref()
            .map(TokenFile::open)
            .transpose()?;
        for key in &self.pinned_keys() {
            catalog::check_log_key(key).with_context(|| format!("--log {key}"))?;
        }
        let client = Client::new(&self.client)?;
        let servers = self
            .lists
            .iter()
            .filter_map(List::url)
            .map(Url::origin)
            .collect::<HashSet<_>>()
            .len();
        ensure!(
            !client.has_token() || servers < 2,
            "the token would go to every --logs URL: use lists on one server"
        );
        Ok((client.clone(), Alerter::new(&self.alerts, &client)?))
    }
}
