//! `run labels`: the signer must label a run for what it has done, and apply the rules that read those labels.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use onlooker_tlog::Hash;
use regex_lite::Regex;

use super::policy::{Policy, Rule, Snapshot};
use super::signed::{Id, Signed, identity, strings};
use super::{Reader, warning};
use crate::json::Json;
use crate::tracekit::bundle::outline::PolicySpan;
use crate::tracekit::bundle::runs::Runs;
use crate::tracekit::bundle::{Source, Stop};
use crate::tracekit::spell_hash;
use crate::verify::verdict::{Check, Problems, Status};

const CHECK: &str = "run labels";
const UNTRUSTED_CONTENT: &str = "untrusted_content";
const LABELS: [&str; 2] = ["secrets_access", UNTRUSTED_CONTENT];
/// Gaps in which calls ran that the signer never decided. They may have done anything.
const LOST_CALLS: [&str; 4] = [
    "client_counter_gap",
    "signer_unavailable",
    "tailer_lost",
    "observer_lost",
];

pub(super) type Labels = BTreeSet<&'static str>;

pub(super) fn label(name: &str) -> Option<&'static str> {
    LABELS.into_iter().find(|label| *label == name)
}

pub(super) fn labels(list: Json<'_>) -> Labels {
    list.items()
        .filter_map(|name| label(&name.as_str()?))
        .collect()
}

pub(super) fn check<R: Source>(
    reader: &mut Reader<'_, R>,
    runs: &Runs,
    signer_keeps_labels: bool,
) -> Result<Vec<Check>, Stop> {
    let mut by_policy = HashMap::<Hash, Option<LabelRules>>::new();
    let mut missing = BTreeSet::new();
    let mut totals = Totals::default();
    for run in runs.all.values() {
        let spans = &run.outline.policies;
        for PolicySpan { policy, .. } in spans {
            if by_policy.contains_key(policy) {
                continue;
            }
            let rules = match reader.policy(policy, CHECK)? {
                Snapshot::Read(read) => LabelRules::of(read)
                    .map_err(|cause| {
                        reader.doubt(
                            CHECK,
                            format_args!("policy {}: {cause}", spell_hash(policy)),
                        )
                    })
                    .ok(),
                Snapshot::Unreadable(_) => None,
                Snapshot::Missing => {
                    missing.insert(spell_hash(policy));
                    None
                }
            };
            by_policy.insert(*policy, rules);
        }
        let rules: Option<Vec<_>> = spans
            .iter()
            .map(|span| by_policy.get(&span.policy)?.as_ref())
            .collect();
        let Some(rules) = rules.filter(|rules| !rules.is_empty()) else {
            totals.asserted += u64::from(run.outline.has_labels);
            continue;
        };
        if run.outline.has_labels || rules.iter().any(|rules| !rules.read.is_empty()) {
            totals.replayed += 1;
            let mut replay = Replay::default();
            reader.each_record(run, |record| {
                replay.take(record, in_force(spans, &rules, record.run_seq), &mut totals);
            })?;
            replay.settle("", &mut totals.problems);
        }
    }
    // An earlier signer keeps no labels, and bundles a policy only for incidents and for approvals by agents.
    if !signer_keeps_labels && totals.replayed == 0 {
        missing.clear();
    }
    let missing = warning(
        "label policies",
        missing.into_iter().collect(),
        "policy(ies) in neither the bundle nor the trust config, so a label that the signer left out would not show; \
         export the run with the signer's config, or add each policy's text to `policies` in the trust config",
    );
    Ok(totals.check().into_iter().chain(missing).collect())
}

#[derive(Default)]
struct Totals {
    replayed: u64,
    asserted: u64,
    inherited: u64,
    problems: Problems,
}

impl Totals {
    fn check(self) -> Option<Check> {
        let mut detail = format!(
            "{} run(s) replayed under their policies, {} signer-asserted (under a policy not in the bundle)",
            self.replayed, self.asserted
        );
        if self.inherited > 0 {
            detail += &format!(
                "; {} label(s) inherited from another run, signer-asserted",
                self.inherited
            );
        }
        (self.replayed + self.asserted > 0)
            .then(|| Check::pass(CHECK, detail).listing(self.problems, Status::Fail))
    }
}

