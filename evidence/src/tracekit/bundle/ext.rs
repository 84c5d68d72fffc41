//! The non-critical slot: names in an event's `ext`, and records of type `ext`.

use std::collections::HashSet;

use super::lines::Entry;
use super::schema::shape::Shape::{self, *};
use super::schema::shape::{is_lower_name, object};
use super::schema::values::{HASH, ID};
use super::tally::Tally;
use crate::json::Json;
use crate::tracekit::Event;
use crate::verify::verdict::{Check, Problems, Status};

const AMENDED: &str = "amended";
const OPENSHELL_POLICY: &str = "openshell.policy";
const BOX: &str = "box";
const GRANT: &str = "grant";
const NAMES_SHOWN: usize = 20;

/// The label of a run that a Tracekit Box kept away from the signing key.
const BOX_LABEL: Shape = object! {
    id: ID, image_digest: HASH, allow: List(0, usize::MAX, &Text(usize::MAX)), engine: OneOf("firecracker");
    optional channel: OneOf("agent")
};

/// Where in the bundle a record is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    OutsideRuns,
    StartOfRun,
    LaterInRun,
}

#[derive(Default)]
struct Interpreted {
    good: u64,
    values: Tally,
    bad: Problems,
}

#[derive(Default)]
pub(super) struct Ext {
    /// Key records and those that leaves point to can be in a run as well, and count once.
    counted_outside_runs: HashSet<u64>,
    unread: Tally,
    amended: Interpreted,
    policy_changes: Interpreted,
    /// The bundle's own runs that have a box label, and the labels that no signer writes.
    boxed_runs: u64,
    bad_box_labels: Problems,
}

fn is_pointer(value: Json<'_>) -> bool {
    value.as_str().is_some_and(|pointer| {
        let escapes_are_whole = pointer
            .split('~')
            .skip(1)
            .all(|rest| rest.starts_with(['0', '1']));
        pointer.starts_with('/') && pointer.chars().count() <= 256 && escapes_are_whole
    })
}

fn has_box_label(event: &Event<'_>) -> bool {
    BOX_LABEL.fits(event.ext.get(BOX))
        && event.r#type.is("run.registered")
        && event.data.get("identity").get("scheme").is("uid")
}

impl Ext {
    pub(super) fn observe(&mut self, Entry { record, event, .. }: &Entry<'_>, place: Place) {
        let in_run = place != Place::OutsideRuns;
        self.boxed_runs += u64::from(place == Place::StartOfRun && has_box_label(event));
        let own_name = event.r#type.is("ext").then(|| event.data.get("name"));
        let seq = record.seq.unwrap_or_default();
        if !event.ext.exists() && own_name.is_none() || self.counted_outside_runs.contains(&seq) {
            return;
        }
        if !in_run {
            self.counted_outside_runs.insert(seq);
        }
        let fields = event
            .ext
            .members()
            .map(|(name, _)| name)
            .filter(|name| Some(*name) != own_name);
        for name in fields.chain(own_name) {
            match format!("{name:.64}").as_str() {
                AMENDED => self.take_amendment(event),
                OPENSHELL_POLICY => self.take_policy_change(event),
                BOX if has_box_label(event) => {}
                BOX => self.bad_box_labels.push(format_args!(
                    "seq {seq}: ext.box is not a box's label on a run.registered"
                )),
                // The rule `intent grants` reads these.
                GRANT if in_run && event.ext.get(GRANT).exists() => {}
                "intent.grant" | "intent.revoked" if in_run && Some(name) == own_name => {}
                other => self.unread.add(other),
            }
        }
    }

    fn take_amendment(&mut self, event: &Event<'_>) {
        let pointers = event.ext.get(AMENDED);
        let on_request = event.r#type.is("model.exchange")
            && event.source.is("gateway")
            && event.data.get("phase").is("request");
        if on_request && pointers.items().next().is_some() && pointers.items().all(is_pointer) {
            self.amended.good += 1;
            pointers
                .items()
                .for_each(|pointer| self.amended.values.add(&pointer.to_string()));
        } else {
            self.amended.bad.push(format_args!(
                "seq {:.20}: ext.amended is not a list of JSON pointers on a gateway's model request",
                event.seq
            ));
        }
    }

