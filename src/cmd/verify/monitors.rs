//! The flags for monitors, and adding the monitors' word to a verdict.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::documents::report::utc;
use onlooker_evidence::time::unix_seconds;
use onlooker_evidence::trust::MonitorPin;
use onlooker_evidence::verify::monitors::{Examined, Opinions};
use onlooker_evidence::verify::verdict::Verdict;
use onlooker_host::client::ClientOptions;
use onlooker_host::time::{self, parse_duration};

use crate::auditor::monitors::{Monitor, Monitors, ensure_unused};
use crate::cmd::output::shell_word;

#[derive(clap::Args)]
#[command(next_help_heading = "Monitors")]
pub struct MonitorArgs {
    /// A monitor's or a node's URL, a monitor's folder, or one report file. Some pinned monitor must prove the checkpoint
    #[arg(long, value_name = "PATH|URL")]
    monitors: Vec<String>,
    /// A monitor's report, as `tracekit verify` takes it: if it proves nothing, that is only a warning
    #[arg(long, value_name = "FILE")]
    monitor_report: Vec<PathBuf>,
    /// Wait up to this long, such as 5m, for a monitor that has not yet read as far as the evidence
    #[arg(long, value_name = "D", value_parser = parse_duration, requires = "monitors", conflicts_with = "as_of")]
    wait: Option<Duration>,
    /// Save what --monitors gave in this new folder, which --monitors can read later
    #[arg(long, value_name = "DIR", requires = "monitors")]
    save_monitors: Option<PathBuf>,
    /// Judge the monitors' freshness as of this time (RFC 3339 or Unix seconds) instead of now
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    as_of: Option<u64>,
    #[command(flatten)]
    client: ClientOptions,
}

fn parse_time(text: &str) -> Result<u64, &'static str> {
    let written = || onlooker_evidence::time::parse(text.trim()).map(unix_seconds);
    text.trim()
        .parse()
        .ok()
        .or_else(written)
        .ok_or("write a time such as 2027-01-02T09:05:18Z, or Unix seconds")
}

/// The monitors of one run of `verify`.
pub struct Asking<'a> {
    args: &'a MonitorArgs,
    monitors: Monitors,
}

impl<'a> Asking<'a> {
    /// Checks the flags. It reads and fetches nothing yet.
    pub fn new(args: &'a MonitorArgs) -> Result<Self> {
        let monitors = Monitors::new(&args.monitors, &args.monitor_report, &args.client)?;
        if let Some(folder) = &args.save_monitors {
            ensure_unused(folder, "--save-monitors")?;
        }
        Ok(Self { args, monitors })
    }

    /// Adds the monitors' word on a checkpoint to what has been checked without them.
    pub fn conclude(self, examined: Examined, pins: &[MonitorPin]) -> Result<Verdict> {
        let subject = examined.subject.clone();
        self.conclude_with(examined, pins, |monitor, now, opinions| {
            if let Some(subject) = &subject {
                monitor.ask(subject, now, opinions);
            }
        })
    }

    /// The same for any kind of evidence. `ask` puts the question to one monitor, as of the given time.
    pub fn conclude_with(
        self,
        examined: Examined,
        pins: &[MonitorPin],
        ask: impl Fn(&mut Monitor<'_>, u64, &mut Opinions),
    ) -> Result<Verdict> {
        let Self { args, monitors } = self;
        if let Some(longest) = args.wait.filter(|_| !examined.verdict.has_failure()) {
            monitors.wait(longest, pins, &ask);
        }
        let now = args.as_of.unwrap_or_else(time::now);
        let mut answers = monitors.open(pins, now, args.save_monitors.as_deref())?;
        let mut verdict = examined.conclude(&answers.gather(&ask));
        answers.finish()?;
        if args.as_of.is_some() || args.save_monitors.is_some() {
            verdict
                .notes
                .push(format!("monitors were judged as of {}", utc(now)));
        }
        if let Some(folder) = &args.save_monitors {
            eprintln!(
                "To get this result offline, use: --monitors {} --as-of {}",
                shell_word(folder),
                utc(now)
            );
        }
        Ok(verdict)
    }
}
