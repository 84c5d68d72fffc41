//! `approvals by agents`: an agent may approve only what the signer routed to agents, and the policy lets them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use onlooker_tlog::Hash;

use super::Reader;
use super::policy::{Policy, Snapshot};
use super::signed::{Id, Signed, hash, identity, strings};
use crate::tracekit::bundle::runs::{Run, Runs};
use crate::tracekit::bundle::{Source, Stop};
use crate::tracekit::spell_hash;
use crate::verify::verdict::{Check, Problems, Status};

const CHECK: &str = "approvals by agents";
/// The only rules that a policy can leave to the AI approver.
const AI_APPROVER_RULES: [&str; 3] = ["TK-SHELL-PARSE", "TK-A025", "TK-A062"];

#[derive(PartialEq, Eq, Hash)]
struct Decision {
    policy: Option<Hash>,
    rule_ids: Vec<String>,
    /// Whether untrusted content may have supplied its arguments.
    is_tainted: bool,
}

struct Request {
    decision: Id,
    requester: Id,
    is_for_agents: bool,
    is_for_ai_approver: bool,
    needs_passkey: bool,
}

struct AgentApproval {
    seq: u64,
    id: Box<str>,
    approver: Id,
    is_by_owner: bool,
    was_left_to_people: bool,
}

/// One run's approvals by agents, and what they answer.
#[derive(Default)]
struct Approvals {
    decisions: HashMap<Id, Arc<Decision>>,
    /// Most decisions are alike, so each is kept once.
    distinct_decisions: HashSet<Arc<Decision>>,
    requests: HashMap<Id, Request>,
    left_to_people: HashSet<Id>,
    by_agents: Vec<AgentApproval>,
}

pub(super) fn check<R: Source>(
    reader: &mut Reader<'_, R>,
    runs: &Runs,
) -> Result<Vec<Check>, Stop> {
    let outlines = runs.all.values().map(|run| &run.outline);
    let by_people: u64 = outlines
        .clone()
        .map(|outline| outline.approvals_by_people)
        .sum();
    let by_agents: u64 = outlines.map(|outline| outline.approvals_by_agents).sum();
    if by_agents == 0 {
        return Ok(Vec::new());
    }
    let mut problems = Problems::default();
    let mut unchecked = Problems::default();
    for run in runs
        .all
        .values()
        .filter(|run| run.outline.approvals_by_agents > 0)
    {
        let mut approvals = Approvals::default();
        reader.each_record(run, |record| approvals.take(record, run))?;
        for approval in &approvals.by_agents {
            approvals.judge(approval, reader, &mut problems, &mut unchecked)?;
        }
    }
    let mut detail = format!(
        "{by_agents} approval(s) answered by agents (model output); argument bounds are not checkable offline \
         (salted commitments): audit one with `tracekit signer reveal`"
    );
    if !unchecked.is_empty() {
        detail += &format!("; agent approval bounds unchecked for {}", unchecked.len());
    }
    let line = Check::pass(CHECK, detail);
    Ok(vec![
        Check::pass(
            "approvals by people",
            format!("{by_people} approval(s) answered by people"),
        ),
        if problems.is_empty() {
            line.listing(unchecked, Status::Warn)
        } else {
            line.listing(problems, Status::Fail)
        },
    ])
}

impl Approvals {
    fn take(&mut self, record: &Signed<'_>, run: &Run) {
        let field = |name| record.data.get(name);
        match &*record.kind {
            "policy.decision" => self.take_decision(record),
            "approval.request" => {
                let [approval, decision, requester, agent, ai, passkey] = record.data.pick([
                    "approval_id",
                    "decision_id",
                    "requester",
                    "agent",
                    "ai",
                    "passkey",
                ]);
                let request = Request {
                    decision: Id::of_string(decision),
                    requester: Id::of_string(requester),
                    is_for_agents: agent.get("eligible").is_true(),
                    is_for_ai_approver: ai.exists(),
                    needs_passkey: passkey.exists(),
                };
                self.requests.insert(Id::of_string(approval), request);
            }
            "approval.escalated" | "approval.revoked" => {
                self.left_to_people
                    .insert(Id::of_string(field("approval_id")));
            }
            "approval" if field("approver_kind").is("agent") && field("decision").is("approve") => {
                let [id, approver, agent] =
                    record
                        .data
                        .pick(["approval_id", "approver", "approver_identity"]);
                let agent = agent.exists().then(|| identity(agent));
                self.by_agents.push(AgentApproval {
                    seq: record.seq,
                    id: id.as_str().unwrap_or_default().into(),
                    approver: Id::of_string(approver),
                    is_by_owner: agent == run.registration.identity,
                    was_left_to_people: self.left_to_people.contains(&Id::of_string(id)),
                });
            }
            _ => {}
        }
    }

