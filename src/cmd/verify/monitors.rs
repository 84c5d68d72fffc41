//! Asking the monitors that the auditor named, and saving their answers for a later, offline run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use onlooker_evidence::documents::envelope::OpenError;
use onlooker_evidence::documents::report::{self, Report, utc};
use onlooker_evidence::documents::statement::{self, Statement};
use onlooker_evidence::trust::MonitorPin;
use onlooker_evidence::verify::monitors::{Examined, Opinions, Subject, open_pinned};
use onlooker_evidence::verify::verdict::{Check, Verdict};
use onlooker_host::client::{Client, ClientOptions, FetchError, parse_url};
use onlooker_host::time;

use super::published::Published;

#[derive(clap::Args)]
#[command(next_help_heading = "Monitors")]
pub struct MonitorArgs {
    /// A monitor's URL or folder, a static copy, or one report file. Some pinned monitor must prove the checkpoint
    #[arg(long, value_name = "PATH|URL")]
    monitors: Vec<String>,
    /// A monitor's report, as `tracekit verify` takes it: if it proves nothing, that is only a warning
    #[arg(long, value_name = "FILE")]
    monitor_report: Vec<PathBuf>,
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
    let written = || {
        text.trim()
            .parse::<jiff::Timestamp>()
            .ok()?
            .as_second()
            .try_into()
            .ok()
    };
    text.trim()
        .parse()
        .ok()
        .or_else(written)
        .ok_or("write a time such as 2027-01-02T09:05:18Z, or Unix seconds")
}

pub struct Monitors<'a> {
    args: &'a MonitorArgs,
    /// Those of --monitors, then those of --monitor-report.
    sources: Vec<Published>,
}

/// Where --save-monitors puts the copy of its `number`th source.
fn saved_copy(folder: &Path, number: usize) -> PathBuf {
    folder.join(format!("saved-monitor-{number}"))
}

impl<'a> Monitors<'a> {
    /// Checks the flags. It reads and fetches nothing yet.
    pub fn open(args: &'a MonitorArgs) -> Result<Self> {
        let (mut sources, mut servers) = (Vec::new(), BTreeSet::new());
        for source in &args.monitors {
            if source.contains("://") {
                let url = parse_url(source).map_err(|error| anyhow!("--monitors: {error}"))?;
                let client = Client::new(&args.client)?;
                servers.insert(url.origin().ascii_serialization());
                ensure!(
                    servers.len() == 1 || !client.has_token(),
                    "a token is for one server, and --monitors names several"
                );
                sources.push(Published::on_web(url, client));
            } else {
                let copies = (1..)
                    .map(|number| saved_copy(source.as_ref(), number))
                    .take_while(|copy| copy.is_dir());
                let copies: Vec<_> = copies.collect();
                if copies.is_empty() {
                    sources.push(Published::on_disk(source.as_ref()));
                }
                sources.extend(copies.iter().map(|copy| Published::saved_in(copy)));
            }
        }
        if let Some(folder) = &args.save_monitors {
            let unused = !folder.exists()
                || folder
                    .read_dir()
                    .is_ok_and(|mut entries| entries.next().is_none());
            ensure!(
                unused,
                "--save-monitors needs a new or empty folder, which {} is not",
                folder.display()
            );
            sources.iter_mut().for_each(Published::start_keeping);
        }
        sources.extend(
            args.monitor_report
                .iter()
                .map(|path| Published::on_disk(path)),
        );
        Ok(Self { args, sources })
    }

    /// Adds the monitors' word on a checkpoint to what has been checked without them.
    pub fn conclude(self, examined: Examined, pins: &[MonitorPin]) -> Result<Verdict> {
        let subject = examined.subject.clone();
        self.conclude_with(examined, |source, now, opinions| {
            subject.iter().for_each(|subject| {
                Asking {
                    source,
                    subject,
                    pins,
                    now,
                }
                .ask(opinions)
            });
        })
    }

