//! The body of every record type of format 1.8. Each earlier format is a subset of it.

use super::shape::Shape::{self, *};
use super::shape::{is_word, object};
use super::values::*;
use crate::json::Json;

pub(super) fn body_of(kind: &str) -> Option<Shape> {
    Some(match kind {
        // The log, its keys, and what it failed to record.
        "signer.epoch" => EPOCH,
        "key.retire" => object! { kid: HASH, last_seq: COUNT },
        "log.closed" => object! { final_seq: COUNT },
        "checkpoint" => CHECKPOINT,
        "capture.gap" => GAP,
        "trace.tamper" => TAMPER,
        "refusal.summary" => REFUSALS,
        "error" => object! { open; message: LONG },
        "ext" => object! { open; name: EXT_NAME },

        // A run's life.
        "run.registered" => RUN_REGISTERED,
        "run.start" => RUN_START,
        "run.child" => object! { run_id: ID },
        "run.writer" => object! { identity: Name(300), stream: ID; optional gateway: TRUE },
        "run.label" => RUN_LABEL,
        "run.end" => object! { reason: LONG },
        "run.closing" => object! { reason: OneOf("close_run idle_timeout quarantine") },
        "run.final" => RUN_FINAL,

        // What the agent was told, said and did.
        "user.prompt" => object! { content: CONTENT },
        "input.observed" => INPUT,
        "model.message" => MODEL_MESSAGE,
        "model.exchange" => MODEL_EXCHANGE,
        "tool.call" => TOOL_CALL,
        "tool.result" => TOOL_RESULT,
        "state.write" => STATE_WRITE,
        "effect.observed" => Either(&[NETWORK_EFFECT, SENSOR_EFFECT]),
        "reconcile.unexplained_effect" => UNEXPLAINED_EFFECT,
        "reconcile.hook_missing"
        | "reconcile.fabricated"
        | "reconcile.args_mismatch"
        | "reconcile.args_unparseable"
        | "reconcile.result_without_call"
        | "reconcile.result_mismatch" => object! { layers: LAYERS; optional detail: REASON },

        // Decisions and approvals.
        "policy.decision" => DECISION,
        "policy.external" => EXTERNAL_DECISION,
        "constraint.added" => CONSTRAINT,
        "approval.request" => APPROVAL_REQUEST,
        "approval" => APPROVAL,
        "approval.suggested" => SUGGESTION,
        "approval.escalated" => ESCALATION,
        "approval.consumed" => object! { approval_id: ID },
        "approval.abandoned" => object! { approval_id: ID; optional reason: REASON },
        "approval.expired" => EXPIRY,
        "approval.refused" => APPROVAL_REFUSED,
        "approval.binding_mismatch" => BINDING_MISMATCH,
        "approval.revoked" | "precedent.revoked" => REVOCATION,
        "approval.agents" | "incident.response" => SWITCH,
        "approver.enabled" => object! { rules: SOME_RULES, by: SHORT; optional reason: REASON },
        "playbook.entry" => PLAYBOOK_ENTRY,

        // Incidents.
        "incident.opened" => INCIDENT,
        "incident.updated" => object! { incident_id: ID, cites: CITES },
        "incident.capped" => INCIDENT_CAPPED,
        "incident.resolved" => INCIDENT_RESOLVED,
        "run.held" | "run.quarantined" => HOLD,
        "run.resumed" => RESUMPTION,
        "identity.suspension" => SUSPENSION,

        // Looking back at a run.
        "review" => REVIEW,
        "why.finding" => WHY_FINDING,
        "content.accessed" => CONTENT_ACCESSED,
        "content.erased" => object! { run_id: Text(128), reason: REASON, by: SHORT },
        _ => return None,
    })
}

const MAYBE_INTEGER: Shape = OrNull(&INTEGER);
const MAYBE_TEXT: Shape = OrNull(&LONG);
const TEXTS: Shape = List(0, 1024, &LONG);
const RULES: Shape = List(0, 32, &Text(64));
const SOME_RULES: Shape = List(1, 32, &Text(64));
const LAYERS: Shape = List(0, 6, &LAYER);
const LABEL: Shape = OneOf("secrets_access untrusted_content");
const SCHEME: Shape = OneOf("uid harness token k8s_sa mtls oidc");
const SENSOR: Shape = OneOf("tetragon falco openshell");

