//! Which version of the format a bundle's records need. The manifest says so too, but nobody signs it.

use std::collections::BTreeMap;

use crate::tracekit::Event;
use crate::verify::verdict::Check;

pub(super) type Version = [u32; 3];

/// The last release of Tracekit that is known to write nothing that this verifier cannot read.
pub(super) const IMPLEMENTED: Version = [1, 8, 1];
const RUN_LABELS: Version = [1, 8, 0];
/// It added `ext`, and runs in parts.
const EXT: Version = [1, 4, 0];
const SEQS_SHOWN: usize = 5;

/// What one version added, that an earlier verifier would misread or refuse.
struct Additions {
    version: Version,
    types: &'static [&'static str],
    /// A type, and members of its body.
    members: &'static [(&'static str, &'static [&'static str])],
    /// A type, a member, and values of that.
    values: &'static [(&'static str, &'static str, &'static [&'static str])],
}

#[rustfmt::skip]
const VERSIONS: [Additions; 6] = [
    Additions {
        version: [1, 1, 0],
        types: &["input.observed", "content.accessed", "content.erased", "why.finding"],
        members: &[
            ("policy.decision", &["provenance", "provenance_state"]),
            ("run.registered", &["replay_of"]),
        ],
        values: &[],
    },
    Additions {
        version: [1, 2, 0],
        types: &[
            "approval.agents", "approval.escalated", "approval.revoked", "approval.suggested",
            "effect.observed", "identity.suspension", "incident.capped", "incident.opened",
            "incident.resolved", "incident.response", "incident.updated", "run.child", "run.held",
            "run.quarantined", "run.resumed",
        ],
        members: &[
            ("approval", &["approver_kind", "asserted", "consume_by", "incident_id", "not_before", "spent"]),
            ("approval.expired", &["reason"]),
            ("approval.request", &["agent", "incident_id", "passkey", "via"]),
            ("capture.gap", &["run_id"]),
            ("input.observed", &["via"]),
            ("policy.decision", &["caller", "detect", "incident_id", "via"]),
            ("reconcile.unexplained_effect", &["host", "kind", "observer", "port"]),
            ("run.final", &["matrix", "paired_by_args", "provider_executed"]),
            ("run.registered", &["parent_run", "posture", "session"]),
            ("tool.result", &["via"]),
        ],
        values: &[
            ("capture.gap", "kind", &[
                "concurrent_run", "decided_not_completed", "effect_outside_run", "held_call_unresolved",
                "late_activity", "observer_lost", "reask_after_reject", "tailer_redelegated",
            ]),
            ("run.closing", "reason", &["quarantine"]),
        ],
    },
    Additions {
        version: [1, 3, 0],
        types: &["reconcile.result_mismatch"],
        members: &[],
        values: &[("capture.gap", "kind", &["result_unchecked"])],
    },
    Additions {
        version: EXT,
        types: &["constraint.added", "ext"],
        members: &[
            ("capture.gap", &["sensor"]),
            ("effect.observed", &["denied", "sensor"]),
            ("model.exchange", &["said_only"]),
            ("review", &["cites"]),
        ],
        values: &[("capture.gap", "kind", &["constraint_refused"])],
    },
    Additions {
        version: [1, 6, 0],
        types: &[],
        members: &[],
        values: &[("ext", "self_approved", &["true"])],
    },
    Additions {
        version: RUN_LABELS,
        types: &["approver.enabled", "playbook.entry", "precedent.revoked", "run.label", "run.writer"],
        members: &[
            ("approval", &["relied_on", "run_clean"]),
            ("approval.escalated", &["relied_on"]),
            ("approval.request", &["ai"]),
            ("approval.suggested", &["relied_on"]),
            ("policy.decision", &["run_labels"]),
            ("run.registered", &["caller"]),
        ],
        values: &[],
    },
];

pub(super) fn spell(version: Version) -> String {
    version.map(|number| number.to_string()).join(".")
}

/// The latest version that the records so far need, where that is later than the manifest's.
#[derive(Default)]
pub(super) struct Needed {
    stated: Version,
    version: Version,
    /// What needs it, with the first few seqs of each.
    reasons: BTreeMap<String, Vec<u64>>,
}

impl Needed {
    pub(super) fn above(stated: Version) -> Self {
        Self {
            stated,
            version: stated,
            reasons: BTreeMap::new(),
        }
    }

    fn is_news(&self, version: Version) -> bool {
        version > self.stated && version >= self.version
    }

    fn raise(&mut self, version: Version, reason: String, seq: Option<u64>) {
        if !self.is_news(version) {
            return;
        }
        if version > self.version {
            self.version = version;
            self.reasons.clear();
        }
        let seqs = self.reasons.entry(reason).or_default();
        if seqs.len() < SEQS_SHOWN {
            seqs.extend(seq.filter(|seq| !seqs.contains(seq)));
        }
    }

    pub(super) fn observe_run_in_parts(&mut self) {
        self.raise(EXT, "run parts".into(), None);
    }

    pub(super) fn observe(&mut self, event: &Event<'_>) {
        let kind = event.r#type.as_str().unwrap_or_default();
        let seq = event.seq.as_u64();
        if event.ext.exists() {
            self.raise(EXT, "ext".into(), seq);
        }
        for added in &VERSIONS {
            if !self.is_news(added.version) {
                continue;
            }
            if added.types.contains(&&*kind) {
                self.raise(added.version, kind.to_string(), seq);
            }
            for (_, members) in added.members.iter().filter(|(own, _)| *own == kind) {
                for member in members.iter().filter(|name| event.data.get(name).exists()) {
                    self.raise(added.version, format!("{kind}.{member}"), seq);
                }
            }
            for (_, member, values) in added.values.iter().filter(|(own, ..)| *own == kind) {
                let value = format!("{:.64}", event.data.get(member));
                if values.contains(&value.as_str()) {
                    self.raise(added.version, format!("{kind}.{member}={value}"), seq);
                }
            }
        }
    }

    /// Whether the records or the manifest show a signer that keeps run labels.
    pub(super) fn shows_run_labels(&self) -> bool {
        self.version >= RUN_LABELS
    }

    /// A warning if the manifest asks for less than the records need.
    pub(super) fn check(&self) -> Option<Check> {
        let detail = format!(
            "the records need tracekit >= {}, but the manifest asks only for {}, so an older verifier may claim \
             more than they show",
            spell(self.version),
            spell(self.stated)
        );
        let mut line = Check::warn("verifier minimum", detail);
        for (reason, seqs) in &self.reasons {
            let seqs: Vec<_> = seqs.iter().map(u64::to_string).collect();
            line = line.with_problem(if seqs.is_empty() {
                reason.clone()
            } else {
                format!("{reason}: seq {}", seqs.join(", "))
            });
        }
        (self.version > self.stated).then_some(line)
    }
}
