//! What the records say happened, summed up as they stream by: the report's lines after the integrity checks.

use super::conduct::Conduct;
use super::coverage::Coverage;
use super::ext::{Ext, Place};
use super::keyring::Checked;
use super::reviews::{Reviewed, Reviews};
use super::runs::{Run, Runs};
use super::tally::Tally;
use super::tiers::Tiers;
use super::version::{Needed, Version};
use crate::tracekit::Event;
use crate::verify::verdict::{Check, Problems, Status, Verdict};

/// Gaps that say nothing against a run's own records.
const HARMLESS_GAPS: [&str; 8] = [
    "witness_late",
    "witness_failed",
    "degraded_unanchored",
    "clock_skew",
    "format_upgrade",
    "key_retired",
    "args_coerced",
    "approval_expired",
];

#[derive(Default)]
pub(super) struct Activity {
    pub reviews: Reviews,
    pub needed: Needed,
    /// Whether the run's own user, who may be the agent, approved a call or issued a grant.
    pub self_approved: bool,
    /// Whether that user cleared a run label.
    pub self_cleared: bool,
    coverage: Coverage,
    tiers: Tiers,
    ext: Ext,
    revoked: Problems,
    against_policy: Problems,
    held_calls: Problems,
    lost_observers: Problems,
    alarm_kinds: Tally,
    alarms: Problems,
    external_systems: Tally,
    external_verified: u64,
    external_mismatches: Problems,
    constraints_added: u64,
    run_has_constraint: bool,
    held_by_constraints: u64,
    constraint_problems: Problems,
    vault: Tally,
    args_sources: Tally,
    fail_open: Tally,
    break_glass: Problems,
}

impl Activity {
    pub(super) fn new(stated_version: Version) -> Self {
        Self {
            needed: Needed::above(stated_version),
            ..Self::default()
        }
    }

    /// For a key record, or one that a leaf points to. Never for a line that nothing vouches for.
    pub(super) fn observe_outside_runs(&mut self, checked: &Checked<'_>) {
        self.revoked.extend(&checked.revoked);
        self.ext.observe(&checked.entry, Place::OutsideRuns);
        self.needed.observe(&checked.entry.event);
    }

    pub(super) fn observe(&mut self, run: &Run, checked: &Checked<'_>) {
        let event = &checked.entry.event;
        let Event { data, seq, .. } = *event;
        let kind = event.r#type.as_str().unwrap_or_default();
        let is_first = checked.entry.record.hash == run.first.hash;
        self.revoked.extend(&checked.revoked);
        self.ext.observe(
            &checked.entry,
            if is_first {
                Place::StartOfRun
            } else {
                Place::LaterInRun
            },
        );
        self.needed.observe(event);
        self.tiers
            .observe(event, matches!(&*kind, "policy.decision" | "tool.result"));
        if event.args_source.exists() {
            self.args_sources
                .add(&event.args_source.as_str().unwrap_or_default());
        }
        match &*kind {
            "run.registered" if is_first => {
                let open = data
                    .get("fail_modes")
                    .members()
                    .filter(|(_, mode)| mode.is("open"));
                open.for_each(|(class, _)| self.fail_open.add(&format!("{class:.64}")));
            }
            "run.final" => self.coverage.take_final(data),
            "policy.decision" => self.take_decision(event),
            "constraint.added" => {
                self.constraints_added += 1;
                self.run_has_constraint = true;
            }
            "approval" => self.take_approval(event),
            "approval.binding_mismatch" => {
                let [approval, call] = data.pick(["approval_id", "tool_use_id"]);
                let what = format!(
                    "approval {approval:.200} of call {call:.200}: the arguments differ from the approved ones"
                );
                self.alarm(event, &kind, what);
            }
            "capture.gap" => self.take_gap(event),
            "trace.tamper" => self.alarm(event, &kind, format!("{:.200}", data.get("path"))),
            "policy.external" => {
                self.external_systems
                    .add(&format!("{:.64}", data.get("system")));
                self.external_verified += u64::from(data.get("signature").is("verified"));
            }
            // Its citations are kept, so only a body that the schema has bounded is read.
            "review" if checked.problems.is_empty() => self.reviews.take(run, seq, data),
            "content.accessed" | "content.erased" => self.vault.add(&kind),
            "ext" if data.get("name").is("intent.grant") => {
                self.self_approved |= data.get("self_approved").is_true()
            }
            "run.label" => self.self_cleared |= data.get("self_cleared").exists(),
            other => other
                .strip_prefix("reconcile.")
                .into_iter()
                .for_each(|kind| self.coverage.take_unreconciled(kind, event)),
        }
    }