const CONTENT: Shape = Either(&[
    object! { value: Any, redacted: Bool },
    object! { hash: COMMITMENT, size: COUNT, redacted: Bool },
]);

const REDACTION: Shape = object! {
    rules: List(0, 64, &Text(64)), count: COUNT, client_claimed: Bool;
    optional client: object! { optional rules: RULES, count: COUNT }, client_redaction_incomplete: TRUE
};

// The log, its keys, and what it failed to record.

fn is_base64(text: &str, most: usize) -> bool {
    let digits = text.trim_end_matches('=');
    text.len() <= most && text.len() - digits.len() <= 2 && is_word(digits, b"+/", most)
}

fn is_lower_word(text: &str, last_letter: u8, punctuation: &[u8], most: usize) -> bool {
    is_word(text, punctuation, most)
        && text
            .bytes()
            .all(|byte| !byte.is_ascii_uppercase() && byte <= last_letter)
}

const BASE64: &str = "^[A-Za-z0-9+/]+={0,2}$";
const SPKI: Shape = Like(BASE64, |text| is_base64(text, 4096));

const CERTIFICATE: Shape = object! {
    certificate: object! {
        cert: object! {
            kid: HASH, spki: SPKI, log_id: Text(64), tenants: List(0, 256, &SHORT),
            not_before: COUNT, not_after: COUNT,
            serial: Like("^[0-9a-f]{1,64}$", |text| is_lower_word(text, b'f', b"", 64))
        },
        sig: Like(BASE64, |text| is_base64(text, 128))
    },
    index: COUNT, inclusion: List(0, 64, &Like(BASE64, |text| is_base64(text, 64))), checkpoint: Text(16_384)
};

const EPOCH: Shape = object! {
    keys: List(0, 16, &object! {
        kid: HASH, alg: Like("^[a-z0-9-]{1,32}$", |text| is_lower_word(text, b'z', b"-", 32)), spki: SPKI;
        optional cert: CERTIFICATE
    });
    optional bridge: object! {
        v1_kid: Like("^ed25519:[0-9a-f]{16}$", |text| is_hex::<8>(text, "ed25519:")),
        v1_last_seq: COUNT, v1_head: HEX_256
    }
};

const CHECKPOINT: Shape =
    object! { head_seq: INTEGER, head_hash: HEX_256, kid: LONG, witnesses: TEXTS };

const GAP: Shape = object! {
    reason: LONG;
    optional tenant_level: Bool, from_ts: MAYBE_TEXT, to_ts: MAYBE_TEXT, missed_events: MAYBE_INTEGER,
    run_id: ID, tool_use_id: MAYBE_TEXT, sensor: SENSOR,
    kind: OneOf(
        "signer_unavailable client_counter_gap retry_conflict run_abandoned witness_late witness_failed
        degraded_unanchored format_upgrade policy_timeout decision_flip class_mismatch args_coerced
        reconcile.hook_missing reconcile.fabricated reconcile.args_mismatch reconcile.result_without_call
        reconcile.unexplained_effect state_tamper tailer_lost rollback clock_skew key_retired key_revoked
        log_closed quota_refused identity_refused approval_expired executed_against_policy decision_mismatch
        decided_not_completed late_activity concurrent_run tailer_redelegated reask_after_reject
        held_call_unresolved observer_lost effect_outside_run result_unchecked constraint_refused"
    )
};

const TAMPER: Shape = object! {
    path: LONG,
    before: object! { open; optional hash: HASH, length: INTEGER },
    after: object! { open; optional hash: MAYBE_TEXT, length: MAYBE_INTEGER };
    optional tenant_level: Bool, kind: OneOf("deleted truncated edited prefix_unverifiable rollback")
};

const REFUSALS: Shape = object! {
    code: Text(64), count: POSITIVE, from_ts: TIME, to_ts: TIME; optional identity: SHORT
};

// A run's life.

const ENFORCEMENT: Shape = OneOf("enforced open");

