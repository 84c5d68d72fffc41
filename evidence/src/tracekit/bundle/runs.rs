//! The bundle's runs, each in one file or in parts, and their chains.

use std::collections::{BTreeMap, HashMap, HashSet};

use onlooker_tlog::Hash;

use super::activity::Activity;
use super::keyring::{Checked, Keyring};
use super::lines::{BATCH_BYTES, Entry, as_one_batch, for_each_batch};
use super::outline::Outline;
use super::{Basis, Source, Stop, malformed};
use crate::json::Json;
use crate::tracekit::chain::Run as Chain;
use crate::tracekit::{Kind, Leaf, Record};
use crate::verify::contents;
use crate::verify::verdict::{Check, Integrity, Problems, Status, Verdict};
use crate::zip::Archive;

/// What is remembered of a run: its two ends, who registered it, and its outline.
pub(super) struct Run {
    pub files: Vec<String>,
    pub tenant: String,
    pub run_id: String,
    pub first: Record,
    pub last: Record,
    pub registration: Registration,
    pub outline: Outline,
    chain: Chain,
    length: u64,
}

/// From `run.registered`, if the run starts with one.
#[derive(Default)]
pub(super) struct Registration {
    pub analyzes: Option<String>,
    pub replay_of: Option<String>,
    pub investigation: Option<String>,
    /// As `scheme:subject`.
    pub identity: Option<String>,
    pub isolation: Option<String>,
    pub harness: Option<String>,
    pub principal: Option<String>,
}

#[derive(Default)]
pub(super) struct Runs {
    /// By the name of the run's file, which for a run in parts has no part number.
    pub all: BTreeMap<String, Run>,
    pub last_seq: u64,
    /// The digest of each run so far.
    seen: HashSet<Hash>,
    records: u64,
    signatures: Problems,
    chains: Problems,
    parts: Problems,
    outside: Problems,
}

pub(super) fn file_name(tenant: &str, run_id: &str) -> String {
    format!(
        "runs/{:.32}.jsonl",
        Hash::of(format!("{tenant}/{run_id}")).to_hex()
    )
}

/// The run's file name and the part's digits, if `name` is that of a part.
fn part_of(name: &str) -> Option<(String, &str)> {
    let (stem, digits) = name.strip_suffix(".jsonl")?.rsplit_once(".part-")?;
    let numbered = !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit());
    (numbered && stem != "runs/").then(|| (format!("{stem}.jsonl"), digits))
}

/// How many of the first `runs` are each in one file, and fit in one batch together.
fn count_short_runs<R: Source>(archive: &Archive<R>, runs: &[(String, Vec<String>)]) -> usize {
    let mut bytes = 0;
    let fits = |(name, files): &&(String, Vec<String>)| {
        bytes += archive.size(name).unwrap_or_default();
        files == std::slice::from_ref(name) && bytes <= BATCH_BYTES as u64
    };
    runs.iter().take_while(fits).count()
}

impl Run {
    fn starting_with(Entry { record, event, .. }: &Entry<'_>, files: &[String]) -> Self {
        let text = |value: Json<'_>, length| value.exists().then(|| format!("{value:.length$}"));
        let registration = (record.kind == Kind::RunRegistered).then(|| {
            let [analyzes, replay_of, identity, isolation, harness] = event.data.pick([
                "analyzes",
                "replay_of",
                "identity",
                "signer_isolation",
                "harness",
            ]);
            let [principal, attested] = event.whole.pick(["principal", "principal_attested"]);
            let source = if attested.is_true() {
                "attested"
            } else {
                "app-asserted"
            };
            Registration {
                analyzes: text(analyzes, 200),
                replay_of: text(replay_of, 200),
                investigation: text(event.data.get("investigation"), 200),
                identity: text(identity.get("scheme"), 32)
                    .map(|scheme| format!("{scheme}:{:.256}", identity.get("subject"))),
                isolation: text(isolation, 64),
                harness: text(harness.get("name"), 64),
                principal: text(principal, 256).map(|principal| format!("{principal} ({source})")),
            }
        });
        Self {
            files: files.to_vec(),
            tenant: format!("{:.128}", event.tenant),
            run_id: format!("{:.200}", event.run_id),
            first: record.clone(),
            last: record.clone(),
            registration: registration.unwrap_or_default(),
            outline: Outline::default(),
            chain: Chain::New,
            length: 0,
        }
    }

    /// Whether `record` continues the run. The reference leaves `run.registered` and a final's head to monitors.
    fn advance(&mut self, record: &Record) -> bool {
        let later = self.chain == Chain::New || record.seq > self.last.seq;
        let faults;
        (self.chain, faults) = self.chain.step(record);
        self.last = record.clone();
        later && record.run == self.first.run && !faults.chain && !faults.after_final
    }

