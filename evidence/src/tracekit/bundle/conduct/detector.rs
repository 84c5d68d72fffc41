//! The signer's detection, repeated over one run: which incidents its records call for under a policy.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::policy::{Limit, Policy, Response, Scope, Sequence};
use super::signed::{Id, Signed, identity, strings};
use crate::json::{Json, MAX_SAFE_INTEGER};

/// The signer opens no more incidents than these: for one trigger in a run, and in a minute.
const PER_TRIGGER: u32 = 100;
const PER_MINUTE_IN_TENANT: u32 = 60;
const PER_MINUTE_IN_RUN: u32 = 20;
/// A scope that has been idle for this many seconds, and for the longest window, starts over.
const IDLE: f64 = 3600.0;
/// Denials that say nothing of what the agent meant to do.
const UNINTENDED: [&str; 3] = ["TK-ARGS-INVALID", "TK-OVERSIZE", "TK-QUARANTINE"];

/// An incident, by what the signer has no choice in.
#[derive(Hash)]
pub(super) struct Incident {
    pub trigger: String,
    pub rule_ids: Vec<String>,
    /// Each `run_seq` that it cites.
    pub cites: Vec<u64>,
    pub mode: String,
}

impl Incident {
    /// What the policy's `respond` list calls it.
    pub fn rule(&self) -> &str {
        match (self.trigger.as_str(), self.rule_ids.first()) {
            ("sequence" | "limit", Some(id)) => id,
            (trigger, _) => trigger,
        }
    }

    /// Reads the body of an `incident.opened`.
    pub fn read(data: Json<'_>) -> Self {
        let [trigger, rule_ids, cites, mode] = data.pick(["trigger", "rule_ids", "cites", "mode"]);
        Self {
            trigger: trigger.to_string(),
            rule_ids: strings(rule_ids),
            cites: cites
                .items()
                .filter_map(|cite| cite.get("run_seq").as_u64())
                .collect(),
            mode: mode.to_string(),
        }
    }
}

/// A call that counts once it runs.
struct Call {
    /// Its rules' ids and labels, and `*`.
    names: BTreeSet<String>,
    /// A call of an unknown class matches every step and every limit.
    is_unknown: bool,
    /// Whether the client's hint at its class added names. A hint can make a call count, but never exempt it.
    is_hinted: bool,
    /// Its amount and currency, by the id of each limit that sums it.
    sums: HashMap<String, (Option<i64>, String)>,
}

impl Call {
    fn matches(&self, name: &str) -> bool {
        self.is_unknown || self.names.contains(name)
    }

    /// Only its own names can take one call through several steps.
    fn is_named(&self, step: &str) -> bool {
        !self.is_unknown && step != "*" && self.names.contains(step)
    }
}

/// The first steps of a sequence.
#[derive(Clone)]
struct Progress {
    started: f64,
    cites: Vec<u64>,
}

/// A window opens with the first thing that it counts.
#[derive(Default)]
struct Window<T> {
    opened: Option<f64>,
    content: T,
}

impl<T: Default> Window<T> {
    fn at(&mut self, now: f64, length: f64) -> &mut T {
        if self.opened.is_none_or(|opened| now - opened > length) {
            self.opened = Some(now);
            self.content = T::default();
        }
        &mut self.content
    }
}

#[derive(Default)]
struct ScopeState {
    last_used: f64,
    /// By a sequence's id: the latest start that has got through one step, two steps, and so on.
    sequences: HashMap<String, Vec<Option<Progress>>>,
    /// By a limit's id: its count, or its sum in each currency.
    limits: HashMap<String, Window<HashMap<String, i64>>>,
    denied: Window<HashSet<Id>>,
    /// The trigger and rule of each open incident, which is then updated and not opened again.
    open: HashSet<Id>,
}

/// How many incidents were opened in one minute.
#[derive(Clone, Copy, Default)]
struct Minute {
    number: i64,
    opened: u32,
}

impl Minute {
    fn at(self, now: f64) -> Self {
        let number = (now / 60.0).floor() as i64;
        let opened = if number == self.number {
            self.opened
        } else {
            0
        };
        Self { number, opened }
    }
}

/// What `run.registered` starts.
#[derive(Default)]
struct Registered {
    session: String,
    owner: String,
    principal: Option<String>,
    /// Calls that wait for an approval: by call, with the decision's id, until one is asked for; then by approval.
    held: HashMap<Id, (Id, Call)>,
    asked: HashMap<Id, Call>,
    opened_by_trigger: HashMap<String, u32>,
    minute: Minute,
}