    fn take_policy_change(&mut self, event: &Event<'_>) {
        let [name, change, observer] = event.data.pick(["name", "change", "observer"]);
        let recorded =
            event.r#type.is("ext") && event.source.is("signer") && name.is(OPENSHELL_POLICY);
        let observed = observer
            .as_str()
            .is_some_and(|observer| !observer.is_empty());
        match change.as_str().filter(|change| recorded && observed && is_lower_name(change)) {
            Some(change) => {
                self.policy_changes.good += 1;
                self.policy_changes.values.add(&change);
            }
            None => self.policy_changes.bad.push(format_args!(
                "seq {:.20}: ext.openshell.policy is not an OpenShell policy change the signer recorded",
                event.seq
            )),
        }
    }

    fn box_check(&self) -> Option<Check> {
        let bad = &self.bad_box_labels;
        if !bad.is_empty() {
            let detail = format!(
                "{} record(s) carry an ext.box that no signer writes, so nothing is claimed of a box",
                bad.len()
            );
            return Some(Check::warn("boxed agent", detail).listing(bad.clone(), Status::Warn));
        }
        let detail = format!(
            "{} run(s) of an agent in a micro-VM, with the signing key outside it; this says nothing of other \
             processes on the host",
            self.boxed_runs
        );
        (self.boxed_runs > 0).then(|| Check::pass("boxed agent", detail))
    }

    /// A line for each name, in the order of the names. `advised` is a later version that knows more of them.
    pub(super) fn checks(&self, advised: Option<&str>, grants: Option<Check>) -> Vec<Check> {
        let later = advised
            .map(|version| format!("; tracekit >= {version} checks it"))
            .unwrap_or_default();
        let unread = self.unread.iter().take(NAMES_SHOWN).map(|(name, count)| {
            let detail = format!(
                "{count} record(s) carry ext.{name}: their signatures, chain and inclusion are checked above; \
                 what ext.{name} means is not checked{later}"
            );
            (name, Check::warn("not interpreted", detail))
        });
        let amended = self.amended.check("gateway amendments", |count, values| {
            format!("gateway amended {count} request(s) to show reasoning{values}; each record commits to the request as sent")
        });
        let policy = self.policy_changes.check("openshell policy", |count, values| {
            format!("OpenShell changed the sandbox policy or configuration {count} time(s){values}, as OpenShell reported it")
        });
        let mut named: Vec<_> = unread
            .chain(Some(AMENDED).zip(amended))
            .chain(Some(BOX).zip(self.box_check()))
            .chain(Some(GRANT).zip(grants))
            .chain(Some(OPENSHELL_POLICY).zip(policy))
            .collect();
        named.sort_by_key(|(name, _)| *name);
        let more = self.unread.iter().skip(NAMES_SHOWN).count();
        let rest = (more > 0).then(|| {
            let over = if self.unread.overflowed() { "over " } else { "" };
            let detail = format!(
                "{over}{more} more ext name(s), on records whose signatures, chain and inclusion are checked above; \
                 what they mean is not checked{later}"
            );
            Check::warn("not interpreted", detail)
        });
        named
            .into_iter()
            .map(|(_, check)| check)
            .chain(rest)
            .collect()
    }
}

impl Interpreted {
    fn check(&self, name: &'static str, detail: impl Fn(u64, &str) -> String) -> Option<Check> {
        let values: Vec<_> = self
            .values
            .iter()
            .take(8)
            .map(|(value, count)| format!("{value}: {count}"))
            .collect();
        let values = if values.is_empty() {
            String::new()
        } else {
            format!(" ({})", values.join(", "))
        };
        let line =
            Check::pass(name, detail(self.good, &values)).listing(self.bad.clone(), Status::Warn);
        (self.good > 0 || !self.bad.is_empty()).then_some(line)
    }
}
