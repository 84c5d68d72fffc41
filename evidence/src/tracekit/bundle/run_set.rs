//! A run-set: a range of a tenant's registry, which shows that no run of that window was left out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use onlooker_tlog::merkle::{leaf_hash, verify_consistency, verify_inclusion};
use onlooker_tlog::{Hash, SignedCheckpoint};

use super::activity::Activity;
use super::checkpoint::read_note;
use super::keyring::{Checked, Keyring};
use super::lines::{Entry, for_each_batch};
use super::runs::{Runs, file_name};
use super::tally::Tally;
use super::{Basis, Source, Stop, malformed, view};
use crate::json::Json;
use crate::tracekit::{
    Kind, Leaf, Record, open_note, registry_keys, registry_origin, run_hash, spelling,
};
use crate::verify::assurance::describe_quorum;
use crate::verify::contents;
use crate::verify::verdict::{Check, Problems, Status, Verdict};
use crate::zip::{Archive, ZipError};

const INDEX: &str = "registry/run-set.json";
const POINTED: &str = "registry/records.jsonl";

/// The tenant's salt in a run-set bundle, with nothing verified. `None` for a bundle that has none.
pub fn tenant_salt(source: impl Source) -> Result<Option<Vec<u8>>, ZipError> {
    let mut archive = super::archive(source)?;
    if !archive.contains(INDEX) {
        return Ok(None);
    }
    let text = archive.read(INDEX)?;
    let index = view(INDEX, &text).ok();
    Ok(index.and_then(|index| spelling::bytes(index.get("tenant_salt"))))
}

#[derive(Default)]
pub(super) struct RunSet {
    /// The registry's checkpoints at the two ends of the range.
    pub notes: Vec<SignedCheckpoint>,
    pub retirements: Vec<Record>,
    /// For a range from the registry's start, the seq up to which it shows every retirement.
    pub proven_to: Option<u64>,
    origin: String,
    salt: Vec<u8>,
    leaves: Range<u64>,
    /// The range as the bundle spells it.
    span: String,
    /// False if the notes or the range were too wrong to go on.
    leaves_read: bool,
    tenant: Option<String>,
    /// The hashes of lifecycle records, by `run_id`.
    registered: HashMap<String, Hash>,
    finals: BTreeMap<String, Hash>,
    /// The seq of `log.closed`, and the last seq that it names.
    closed: Option<(u64, u64)>,
    gaps: Tally,
    problems: Problems,
}

impl RunSet {
    pub(super) fn read<R: Source>(
        archive: &mut Archive<R>,
        basis: &Basis<'_>,
        keyring: &Keyring,
        activity: &mut Activity,
    ) -> Result<Option<Self>, Stop> {
        if !archive.contains(INDEX) {
            return Ok(None);
        }
        let text = archive.read(INDEX)?;
        let [salt, from, to, consistency, leaves] =
            view(INDEX, &text)?.pick(["tenant_salt", "from", "to", "consistency", "leaves"]);
        let salt = spelling::bytes(salt)
            .ok_or_else(|| malformed("the run-set's tenant_salt is not base64"))?;
        let mut set = Self {
            origin: registry_origin(&basis.checkpoint.origin, &salt),
            salt: salt.to_vec(),
            span: format!("registry {from:.20}..{to:.20}"),
            ..Self::default()
        };
        let Some((from, to)) = from
            .as_u64()
            .zip(to.as_u64())
            .filter(|&(from, to)| from <= to && to > 0)
        else {
            set.problems
                .push("the registry range is not two integers in order, ending above 0");
            return Ok(Some(set));
        };
        set.leaves = from..to;
        for size in BTreeSet::from([from, to])
            .into_iter()
            .filter(|&size| size > 0)
        {
            if let Err(problem) = set.open_note(archive, basis, size)? {
                set.problems.push(format_args!(
                    "registry checkpoint at size {size}: {problem}"
                ));
            }
        }
        let (Some(first), Some(last), true) =
            (set.notes.first(), set.notes.last(), set.problems.is_empty())
        else {
            return Ok(Some(set));
        };
        let root = last.root;
        let extends =
            |proof: Vec<Hash>| verify_consistency(from, &first.root, to, &root, &proof).is_ok();
        if from == 0 || from == to {
            if !consistency.is_array() || consistency.items().next().is_some() {
                set.problems.push(format_args!(
                    "a consistency proof for registry {from}..{to}, which has none"
                ));
            }
        } else if !spelling::proof(consistency).is_some_and(extends) {
            set.problems.push(format_args!(
                "registry checkpoint {from} is not a prefix of {to}"
            ));
        }
        let expected = to - from;
        let found = leaves.items().count() as u64;
        if found != expected || !leaves.is_array() {
            set.problems.push(format_args!(
                "{expected} leaves in {from}..{to}, {found} in the bundle: a leaf is missing"
            ));
        }
        let mut proved = Vec::new();
        for (index, item) in (from..to).zip(leaves.items()) {
            match proved_leaf(item, index, to, &root) {
                Ok(leaf) => proved.push((index, leaf)),
                Err(problem) => set.problems.push(format_args!("leaf {index} {problem}")),
            }
        }
        drop(text);
        set.proven_to = proved
            .iter()
            .map(|(_, leaf)| leaf.seq)
            .max()
            .filter(|_| from == 0);
        let mut proved = proved.into_iter().peekable();
        let mut index = from;
        for_each_batch(archive, POINTED, |lines| {
            for checked in keyring.check(lines)? {
                if let Some((_, leaf)) = proved.next_if(|(own, _)| *own == index) {
                    match set.take(&leaf, &checked, &salt, basis) {
                        Ok(()) => activity.observe_outside_runs(&checked),
                        Err(problem) => set.problems.push(format_args!("leaf {index} {problem}")),
                    }
                }
                index += 1;
            }
            Ok(())
        })?;
        if index - from != found {
            set.problems.push(format_args!(
                "{} record(s) in {POINTED} for {found} leaves: there must be one for each leaf, in leaf order",
                index - from
            ));
        }
        set.leaves_read = true;
        Ok(Some(set))
    }