    pub(super) fn is_final(&self) -> bool {
        matches!(self.last.kind, Kind::RunFinal { .. })
    }
}

impl Runs {
    pub(super) fn read<R: Source>(
        archive: &mut Archive<R>,
        basis: &Basis<'_>,
        keyring: &Keyring,
        activity: &mut Activity,
    ) -> Result<Self, Stop> {
        let mut files_by_run = BTreeMap::<String, Vec<String>>::new();
        for file in archive.names().filter(|name| name.starts_with("runs/")) {
            files_by_run
                .entry(part_of(file).map_or_else(|| file.into(), |(run, _)| run))
                .or_default()
                .push(file.into());
        }
        let mut runs = Self::default();
        let files_by_run = Vec::from_iter(files_by_run);
        let mut rest = &files_by_run[..];
        while let [(name, files), later @ ..] = rest {
            // A run-set is mostly short runs, and one of those alone cannot keep the cores busy.
            let (short_runs, after_them) = rest.split_at(count_short_runs(archive, rest));
            if short_runs.len() > 1 {
                let names: Vec<_> = short_runs.iter().map(|(name, _)| name.as_str()).collect();
                as_one_batch(archive, &names, |lines, lengths| {
                    let mut records = keyring.check(lines)?.into_iter();
                    for ((name, files), length) in short_runs.iter().zip(lengths) {
                        let mut run = None;
                        for checked in records.by_ref().take(*length) {
                            runs.take(&mut run, files, &checked, activity);
                        }
                        runs.finish(name, run, basis, activity)?;
                    }
                    Ok(())
                })?;
                rest = after_them;
            } else {
                runs.check_part_names(name, files);
                let run = runs.read_run(archive, files, keyring, activity)?;
                runs.finish(name, run, basis, activity)?;
                rest = later;
            }
        }
        Ok(runs)
    }

    fn finish(
        &mut self,
        name: &str,
        run: Option<Run>,
        basis: &Basis<'_>,
        activity: &mut Activity,
    ) -> Result<(), Stop> {
        let run = run.ok_or_else(|| malformed("a run has no records"))?;
        let files = &run.files[..];
        activity.end_run();
        if files != [name] {
            activity.needed.observe_run_in_parts();
        }
        let own_name = file_name(&run.tenant, &run.run_id);
        if name != own_name {
            self.chains.push(format_args!(
                "run '{}' of tenant '{:.64}' is in {name}, but its file is {own_name}",
                run.run_id, run.tenant
            ));
        }
        if !self.seen.insert(run.first.run) {
            self.chains.push(format_args!(
                "run '{}' of tenant '{:.64}' again in {name}",
                run.run_id, run.tenant
            ));
        }
        match (basis.includes(&run.first), basis.includes(&run.last), files.last()) {
                (true, true, _) => {}
                (true, false, Some(part)) if part != name => self.outside.push(format_args!(
                    "run '{}': the last record of {part} is not in the checkpointed tree, so a later part may be missing",
                    run.run_id
                )),
                _ => self.outside.push(format_args!("run '{}'", run.run_id)),
            }
        self.all.insert(name.into(), run);
        Ok(())
    }

    fn check_part_names(&mut self, run: &str, files: &[String]) {
        let mut expected = 1;
        for file in files {
            match part_of(file).map(|(_, digits)| {
                digits
                    .parse()
                    .ok()
                    .filter(|&n: &u32| digits.len() == 4 && n > 0)
            }) {
                None if files.len() > 1 => self
                    .parts
                    .push(format_args!("{run}: one run in one file and in parts")),
                None => {}
                Some(None) => self.parts.push(format_args!(
                    "{file}: not a part's name (part-0001, part-0002, ...)"
                )),
                Some(Some(number)) => {
                    if number != expected {
                        self.parts
                            .push(format_args!("part-{expected:04} of {run} is missing"));
                    }
                    expected = number + 1;
                }
            }
        }
    }

    fn read_run<R: Source>(
        &mut self,
        archive: &mut Archive<R>,
        files: &[String],
        keyring: &Keyring,
        activity: &mut Activity,
    ) -> Result<Option<Run>, Stop> {
        let mut run = None::<Run>;
        for file in files {
            let before_file = self.records;
            for_each_batch(archive, file, |lines| {
                for checked in keyring.check(lines)? {
                    let earlier_parts = run.as_ref().filter(|_| self.records == before_file);
                    if earlier_parts.is_some_and(|run| {
                        checked.entry.record.run_prev_hash != Some(run.last.hash)
                    }) {
                        self.parts
                            .push(format_args!("{file} does not continue the part before it"));
                    }
                    self.take(&mut run, files, &checked, activity);
                }
                Ok(())
            })?;
            if self.records == before_file {
                self.parts.push(format_args!("{file} holds no records"));
            }
        }
        Ok(run)
    }