const RUN_REGISTERED: Shape = object! {
    agent: object! { name: Name(128); optional version: Text(64) },
    identity: object! { scheme: SCHEME, subject: SHORT, attested: Bool; optional person: SHORT };
    optional signer_isolation: OneOf("same-user separate-user remote unknown"),
    harness: object! { name: Text(64), exe: LONG, pid: POSITIVE, start_time: MAYBE_INTEGER, attested: TRUE },
    fail_modes: Map(&Any, &OneOf("open closed")), analyzes: ID, replay_of: ID, investigation: ID,
    parent_run: ID, session: ID, fidelity: OneOf("none"), caller: Name(300),
    posture: object! {
        network: ENFORCEMENT, tool_calls: ENFORCEMENT, gateway_mandatory: Bool, attested: Exactly(false)
    }
};

const RUN_START: Shape = object! {
    agent: object! { open; name: LONG; optional version: MAYBE_TEXT }, host: LONG, os_user: LONG,
    fail_mode: OneOf("open closed"), policy: object! { version: LONG, hash: HASH },
    capture_sources: List(0, 1024, &OneOf("hook proxy transcript sdk")),
    sandbox: OneOf("none unknown self-reported-active"), content_capture: OneOf("hashed full"),
    signer_isolation: OneOf("separate-user same-user");
    optional model: MAYBE_TEXT, repo: MAYBE_TEXT, commit: MAYBE_TEXT, cwd: MAYBE_TEXT,
    reasoning_capture: Bool, os_user_attested: Bool,
    harness: object! { name: LONG, exe: LONG, pid: INTEGER, attested: Bool; optional start_time: MAYBE_INTEGER }
};

const RUN_LABEL: Shape = Either(&[
    object! { label: LABEL, action: OneOf("add"), by: OneOf("signer"), source: COUNT },
    object! {
        label: LABEL, action: OneOf("add"), by: OneOf("signer"),
        inherited: object! { run_id: RUN_ID, run_seq: COUNT }
    },
    object! {
        label: LABEL, action: OneOf("clear"), by: OneOf("person"), identity: SHORT, person: SHORT;
        optional reason: REASON, break_glass: TRUE, self_cleared: TRUE, run_id: RUN_ID
    },
]);

const COVERED: Shape = object! {
    status: OneOf("enforced observed reported none"), layers: List(0, 8, &Text(32)); optional asserted: TRUE
};

const RUN_FINAL: Shape = object! {
    head_run_seq: COUNT, head_hash: HASH;
    optional provider_executed: POSITIVE, paired_by_args: POSITIVE,
    coverage: object! {
        layers: LAYERS, reconciled: COUNT,
        unreconciled: object! {
            optional hook_missing: POSITIVE, fabricated: POSITIVE, args_mismatch: POSITIVE,
            args_unparseable: POSITIVE, result_without_call: POSITIVE, unexplained_effect: POSITIVE,
            result_mismatch: POSITIVE
        }
    },
    matrix: object! {
        model_calls: COVERED, tool_calls: COVERED, network: COVERED, processes: COVERED, services: COVERED
    }
};

// What the agent was told, said and did.

const INPUT: Shape = object! {
    source: SHORT, trust: OneOf("trusted untrusted"), output: CONTENT, redaction: REDACTION, salt_id: ID;
    optional via: SHORT
};

const MODEL_MESSAGE: Shape = object! {
    kind: OneOf("text thinking thinking_withheld"), content: CONTENT; optional message_id: MAYBE_TEXT
};

pub(super) const USAGE: Shape = object! {
    input_tokens: COUNT, output_tokens: COUNT;
    optional cache_read_tokens: OrNull(&COUNT), cache_write_tokens: OrNull(&COUNT),
    reasoning_tokens: OrNull(&COUNT)
};

