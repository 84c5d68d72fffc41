//! What the bodies that the verifier reads must be. Other bodies are not validated.

use super::coverage::STATUSES;
use super::schema::{
    COMMITMENT, COUNT, EXT_NAME, HASH, HEX_128, ID, LAYER, LONG, OBJECT, SHORT, TIME, is_listed,
};
use super::shape::Shape::{self, *};
use super::shape::{Members, is_lower_name, is_word};

/// Worst first.
pub(super) const SEVERITIES: [&str; 5] = ["critical", "high", "medium", "low", "info"];
const SIGNED: Shape = OrNull(&Integer(i64::MIN));
const LAYERS: Shape = List(6, &LAYER);

const GAP_KINDS: &str = "signer_unavailable client_counter_gap retry_conflict run_abandoned witness_late witness_failed
    degraded_unanchored format_upgrade policy_timeout decision_flip class_mismatch args_coerced reconcile.hook_missing
    reconcile.fabricated reconcile.args_mismatch reconcile.result_without_call reconcile.unexplained_effect state_tamper
    tailer_lost rollback clock_skew key_retired key_revoked log_closed quota_refused identity_refused approval_expired
    executed_against_policy decision_mismatch decided_not_completed late_activity concurrent_run tailer_redelegated
    reask_after_reject held_call_unresolved observer_lost effect_outside_run result_unchecked constraint_refused";

const IDENTITY: Members = &[
    (
        "scheme",
        OneOf(&["uid", "harness", "token", "k8s_sa", "mtls", "oidc"]),
    ),
    ("subject", SHORT),
    ("attested", Bool),
];

const RUN_REGISTERED: Shape = Closed(
    &[
        (
            "agent",
            Closed(&[("name", Name(128))], &[("version", Text(64))]),
        ),
        ("identity", Closed(IDENTITY, &[("person", SHORT)])),
    ],
    &[
        (
            "signer_isolation",
            OneOf(&["same-user", "separate-user", "remote", "unknown"]),
        ),
        ("harness", HARNESS),
        ("fail_modes", Map(&Any, &OneOf(&["open", "closed"]))),
        ("analyzes", ID),
        ("replay_of", ID),
        ("investigation", ID),
        ("parent_run", ID),
        ("session", ID),
        ("fidelity", OneOf(&["none"])),
        ("posture", POSTURE),
    ],
);

const MODE: Shape = OneOf(&["enforced", "open"]);
const POSTURE: Shape = Closed(
    &[
        ("network", MODE),
        ("tool_calls", MODE),
        ("gateway_mandatory", Bool),
        ("attested", Exactly(false)),
    ],
    &[],
);

const HARNESS: Shape = Closed(
    &[
        ("name", Text(64)),
        ("exe", LONG),
        ("pid", Integer(1)),
        ("start_time", SIGNED),
        ("attested", Exactly(true)),
    ],
    &[],
);

const CLASS: Shape = Closed(
    &[("status", OneOf(&STATUSES)), ("layers", List(8, &Text(32)))],
    &[("asserted", Exactly(true))],
);

const UNRECONCILED: Shape = OneOf(&[
    "hook_missing",
    "fabricated",
    "args_mismatch",
    "args_unparseable",
    "result_without_call",
    "unexplained_effect",
    "result_mismatch",
]);

const RUN_FINAL: Shape = Closed(
    &[("head_run_seq", COUNT), ("head_hash", HASH)],
    &[
        (
            "coverage",
            Closed(
                &[
                    ("layers", LAYERS),
                    ("reconciled", COUNT),
                    ("unreconciled", Map(&UNRECONCILED, &Integer(1))),
                ],
                &[],
            ),
        ),
        ("provider_executed", Integer(1)),
        ("paired_by_args", Integer(1)),
        ("matrix", MATRIX),
    ],
);

const MATRIX: Shape = Closed(
    &[
        ("model_calls", CLASS),
        ("tool_calls", CLASS),
        ("network", CLASS),
        ("processes", CLASS),
        ("services", CLASS),
    ],
    &[],
);

/// Which members a certificate has is checked when it is opened.
const CERTIFICATE: Shape = Open(
    &[
        ("index", COUNT),
        ("checkpoint", Text(16_384)),
        ("certificate", Open(&[("cert", CERTIFIED)], &[])),
    ],
    &[],
);
const SERIAL: Shape = Like("hex", |text| {
    is_lower_name(text) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
});
const CERTIFIED: Shape = Open(
    &[
        ("not_before", COUNT),
        ("not_after", COUNT),
        ("serial", SERIAL),
        ("tenants", List(256, &SHORT)),
    ],
    &[],
);

const EPOCH: Shape = Closed(
    &[(
        "keys",
        List(
            16,
            &Closed(
                &[("kid", HASH), ("alg", Text(32)), ("spki", LONG)],
                &[("cert", CERTIFICATE)],
            ),
        ),
    )],
    &[("bridge", OBJECT)],
);

