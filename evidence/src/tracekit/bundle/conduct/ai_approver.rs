//! `AI approvals` and `AI run bound`: a model may approve a call only after a person approved one like it, and only in a
//! run that the policy counts as clean.

use std::collections::HashMap;

use onlooker_tlog::Hash;

use super::Reader;
use super::labels::{Labels, label, labels};
use super::policy::Snapshot;
use super::signed::{Id, Signed, hash, strings};
use crate::tracekit::bundle::runs::Runs;
use crate::tracekit::bundle::{Source, Stop};
use crate::tracekit::spell_hash;
use crate::verify::verdict::{Check, Problems, Status};

const RUN_BOUND: &str = "AI run bound";
/// For how many seconds a person's answer is a precedent.
const PRECEDENT_LIFE: f64 = 30.0 * 86_400.0;

/// A request that the AI approver may answer.
struct Request {
    /// The kind of call, and who asked.
    digest: Id,
    requester: Id,
    policy: Option<Hash>,
    was_clean: bool,
}

/// A person's answer.
struct Answer {
    seq: u64,
    seconds: Option<f64>,
    id: String,
    approves: bool,
    rejects: bool,
    /// Why it can never be a precedent.
    flaw: Option<&'static str>,
}

/// An agent's approval.
struct Yes {
    seq: u64,
    seconds: Option<f64>,
    id: Id,
    /// Whether the approver was enforcing, and both of its models approved.
    is_unanimous: bool,
    precedents: Vec<String>,
    cites_rejection: bool,
    policy: Option<Hash>,
    /// What the signer says that the run carried, and what the run's own records say.
    labels: Labels,
}

/// All runs of a bundle are of one tenant, so an approval's id is enough to find it.
#[derive(Default)]
struct Approvals {
    requests: HashMap<Id, Request>,
    answers: HashMap<Id, Answer>,
    yeses: Vec<Yes>,
    /// The labels that the run carried when an approval was first consumed, if that is an AI approver's request.
    consumed_with: HashMap<Id, Labels>,
    /// The seq at which each precedent was first revoked.
    revoked_at: HashMap<Id, u64>,
    suggestions: u64,
    changes: u64,
    precedents_checked: u64,
    precedents_elsewhere: u64,
}

pub(super) fn check<R: Source>(
    reader: &mut Reader<'_, R>,
    runs: &Runs,
) -> Result<Vec<Check>, Stop> {
    if !runs.all.values().any(|run| run.outline.has_ai_approver) {
        return Ok(Vec::new());
    }
    let mut approvals = Approvals::default();
    for run in runs.all.values() {
        if run.outline.has_ai_approver || run.outline.has_answers {
            let mut carried = Labels::new();
            reader.each_record(run, |record| approvals.take(record, &mut carried))?;
        }
    }
    let mut yeses = std::mem::take(&mut approvals.yeses);
    // The others are by agents that a rule bounds by the call's arguments.
    yeses.retain(|yes| approvals.requests.contains_key(&yes.id));
    yeses.sort_by_key(|yes| yes.seq);

    let problems = approvals.judge(&yeses);
    let detail = format!(
        "{} AI approval(s) that decided ({} precedent(s) checked, {} in runs that are not in the bundle); {} shadow \
         suggestion(s); {} change(s) of playbook, precedents or rules",
        yeses.len(),
        approvals.precedents_checked,
        approvals.precedents_elsewhere,
        approvals.suggestions,
        approvals.changes
    );
    let mut lines = vec![Check::pass("AI approvals", detail).listing(problems, Status::Fail)];
    lines.extend(approvals.check_run_bounds(reader, &yeses)?);
    Ok(lines)
}

impl Approvals {
    fn take(&mut self, record: &Signed<'_>, carried: &mut Labels) {
        let field = |name| record.data.get(name);
        let id = || Id::of_string(field("approval_id"));
        match &*record.kind {
            "run.label" => {
                let label = label(&field("label").as_str().unwrap_or_default());
                if field("action").is("add") {
                    carried.extend(label);
                } else {
                    carried.retain(|own| Some(*own) != label);
                }
            }
            "approval.request" if field("ai").exists() => {
                let [digest, clean] = field("ai").pick(["digest", "clean"]);
                let request = Request {
                    digest: Id::of_string(digest),
                    requester: Id::of_string(field("requester")),
                    policy: hash(field("policy_hash")),
                    was_clean: clean.is_true(),
                };
                self.requests.insert(id(), request);
            }
            "approval" if !field("approver_kind").is("agent") => {
                let answer = Answer::read(record);
                if self
                    .answers
                    .get(&id())
                    .is_none_or(|other| other.seq < answer.seq)
                {
                    self.answers.insert(id(), answer);
                }
            }
            "approval" if field("decision").is("approve") => {
                self.yeses.push(Yes::read(record, carried))
            }
            "approval.consumed" => {
                _ = self
                    .consumed_with
                    .entry(id())
                    .or_insert_with(|| carried.clone())
            }
            "approval.suggested" => self.suggestions += u64::from(field("relied_on").exists()),
            "playbook.entry" | "approver.enabled" => self.changes += 1,
            "precedent.revoked" => {
                self.changes += 1;
                let first = self.revoked_at.entry(id()).or_insert(record.seq);
                *first = record.seq.min(*first);
            }
            _ => {}
        }
    }