const MODEL_EXCHANGE: Shape = object! {
    exchange_id: LONG, phase: OneOf("request response"), streamed: Bool;
    optional salt_id: ID, model: MAYBE_TEXT, request: CONTENT, response: CONTENT, status: MAYBE_INTEGER,
    duration_ms: MAYBE_INTEGER, first_byte_ms: MAYBE_INTEGER,
    added_latency_ms: OrNull(&Number(f64::MIN, f64::MAX)), said_only: TRUE, tool_results_sent: TEXTS,
    stop_reason: MAYBE_TEXT, upstream: LONG, error: MAYBE_TEXT,
    attribution: OneOf("metadata tool_use_id none"), usage: USAGE, content_digest: COMMITMENT,
    tool_uses: List(0, 1024, &object! {
        id: LONG, name: LONG;
        optional executed_by: OneOf("client provider"), args_source: ARGS_SOURCE,
        args_commitment: COMMITMENT, args_unparseable: TRUE, id_synthetic: TRUE
    })
};

const TOOL_CALL: Shape = object! {
    tool_use_id: LONG, name: LONG, input: Map(&Any, &CONTENT); optional salt_id: ID
};

const TOOL_RESULT: Shape = object! {
    tool_use_id: LONG, ok: Bool, output: CONTENT;
    optional duration_ms: MAYBE_INTEGER, decision_id: ID, redaction: REDACTION, salt_id: ID, via: SHORT
};

const STATE_WRITE: Shape = object! {
    store: SHORT, key: SHORT, digest: COMMITMENT; optional salt_id: ID, prev_digest: OrNull(&COMMITMENT)
};

const HOST: Shape = Name(253);
const PORT: Shape = Integer(1, 65_535);
const U32: Shape = Integer(0, u32::MAX as i64);
const ATTRIBUTION: Shape = OneOf("token identity");

const NETWORK_EFFECT: Shape = object! {
    observer: SHORT, kind: OneOf("net"), host: HOST, port: PORT, bytes_out: COUNT, bytes_in: COUNT,
    connections: COUNT, first_ts: TIME, last_ts: TIME, attribution: ATTRIBUTION;
    optional explained_by: OneOf("call explains")
};

const SENSOR_EFFECT: Shape = object! {
    observer: SHORT, sensor: SENSOR, kind: OneOf("exec exit connect file"), ts: TIME, pid: U32,
    binary: Name(4096), attribution: ATTRIBUTION;
    optional exec_id: Name(256), parent_exec_id: Name(256), args_commitment: COMMITMENT, salt_id: ID,
    status: U32, signal: Text(32), host: HOST, port: Integer(0, 65_535), path: Name(4096),
    tool_call_id: ID, denied: TRUE
};

const UNEXPLAINED_EFFECT: Shape = object! {
    layers: LAYERS, observer: SHORT, kind: OneOf("net"), host: HOST; optional detail: REASON, port: PORT
};

// Decisions and approvals.

const PROVENANCE: Shape = object! {
    field: SHORT, kind: OneOf("email url host path digits string"),
    source: object! { run_seq: COUNT; optional tool: SHORT, tool_call_id: ID }
};

const DETECTION: Shape = object! {
    sequences: List(0, 1024, &object! { id: SHORT, step: POSITIVE }),
    limits: List(0, 1024, &object! { id: SHORT, count: INTEGER, window_start: TIME }),
    state: OneOf("complete unavailable");
    optional rule_ids: List(0, 1024, &SHORT), sums: Map(&Any, &List(2, 2, &Either(&[INTEGER, Text(16)])))
};

const DECISION: Shape = object! {
    tool_use_id: LONG, decision: OneOf("allow deny flag ask"), rule_ids: TEXTS;
    optional tool: SHORT, decision_id: ID, args_commitment: COMMITMENT, policy_hash: HASH,
    policy_version: LONG, engine: Text(64), nonce: HEX_128, expires_at: TIME, reasons: TEXTS,
    nondeterministic: Bool, provenance: List(0, 16, &PROVENANCE),
    provenance_state: OneOf("complete partial truncated unavailable timeout"), provenance_reason: SHORT,
    detect: DETECTION, via: SHORT, caller: SHORT, incident_id: ID, run_labels: List(1, 2, &LABEL)
};

const EXTERNAL_DECISION: Shape = object! {
    system: Name(64), decision: OneOf("allow deny ask"), tool_use_id: ID, tool: Name(256), rule_ids: RULES,
    signature: OneOf("verified unverified"), record: object! { hash: COMMITMENT, size: COUNT },
    identity: object! { scheme: SCHEME, subject: SHORT, attested: Bool }, salt_id: ID;
    optional reason: LONG
};

