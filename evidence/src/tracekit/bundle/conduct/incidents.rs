//! `incidents`: what each incident cites, whether it follows from its run, and whether the run honoured it.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::detector::{Detector, Incident};
use super::holds::Holds;
use super::policy::{Policy, Snapshot};
use super::signed::{Id, Signed};
use super::{Reader, warning};
use crate::json::Json;
use crate::tracekit::bundle::outline::Citable;
use crate::tracekit::bundle::runs::{Run, Runs};
use crate::tracekit::bundle::{Source, Stop};
use crate::tracekit::spell_hash;
use crate::verify::verdict::{Check, Problems, Status};

const CHECK: &str = "incidents";
/// The triggers that follow from a run's records and its policy alone.
const RECOMPUTED: [&str; 6] = [
    "sequence",
    "limit",
    "denied_calls",
    "provenance",
    "executed_against_policy",
    "class_mismatch",
];

struct Incidents<'a> {
    runs: HashMap<&'a str, &'a Run>,
    /// Every incident that is opened in the bundle, or that holds one of its runs.
    named: HashSet<Id>,
    checked: usize,
    missing_policies: BTreeSet<String>,
    problems: Problems,
}

pub(super) fn check<R: Source>(
    reader: &mut Reader<'_, R>,
    runs: &Runs,
) -> Result<Vec<Check>, Stop> {
    if !runs.all.values().any(|run| run.outline.has_containment) {
        return Ok(Vec::new());
    }
    let mut incidents = Incidents {
        runs: runs.by_id(),
        named: HashSet::new(),
        checked: 0,
        missing_policies: BTreeSet::new(),
        problems: Problems::default(),
    };
    for run in runs.all.values() {
        if run.outline.has_containment || run.outline.has_held_call {
            incidents.check_run(reader, run)?;
        }
    }
    let Incidents { named, checked, .. } = &incidents;
    let detail = format!(
        "{} incident(s): {checked} checked against the bundle, {} signer-asserted (operator, cross-run, under several \
         policies, or under a policy not in the bundle)",
        named.len(),
        named.len().saturating_sub(*checked)
    );
    let line = Check::pass(CHECK, detail).listing(incidents.problems, Status::Fail);
    let missing = warning(
        "incident policies",
        incidents.missing_policies.into_iter().collect(),
        "cited policy(ies) not in the bundle: their incidents are signer-asserted, not recomputed (export the run \
         with the signer's config, which bundles the policies its records cite)",
    );
    Ok([line].into_iter().chain(missing).collect())
}

/// Whether the record opens an incident that the run's own records must account for.
fn is_recomputed(record: &Signed<'_>, run_id: &str) -> bool {
    record.kind == "incident.opened" && {
        let [trigger, scope, cites] = record.data.pick(["trigger", "scope", "cites"]);
        RECOMPUTED.iter().any(|name| trigger.is(name))
            && scope.get("kind").is("run")
            && cites.items().all(|cite| cite.get("run_id").is(run_id))
    }
}