/// The policy of the last decision and that of the next. They differ where the signer restarted under another policy
/// somewhere between the two. `rules` has one item for each span, and at least one.
fn in_force<'a>(
    spans: &[PolicySpan],
    rules: &[&'a LabelRules],
    run_seq: u64,
) -> [&'a LabelRules; 2] {
    let last = spans
        .partition_point(|span| span.first <= run_seq)
        .saturating_sub(1);
    let next = spans
        .partition_point(|span| span.last < run_seq)
        .min(spans.len() - 1);
    [rules[last], rules[next]]
}

#[derive(PartialEq, Eq, Hash)]
struct Call {
    tool: Option<String>,
    rule_ids: Vec<String>,
}

/// A rule that applies only to a run with certain labels.
struct Condition {
    rule_id: String,
    needs: Labels,
    /// For a rule that matches the labels of a call's other rules: its pattern, and the class that it is for.
    on_labels: Option<(Regex, Option<String>)>,
}

/// What one policy says of labels.
struct LabelRules {
    policy: Arc<Policy>,
    conditions: Vec<Condition>,
    /// A run carries only the labels that its policy reads.
    read: Labels,
}

fn known(names: &[String]) -> Result<Labels, String> {
    let find =
        |name: &String| label(name).ok_or_else(|| format!("it reads the unknown label {name:.64}"));
    names.iter().map(find).collect()
}

impl Condition {
    fn of(rule: &Rule, needs: &[String]) -> Result<Self, String> {
        let mut on_labels = None;
        if rule.field.as_deref() == Some("labels") && rule.tool.is_none() {
            let pattern = Regex::new(rule.pattern.as_deref().unwrap_or_default())
                .map_err(|error| format!("the pattern of rule {:.64}: {error}", rule.id))?;
            on_labels = Some((pattern, rule.class.clone()));
        }
        Ok(Self {
            rule_id: rule.id.clone(),
            needs: known(needs)?,
            on_labels,
        })
    }
}

impl LabelRules {
    fn of(policy: Arc<Policy>) -> Result<Self, String> {
        let conditions: Vec<_> = policy
            .rules()
            .filter_map(|rule| Some(Condition::of(rule, &rule.when.as_ref()?.run_has)))
            .collect::<Result<_, _>>()?;
        let mut read = known(policy.run_bound())?;
        read.extend(conditions.iter().flat_map(|condition| &condition.needs));
        Ok(Self {
            policy,
            conditions,
            read,
        })
    }

    fn labels_of_rules(&self, call: &Call) -> Labels {
        let labels = call
            .rule_ids
            .iter()
            .filter_map(|id| self.policy.label_of(id));
        labels
            .filter_map(|name| self.read.get(name).copied())
            .collect()
    }

    /// The labels that a call sets when it runs.
    fn set_by_call(&self, call: &Call) -> Labels {
        let tool = call.tool.as_deref();
        // A harness call is a message among the agent's own parts.
        if tool.is_some_and(|tool| self.policy.class_of(tool) == "harness") {
            return Labels::new();
        }
        if call.rule_ids.iter().any(|id| id == "TK-OVERSIZE") {
            return self.read.clone();
        }
        let mut labels = self.labels_of_rules(call);
        if tool.is_some_and(|tool| self.policy.distrusts_results_of(tool)) {
            labels.extend(self.read.get(UNTRUSTED_CONTENT));
        }
        labels
    }

    fn set_by(&self, effect: &Effect) -> Labels {
        match effect {
            Effect::Ran(call) => self.set_by_call(call),
            Effect::UntrustedInput => self
                .read
                .get(UNTRUSTED_CONTENT)
                .into_iter()
                .copied()
                .collect(),
            Effect::Unknown => self.read.clone(),
        }
    }
}

/// What a record shows that the run did.
enum Effect {
    Ran(Arc<Call>),
    UntrustedInput,
    Unknown,
}