    fn open_note<R: Source>(
        &mut self,
        archive: &mut Archive<R>,
        basis: &Basis<'_>,
        size: u64,
    ) -> Result<Result<(), String>, ZipError> {
        let trust = basis.trust;
        let note = match read_note(archive, &format!("checkpoints/registry-{size}.note")) {
            Err(missing @ ZipError::Missing(_)) => return Ok(Err(missing.to_string())),
            note => note?,
        };
        let keys =
            registry_keys(&trust.logs, &basis.checkpoint.origin, &self.origin).unwrap_or_default();
        Ok(match open_note(&note, &keys, &trust.witnesses) {
            Err(error) => Err(format!("unusable ({error})")),
            Ok(note) if note.size != size => Err(format!("it is of size {}", note.size)),
            Ok(note) => {
                let quorum = trust
                    .witnesses
                    .is_met_by(&note)
                    .then_some(())
                    .ok_or_else(|| describe_quorum(&note, trust));
                self.notes.push(note);
                quorum
            }
        })
    }

    /// Takes a leaf, and the record that the bundle gives for it.
    fn take(
        &mut self,
        leaf: &Leaf,
        checked: &Checked<'_>,
        salt: &[u8],
        basis: &Basis<'_>,
    ) -> Result<(), String> {
        let Entry { record, event, .. } = &checked.entry;
        let seq = leaf.seq;
        let tenant = format!("{:.128}", event.tenant);
        let run_id = format!("{:.200}", event.run_id);
        let is_of_a_run = matches!(record.kind, Kind::RunRegistered | Kind::RunFinal { .. });
        let is_target = record.hash_matches
            && leaf.points_to(record)
            && leaf.run_hash == run_hash(salt, &run_id)
            && basis.includes(record)
            && (!is_of_a_run || *self.tenant.get_or_insert_with(|| tenant.clone()) == tenant);
        if !is_target {
            return Err(format!(
                "points to a missing or different record (seq {seq})"
            ));
        }
        self.problems.extend(&checked.problems);
        match record.kind {
            Kind::RunRegistered => _ = self.registered.insert(run_id, record.hash),
            Kind::RunFinal { .. } => {
                if self.finals.insert(run_id.clone(), record.hash).is_some() {
                    return Err(format!(
                        "is a second run.final for run '{run_id}' (seq {seq})"
                    ));
                }
            }
            Kind::KeyRetire { .. } => self.retirements.push(record.clone()),
            Kind::LogClosed { final_seq } => {
                self.closed = Some((seq, final_seq.unwrap_or_default()))
            }
            _ => match event.data.get("kind") {
                kind if kind.exists() => self.gaps.add(&format!("{kind:.64}")),
                _ => return Err(format!("points to a gap of no kind (seq {seq})")),
            },
        }
        Ok(())
    }