const CONSTRAINT: Shape = object! {
    kind: OneOf("keep_away only_change read_only no_push no_network");
    optional object_commitment: COMMITMENT, salt_id: ID
};

/// As with `true`, Tracekit's verifier takes every value that equals the number.
fn equals(value: Json<'_>, number: f64) -> bool {
    value.as_f64().or(value.as_bool().map(f64::from)) == Some(number)
}

const PRECEDENT_KEY: Shape = object! {
    rules: SOME_RULES, tool: SHORT, target: Map(&Text(64), &List(0, 16, &SHORT)), project: OrNull(&Text(128))
};
const PRECEDENTS: Shape = object! { approve: List(0, 8, &ID), reject: List(0, 8, &ID) };
const ANSWER: Shape = OneOf("approve reject escalate");

const RELIED_ON: Shape = object! {
    precedents: PRECEDENTS, playbook: object! { version: COUNT, digest: HASH }, policy_hash: HASH,
    labels: List(0, 2, &LABEL), mode: OneOf("shadow enforce"), view: COMMITMENT;
    optional demoted: REASON, answers: List(1, 2, &object! { model: Name(128), decision: ANSWER })
};

const APPROVAL_REQUEST: Shape = object! {
    approval_id: ID, policy_hash: HASH, rule_ids: RULES, expires_at: TIME, requester: SHORT,
    decision_id: ID, binding_digest: HASH,
    binding: object! {
        v: Such("1", |value| equals(value, 1.0)), approval_id: ID, tenant: ID, run_id: ID, tool_call_id: ID,
        attempt: COUNT, tool: SHORT, args_commitment: COMMITMENT, args_source: ARGS_SOURCE,
        policy_hash: HASH, nonce: HEX_128, expires_at: TIME
    };
    optional salt_id: ID, requester_person: SHORT, executor: OneOf("t1 t2"), via: SHORT, incident_id: ID,
    passkey: TRUE,
    agent: object! { eligible: Bool, reason: REASON, rules: RULES, conditions_hash: HASH, args_key: COMMITMENT },
    ai: object! {
        key: PRECEDENT_KEY, digest: COMMITMENT, labels: List(0, 2, &LABEL), clean: Bool, precedents: PRECEDENTS;
        optional asserted: List(0, 1, &OneOf("project"))
    }
};

const APPROVER: Shape =
    object! { scheme: Text(32), subject: SHORT, attested: Bool; optional person: SHORT };
const ASSERTED_MODEL: Shape = object! {
    attested: Exactly(false); optional model: Text(128), version: Text(64), prompt_hash: HASH
};

const APPROVAL: Shape = object! {
    tool_use_id: LONG, decision: OneOf("approve reject timeout self_approval_refused"), approver: LONG,
    channel: LONG;
    optional approval_id: ID, self_approved: Bool, break_glass: Bool, approver_kind: OneOf("agent"),
    reason: REASON, approver_uid: MAYBE_INTEGER, wait_ms: MAYBE_INTEGER, same_user: OrNull(&Bool),
    groups: List(0, 32, &Text(64)), person: LONG, not_before: TIME, consume_by: TIME, incident_id: ID,
    approver_identity: APPROVER, via: APPROVER, passkey: object! { credential_id: LONG, user_verified: TRUE },
    asserted: ASSERTED_MODEL, spent: Map(&Any, &INTEGER), relied_on: RELIED_ON, run_clean: Bool
};

const SUGGESTION: Shape = object! {
    tool_use_id: ID, approval_id: ID, decision: ANSWER, approver: SHORT, approver_identity: APPROVER,
    channel: Text(64), approver_kind: OneOf("agent");
    optional asserted: ASSERTED_MODEL, reason: REASON, relied_on: RELIED_ON
};

const ESCALATION: Shape = object! {
    approval_id: ID, by: OneOf("agent signer");
    optional reason: REASON, approver_identity: APPROVER, relied_on: RELIED_ON
};

const EXPIRY: Shape = object! {
    approval_id: ID; optional reason: OneOf("ttl run_final consume_window hold quarantine")
};

const APPROVAL_REFUSED: Shape = object! {
    tool_use_id: ID, rule_ids: RULES, reason: REASON; optional approval_id: ID
};