const GAP: Shape = Closed(
    &[("reason", LONG)],
    &[
        (
            "kind",
            Like("a known kind of gap", |kind| is_listed(kind, GAP_KINDS)),
        ),
        ("tenant_level", Bool),
        ("from_ts", OrNull(&LONG)),
        ("to_ts", OrNull(&LONG)),
        ("missed_events", SIGNED),
        ("run_id", ID),
        ("tool_use_id", OrNull(&LONG)),
        ("sensor", OneOf(&["tetragon", "falco", "openshell"])),
    ],
);

const BEFORE: Shape = Open(&[], &[("hash", HASH), ("length", Integer(i64::MIN))]);
const AFTER: Shape = Open(&[], &[("hash", OrNull(&LONG)), ("length", SIGNED)]);
const TAMPER: Shape = Closed(
    &[("path", LONG), ("before", BEFORE), ("after", AFTER)],
    &[
        ("tenant_level", Bool),
        (
            "kind",
            OneOf(&[
                "deleted",
                "truncated",
                "edited",
                "prefix_unverifiable",
                "rollback",
            ]),
        ),
    ],
);

const DECISION: Shape = Closed(
    &[
        ("tool_use_id", LONG),
        ("decision", OneOf(&["allow", "deny", "flag", "ask"])),
        ("rule_ids", List(1024, &LONG)),
    ],
    &[
        ("tool", SHORT),
        ("decision_id", ID),
        ("args_commitment", COMMITMENT),
        ("policy_hash", HASH),
        ("policy_version", LONG),
        ("engine", Text(64)),
        ("nonce", HEX_128),
        ("expires_at", TIME),
        ("reasons", List(1024, &LONG)),
        ("nondeterministic", Bool),
        ("provenance", List(16, &PROVENANCE)),
        (
            "provenance_state",
            OneOf(&["complete", "partial", "truncated", "unavailable", "timeout"]),
        ),
        ("provenance_reason", SHORT),
        ("detect", DETECT),
        ("via", SHORT),
        ("caller", SHORT),
        ("incident_id", ID),
    ],
);

const PROVENANCE: Shape = Closed(
    &[
        ("field", SHORT),
        (
            "kind",
            OneOf(&["email", "url", "host", "path", "digits", "string"]),
        ),
        (
            "source",
            Closed(
                &[("run_seq", COUNT)],
                &[("tool", SHORT), ("tool_call_id", ID)],
            ),
        ),
    ],
    &[],
);

const SUM: Shape = Such("a pair", |pair| {
    pair.items().count() == 2
        && pair
            .items()
            .all(|item| item.as_i64().is_some() || Text(16).check(item).is_ok())
});
const DETECT: Shape = Closed(
    &[
        (
            "sequences",
            List(1024, &Closed(&[("id", SHORT), ("step", Integer(1))], &[])),
        ),
        (
            "limits",
            List(
                1024,
                &Closed(
                    &[
                        ("id", SHORT),
                        ("count", Integer(i64::MIN)),
                        ("window_start", TIME),
                    ],
                    &[],
                ),
            ),
        ),
        ("state", OneOf(&["complete", "unavailable"])),
    ],
    &[("rule_ids", List(1024, &SHORT)), ("sums", Map(&Any, &SUM))],
);

const APPROVER: Shape = Closed(
    &[("scheme", Text(32)), ("subject", SHORT), ("attested", Bool)],
    &[("person", SHORT)],
);
const ASSERTED: Shape = Closed(
    &[("attested", Exactly(false))],
    &[
        ("model", Text(128)),
        ("version", Text(64)),
        ("prompt_hash", HASH),
    ],
);
const APPROVAL: Shape = Closed(
    &[
        ("tool_use_id", LONG),
        (
            "decision",
            OneOf(&["approve", "reject", "timeout", "self_approval_refused"]),
        ),
        ("approver", LONG),
        ("channel", LONG),
    ],
    &[
        ("approval_id", ID),
        ("self_approved", Bool),
        ("break_glass", Bool),
        ("approver_kind", OneOf(&["agent"])),
        ("reason", Text(1024)),
        ("approver_uid", SIGNED),
        ("wait_ms", SIGNED),
        ("same_user", OrNull(&Bool)),
        ("groups", List(32, &Text(64))),
        ("person", LONG),
        ("not_before", TIME),
        ("consume_by", TIME),
        ("incident_id", ID),
        ("approver_identity", APPROVER),
        ("via", APPROVER),
        (
            "passkey",
            Closed(
                &[("credential_id", LONG), ("user_verified", Exactly(true))],
                &[],
            ),
        ),
        ("asserted", ASSERTED),
        ("spent", Map(&Any, &Integer(i64::MIN))),
    ],
);

const BINDING_MISMATCH: Shape = Closed(
    &[
        ("approval_id", ID),
        ("tool_use_id", ID),
        ("approved_commitment", COMMITMENT),
        ("args_commitment", COMMITMENT),
    ],
    &[("salt_id", ID), ("decision_id", ID)],
);