impl Incidents<'_> {
    fn check_run<R: Source>(&mut self, reader: &mut Reader<'_, R>, run: &Run) -> Result<(), Stop> {
        let mut holds = Holds::default();
        let mut dishonoured = Problems::default();
        let mut has_recomputed = false;
        reader.each_record(run, |record| {
            self.check_citations(record);
            has_recomputed |= is_recomputed(record, &run.run_id);
            if !holds.is_overwhelmed() {
                dishonoured.extend(holds.take(record, &run.run_id));
            }
        })?;
        if holds.is_overwhelmed() {
            let cause = "is held by more than 1,024 incidents at once";
            reader.doubt(CHECK, format_args!("run '{}' {cause}", run.run_id));
        } else {
            dishonoured.extend(holds.overdue());
        }

        // A run that was decided under several policies is taken on the signer's word.
        match (
            &run.outline.policies[..],
            run.outline.has_decision_without_policy,
        ) {
            _ if !has_recomputed => {}
            ([only], false) => match reader.policy(&only.policy, CHECK)? {
                Snapshot::Read(policy) => {
                    self.recompute(reader, run, &policy, &spell_hash(&only.policy))?;
                }
                Snapshot::Missing => _ = self.missing_policies.insert(spell_hash(&only.policy)),
                Snapshot::Unreadable(_) => {}
            },
            ([], true) => _ = self.missing_policies.insert("None".into()),
            _ => {}
        }
        self.problems.append(dishonoured);
        Ok(())
    }

    /// What a cited record is, if its run is in the bundle.
    fn cited(&self, cite: Json<'_>) -> Option<Citable> {
        let [run_id, run_seq] = cite.pick(["run_id", "run_seq"]);
        let records = &self.runs.get(&*run_id.as_str()?)?.outline.citable;
        let found = run_seq
            .as_u64()
            .and_then(|at| records.get(usize::try_from(at).ok()?));
        Some(found.copied().unwrap_or(Citable::No))
    }

    fn check_citations(&mut self, record: &Signed<'_>) {
        let is_update = record.kind == "incident.updated";
        if !is_update
            && !matches!(
                &*record.kind,
                "incident.opened" | "run.held" | "run.quarantined"
            )
        {
            return;
        }
        let seq = record.seq;
        let [incident, cites, trigger] = record.data.pick(["incident_id", "cites", "trigger"]);
        self.named
            .extend((!is_update).then(|| Id::of_string(incident)));
        for cite in cites.items() {
            if self.cited(cite) == Some(Citable::No) {
                let [run_id, run_seq] = cite.pick(["run_id", "run_seq"]);
                self.problems.push(format_args!(
                    "seq {seq}: incident {incident} cites {run_id:.128} run_seq {run_seq}, which is not a record \
                     that fires a trigger"
                ));
            }
        }
        if trigger.is("detector_unavailable") {
            let cited: Vec<_> = cites.items().map(|cite| self.cited(cite)).collect();
            if cited == [Some(Citable::BlindDecision)] {
                self.checked += 1;
            } else {
                self.problems.push(format_args!(
                    "seq {seq}: incident {incident} (detector_unavailable) cites no decision whose detection state \
                     was unavailable"
                ));
            }
        }
    }

    fn recompute<R: Source>(
        &mut self,
        reader: &mut Reader<'_, R>,
        run: &Run,
        policy: &Policy,
        policy_name: &str,
    ) -> Result<(), Stop> {
        let mut detector = Detector::new(policy, &run.run_id);
        // How many times the records so far have called for each incident, less the times it was opened.
        let mut called_for = HashMap::<Id, u64>::new();
        reader.each_record(run, |record| {
            let seq = record.seq;
            if is_recomputed(record, &run.run_id) {
                let incident = Incident::read(record.data);
                let [id, actions, reason] = record.data.pick(["incident_id", "actions", "reason"]);
                let which = format!("seq {seq}: incident {id} ({})", incident.trigger);
                match called_for.get_mut(&Id::of(&incident)) {
                    Some(count @ 1..) => {
                        *count -= 1;
                        self.checked += 1;
                        let is_silent = actions.items().next().is_none() && !reason.exists();
                        if let Some(response) = policy.response_to(incident.rule())
                            && let Some(action) = &response.action
                            && incident.mode == "enforce"
                            && is_silent
                        {
                            self.problems.push(format_args!(
                                "{which} is enforced under policy {policy_name} but records no response \
                                 ({action:.64}) and no reason"
                            ));
                        }
                    }
                    _ => self.problems.push(format_args!(
                        "{which} does not follow from the run's records under policy {policy_name}"
                    )),
                }
            }
            match detector.observe(record) {
                Ok(incidents) => {
                    for incident in incidents {
                        *called_for.entry(Id::of(&incident)).or_default() += 1;
                    }
                }
                Err(lack) => self.problems.push(format_args!(
                    "seq {seq}: the run's incidents cannot be recomputed, since {lack}"
                )),
            }
        })
    }
}