    pub(super) fn end_run(&mut self) {
        self.tiers.end_run();
        self.run_has_constraint = false;
    }

    fn take_decision(&mut self, event: &Event<'_>) {
        if event
            .data
            .get("rule_ids")
            .items()
            .any(|rule| rule.is("TK-CONSTRAINT"))
        {
            self.held_by_constraints += 1;
            let decision = event.data.get("decision");
            let fault = match (self.run_has_constraint, decision.is("ask")) {
                (true, true) => return,
                (true, false) => "is no ask",
                (false, _) => "before any constraint.added in its run",
            };
            self.constraint_problems.push(format_args!(
                "seq {:.20}: a {decision:.16} held by TK-CONSTRAINT {fault}",
                event.seq
            ));
        }
    }

    fn take_approval(&mut self, event: &Event<'_>) {
        let field = |name| event.data.get(name);
        self.self_approved |= field("self_approved").is_true();
        if field("break_glass").is_true() {
            let [decision, id, approver, reason] =
                event
                    .data
                    .pick(["decision", "approval_id", "approver", "reason"]);
            self.break_glass.push(format_args!(
                "seq {:.20}: {decision:.32} {id:.128} by {approver:.256}: '{reason:.200}'",
                event.seq
            ));
        }
    }

    fn take_gap(&mut self, event: &Event<'_>) {
        let [kind, reason] = event.data.pick(["kind", "reason"]);
        let own_line = match format!("{kind:.64}").as_str() {
            "executed_against_policy" => &mut self.against_policy,
            "held_call_unresolved" => &mut self.held_calls,
            "decision_mismatch" => &mut self.external_mismatches,
            "observer_lost" => &mut self.lost_observers,
            "null" => return self.alarm(event, "None", format!("{reason:.200}")),
            kind if HARMLESS_GAPS.contains(&kind) => return,
            kind => return self.alarm(event, kind, format!("{reason:.200}")),
        };
        own_line.push(format_args!("seq {:.20}: {reason:.200}", event.seq));
    }

    fn alarm(&mut self, event: &Event<'_>, kind: &str, what: String) {
        self.alarm_kinds.add(kind);
        self.alarms
            .push(format_args!("seq {:.20}: {kind}: {what}", event.seq));
    }

    /// Adds the lines in the reference's order, and withholds `VERIFIED` where it must.
    pub(super) fn report(
        &self,
        runs: &Runs,
        reviewed: Reviewed,
        conduct: &Conduct,
        key_assurance: Check,
        advised_version: Option<&str>,
        verdict: &mut Verdict,
    ) {
        let warning = |check, problems: &Problems, what: &str| {
            let line = Check::warn(check, format!("{} {what}", problems.len()))
                .listing(problems.clone(), Status::Warn);
            (!problems.is_empty()).then_some(line)
        };
        let lost = "observer gap(s): an observer went silent, restarted or lost events while its run was open";
        let lines = [
            warning(
                "revocations",
                &self.revoked,
                "record(s) under a revoked key",
            ),
            warning(
                "policy",
                &self.against_policy,
                "tool call(s) ran against a deny or an unapproved ask",
            ),
            warning(
                "held calls",
                &self.held_calls,
                "tool call(s) a gateway or executor decided have no result",
            ),
            warning(
                "gaps",
                &self.alarms,
                &format!(
                    "signed gap, tamper or mismatch record(s): {}",
                    self.alarm_kinds
                ),
            ),
            self.external_check(),
            self.coverage.check(),
            self.coverage.matrix_check(),
            warning("observers", &self.lost_observers, lost),
        ];
        let checks = &mut verdict.checks;
        checks.extend(lines.into_iter().flatten());
        checks.extend_from_slice(&conduct.findings);
        checks.extend(
            [reviewed.check, reviewed.uncounted, self.constraints_check()]
                .into_iter()
                .flatten(),
        );
        checks.extend_from_slice(&conduct.incidents);
        checks.extend_from_slice(&conduct.labels);
        checks.extend(
            [
                self.vault_check(),
                self.tiers.check(),
                self.args_source_check(),
            ]
            .into_iter()
            .flatten(),
        );
        checks.extend(registration_checks(runs));
        let fail_open = Check::pass("fail-open classes", self.fail_open.names(", "));
        let risk = "calls the agent classed as one of these may have run unrecorded while the signer was down";
        verdict.push(
            fail_open.listing(
                (!self.fail_open.is_empty())
                    .then_some(risk)
                    .into_iter()
                    .collect(),
                Status::Warn,
            ),
        );
        verdict.push(key_assurance);
        verdict.checks.extend_from_slice(&conduct.approvals);
        let answered = "approval(s) answered under the break-glass role";
        verdict.checks.extend(warning(
            "break-glass approvals",
            &self.break_glass,
            answered,
        ));
        verdict
            .checks
            .extend(self.ext.checks(advised_version, conduct.grants.clone()));
        verdict.checks.extend(self.needed.check());
        verdict.findings = reviewed.summary;
        if !self.revoked.is_empty() {
            verdict.make_unverifiable("key revoked");
        }
    }

