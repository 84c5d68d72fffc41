//! The rules that relate a run's records to each other and to the signer's policy.
//!
//! They apply to few runs, so each rule reads again only the runs whose outline calls for it. That comes after every
//! record has passed its own checks, so a rule can rely on the schema, and nothing unsigned can cost it memory.

mod agents;
mod ai_approver;
mod detector;
mod findings;
mod grants;
mod holds;
mod incidents;
mod labels;
mod payment_grant;
mod policy;
mod signed;
mod statistics;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use onlooker_tlog::Hash;

use self::policy::{Policy, Snapshot};
use self::signed::Signed;
use super::lines::for_each_event;
use super::runs::{Run, Runs};
use super::{Source, Stop};
use crate::tracekit::spell_hash;
use crate::trust::Trust;
use crate::verify::verdict::{Check, Problems, Status, Verdict};
use crate::zip::Archive;

/// The policies that one bundle's records may name, in all. A real one has about 100 KiB.
const MAX_POLICY_BYTES: u64 = 32 << 20;

/// The lines of each rule, for the report to put in their places.
#[derive(Default)]
pub(super) struct Conduct {
    pub findings: Vec<Check>,
    pub incidents: Vec<Check>,
    pub labels: Vec<Check>,
    pub approvals: Vec<Check>,
    pub grants: Option<Check>,
    doubts: Doubts,
}

/// Why a rule could not be applied, by the rule's name.
type Doubts = BTreeMap<&'static str, Problems>;

impl Conduct {
    /// `signer_keeps_labels` says whether the bundle is known to be of a format that has run labels.
    pub(super) fn check<R: Source>(
        archive: &mut Archive<R>,
        runs: &Runs,
        trust: &Trust,
        signer_keeps_labels: bool,
    ) -> Result<Self, Stop> {
        let mut reader = Reader {
            archive,
            trust,
            policies: HashMap::new(),
            policy_bytes: 0,
            doubts: Doubts::new(),
        };
        let mut approvals = agents::check(&mut reader, runs)?;
        approvals.extend(ai_approver::check(&mut reader, runs)?);
        Ok(Self {
            findings: findings::check(&mut reader, runs)?,
            incidents: incidents::check(&mut reader, runs)?,
            labels: labels::check(&mut reader, runs, signer_keeps_labels)?,
            approvals,
            grants: grants::check(&mut reader, runs)?,
            doubts: reader.doubts,
        })
    }

    /// What was not checked never passes.
    pub(super) fn withhold_if_in_doubt(&self, verdict: &mut Verdict) {
        for (rule, causes) in &self.doubts {
            let line = Check::warn(rule, "not checked by this verifier; try `tracekit verify`");
            verdict.push(line.listing(causes.clone(), Status::Warn));
            verdict.make_unverifiable(&format!("not checked by this verifier: {rule}"));
        }
    }
}

/// What a rule reads runs and policies with.
struct Reader<'a, R> {
    archive: &'a mut Archive<R>,
    trust: &'a Trust,
    policies: HashMap<Hash, Snapshot>,
    policy_bytes: u64,
    doubts: Doubts,
}

impl<R: Source> Reader<'_, R> {
    fn each_record(
        &mut self,
        run: &Run,
        mut take: impl FnMut(&Signed<'_>) + Send,
    ) -> Result<(), Stop> {
        for file in &run.files {
            for_each_event(self.archive, file, |event| take(&Signed::read(event)))?;
        }
        Ok(())
    }

    /// The policy of this hash, from the trust config or the bundle. If it is there but cannot be interpreted, `rule`
    /// is in doubt.
    fn policy(&mut self, hash: &Hash, rule: &'static str) -> Result<Snapshot, Stop> {
        if !self.policies.contains_key(hash) {
            let snapshot = self.load(hash)?;
            self.policies.insert(*hash, snapshot);
        }
        let snapshot = self.policies[hash].clone();
        if let Snapshot::Unreadable(cause) = &snapshot {
            self.doubt(rule, format_args!("policy {}: {cause}", spell_hash(hash)));
        }
        Ok(snapshot)
    }

    fn load(&mut self, hash: &Hash) -> Result<Snapshot, Stop> {
        let read = |text: &[u8]| match Policy::read(text) {
            Ok(policy) => Snapshot::Read(Arc::new(policy)),
            Err(cause) => Snapshot::Unreadable(cause),
        };
        if let Some(text) = self
            .trust
            .policies
            .iter()
            .find(|text| Hash::of(text) == *hash)
        {
            return Ok(read(text.as_bytes()));
        }
        let name = format!("policies/{}.json", hash.to_hex());
        let Some(size) = self.archive.size(&name) else {
            return Ok(Snapshot::Missing);
        };
        // A misnamed snapshot fails a line of its own.
        if self.archive.digest(&name)? != *hash {
            return Ok(Snapshot::Missing);
        }
        self.policy_bytes += size;
        if self.policy_bytes > MAX_POLICY_BYTES {
            let cause = "the policies that the records name are larger than 32 MiB in all";
            return Ok(Snapshot::Unreadable(cause.into()));
        }
        Ok(read(&self.archive.read(&name)?))
    }

    fn doubt(&mut self, rule: &'static str, cause: impl ToString) {
        self.doubts.entry(rule).or_default().push(cause);
    }
}

/// A warning that counts and lists `items`, if there are any.
fn warning(check: &'static str, items: Problems, what: &str) -> Option<Check> {
    let detail = format!("{} {what}", items.len());
    (!items.is_empty()).then(|| Check::warn(check, detail).listing(items, Status::Warn))
}
