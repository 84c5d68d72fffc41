//! What each event must look like: its own members, and the body of its type.

mod bodies;
pub mod shape;
pub mod v1;
pub mod values;

use self::bodies::body_of;
use self::shape::Shape::{self, *};
use self::shape::{is_word, object};
use self::values::*;
use crate::json::Json;

/// What can capture an event.
pub const SOURCES: &str = "hook proxy transcript signer sdk migrated import gateway";

fn is_engine(text: &str) -> bool {
    let parts = text.split_once('@').filter(|_| text.len() <= 128);
    parts.is_some_and(|(id, version)| is_word(id, b"._-", 128) && is_word(version, b"._+-", 128))
}

/// `type` is checked when its body is looked up.
const EVENT: Shape = object! {
    schema_version: OneOf("tracekit.event.v2"), id: HEX_128, seq: COUNT, prev_hash: HASH, ts: TIME,
    run_id: RUN_ID, agent_id: Name(200), parent_id: OrNull(&Text(200)), source: OneOf(SOURCES),
    type: Any, data: OBJECT, log_id: HEX_128, tenant: ID, run_seq: COUNT, run_prev_hash: HASH;
    optional tenant_attested: Bool, request_id: ID, stream: ID, client_seq: COUNT, tool_call_id: ID,
    attempt: COUNT, args_source: ARGS_SOURCE, args_commitment: COMMITMENT,
    engine: Like("^[A-Za-z0-9._-]+@[A-Za-z0-9._+-]+$", is_engine), tier: OneOf("T1 T2 T3"),
    principal: SHORT, principal_attested: Bool, ts_signed: TIME, step: COUNT, capture_layer: LAYER,
    span_id: Like("^[0-9a-f]{16}$", |text| is_hex::<8>(text, "")), ext: Map(&EXT_NAME, &Any),
    transcript: object! {
        path: LONG, length: COUNT, hash: COMMITMENT;
        optional prefix_length: OrNull(&COUNT), prefix_hash: OrNull(&COMMITMENT), missing: Bool
    }
};

/// The faults of a v2 event. Pass it as it is spelt: the schema tells `1.0` from `1`.
pub fn faults(event: Json<'_>) -> Vec<String> {
    faults_under(&EVENT, body_of, event)
}

fn faults_under(
    members: &Shape,
    body_of: fn(&str) -> Option<Shape>,
    event: Json<'_>,
) -> Vec<String> {
    let mut faults = members.faults("event", event);
    let [kind, data] = event.pick(["type", "data"]);
    match kind.as_str().and_then(|kind| body_of(&kind)) {
        Some(body) => faults.extend(body.faults("event.data", data)),
        // A type that is in no version of the format could mean anything.
        None => faults.push(format!(
            "event.type: '{kind:.64}' is not a known record type"
        )),
    }
    faults
}
