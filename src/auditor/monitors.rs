//! The monitors that the auditor named: waiting for them, asking them, and saving their answers for an offline run.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use onlooker_evidence::trust::MonitorPin;
use onlooker_evidence::verify::monitors::{self, Opinions};
use onlooker_host::client::{Client, ClientOptions, parse_url};
use onlooker_host::files;
use onlooker_host::text::printable;
use onlooker_host::time::{self, Backoff};
use onlooker_tlog::Hash;

use super::published::{Published, Reader};

const WAITING_PAUSES: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));

pub type Monitor<'a> = monitors::Monitor<'a, Reader>;

/// Where the monitors are. Nothing has been read from them yet.
pub struct Monitors {
    /// Those of `--monitors`. If there is any, one of them must prove the evidence.
    required: Vec<Published>,
    /// Those of `--monitor-report`, which are not saved or waited for.
    reports: Vec<Published>,
}

/// The monitors as they were first read, to be asked about any amount of evidence.
pub struct Answers<'a> {
    monitors: Vec<Monitor<'a>>,
    proof_required: bool,
    /// When their freshness is judged, in Unix seconds.
    now: u64,
}

/// Where the copy of the `number`th monitor goes, counting from 1.
fn saved_copy(folder: &Path, number: usize) -> PathBuf {
    folder.join(format!("saved-monitor-{number}"))
}

/// Refuses a folder that holds anything, so that nothing is overwritten or mistaken for what `flag` saved.
pub fn ensure_unused(folder: &Path, flag: &str) -> Result<()> {
    let unused = !folder.exists()
        || folder
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_none());
    ensure!(
        unused,
        "{flag} needs a new or empty folder, which {} is not",
        folder.display()
    );
    Ok(())
}

impl Monitors {
    /// `places` are URLs and paths. A folder of saved copies stands for all the monitors in it.
    pub fn new(places: &[String], reports: &[PathBuf], options: &ClientOptions) -> Result<Self> {
        let mut required = Vec::new();
        let mut servers = BTreeSet::new();
        for place in places {
            if place.contains("://") {
                let url = parse_url(place).map_err(|error| anyhow!("--monitors: {error}"))?;
                let client = Client::new(options)?;
                servers.insert(url.origin().ascii_serialization());
                ensure!(
                    servers.len() == 1 || !client.has_token(),
                    "a token is for one server, and --monitors names several"
                );
                required.push(Published::on_web(url, client));
                continue;
            }
            let folder = Path::new(place);
            match (1..)
                .take_while(|&number| saved_copy(folder, number).is_dir())
                .count()
            {
                0 => required.push(Published::on_disk(folder)),
                count => required.extend(Self::saved_in(folder, count).required),
            }
        }
        let reports = reports
            .iter()
            .map(|path| Published::on_disk(path))
            .collect();
        Ok(Self { required, reports })
    }

    /// The `count` monitors that [`open`](Self::open) saved in `folder`.
    pub fn saved_in(folder: &Path, count: usize) -> Self {
        Self {
            required: (1..=count)
                .map(|number| Published::saved_in(&saved_copy(folder, number)))
                .collect(),
            reports: Vec::new(),
        }
    }

    /// The place of each monitor of `--monitors`, with no secret in it.
    pub fn names(&self) -> Vec<String> {
        self.required.iter().map(ToString::to_string).collect()
    }

    /// Reads the monitors anew until `ask` finds none of them behind, or for `longest` at most.
    pub fn wait(
        &self,
        longest: Duration,
        pins: &[MonitorPin],
        ask: impl Fn(&mut Monitor<'_>, u64, &mut Opinions),
    ) {
        let deadline = Instant::now() + longest;
        let mut pauses = WAITING_PAUSES;
        let mut behind: Vec<_> = self.required.iter().collect();
        for round in 0.. {
            let mut has_conflict = false;
            behind.retain(|&published| {
                let mut monitor = Monitor::new(Reader::new(published.clone(), None), pins);
                let mut opinions = Opinions::default();
                ask(&mut monitor, time::now(), &mut opinions);
                has_conflict |= opinions.has_conflict();
                opinions.is_worth_waiting()
            });
            let left = deadline.saturating_duration_since(Instant::now());
            if behind.is_empty() || has_conflict || left.is_zero() {
                return;
            }
            if round == 0 {
                for published in &behind {
                    eprintln!(
                        "Waiting for {} to catch up.",
                        printable(&published.to_string())
                    );
                }
            }
            std::thread::sleep(pauses.pause().min(left));
        }
    }

    /// Gets ready to ask them as of `now`. What they give is saved under `save`, if there is such a folder.
    pub fn open<'a>(
        self,
        pins: &'a [MonitorPin],
        now: u64,
        save: Option<&Path>,
    ) -> Result<Answers<'a>> {
        let proof_required = !self.required.is_empty();
        let mut readers = Vec::new();
        for (published, number) in self.required.into_iter().zip(1..) {
            let copy = save.map(|folder| saved_copy(folder, number));
            copy.as_deref().map(files::create_dir).transpose()?;
            readers.push(Reader::new(published, copy));
        }
        readers.extend(
            self.reports
                .into_iter()
                .map(|published| Reader::new(published, None)),
        );
        Ok(Answers {
            monitors: readers
                .into_iter()
                .map(|reader| Monitor::new(reader, pins))
                .collect(),
            proof_required,
            now,
        })
    }
}

impl Answers<'_> {
    /// What they all say. `ask` puts the question to one of them, as of the given time.
    pub fn gather(&mut self, ask: impl Fn(&mut Monitor<'_>, u64, &mut Opinions)) -> Opinions {
        let mut opinions = Opinions::default();
        opinions.proof_required = self.proof_required;
        for monitor in &mut self.monitors {
            ask(monitor, self.now, &mut opinions);
        }
        opinions
    }

    /// Where in `ranges` of the tree `origin` any of them proves one of the `wanted` leaf hashes to be.
    pub fn find_leaves(
        &mut self,
        origin: &str,
        ranges: &[Range<u64>],
        mut wanted: HashSet<Hash>,
    ) -> Vec<u64> {
        let monitors = self.monitors.iter_mut();
        monitors
            .flat_map(|monitor| monitor.find_leaves(origin, ranges, &mut wanted))
            .collect()
    }

    /// Fails if a copy that was asked for is not whole.
    pub fn finish(self) -> Result<()> {
        self.monitors
            .into_iter()
            .try_for_each(|monitor| monitor.into_source().finish())
    }
}