    /// Takes the next record of the run in `files`, and begins that run if need be.
    fn take(
        &mut self,
        run: &mut Option<Run>,
        files: &[String],
        checked: &Checked<'_>,
        activity: &mut Activity,
    ) {
        let Entry { record, event, .. } = &checked.entry;
        let run = run.get_or_insert_with(|| Run::starting_with(&checked.entry, files));
        if !run.advance(record) {
            self.chains.push(format_args!(
                "run '{}' run_seq {} (seq {:.20}) does not continue the run",
                run.run_id, run.length, event.seq
            ));
        }
        self.signatures.extend(&checked.problems);
        if checked.problems.is_empty() {
            run.outline
                .observe(event, run.registration.replay_of.is_some());
        }
        run.length += 1;
        self.records += 1;
        self.last_seq = self.last_seq.max(record.seq.unwrap_or_default());
        activity.observe(run, checked);
    }

    /// Whether every record passed its own checks and continues its run.
    pub(super) fn are_sound(&self) -> bool {
        self.signatures.is_empty() && self.chains.is_empty()
    }

    /// The runs of a bundle are of one tenant, so a `run_id` names one.
    pub(super) fn by_id(&self) -> HashMap<&str, &Run> {
        self.all
            .values()
            .map(|run| (run.run_id.as_str(), run))
            .collect()
    }

    /// `is_in_run_set` says whether the bundle's run-set has the leaf of this record of this run.
    pub(super) fn contents(
        &self,
        is_in_run_set: impl Fn(&str, &Record) -> bool,
    ) -> Vec<contents::Run> {
        let describe = |run: &Run| contents::Run {
            tenant: run.tenant.clone(),
            run_id: run.run_id.clone(),
            is_final: run.is_final(),
            leaves: [&run.first, &run.last]
                .into_iter()
                .filter(|record| !is_in_run_set(&run.run_id, record))
                .filter_map(|record| Some(Leaf::of(record, Hash::default())?.encode()))
                .collect(),
        };
        self.all.values().map(describe).collect()
    }

    /// Whether there is one ordinary run, and every other is a findings run or a replay run of that one.
    pub(super) fn are_one_and_its_findings(&self) -> bool {
        let about = |run: &Run| {
            [
                run.registration.analyzes.clone(),
                run.registration.replay_of.clone(),
            ]
        };
        let (main, others): (Vec<_>, Vec<_>) = self
            .all
            .values()
            .partition(|run| about(run) == [None, None]);
        let is_about = |run: &Run, main: &Run| {
            run.first.tenant == main.first.tenant && about(run).contains(&Some(main.run_id.clone()))
        };
        matches!(main[..], [main] if others.iter().all(|run| is_about(run, main)))
    }

    pub(super) fn report(&self, tree_size: u64, verdict: &mut Verdict) {
        let count = self.all.len();
        let only = self.all.values().next().filter(|_| count == 1);
        let mut push = |check, detail: String, problems: &Problems| {
            verdict.push(Check::pass(check, detail).listing(problems.clone(), Status::Fail));
        };
        let parted: Vec<_> = self
            .all
            .iter()
            .filter(|(name, run)| run.files != std::slice::from_ref(*name))
            .collect();
        if !parted.is_empty() {
            let runs = parted.len();
            let parts: usize = parted.iter().map(|(_, run)| run.files.len()).sum();
            push(
                "run parts",
                format!("{runs} run(s) in {parts} parts, each part continuing the one before it"),
                &self.parts,
            );
        }
        push(
            "signatures",
            format!("{} record(s), keys valid at their position", self.records),
            &self.signatures,
        );
        let chained = match only {
            Some(run) => format!(
                "run '{}' of tenant '{}', contiguous from run_seq 0",
                run.run_id, run.tenant
            ),
            None => format!("{count} run(s), each contiguous from run_seq 0"),
        };
        push("run chain", chained, &self.chains);
        let included = format!(
            "first and last records of {count} run(s) are in the checkpointed tree of size {tree_size}"
        );
        push("inclusion", included, &self.outside);

        verdict.integrity = Integrity::Verified(
            match (
                self.all.values().filter(|run| !run.is_final()).count(),
                only,
            ) {
                (0, _) => String::new(),
                (_, Some(run)) => {
                    format!(" TO HEAD {} (open)", run.last.run_seq.unwrap_or_default())
                }
                (open, None) => format!(" ({open} run(s) open)"),
            },
        );
    }
}