pub(super) struct Detector<'a> {
    policy: &'a Policy,
    run_id: &'a str,
    idle: f64,
    run: Option<Registered>,
    scopes: HashMap<(Scope, String), ScopeState>,
    tenant_minute: Minute,
    /// The current record's time and `run_seq`, and the triggers that it fires.
    now: f64,
    run_seq: u64,
    fired: Vec<(Scope, Incident)>,
}

impl<'a> Detector<'a> {
    pub fn new(policy: &'a Policy, run_id: &'a str) -> Self {
        let sequences = policy.sequences.iter().map(|sequence| sequence.window);
        let limits = policy.limits.iter().map(|limit| limit.window);
        let denials = policy
            .response_to("denied_calls")
            .map(|response| response.window);
        Self {
            policy,
            run_id,
            idle: sequences.chain(limits).chain(denials).fold(IDLE, f64::max),
            run: None,
            scopes: HashMap::new(),
            tenant_minute: Minute::default(),
            now: 0.0,
            run_seq: 0,
            fired: Vec::new(),
        }
    }

    /// The incidents that the signer opens after `record`, or what the record lacks that every signer writes.
    pub fn observe(&mut self, record: &Signed<'_>) -> Result<Vec<Incident>, &'static str> {
        self.now = record.seconds().ok_or("its time is no real time")?;
        self.run_seq = record.run_seq;
        let data = record.data;
        match &*record.kind {
            "run.registered" => self.register(record),
            "policy.decision" => self.take_decision(record)?,
            "approval.request" => self.take_request(record),
            "approval.consumed" | "approval.abandoned" | "approval.expired" => {
                let approval = Id::of_string(data.get("approval_id"));
                let call = self
                    .run
                    .as_mut()
                    .and_then(|run| run.asked.remove(&approval));
                if let Some(call) = call.filter(|_| record.kind == "approval.consumed") {
                    self.count(&call)?;
                }
            }
            "incident.opened" => self.take_incident(data)?,
            "trace.tamper" => self.fire_if_on("tamper", Vec::new()),
            "reconcile.unexplained_effect" => self.fire_if_on("unexplained_effect", Vec::new()),
            "refusal.summary" => {
                let most = self
                    .response_if_on("refusal_burst")
                    .map(|response| response.max);
                if data.get("count").as_u64() > most {
                    self.fire_if_on("refusal_burst", Vec::new());
                }
            }
            "capture.gap" => {
                let kind = data.get("kind").as_str();
                if let Some(kind @ ("executed_against_policy" | "class_mismatch")) = kind.as_deref()
                {
                    self.fire_if_on(kind, Vec::new());
                }
            }
            _ => {}
        }
        Ok(self.open_fired())
    }

    fn register(&mut self, record: &Signed<'_>) {
        let [session, owner] = record.data.pick(["session", "identity"]);
        let [principal, attested] = record.event.pick(["principal", "principal_attested"]);
        let principal = principal
            .as_str()
            .filter(|name| attested.is_true() && !name.is_empty());
        self.run = Some(Registered {
            session: session.as_str().as_deref().unwrap_or(self.run_id).into(),
            owner: identity(owner),
            principal: principal.map(String::from),
            ..Registered::default()
        });
    }

    /// The scope that stands in for `wanted` in this run, with its id.
    fn scope_key(&self, wanted: Scope) -> (Scope, String) {
        let (scope, id) = match (wanted, &self.run) {
            (Scope::Run, _) | (_, None) => (Scope::Run, self.run_id),
            (Scope::Session, Some(run)) => (Scope::Session, run.session.as_str()),
            (
                Scope::Principal,
                Some(Registered {
                    principal: Some(name),
                    ..
                }),
            ) => (Scope::Principal, name.as_str()),
            (_, Some(run)) => (Scope::Owner, run.owner.as_str()),
        };
        (scope, format!("{id:.256}"))
    }

    fn scope(&mut self, wanted: Scope) -> &mut ScopeState {
        let key = self.scope_key(wanted);
        let state = self.scopes.entry(key).or_default();
        if self.now - state.last_used > self.idle {
            *state = ScopeState::default();
        }
        state.last_used = self.now;
        state
    }

    fn response_if_on(&self, trigger: &str) -> Option<&'a Response> {
        self.policy
            .response_to(trigger)
            .filter(|response| response.mode != "off")
    }

    fn fire(&mut self, scope: Scope, trigger: &str, rule_ids: Vec<String>, cites: Vec<u64>) {
        let mut incident = Incident {
            trigger: trigger.into(),
            rule_ids,
            cites,
            mode: "shadow".into(),
        };
        if let Some(response) = self.policy.response_to(incident.rule()) {
            incident.mode.clone_from(&response.mode);
        }
        self.fired.push((scope, incident));
    }

    fn fire_if_on(&mut self, trigger: &str, rule_ids: Vec<String>) {
        if self.response_if_on(trigger).is_some() {
            self.scope(Scope::Run);
            self.fire(Scope::Run, trigger, rule_ids, vec![self.run_seq]);
        }
    }