    fn external_check(&self) -> Option<Check> {
        let systems = &self.external_systems;
        let verified = self.external_verified;
        let mismatches = &self.external_mismatches;
        let detail = format!(
            "{} imported: {systems}; signatures verified {verified}, unverified {}; {} disagree with the signer",
            systems.total(),
            systems.total() - verified,
            mismatches.len()
        );
        let line =
            Check::pass("external decisions", detail).listing(mismatches.clone(), Status::Warn);
        (!systems.is_empty() || !mismatches.is_empty()).then_some(line)
    }

    fn constraints_check(&self) -> Option<Check> {
        let added = self.constraints_added;
        let held = self.held_by_constraints;
        let line = Check::pass(
            "constraints",
            format!("{added} live constraint(s) added; {held} call(s) held by them"),
        );
        (added + held > 0).then(|| line.listing(self.constraint_problems.clone(), Status::Fail))
    }

    fn vault_check(&self) -> Option<Check> {
        let [accesses, erasures] =
            ["content.accessed", "content.erased"].map(|kind| self.vault.count(kind));
        let detail = format!(
            "{accesses} access(es), {erasures} erasure(s) of retained content, each signed by the signer"
        );
        (!self.vault.is_empty()).then(|| Check::pass("content vault", detail))
    }

    fn args_source_check(&self) -> Option<Check> {
        let [raw, parsed, coerced] =
            ["raw", "parsed", "coerced"].map(|source| self.args_sources.count(source));
        let detail = format!(
            "{} record(s): raw {raw}, parsed {parsed}, coerced {coerced}",
            self.args_sources.total()
        );
        (!self.args_sources.is_empty()).then(|| Check::pass("args source", detail))
    }
}

/// The lines that come from each run's `run.registered`.
fn registration_checks(runs: &Runs) -> impl Iterator<Item = Check> {
    let first_few = |items: Vec<String>| {
        let more = if items.len() > Problems::SHOWN {
            ", ..."
        } else {
            ""
        };
        items[..items.len().min(Problems::SHOWN)].join(", ") + more
    };
    let runs = runs.all.values();
    let mut isolation = Tally::default();
    runs.clone().for_each(|run| {
        isolation.add(
            run.registration
                .isolation
                .as_deref()
                .unwrap_or("unreported"),
        )
    });
    let isolation = isolation
        .iter()
        .map(|(kind, count)| format!("{kind} {count} run(s)"))
        .collect::<Vec<_>>()
        .join(", ");
    let principals: Vec<_> = runs
        .clone()
        .filter_map(|run| run.registration.principal.clone())
        .collect();
    let any_harness = runs.clone().any(|run| run.registration.harness.is_some());
    let harnesses = runs.map(|run| {
        format!(
            "{} {}",
            run.run_id,
            run.registration.harness.as_deref().unwrap_or("none")
        )
    });
    let lines = [
        Some(Check::pass(
            "isolation",
            format!("signer-reported: {isolation}"),
        )),
        (!principals.is_empty()).then(|| Check::pass("principals", first_few(principals))),
        any_harness.then(|| {
            Check::pass(
                "harness",
                format!("signer-attested: {}", first_few(harnesses.collect())),
            )
        }),
    ];
    lines.into_iter().flatten()
}