    /// Why a person's answer is no precedent at the time of `yes`.
    fn discount(&self, answer: &Answer, request: &Request, yes: &Yes) -> Option<&'static str> {
        let age = yes
            .seconds
            .zip(answer.seconds)
            .map(|(now, then)| now - then);
        if answer.flaw.is_some() {
            answer.flaw
        } else if !request.was_clean {
            Some("was asked for in a run that was not clean")
        } else if answer.seq > yes.seq {
            Some("came after the answer")
        } else if age.is_none_or(|age| age > PRECEDENT_LIFE) {
            Some("is more than 30 days older than the answer")
        } else if self
            .revoked_at
            .get(&Id::of_text(&answer.id))
            .is_some_and(|seq| *seq < yes.seq)
        {
            Some("was revoked as a precedent before the answer")
        } else {
            None
        }
    }

    fn judge(&mut self, yeses: &[Yes]) -> Problems {
        let mut rejections = HashMap::<_, Vec<_>>::new();
        for (id, answer) in self.answers.iter().filter(|(_, answer)| answer.rejects) {
            if let Some(request) = self.requests.get(id) {
                rejections
                    .entry((request.digest, request.requester))
                    .or_default()
                    .push((answer, request));
            }
        }
        rejections
            .values_mut()
            .for_each(|list| list.sort_by_key(|(answer, _)| answer.seq));

        let mut problems = Problems::default();
        for yes in yeses {
            let mut fault = |fault: &str| problems.push(format_args!("seq {}: {fault}", yes.seq));
            let own = &self.requests[&yes.id];
            if !yes.is_unanimous {
                fault("an AI approval that decided without two answers that approve");
                continue;
            }
            if yes.precedents.is_empty() || yes.cites_rejection {
                fault(
                    "an AI approval without a person's precedent, or with a person's rejection of a call like it",
                );
            }
            if yes.policy != own.policy {
                fault("an AI approval that cites another policy than the one that held its call");
            }
            for name in &yes.precedents {
                let id = Id::of_text(name);
                let Some((answer, request)) = self.answers.get(&id).zip(self.requests.get(&id))
                else {
                    self.precedents_elsewhere += 1;
                    continue;
                };
                self.precedents_checked += 1;
                let flaw = if !answer.approves {
                    Some("is no person's approval")
                } else if request.digest != own.digest {
                    Some("is of another kind of call")
                } else if request.requester != own.requester {
                    Some("is another requester's")
                } else {
                    self.discount(answer, request, yes)
                };
                if let Some(flaw) = flaw {
                    fault(&format!("precedent {name:.64} {flaw}"));
                }
            }
            let mut alike = rejections
                .get(&(own.digest, own.requester))
                .into_iter()
                .flatten();
            if let Some((answer, _)) =
                alike.find(|(answer, request)| self.discount(answer, request, yes).is_none())
            {
                fault(&format!(
                    "a person's rejection of a call like it ({:.64}) counted at the time",
                    answer.id
                ));
            }
        }
        problems
    }

    fn check_run_bounds<R: Source>(
        &self,
        reader: &mut Reader<'_, R>,
        yeses: &[Yes],
    ) -> Result<Option<Check>, Stop> {
        let mut labelled = 0;
        let mut problems = Problems::default();
        for yes in yeses.iter().filter(|yes| yes.is_unanimous) {
            let mut labels = yes.labels.clone();
            labels.extend(self.consumed_with.get(&yes.id).into_iter().flatten());
            let Some(policy) = yes.policy.filter(|_| !labels.is_empty()) else {
                continue;
            };
            labelled += 1;
            let which = format!("seq {}: an AI approval in a run that carried", yes.seq);
            match reader.policy(&policy, RUN_BOUND)? {
                // Anyone can take a snapshot out of a bundle, so its absence must not excuse the approval.
                Snapshot::Missing => problems.push(format_args!(
                    "{which} a label, under policy {}, which is not in the bundle; export the run with its policies",
                    spell_hash(&policy)
                )),
                Snapshot::Unreadable(_) => {}
                Snapshot::Read(policy) => {
                    let mut bound = policy.run_bound().iter();
                    if let Some(label) = bound.find(|name| labels.contains(name.as_str())) {
                        problems.push(format_args!("{which} {label}, which the policy's run bound names"));
                    }
                }
            }
        }
        let detail = format!(
            "{labelled} AI approval(s) in a run that carried a label, each read against its policy"
        );
        Ok((labelled > 0).then(|| Check::pass(RUN_BOUND, detail).listing(problems, Status::Fail)))
    }
}

impl Answer {
    fn read(record: &Signed<'_>) -> Self {
        let [id, decision, self_approved, break_glass, run_clean] = record.data.pick([
            "approval_id",
            "decision",
            "self_approved",
            "break_glass",
            "run_clean",
        ]);
        let flaw = if self_approved.is_true() {
            Some("was self-approved")
        } else if break_glass.is_true() {
            Some("was a break-glass answer")
        } else if !run_clean.is_true() {
            Some("was given in a run that was not clean")
        } else {
            None
        };
        Self {
            seq: record.seq,
            seconds: record.seconds(),
            id: id.to_string(),
            approves: decision.is("approve"),
            rejects: decision.is("reject"),
            flaw,
        }
    }
}

impl Yes {
    fn read(record: &Signed<'_>, carried: &Labels) -> Self {
        let [id, relied_on] = record.data.pick(["approval_id", "relied_on"]);
        let [mode, answers, precedents, policy, read_labels] =
            relied_on.pick(["mode", "answers", "precedents", "policy_hash", "labels"]);
        let approving = answers
            .items()
            .filter(|answer| answer.get("decision").is("approve"));
        Self {
            seq: record.seq,
            seconds: record.seconds(),
            id: Id::of_string(id),
            is_unanimous: mode.is("enforce") && approving.count() == 2,
            precedents: strings(precedents.get("approve")),
            cites_rejection: precedents.get("reject").items().next().is_some(),
            policy: hash(policy),
            labels: carried | &labels(read_labels),
        }
    }
}