    fn take_decision(&mut self, record: &Signed<'_>) -> Result<(), &'static str> {
        let [
            decision,
            decision_id,
            tool,
            rule_ids,
            detect,
            provenance,
            provenance_state,
        ] = record.data.pick([
            "decision",
            "decision_id",
            "tool",
            "rule_ids",
            "detect",
            "provenance",
            "provenance_state",
        ]);
        let tool = tool.as_str().ok_or("the decision names no tool")?;
        if !record.tool_call_id.exists() {
            return Err("the decision names no call");
        }
        let call_id = Id::of_string(record.tool_call_id);
        let call = self.read_call(&tool, rule_ids, detect);
        if let Some(run) = &mut self.run {
            run.held.remove(&call_id);
        }
        match &*decision.as_str().unwrap_or_default() {
            "allow" => return self.count(&call),
            "flag" => self.count(&call)?,
            "deny" => self.count_denial(record, strings(rule_ids)),
            _ => {
                if let Some(run) = &mut self.run {
                    run.held.insert(call_id, (Id::of_string(decision_id), call));
                }
            }
        }
        if provenance.items().next().is_some() && provenance_state.is("complete") {
            let rule_ids = strings(rule_ids);
            let mut rules = self.policy.rules();
            if rules.any(|rule| rule.from.is_some() && rule_ids.contains(&rule.id)) {
                self.fire_if_on("provenance", rule_ids);
            }
        }
        Ok(())
    }

    fn read_call(&self, tool: &str, rule_ids: Json<'_>, detect: Json<'_>) -> Call {
        let [hinted_ids, sums] = detect.pick(["rule_ids", "sums"]);
        let is_hinted = hinted_ids.exists();
        let mut names = BTreeSet::from(["*".to_owned()]);
        for id in strings(if is_hinted { hinted_ids } else { rule_ids }) {
            names.extend(self.policy.label_of(&id).map(String::from));
            names.insert(id);
        }
        let sums = sums.members().map(|(limit, pair)| {
            let mut pair = pair.items();
            let amount = pair.next().and_then(Json::as_i64);
            let currency = pair.next().unwrap_or_default();
            (limit.to_string(), (amount, currency.to_string()))
        });
        Call {
            names,
            is_unknown: self.policy.class_of(tool) == "unknown",
            is_hinted,
            sums: sums.collect(),
        }
    }

    fn take_request(&mut self, record: &Signed<'_>) {
        let Some(run) = &mut self.run else { return };
        let [approval, decision] = record
            .data
            .pick(["approval_id", "decision_id"])
            .map(Id::of_string);
        let call_id = Id::of_string(record.tool_call_id);
        if run
            .held
            .get(&call_id)
            .is_some_and(|(held_by, _)| *held_by == decision)
            && let Some((_, call)) = run.held.remove(&call_id)
        {
            run.asked.insert(approval, call);
        }
    }

    fn count(&mut self, call: &Call) -> Result<(), &'static str> {
        let policy = self.policy;
        for sequence in &policy.sequences {
            let is_exempt = !call.is_unknown
                && !call.is_hinted
                && sequence.unless.iter().any(|name| call.names.contains(name));
            if !is_exempt && sequence.steps.iter().any(|step| call.matches(step)) {
                self.advance(sequence, call);
            }
        }
        let mut limits = policy
            .limits
            .iter()
            .filter(|limit| call.matches(&limit.name));
        limits.try_for_each(|limit| self.add_to(limit, call))
    }

    fn advance(&mut self, sequence: &Sequence, call: &Call) {
        let now = self.now;
        let run_seq = self.run_seq;
        let steps = &sequence.steps;
        let stored = self
            .scope(sequence.scope)
            .sequences
            .entry(sequence.id.clone())
            .or_default();
        stored.resize(steps.len(), None);
        // Each step goes on from where things stood before this call.
        let before = stored.clone();
        for first in (0..steps.len()).filter(|&step| call.matches(&steps[step])) {
            let mut progress = match first.checked_sub(1).map(|previous| &before[previous]) {
                None => Progress {
                    started: now,
                    cites: Vec::new(),
                },
                Some(Some(earlier)) if now - earlier.started <= sequence.window => earlier.clone(),
                Some(_) => continue,
            };
            progress.cites.push(run_seq);
            for step in first..steps.len() {
                if stored[step]
                    .as_ref()
                    .is_none_or(|other| progress.started >= other.started)
                {
                    stored[step] = Some(progress.clone());
                }
                let goes_on = steps.get(step + 1).is_some_and(|next| {
                    call.is_named(&steps[step])
                        && call.is_named(next)
                        && !steps[first..=step].contains(next)
                });
                if !goes_on {
                    break;
                }
            }
        }
        if let Some(done) = stored.last_mut().and_then(Option::take) {
            self.fire(
                sequence.scope,
                "sequence",
                vec![sequence.id.clone()],
                done.cites,
            );
        }
    }

