//! The configuration file, and durations. A mistake is placed on a line of the file.
//!
//! This crate stands in for the roles, with a flag of each shape. The real ones take minutes to build, and would look
//! up the host names that the fuzzer makes.

#![no_main]
#![allow(dead_code)]

extern crate self as onlooker_host;
extern crate self as onlooker_monitor;
extern crate self as onlooker_witness;

#[path = "../../src/node/config/mod.rs"]
mod config;
#[path = "../../src/environment.rs"]
mod environment;
#[path = "../../host/src/files.rs"]
mod files;
#[path = "../../host/src/time.rs"]
mod time;

use anyhow::Result;

#[derive(Clone, clap::Args)]
pub struct Options {
    #[arg(long)]
    state: std::path::PathBuf,
    #[arg(long, value_parser = listen::parse_address)]
    listen: Option<std::net::SocketAddr>,
    #[arg(long)]
    log: Vec<String>,
    #[arg(long, value_parser = time::parse_duration)]
    every: Option<std::time::Duration>,
    #[command(flatten)]
    watched: Watched,
    #[arg(long, conflicts_with = "every", requires = "log")]
    once: bool,
    #[command(flatten)]
    alerts: alert::AlertOptions,
}

impl Options {
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, clap::Args)]
struct Watched {
    #[arg(long, default_value = "tracekit", value_parser = ["tracekit", "tlog-tiles"])]
    kind: String,
    #[arg(long)]
    start_at: Option<u64>,
}

impl Watched {
    fn kind_name(&self) -> String {
        self.kind.clone()
    }

    fn ignored_flags(&self) -> Vec<&'static str> {
        let ignored = self.start_at.filter(|_| self.kind == "tracekit");
        ignored.map(|_| "start-at").into_iter().collect()
    }
}

mod listen {
    pub fn parse_address(text: &str) -> Result<std::net::SocketAddr, std::net::AddrParseError> {
        text.parse()
    }
}

mod alert {
    #[derive(Debug, Clone, PartialEq, clap::Args)]
    pub struct AlertOptions {
        #[arg(long)]
        alert_command: Option<String>,
    }

    pub struct Alerter;

    impl Alerter {
        pub fn new(_: &AlertOptions, _: &crate::client::Client) -> anyhow::Result<Self> {
            Ok(Self)
        }
    }
}

mod client {
    pub type ClientOptions = ();

    pub struct Client;

    impl Client {
        pub fn new(_: &ClientOptions) -> anyhow::Result<Self> {
            Ok(Self)
        }
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = time::parse_duration(text);
    match config::Config::parse(text) {
        Ok(config) => {
            assert!(!config.roles.is_empty());
            assert!(
                config
                    .roles
                    .iter()
                    .filter_map(config::Role::monitor_name)
                    .all(|name| !name.contains(['/', '.']))
            );
        }
        Err(mistake) => {
            let line: usize = mistake
                .to_string()
                .split(':')
                .next()
                .unwrap()
                .parse()
                .unwrap();
            assert!((1..=text.split('\n').count()).contains(&line), "{mistake}");
        }
    }
});