const BINDING_MISMATCH: Shape = object! {
    approval_id: ID, tool_use_id: ID, approved_commitment: COMMITMENT, args_commitment: COMMITMENT;
    optional salt_id: ID, decision_id: ID
};

const REVOCATION: Shape = object! { approval_id: ID, by: SHORT; optional reason: REASON };
const SWITCH: Shape = object! { enabled: Bool, by: SHORT; optional reason: REASON };

const PLAYBOOK_ENTRY: Shape = object! {
    action: OneOf("accept retire"), id: Like("^P-[0-9a-f]{32}$", |text| is_hex::<16>(text, "P-")),
    text: Text(2048), key: PRECEDENT_KEY, by: SHORT;
    optional reason: REASON
};

// Incidents.

const TRIGGER: Shape = OneOf(
    "sequence limit executed_against_policy denied_calls provenance class_mismatch refusal_burst tamper
    operator detector_unavailable unexplained_effect",
);
const SCOPE: Shape = object! { kind: OneOf("run session owner principal"), id: SHORT };
const CITES: Shape = List(0, 64, &object! { run_id: RUN_ID, run_seq: COUNT });
const IN_FLIGHT: Shape = List(
    0,
    1024,
    &object! { run_id: RUN_ID, tool_call_id: ID, decision_id: ID },
);

const INCIDENT: Shape = object! {
    incident_id: ID, trigger: TRIGGER, rule_ids: List(0, 1024, &SHORT), scope: SCOPE, cites: CITES,
    mode: OneOf("shadow enforce"), actions: List(0, 3, &OneOf("notify hold quarantine")),
    would: List(0, 4, &OneOf("notify hold quarantine suspend"));
    optional reason: REASON, in_flight: IN_FLIGHT
};

const INCIDENT_CAPPED: Shape = object! {
    cap: OneOf("run tenant"), trigger: TRIGGER, max: POSITIVE, reason: Text(512)
};

const INCIDENT_RESOLVED: Shape = object! {
    incident_id: ID, by: SHORT, person: SHORT;
    optional reason: REASON, break_glass: TRUE, resumed: List(0, 4096, &Text(200))
};

const HOLD: Shape = object! {
    incident_id: ID, scope: SCOPE, by: SHORT, reason: REASON;
    optional in_flight: IN_FLIGHT, inherited: TRUE, inherit_until: TIME
};

const RESUMPTION: Shape = object! {
    incident_id: ID, by: SHORT, person: SHORT, held_by: List(0, 1024, &ID);
    optional reason: REASON, break_glass: TRUE
};

const SUSPENSION: Shape = object! {
    identity: SHORT, state: OneOf("suspended enforced lifted"), by: SHORT; optional reason: REASON
};

// Looking back at a run.

const REVIEW: Shape = object! {
    open; reviewer: LONG, verdict: OBJECT; optional cites: List(0, 256, &object! { run_seq: COUNT, hash: HASH })
};

const RATE: Shape = Number(0.0, 1.0);
const EFFECT: Shape = Number(-1.0, 1.0);

const WHY_FINDING: Shape = object! {
    target: Text(1024), intervention: Text(1024), n: COUNT, p_with: RATE, p_without: RATE, effect: EFFECT,
    interval: List(2, 2, &EFFECT), verdict: OneOf("causal suppressive ruled-out inconclusive not-applied"),
    replay_runs: List(0, 4096, &object! { run_id: ID, arm: OneOf("control ablated"), hit: Bool }),
    models: List(0, 32, &Text(128)), rung: Such("1 or 2", |rung| equals(rung, 1.0) || equals(rung, 2.0)),
    off_tape: COUNT, investigation: ID, looks: Integer(1, 4096), family: Integer(1, 4096), min_effect: RATE,
    applied: Bool, stopped: OneOf("decisive futility n_max budget");
    optional uncounted: List(0, 4096, &object! { run_id: ID, reason: OneOf("ranking budget") })
};

const CONTENT_ACCESSED: Shape = object! {
    principal: SHORT, run_id: Text(128), seqs: List(0, 1000, &COUNT), purpose: Text(512)
};