    /// The runs that began in the range and did not end in it.
    fn open_runs(&self) -> impl Iterator<Item = &String> {
        self.registered
            .keys()
            .filter(|run_id| !self.finals.contains_key(*run_id))
    }

    pub(super) fn contents(&self) -> contents::RunSet {
        let mut open_runs: Vec<_> = self.open_runs().cloned().collect();
        open_runs.sort();
        contents::RunSet {
            registry: self.origin.clone(),
            tenant: self.tenant.clone(),
            leaves: self.leaves.clone(),
            open_runs,
            salt: self.salt.clone(),
        }
    }

    /// Whether the range has the leaf of `record`, as the start or the end of this run.
    pub(super) fn has_leaf(&self, run_id: &str, record: &Record) -> bool {
        [self.registered.get(run_id), self.finals.get(run_id)].contains(&Some(&record.hash))
    }

    fn check_runs(&mut self, runs: &Runs, tree_size: u64) {
        let file = |run_id: &String| file_name(self.tenant.as_deref().unwrap_or_default(), run_id);
        for (run_id, last) in &self.finals {
            let first = self.registered.get(run_id);
            let run = runs.all.get(&file(run_id));
            if !run.is_some_and(|run| {
                run.last.hash == *last && first.is_none_or(|first| run.first.hash == *first)
            }) {
                self.problems.push(format_args!(
                    "run '{run_id}' is final in the range but its records are not in the bundle"
                ));
            }
        }
        if runs
            .all
            .values()
            .any(|run| self.tenant.as_ref() != Some(&run.tenant))
        {
            self.problems
                .push("a run in the bundle is not of the run-set's tenant");
        }
        let targets: BTreeSet<_> = self
            .registered
            .keys()
            .chain(self.finals.keys())
            .map(file)
            .collect();
        let strays = runs
            .all
            .keys()
            .filter(|name| !targets.contains(*name))
            .count();
        if strays > 1 {
            self.problems.push(format_args!(
                "{strays} runs in the bundle, but only the selected run may be in no leaf of the range"
            ));
        }
        if let Some((seq, _)) = self
            .closed
            .filter(|(_, final_seq)| tree_size > final_seq.saturating_add(1))
        {
            self.problems
                .push(format_args!("records after log.closed at seq {seq}"));
        }
    }

    pub(super) fn report(&mut self, runs: &Runs, tree_size: u64, verdict: &mut Verdict) {
        if self.leaves_read {
            self.check_runs(runs, tree_size);
        }
        let Self { span, gaps, .. } = &*self;
        let detail = if self.problems.is_empty() {
            let tenant = self
                .tenant
                .as_ref()
                .map(|tenant| format!(" of tenant '{tenant:.64}'"))
                .unwrap_or_default();
            let registered = self.registered.len();
            let finals = self.finals.len();
            let open = self.open_runs().count();
            let gaps = if gaps.is_empty() {
                String::new()
            } else {
                format!("; tenant-level gaps: {gaps}")
            };
            format!(
                "COMPLETE, {span}{tenant} ({registered} runs registered, {finals} final, {open} open{gaps})"
            )
        } else {
            format!("INCOMPLETE, {span}")
        };
        verdict.push(Check::pass("run-set", detail).listing(self.problems.clone(), Status::Fail));
        if !gaps.is_empty() {
            verdict.push(Check::warn(
                "tenant-level gaps",
                format!("{} in the range: {gaps}", gaps.total()),
            ));
        }
        verdict
            .checks
            .extend(self.leaves_read.then(|| match self.closed {
            Some((seq, _)) => Check::pass(
                "log tail",
                format!("none: log.closed at seq {seq} is the last record"),
            ),
            None => Check::warn(
                "log tail",
                format!(
                    "records after tree size {tree_size} are unproven (no log.closed in the range)"
                ),
            ),
        }));
    }
}

fn proved_leaf(item: Json<'_>, index: u64, size: u64, root: &Hash) -> Result<Leaf, String> {
    let [leaf, path] = item.pick(["leaf", "inclusion"]);
    let proved = spelling::bytes(leaf).zip(spelling::proof(path));
    let proved = proved
        .filter(|(leaf, path)| verify_inclusion(index, &leaf_hash(leaf), size, root, path).is_ok());
    let (leaf, _) = proved.ok_or_else(|| format!("is not in the registry tree of size {size}"))?;
    Leaf::parse(&leaf).ok_or_else(|| "is not a registry leaf".into())
}