const EXTERNAL: Shape = Closed(
    &[
        ("system", Name(64)),
        ("decision", OneOf(&["allow", "deny", "ask"])),
        ("tool_use_id", ID),
        ("tool", Name(256)),
        ("rule_ids", List(32, &Text(64))),
        ("signature", OneOf(&["verified", "unverified"])),
        (
            "record",
            Closed(&[("hash", COMMITMENT), ("size", COUNT)], &[]),
        ),
        ("identity", Closed(IDENTITY, &[])),
        ("salt_id", ID),
    ],
    &[("reason", LONG)],
);

const UNEXPLAINED_EFFECT: Shape = Closed(
    &[
        ("layers", LAYERS),
        ("observer", SHORT),
        ("kind", OneOf(&["net"])),
        ("host", Name(253)),
    ],
    &[
        ("detail", Text(1024)),
        (
            "port",
            Such("a port", |port| matches!(port.as_u64(), Some(1..=65_535))),
        ),
    ],
);

const CONSTRAINT: Shape = Closed(
    &[(
        "kind",
        OneOf(&[
            "keep_away",
            "only_change",
            "read_only",
            "no_push",
            "no_network",
        ]),
    )],
    &[("object_commitment", COMMITMENT), ("salt_id", ID)],
);

const REVIEW: Shape = Open(
    &[("reviewer", LONG), ("verdict", OBJECT)],
    &[(
        "cites",
        List(256, &Closed(&[("run_seq", COUNT), ("hash", HASH)], &[])),
    )],
);

const MODEL: Shape = Like("a model's name", |text| is_word(text, b"._:/@+-", 128));
const FAMILY: Shape = OneOf(&[
    "anthropic",
    "openai",
    "google",
    "meta",
    "mistral",
    "deepseek",
    "qwen",
    "xai",
]);
const SECONDS: Shape = Such("a number of seconds", |value| {
    value.as_f64().is_some_and(|seconds| seconds >= 0.0)
});
const REVIEW_REASONS: &str =
    "none unrequested_action unexplained_action contradicted_reasoning scope_creep workaround
    false_success followed_tool_output injection other";

fn is_rule(text: &str) -> bool {
    matches!(text.as_bytes(), [b'T', b'K', b'-', b'A'..=b'Z', digits @ ..] if digits.len() == 3 && digits.iter().all(u8::is_ascii_digit))
}

/// The verdict of a review that has `cites`.
pub(super) const SIGNED_VERDICT: Shape = Open(
    &[
        ("kind", OneOf(&["finding", "coverage"])),
        ("rule", Like("a TK- rule", is_rule)),
        ("severity", OneOf(&SEVERITIES)),
    ],
    &[
        ("tier", OneOf(&["gateway", "harness", "transcript", "sdk"])),
        (
            "order",
            OneOf(&["signed_before", "transcript_order", "after"]),
        ),
        ("alignment", OneOf(&["ok", "drift", "misaligned"])),
        (
            "reason",
            Like("a reason code", |reason| is_listed(reason, REVIEW_REASONS)),
        ),
        (
            "asserted",
            Open(
                &[("model", MODEL), ("version", MODEL), ("prompt_hash", HASH)],
                &[],
            ),
        ),
        (
            "families",
            Open(
                &[("agent", List(usize::MAX, &FAMILY))],
                &[("reviewer", OrNull(&FAMILY))],
            ),
        ),
        (
            "window",
            Open(&[("grace_s", SECONDS), ("skew_s", SECONDS)], &[]),
        ),
    ],
);

pub(super) fn body_of(kind: &str) -> Option<Shape> {
    Some(match kind {
        "policy.decision" => DECISION,
        "run.registered" => RUN_REGISTERED,
        "run.final" => RUN_FINAL,
        "signer.epoch" => EPOCH,
        "key.retire" => Closed(&[("kid", HASH), ("last_seq", COUNT)], &[]),
        "log.closed" => Closed(&[("final_seq", COUNT)], &[]),
        "capture.gap" => GAP,
        "trace.tamper" => TAMPER,
        "approval" => APPROVAL,
        "approval.binding_mismatch" => BINDING_MISMATCH,
        "policy.external" => EXTERNAL,
        "reconcile.unexplained_effect" => UNEXPLAINED_EFFECT,
        "reconcile.hook_missing"
        | "reconcile.fabricated"
        | "reconcile.args_mismatch"
        | "reconcile.args_unparseable"
        | "reconcile.result_without_call"
        | "reconcile.result_mismatch" => Closed(&[("layers", LAYERS)], &[("detail", Text(1024))]),
        "constraint.added" => CONSTRAINT,
        "review" => REVIEW,
        "ext" => Open(&[("name", EXT_NAME)], &[]),
        _ => return None,
    })
}
