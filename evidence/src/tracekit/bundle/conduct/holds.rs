//! Whether a run's records honour the holds and quarantines that they record.

use std::collections::{HashMap, HashSet};

use super::signed::{Id, Signed, strings};
use crate::json::Json;

/// A `run.resumed` can name no more incidents than this, and each record is compared with all of them.
const MAX_INCIDENTS_AT_ONCE: usize = 1024;

/// An enforced response that no `run.held` or `run.quarantined` has followed yet.
struct Due {
    incident: String,
    seq: u64,
    action: &'static str,
}

#[derive(Default)]
pub(super) struct Holds {
    /// The incidents that hold the run, oldest first.
    held_by: Vec<String>,
    quarantined_by: Option<String>,
    due: Vec<Due>,
    /// The decisions whose calls were running when a response took effect.
    in_flight: HashSet<Id>,
    /// The incident under which each approval was asked for, if any.
    asked_under: HashMap<Id, Id>,
    /// The calls that a person let through a hold.
    released: HashSet<Id>,
}

impl Holds {
    /// Whether so many incidents bear on the run that it can be followed no further.
    pub fn is_overwhelmed(&self) -> bool {
        self.held_by.len().max(self.due.len()) > MAX_INCIDENTS_AT_ONCE
    }

    /// Takes the run's next record, and gives what is wrong with it.
    pub fn take(&mut self, record: &Signed<'_>, run_id: &str) -> Vec<String> {
        let data = record.data;
        let mut problems = Vec::new();
        let fault = match &*record.kind {
            "incident.opened" => {
                self.take_incident(record, run_id);
                None
            }
            "run.held" | "run.quarantined" => {
                self.take_response(record);
                None
            }
            "run.resumed" => self.take_resumption(data),
            "policy.decision" => {
                // The signer writes an enforced response before it decides the run's next call.
                problems = self.overdue();
                self.check_decision(data)
            }
            "approval.request" => self.take_request(data),
            "approval" => self.check_approval(data),
            "approval.consumed" => self.take_consumption(record),
            "tool.result" => self.check_result(record),
            _ => None,
        };
        problems.extend(fault.map(|fault| format!("seq {}: {fault}", record.seq)));
        problems
    }

    /// The enforced responses that should have been written by now.
    pub fn overdue(&mut self) -> Vec<String> {
        if self.quarantined_by.is_some() {
            return Vec::new();
        }
        let describe = |Due {
                            incident,
                            seq,
                            action,
                        }| {
            format!(
                "seq {seq}: incident {incident} enforces {action} on this run, which no run.held or run.quarantined \
                 follows"
            )
        };
        self.due.drain(..).map(describe).collect()
    }

    /// Such as `while the run is held by incident a and b`.
    fn state(&self) -> String {
        match &self.quarantined_by {
            Some(incident) => format!("while the run is quarantined by incident {incident}"),
            None => format!(
                "while the run is held by incident {}",
                self.held_by.join(" and ")
            ),
        }
    }

    fn is_free(&self) -> bool {
        self.quarantined_by.is_none() && self.held_by.is_empty()
    }

    /// Whether a call that was put to a person under `incident` may go on.
    fn lets_through(&self, incident: Option<Id>) -> bool {
        // A quarantine empties `held_by`, so it lets nothing through.
        self.is_free()
            || self
                .held_by
                .iter()
                .any(|own| Some(Id::of_text(own)) == incident)
    }

    fn take_incident(&mut self, record: &Signed<'_>, run_id: &str) {
        let [incident, scope, actions] = record.data.pick(["incident_id", "scope", "actions"]);
        let is_of_this_run = scope.get("kind").is("run") && scope.get("id").is(run_id);
        let action = ["quarantine", "hold"]
            .into_iter()
            .find(|action| actions.items().any(|own| own.is(action)));
        // Nothing more is due from a run that is quarantined.
        if let Some(action) = action.filter(|_| is_of_this_run && self.quarantined_by.is_none()) {
            self.due.retain(|due| !incident.is(&due.incident));
            self.due.push(Due {
                incident: incident.to_string(),
                seq: record.seq,
                action,
            });
        }
    }

