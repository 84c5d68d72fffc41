//! What the first reading notes about a run, so that it is read again only for the rules that apply to it.

use std::collections::BTreeSet;

use onlooker_tlog::Hash;

use crate::tracekit::{Event, spelling};

/// What an incident can cite a record for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Citable {
    No,
    /// It is of a type that can fire a trigger.
    Trigger,
    /// It is a decision made while the signer's detection state was unavailable.
    BlindDecision,
}

/// A stretch of a run's decisions that name one policy.
pub(super) struct PolicySpan {
    pub policy: Hash,
    /// The `run_seq` of its first decision and of its last.
    pub first: u64,
    pub last: u64,
}

/// The model calls of a replay run.
#[derive(Default)]
pub(super) struct ModelCalls {
    pub requests: u64,
    pub responses: u64,
    pub any_outside_gateway: bool,
    /// The tools that the responses asked for.
    pub tools: BTreeSet<String>,
}

#[derive(Default)]
pub(super) struct Outline {
    /// By `run_seq`.
    pub citable: Vec<Citable>,
    pub policies: Vec<PolicySpan>,
    pub has_decision_without_policy: bool,
    /// An incident, a hold, a quarantine or a resumption.
    pub has_containment: bool,
    pub has_held_call: bool,
    pub has_labels: bool,
    pub has_grants: bool,
    pub has_why_finding: bool,
    /// Any record that only the AI approver causes.
    pub has_ai_approver: bool,
    pub has_answers: bool,
    pub approvals_by_agents: u64,
    pub approvals_by_people: u64,
    pub model_calls: ModelCalls,
}

impl Outline {
    /// Takes the run's next record, which has passed its own checks.
    pub(super) fn observe(&mut self, event: &Event<'_>, is_replay_run: bool) {
        let data = event.data;
        let mut citable = Citable::No;
        self.has_grants |= event.ext.get("grant").exists();
        match event.r#type.unquoted().unwrap_or_default() {
            b"policy.decision" => citable = self.take_decision(event),
            b"approval.consumed"
            | b"capture.gap"
            | b"trace.tamper"
            | b"refusal.summary"
            | b"reconcile.unexplained_effect" => citable = Citable::Trigger,
            b"incident.opened" | b"incident.updated" | b"run.held" | b"run.quarantined"
            | b"run.resumed" => self.has_containment = true,
            b"approval.request" => {
                let [incident, ai] = data.pick(["incident_id", "ai"]);
                self.has_held_call |= incident.exists();
                self.has_ai_approver |= ai.exists();
            }
            b"approval" => {
                let [decision, approver_kind] = data.pick(["decision", "approver_kind"]);
                self.has_answers = true;
                if decision.is("approve") && approver_kind.is("agent") {
                    self.approvals_by_agents += 1;
                } else if decision.is("approve") {
                    self.approvals_by_people += 1;
                }
            }
            b"approval.suggested" => self.has_ai_approver |= data.get("relied_on").exists(),
            b"playbook.entry" | b"precedent.revoked" | b"approver.enabled" => {
                self.has_ai_approver = true;
            }
            b"run.label" => self.has_labels = true,
            b"why.finding" => self.has_why_finding = true,
            b"model.exchange" if is_replay_run => self.take_model_call(event),
            b"ext" => {
                let name = data.get("name");
                self.has_grants |= name.is("intent.grant") || name.is("intent.revoked");
            }
            _ => {}
        }
        self.citable.push(citable);
    }

    fn take_decision(&mut self, event: &Event<'_>) -> Citable {
        let [policy, rule_ids, labels, detect] =
            event
                .data
                .pick(["policy_hash", "rule_ids", "run_labels", "detect"]);
        self.has_labels |= labels.exists();
        self.has_grants |= rule_ids.items().any(|rule| rule.is("TK-GRANT"));
        let run_seq = event.run_seq.as_u64().unwrap_or_default();
        match (spelling::hash(policy), self.policies.last_mut()) {
            (None, _) => self.has_decision_without_policy = true,
            (Some(policy), Some(span)) if span.policy == policy => span.last = run_seq,
            (Some(policy), _) => self.policies.push(PolicySpan {
                policy,
                first: run_seq,
                last: run_seq,
            }),
        }
        if detect.get("state").is("unavailable") {
            Citable::BlindDecision
        } else {
            Citable::Trigger
        }
    }

    fn take_model_call(&mut self, event: &Event<'_>) {
        let calls = &mut self.model_calls;
        let [phase, tool_uses] = event.data.pick(["phase", "tool_uses"]);
        calls.any_outside_gateway |= !event.source.is("gateway");
        if phase.is("request") {
            calls.requests += 1;
        } else {
            calls.responses += 1;
            let names = tool_uses.items().map(|tool| tool.get("name").to_string());
            calls.tools.extend(names);
        }
    }
}