/// A record that set a label which the signer has not added yet.
#[derive(Clone, Copy)]
struct Cause {
    seq: u64,
    run_seq: u64,
}

#[derive(Default)]
struct Replay {
    carried: Labels,
    owed: HashMap<&'static str, Cause>,
    /// Labels that only one of two policies in force would add.
    allowed: HashMap<&'static str, Cause>,
    /// The run's owner, and whoever else writes in it or is called for.
    requesters: HashSet<Id>,
    decided: HashMap<Id, Arc<Call>>,
    asked: HashMap<Id, Arc<Call>>,
    /// Most calls are alike, so each is kept once.
    distinct_calls: HashSet<Arc<Call>>,
}

impl Replay {
    fn take(&mut self, record: &Signed<'_>, rules: [&LabelRules; 2], totals: &mut Totals) {
        if record.kind == "run.label" {
            let fault = self.take_change(record.data, rules, &mut totals.inherited);
            return totals
                .problems
                .extend(fault.map(|fault| format!("seq {}: {fault}", record.seq)));
        }
        if matches!(&*record.kind, "policy.decision" | "approval.consumed") {
            self.allowed.clear();
            if !self.owed.is_empty() {
                self.settle(&format!(" before seq {}", record.seq), &mut totals.problems);
            }
        }
        let Some(effect) = self.effect_of(record, rules[0], &mut totals.problems) else {
            return;
        };
        let [first, second] = rules.map(|rules| rules.set_by(&effect));
        let cause = Cause {
            seq: record.seq,
            run_seq: record.run_seq,
        };
        for &label in first.union(&second) {
            if self.carried.contains(label) || self.owed.contains_key(label) {
                continue;
            }
            let by_both = first.contains(label) && second.contains(label);
            let pending = if by_both {
                &mut self.owed
            } else {
                &mut self.allowed
            };
            pending.entry(label).or_insert(cause);
        }
    }

    /// Reports each label that the signer should have added by now, and goes on as if it had.
    fn settle(&mut self, when: &str, problems: &mut Problems) {
        for label in LABELS {
            if let Some(Cause { seq, .. }) = self.owed.remove(label) {
                problems.push(format_args!(
                    "seq {seq}: sets {label}, which no run.label adds{when}"
                ));
                self.carried.insert(label);
            }
        }
    }

    fn call(&mut self, tool: Json<'_>, rule_ids: Json<'_>) -> Arc<Call> {
        let call = Arc::new(Call {
            tool: tool.as_str().map(String::from),
            rule_ids: strings(rule_ids),
        });
        let call = self.distinct_calls.get(&call).cloned().unwrap_or(call);
        self.distinct_calls.insert(Arc::clone(&call));
        call
    }

    fn effect_of(
        &mut self,
        record: &Signed<'_>,
        rules: &LabelRules,
        problems: &mut Problems,
    ) -> Option<Effect> {
        let field = |name| record.data.get(name);
        match &*record.kind {
            "policy.decision" => {
                let [decision, tool, rule_ids, cited, caller] =
                    record
                        .data
                        .pick(["decision", "tool", "rule_ids", "run_labels", "caller"]);
                let call = self.call(tool, rule_ids);
                let is_retry = self
                    .decided
                    .insert(Id::of_string(record.tool_call_id), Arc::clone(&call))
                    .is_some();
                let faults = self.check_decision(&call, &labels(cited), is_retry, rules);
                problems.extend(
                    faults
                        .iter()
                        .map(|fault| format!("seq {}: {fault}", record.seq)),
                );
                self.requesters.insert(Id::of_string(caller));
                return (decision.is("allow") || decision.is("flag")).then_some(Effect::Ran(call));
            }
            "approval.consumed" => {
                return self
                    .asked
                    .get(&Id::of_string(field("approval_id")))
                    .cloned()
                    .map(Effect::Ran);
            }
            "capture.gap" if field("kind").is("executed_against_policy") => {
                return self
                    .decided
                    .get(&Id::of_string(record.tool_call_id))
                    .cloned()
                    .map(Effect::Ran);
            }
            "capture.gap" if LOST_CALLS.iter().any(|kind| field("kind").is(kind)) => {
                return Some(Effect::Unknown);
            }
            "reconcile.hook_missing" => return Some(Effect::Unknown),
            "input.observed" if field("trust").is("untrusted") => {
                return Some(Effect::UntrustedInput);
            }
            "approval.request" => {
                let call = self.call(field("binding").get("tool"), field("rule_ids"));
                self.asked.insert(Id::of_string(field("approval_id")), call);
            }
            "run.registered" => {
                self.requesters
                    .insert(Id::of_text(&identity(field("identity"))));
                self.requesters.insert(Id::of_string(field("caller")));
            }
            "run.writer" => _ = self.requesters.insert(Id::of_string(field("identity"))),
            _ => {}
        }
        None
    }