    fn take_response(&mut self, record: &Signed<'_>) {
        let [incident, in_flight] = record.data.pick(["incident_id", "in_flight"]);
        let incident = incident.to_string();
        self.due.retain(|due| due.incident != incident);
        let decisions = in_flight
            .items()
            .map(|call| Id::of_string(call.get("decision_id")));
        self.in_flight.extend(decisions);
        if record.kind == "run.quarantined" {
            self.quarantined_by = Some(incident);
            self.held_by.clear();
        } else if self.quarantined_by.is_none() && !self.held_by.contains(&incident) {
            self.held_by.push(incident);
        }
    }

    fn take_resumption(&mut self, data: Json<'_>) -> Option<String> {
        let [incident, said] = data.pick(["incident_id", "held_by"]);
        self.held_by.retain(|own| !incident.is(own));
        let said = strings(said);
        let agrees =
            said.len() == self.held_by.len() && self.held_by.iter().all(|own| said.contains(own));
        let list = |incidents: &[String], none: &str| match incidents {
            [] => none.to_owned(),
            some => some.join(" and "),
        };
        (!agrees).then(|| {
            format!(
                "run.resumed says {} still holds the run, its records {}",
                list(&said, "no incident"),
                list(&self.held_by, "none")
            )
        })
    }

    fn check_decision(&self, data: Json<'_>) -> Option<String> {
        if self.is_free() {
            return None;
        }
        let [decision, incident] = data.pick(["decision", "incident_id"]);
        let is_held_call = decision.is("ask") && self.lets_through(Some(Id::of_string(incident)));
        (!decision.is("deny") && !is_held_call).then(|| format!("{decision} {}", self.state()))
    }

    fn take_request(&mut self, data: Json<'_>) -> Option<String> {
        let [approval, incident] = data.pick(["approval_id", "incident_id"]);
        let approval = Id::of_string(approval);
        let incident = incident.exists().then(|| Id::of_string(incident));
        match incident {
            Some(incident) => self.asked_under.insert(approval, incident),
            None => self.asked_under.remove(&approval),
        };
        (!self.lets_through(incident))
            .then(|| format!("an approval asked {}, not as its held call", self.state()))
    }

    fn check_approval(&self, data: Json<'_>) -> Option<String> {
        let [approval, decision, incident] = data.pick(["approval_id", "decision", "incident_id"]);
        let asked_under = self.asked_under.get(&Id::of_string(approval))?;
        let [kind, self_approved, person, approver] = data.pick([
            "approver_kind",
            "self_approved",
            "person",
            "approver_identity",
        ]);
        let is_by_person = !kind.is("agent")
            && !self_approved.is_true()
            && (person.exists() || approver.get("person").exists());
        (decision.is("approve") && !(is_by_person && Id::of_string(incident) == *asked_under)).then(
            || "a held call approved by other than a person, or without its incident id".into(),
        )
    }

    fn take_consumption(&mut self, record: &Signed<'_>) -> Option<String> {
        let approval = Id::of_string(record.data.get("approval_id"));
        let incident = self.asked_under.get(&approval).copied();
        if !self.lets_through(incident) {
            return Some(format!("an approval consumed {}", self.state()));
        }
        self.released
            .extend(incident.map(|_| Id::of_string(record.tool_call_id)));
        None
    }

    fn check_result(&self, record: &Signed<'_>) -> Option<String> {
        let is_allowed = self.is_free()
            || self
                .in_flight
                .contains(&Id::of_string(record.data.get("decision_id")))
            || self.quarantined_by.is_none()
                && self.released.contains(&Id::of_string(record.tool_call_id));
        (!is_allowed).then(|| {
            format!(
                "a result {}, of a call neither in flight then nor approved by a person for it",
                self.state()
            )
        })
    }
}