    fn take_decision(&mut self, record: &Signed<'_>) {
        let [id, policy, rule_ids, provenance, state] = record.data.pick([
            "decision_id",
            "policy_hash",
            "rule_ids",
            "provenance",
            "provenance_state",
        ]);
        let decision = Arc::new(Decision {
            policy: hash(policy),
            rule_ids: strings(rule_ids),
            is_tainted: provenance.items().next().is_some()
                || state.exists() && !state.is("complete"),
        });
        let decision = self
            .distinct_decisions
            .get(&decision)
            .cloned()
            .unwrap_or(decision);
        self.distinct_decisions.insert(Arc::clone(&decision));
        self.decisions.insert(Id::of_string(id), decision);
    }

    fn judge<R: Source>(
        &self,
        approval: &AgentApproval,
        reader: &mut Reader<'_, R>,
        problems: &mut Problems,
        unchecked: &mut Problems,
    ) -> Result<(), Stop> {
        let id = if approval.id.is_empty() {
            "None"
        } else {
            &approval.id
        };
        let at = |problem: &str| format!("seq {}: {id}: {problem}", approval.seq);
        let request = self.requests.get(&Id::of_text(&approval.id));
        let decision = request.and_then(|request| self.decisions.get(&request.decision));
        let Some((request, decision)) = request.zip(decision) else {
            problems.push(at(
                "its approval.request and policy.decision are not in the run",
            ));
            return Ok(());
        };
        let faults = [
            (
                !request.is_for_agents,
                "the signer did not route its approval.request to agents (agent.eligible)",
            ),
            (
                approval.was_left_to_people,
                "it was escalated or revoked before the agent approved it",
            ),
            (
                decision.is_tainted,
                "the decision's arguments carry provenance or it is incomplete",
            ),
            (request.needs_passkey, "a rule of the call needs a passkey"),
            (
                approval.approver == request.requester || approval.is_by_owner,
                "the agent is the requester or the run's owner",
            ),
        ];
        problems.extend(
            faults
                .iter()
                .filter(|(is_so, _)| *is_so)
                .map(|(_, fault)| at(fault)),
        );
        let snapshot = match &decision.policy {
            Some(policy) => reader.policy(policy, CHECK)?,
            None => Snapshot::Missing,
        };
        match snapshot {
            Snapshot::Missing => unchecked.push(at(&format!(
                "no policy snapshot of {}; export the run with the signer's config, which bundles the policies its \
                 records cite",
                decision.policy.as_ref().map_or("None".into(), spell_hash)
            ))),
            Snapshot::Unreadable(_) => {}
            Snapshot::Read(policy) => {
                for rule in &decision.rule_ids {
                    if !permits_agents(&policy, rule, request.is_for_ai_approver) {
                        problems.push(at(&format!("rule {rule:.64} does not permit agents")));
                    }
                }
            }
        }
        Ok(())
    }
}

fn permits_agents(policy: &Policy, rule_id: &str, is_for_ai_approver: bool) -> bool {
    // A flag holds no call, so it asks nothing of an approver.
    let is_flag = policy.flag.iter().any(|rule| rule.id == rule_id)
        || rule_id == "TK-UNKNOWN-TOOL" && policy.unknown_tools.as_deref() == Some("flag");
    let ask = policy.ask.iter().rfind(|rule| rule.id == rule_id);
    let names_agents = ask
        .and_then(|rule| rule.approval.as_ref())
        .is_some_and(|approval| {
            approval.agent.is_some() && approval.passkey.as_deref() != Some("required")
        });
    let asks = ask.is_some()
        || rule_id == "TK-SHELL-PARSE"
            && policy.on_parse_error.as_deref().unwrap_or("ask") == "ask";
    let mut listed = policy
        .approval_agent
        .iter()
        .flat_map(|approver| &approver.rules);
    let is_ai_approvers = is_for_ai_approver
        && asks
        && AI_APPROVER_RULES.contains(&rule_id)
        && listed.any(|listed| listed == rule_id);
    is_flag || names_agents || is_ai_approvers
}