    fn check_decision(
        &self,
        call: &Call,
        cited: &Labels,
        is_retry: bool,
        rules: &LabelRules,
    ) -> Vec<String> {
        let held = &self.carried | &rules.labels_of_rules(call);
        let mut faults: Vec<_> = cited
            .difference(&held)
            .map(|label| format!("run_labels names {label}, which the run did not carry"))
            .collect();
        let class = call
            .tool
            .as_deref()
            .filter(|tool| !tool.is_empty())
            .map(|tool| rules.policy.class_of(tool));
        for Condition {
            rule_id,
            needs,
            on_labels,
        } in &rules.conditions
        {
            let needed = || Vec::from_iter(needs.iter().copied()).join(", ");
            if call.rule_ids.contains(rule_id) {
                if !needs.is_subset(cited) {
                    faults.push(format!(
                        "{rule_id:.64} applied without run_labels naming {}",
                        needed()
                    ));
                }
            } else if let Some((pattern, for_class)) = on_labels
                // The signer answers a retry as it did before.
                && !is_retry
                && needs.is_subset(&held)
                && class.is_some_and(|class| class != "harness" && for_class.as_ref().is_none_or(|own| own == class))
            {
                let names: BTreeSet<_> = call
                    .rule_ids
                    .iter()
                    .filter_map(|id| rules.policy.label_of(id))
                    .collect();
                let names = Vec::from_iter(names).join(" ");
                if pattern.is_match(&names) {
                    faults.push(format!(
                        "{rule_id:.64} applies (the call's labels are '{names:.200}', and the run carried {}), but \
                         the decision does not name it",
                        needed()
                    ));
                }
            }
        }
        faults
    }

    /// Takes a `run.label`, and gives what is wrong with it.
    fn take_change(
        &mut self,
        data: Json<'_>,
        rules: [&LabelRules; 2],
        inherited: &mut u64,
    ) -> Option<String> {
        let [name, action, source, by, self_cleared, ended_run] = data.pick([
            "label",
            "action",
            "source",
            "identity",
            "self_cleared",
            "run_id",
        ]);
        let label = label(&name.as_str()?)?;
        if action.is("add") {
            let causes = [self.owed.remove(label), self.allowed.remove(label)];
            if !self.carried.insert(label) {
                return Some(format!("adds {label}, which the run carries already"));
            }
            let Some(source) = source.as_u64() else {
                let is_read = rules.iter().any(|rules| rules.read.contains(label));
                *inherited += u64::from(is_read);
                return (!is_read)
                    .then(|| format!("inherits {label}, which the run's policy does not read"));
            };
            let is_caused = causes.iter().flatten().any(|cause| cause.run_seq == source);
            return (!is_caused)
                .then(|| format!("adds {label} citing run_seq {source}, which does not set it under the run's policy"));
        }
        if ended_run.exists() {
            None
        } else if !self.carried.contains(label) {
            Some(format!("clears {label}, which the run does not carry"))
        } else if self.requesters.contains(&Id::of_string(by)) && !self_cleared.is_true() {
            Some(format!(
                "{label} cleared by the run's own owner, or by one of its writers or callers"
            ))
        } else {
            self.carried.remove(label);
            None
        }
    }
}