    /// The same for any kind of evidence. `ask` reads one source and judges it as of the given time.
    pub fn conclude_with(
        mut self,
        examined: Examined,
        mut ask: impl FnMut(&mut Published, u64, &mut Opinions),
    ) -> Result<Verdict> {
        let now = self.args.as_of.unwrap_or_else(time::now);
        let mut opinions = Opinions::default();
        opinions.proof_required = !self.args.monitors.is_empty();
        self.sources
            .iter_mut()
            .for_each(|source| ask(source, now, &mut opinions));
        let mut verdict = examined.conclude(&opinions);
        if self
            .args
            .as_of
            .or(self.args.save_monitors.as_ref().map(|_| now))
            .is_some()
        {
            verdict
                .notes
                .push(format!("monitors were judged as of {}", utc(now)));
        }
        if let Some(folder) = &self.args.save_monitors {
            let named = self.sources.len() - self.args.monitor_report.len();
            for (source, number) in self.sources.iter().take(named).zip(1..) {
                source
                    .save(&saved_copy(folder, number))
                    .context("cannot save what the monitors gave")?;
            }
            let quoted = folder.to_string_lossy().replace('\'', r"'\''");
            eprintln!(
                "To get this result offline, use: --monitors '{quoted}' --as-of {}",
                utc(now)
            );
        }
        Ok(verdict)
    }
}

struct Asking<'a> {
    source: &'a mut Published,
    subject: &'a Subject,
    pins: &'a [MonitorPin],
    now: u64,
}

/// What went wrong with a document, in the words of the report.
pub fn unusable(error: OpenError) -> anyhow::Error {
    match error {
        OpenError::Signature => anyhow!("not a report of a pinned monitor"),
        other => anyhow!("not a report of a pinned monitor: {other}"),
    }
}

impl Asking<'_> {
    fn ask(&mut self, opinions: &mut Opinions) {
        let outcome = match self.source.named_document() {
            Some(document) => {
                document.and_then(|document| match self.statement(&document, opinions) {
                    Err(OpenError::Shape(_)) => {
                        self.report(&document, opinions).map(drop).map_err(unusable)
                    }
                    outcome => outcome.map_err(unusable),
                })
            }
            None => self.ask_folder(opinions),
        };
        if let Err(error) = outcome {
            opinions.ignore(&self.source, format_args!("{error:#}"));
        }
    }

    /// A statement says all that a report does and more, so beside one a report can object but not vouch.
    fn ask_folder(&mut self, opinions: &mut Opinions) -> Result<()> {
        let statement = match self.source.document(statement::FILE_NAME) {
            Err(error) if !is_absent(&error) => return Err(error),
            document => document.ok(),
        };
        let Some(statement) = statement else {
            let sized = self.source.document(&format!(
                "{}?size={}",
                report::FILE_NAME,
                self.subject.checkpoint.size
            ));
            let document = sized.or_else(|_| self.source.document(report::FILE_NAME))?;
            if self
                .report(&document, opinions)
                .map_err(unusable)?
                .has_statement()
            {
                let lack = "the monitor's statement.json is missing, so its warnings and acknowledgements are not known";
                opinions.checks.push(Check::warn("monitor", lack));
            }
            return Ok(());
        };
        let (mut stated, mut reported) = (Opinions::default(), Opinions::default());
        let outcome = self.statement(&statement, &mut stated).map_err(unusable);
        drop(statement);
        if let Ok(document) = self.source.document(report::FILE_NAME)
            && self.report(&document, &mut reported).is_ok()
            && reported.has_conflict()
            && !stated.has_conflict()
        {
            stated.merge(reported);
        }
        opinions.merge(stated);
        outcome
    }

    fn statement(&mut self, document: &[u8], opinions: &mut Opinions) -> Result<(), OpenError> {
        let opened = open_pinned(self.pins, |key| {
            Statement::open_without_details(document, key)
        });
        if !matches!(opened, Err(OpenError::Shape(_))) {
            self.source.keep_document(statement::FILE_NAME, document);
        }
        let (pin, statement) = opened?;
        let mut read_tile = |tree: &_, tile| {
            self.source
                .tile(tree, tile)
                .map_err(|error| format!("{error:#}"))
        };
        opinions.judge_statement(self.subject, pin, &statement, self.now, &mut read_tile);
        Ok(())
    }

    fn report(&mut self, document: &[u8], opinions: &mut Opinions) -> Result<Report, OpenError> {
        self.source.keep_document(report::FILE_NAME, document);
        let (pin, report) = open_pinned(self.pins, |key| Report::open(document, key))?;
        opinions.judge_report(self.subject, pin, &report, self.now);
        Ok(report)
    }
}

/// A bucket that may not be listed answers 403 for a file that it lacks.
fn is_absent(error: &anyhow::Error) -> bool {
    let status = error
        .downcast_ref::<FetchError>()
        .and_then(FetchError::status);
    status.is_some_and(|status| matches!(status.as_u16(), 403 | 404))
        || error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}
