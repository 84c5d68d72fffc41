//! The events of format v1, which only a bridged ledger holds. Few of their strings and lists are bounded.

use super::bodies::USAGE;
use super::faults_under;
use super::shape::Shape::{self, *};
use super::shape::object;
use super::values::*;
use crate::json::Json;

pub fn faults(event: Json<'_>) -> Vec<String> {
    faults_under(&EVENT, body_of, event)
}

const TEXT: Shape = Text(usize::MAX);
const TEXTS: Shape = List(0, usize::MAX, &TEXT);
const MAYBE_TEXT: Shape = OrNull(&TEXT);
const MAYBE_INTEGER: Shape = OrNull(&INTEGER);

const CONTENT: Shape = Either(&[
    object! { value: Any, redacted: Bool },
    object! { hash: HASH, size: COUNT, redacted: Bool },
]);

const EVENT: Shape = object! {
    schema_version: OneOf("tracekit.event.v1"), id: HEX_128, seq: COUNT, prev_hash: HEX_256, ts: TIME,
    run_id: RUN_ID, agent_id: Name(200), parent_id: OrNull(&Text(200)),
    source: OneOf("hook proxy transcript signer sdk migrated"), type: Any, data: OBJECT;
    optional ts_signed: TIME,
    transcript: object! {
        path: TEXT, length: COUNT, hash: HASH;
        optional prefix_length: OrNull(&COUNT), prefix_hash: OrNull(&HASH), missing: Bool
    }
};

fn body_of(kind: &str) -> Option<Shape> {
    Some(match kind {
        "run.start" => RUN_START,
        "run.end" => object! { reason: TEXT },
        "user.prompt" => object! { content: CONTENT },
        "model.message" => MODEL_MESSAGE,
        "model.exchange" => MODEL_EXCHANGE,
        "tool.call" => object! { tool_use_id: TEXT, name: TEXT, input: Map(&Any, &CONTENT) },
        "tool.result" => TOOL_RESULT,
        "policy.decision" => DECISION,
        "approval" => APPROVAL,
        "review" => object! { open; reviewer: TEXT, verdict: OBJECT },
        "error" => object! { open; message: TEXT },
        "trace.tamper" => TAMPER,
        "capture.gap" => GAP,
        "checkpoint" => {
            object! { head_seq: INTEGER, head_hash: HEX_256, kid: TEXT, witnesses: TEXTS }
        }
        _ => return None,
    })
}

const RUN_START: Shape = object! {
    agent: object! { open; name: TEXT; optional version: MAYBE_TEXT }, host: TEXT, os_user: TEXT,
    fail_mode: OneOf("open closed"), policy: object! { version: TEXT, hash: HASH },
    capture_sources: List(0, usize::MAX, &OneOf("hook proxy transcript sdk")),
    sandbox: OneOf("none unknown self-reported-active"), content_capture: OneOf("hashed full"),
    signer_isolation: OneOf("separate-user same-user");
    optional model: MAYBE_TEXT, repo: MAYBE_TEXT, commit: MAYBE_TEXT, cwd: MAYBE_TEXT,
    reasoning_capture: Bool, os_user_attested: Bool,
    harness: object! { name: TEXT, exe: TEXT, pid: INTEGER, attested: Bool; optional start_time: MAYBE_INTEGER }
};

const MODEL_MESSAGE: Shape = object! {
    kind: OneOf("text thinking thinking_withheld"), content: CONTENT; optional message_id: MAYBE_TEXT
};

const MODEL_EXCHANGE: Shape = object! {
    exchange_id: TEXT, phase: OneOf("request response"), streamed: Bool;
    optional model: MAYBE_TEXT, request: CONTENT, response: CONTENT, status: MAYBE_INTEGER,
    duration_ms: MAYBE_INTEGER, first_byte_ms: MAYBE_INTEGER,
    added_latency_ms: OrNull(&Number(f64::MIN, f64::MAX)),
    tool_uses: List(0, usize::MAX, &object! { id: TEXT, name: TEXT }), tool_results_sent: TEXTS,
    stop_reason: MAYBE_TEXT, upstream: TEXT, error: MAYBE_TEXT,
    attribution: OneOf("metadata tool_use_id none"), usage: USAGE
};

const TOOL_RESULT: Shape = object! {
    tool_use_id: TEXT, ok: Bool, output: CONTENT; optional duration_ms: MAYBE_INTEGER
};

const DECISION: Shape = object! {
    tool_use_id: TEXT, decision: OneOf("allow deny flag ask"), rule_ids: TEXTS;
    optional reasons: TEXTS, policy_hash: HASH, policy_version: TEXT
};

const APPROVAL: Shape = object! {
    tool_use_id: TEXT, decision: OneOf("approve reject timeout self_approval_refused"), approver: TEXT,
    channel: TEXT;
    optional approver_uid: MAYBE_INTEGER, wait_ms: MAYBE_INTEGER, same_user: OrNull(&Bool)
};

const TAMPER: Shape = object! {
    path: TEXT,
    before: object! { open; optional hash: HASH, length: INTEGER },
    after: object! { open; optional hash: MAYBE_TEXT, length: MAYBE_INTEGER };
    optional kind: OneOf("deleted truncated edited prefix_unverifiable")
};

const GAP: Shape = object! {
    reason: TEXT;
    optional from_ts: MAYBE_TEXT, to_ts: MAYBE_TEXT, missed_events: MAYBE_INTEGER, kind: TEXT,
    tool_use_id: MAYBE_TEXT
};