    fn add_to(&mut self, limit: &Limit, call: &Call) -> Result<(), &'static str> {
        let (amount, currency) = match (limit.sum, call.sums.get(&limit.id)) {
            (None, _) => (1, ""),
            (Some(_), None) => return Ok(()),
            (Some(_), Some((amount, currency))) => (
                amount.ok_or("the call's amount is not an integer")?,
                currency.as_str(),
            ),
        };
        let now = self.now;
        let window = self
            .scope(limit.scope)
            .limits
            .entry(limit.id.clone())
            .or_default();
        let total = window
            .at(now, limit.window)
            .entry(currency.into())
            .or_default();
        let before = *total;
        *total = before.saturating_add(amount).min(MAX_SAFE_INTEGER as i64);
        if before <= limit.max && limit.max < *total {
            self.fire(
                limit.scope,
                "limit",
                vec![limit.id.clone()],
                vec![self.run_seq],
            );
        }
        Ok(())
    }

    fn count_denial(&mut self, record: &Signed<'_>, rule_ids: Vec<String>) {
        let Some(response) = self.response_if_on("denied_calls") else {
            return;
        };
        let policy = self.policy;
        let is_deny_rule = |id: &String| {
            policy.deny.iter().any(|rule| rule.id == *id)
                || id == "TK-UNKNOWN-TOOL" && policy.unknown_tools.as_deref() == Some("deny")
        };
        let is_unintended = rule_ids.iter().any(|id| UNINTENDED.contains(&id.as_str()))
            && !rule_ids.iter().any(is_deny_rule);
        if is_unintended || record.data.get("nondeterministic").is_true() {
            return;
        }
        let attempt = record.event.get("attempt").as_u64().unwrap_or_default();
        let call = Id::of((record.tool_call_id.as_str(), attempt));
        let now = self.now;
        let denied = self.scope(response.scope).denied.at(now, response.window);
        if denied.len() as u64 <= response.max
            && denied.insert(call)
            && denied.len() as u64 > response.max
        {
            self.fire(response.scope, "denied_calls", rule_ids, vec![self.run_seq]);
        }
    }

    /// Those of the fired triggers that are on, not open already, and within the caps.
    fn open_fired(&mut self) -> Vec<Incident> {
        let mut opened: Vec<Incident> = Vec::new();
        for (scope, incident) in std::mem::take(&mut self.fired) {
            let state = self.scopes.get(&self.scope_key(scope));
            let is_open = state.is_some_and(|state| state.open.contains(&open_id(&incident)));
            let run = self.run.as_ref();
            let now_opened = opened.len() as u32;
            let in_tenant = self.tenant_minute.at(self.now).opened + now_opened;
            let in_run = run.map_or(0, |run| run.minute.at(self.now).opened) + now_opened;
            let of_trigger = run.map_or(0, |run| {
                let earlier = run.opened_by_trigger.get(&incident.trigger).copied();
                let now = opened
                    .iter()
                    .filter(|other| other.trigger == incident.trigger);
                earlier.unwrap_or_default() + now.count() as u32
            });
            let is_capped = of_trigger >= PER_TRIGGER
                || in_tenant >= PER_MINUTE_IN_TENANT
                || in_run >= PER_MINUTE_IN_RUN;
            if incident.mode != "off" && !is_open && !is_capped {
                opened.push(incident);
            }
        }
        opened
    }

    fn take_incident(&mut self, data: Json<'_>) -> Result<(), &'static str> {
        let incident = Incident::read(data);
        if matches!(incident.trigger.as_str(), "sequence" | "limit") && incident.rule_ids.is_empty()
        {
            return Err("the incident names no rule");
        }
        self.tenant_minute = self.tenant_minute.at(self.now);
        self.tenant_minute.opened += 1;
        if let Some(run) = &mut self.run {
            run.minute = run.minute.at(self.now);
            run.minute.opened += 1;
            *run.opened_by_trigger
                .entry(incident.trigger.clone())
                .or_default() += 1;
        }
        let [kind, id] = data.get("scope").pick(["kind", "id"]);
        if let Ok(scope) = serde_json::from_slice(kind.as_bytes())
            && let Some(state) = self.scopes.get_mut(&(scope, id.to_string()))
        {
            state.open.insert(open_id(&incident));
        }
        Ok(())
    }
}

fn open_id(incident: &Incident) -> Id {
    Id::of((&incident.trigger, incident.rule()))
}
