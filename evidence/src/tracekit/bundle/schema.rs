//! What an event's own fields must be.

use super::bodies::body_of;
use super::shape::Shape::{self, *};
use super::shape::{is_like, is_lower_name, is_word};
use crate::json::Json;
use crate::tracekit::spelling::lower_hex;

pub(super) const SOURCES: [&str; 8] = [
    "hook",
    "proxy",
    "transcript",
    "signer",
    "sdk",
    "migrated",
    "import",
    "gateway",
];

fn is_digest(text: &str, prefix: &str) -> bool {
    text.strip_prefix(prefix)
        .is_some_and(|digits| lower_hex::<32>(digits.as_bytes()).is_some())
}

fn is_engine(text: &str) -> bool {
    let parts = text.split_once('@').filter(|_| text.len() <= 128);
    parts.is_some_and(|(id, version)| is_word(id, b"._-", 128) && is_word(version, b"._+-", 128))
}

pub(super) fn is_listed(text: &str, names: &str) -> bool {
    names.split_ascii_whitespace().any(|name| name == text)
}

pub(super) const HASH: Shape = Like("a sha256 hash", |text| is_digest(text, "sha256:"));
pub(super) const COMMITMENT: Shape = Like("a commitment", |text| is_digest(text, "hmac-sha256:"));
pub(super) const HEX_128: Shape = Like("32 hex digits", |text| {
    lower_hex::<16>(text.as_bytes()).is_some()
});
pub(super) const ID: Shape = Like("an id", |text| is_word(text, b"._:-", 128));
const NAME: Shape = Name(200);
pub(super) const TIME: Shape = Like("a UTC time in microseconds", |text| {
    is_like(text, "0000-00-00T00:00:00.000000Z")
});
pub(super) const EXT_NAME: Shape = Like("an ext name", |text| {
    is_lower_name(text) && text.starts_with(char::is_alphabetic)
});
pub(super) const COUNT: Shape = Integer(0);
pub(super) const SHORT: Shape = Text(256);
pub(super) const LONG: Shape = Text(4096);
pub(super) const OBJECT: Shape = Such("an object", |value| value.is_object());
pub(super) const LAYER: Shape = OneOf(&["L1", "L2", "L3", "L4", "L5", "L6"]);

const EVENT: Shape = Closed(
    &[
        ("schema_version", OneOf(&["tracekit.event.v2"])),
        ("id", HEX_128),
        ("seq", COUNT),
        ("prev_hash", HASH),
        ("ts", TIME),
        ("run_id", NAME),
        ("agent_id", NAME),
        ("parent_id", OrNull(&Text(200))),
        ("source", OneOf(&SOURCES)),
        (
            "type",
            Like("a known record type", |kind| {
                covers_body_of(kind) || is_listed(kind, UNREAD_TYPES)
            }),
        ),
        ("data", OBJECT),
        ("log_id", HEX_128),
        ("tenant", ID),
        ("run_seq", COUNT),
        ("run_prev_hash", HASH),
    ],
    &[
        ("tenant_attested", Bool),
        ("request_id", ID),
        ("stream", ID),
        ("client_seq", COUNT),
        ("tool_call_id", ID),
        ("attempt", COUNT),
        ("args_source", OneOf(&["raw", "parsed", "coerced"])),
        ("args_commitment", COMMITMENT),
        ("engine", Like("id@version", is_engine)),
        ("tier", OneOf(&["T1", "T2", "T3"])),
        ("principal", SHORT),
        ("principal_attested", Bool),
        ("ts_signed", TIME),
        ("step", COUNT),
        ("capture_layer", LAYER),
        (
            "span_id",
            Like("16 hex digits", |text| {
                lower_hex::<8>(text.as_bytes()).is_some()
            }),
        ),
        ("ext", Map(&EXT_NAME, &Any)),
        ("transcript", TRANSCRIPT),
    ],
);

const TRANSCRIPT: Shape = Closed(
    &[("path", LONG), ("length", COUNT), ("hash", COMMITMENT)],
    &[
        ("prefix_length", OrNull(&COUNT)),
        ("prefix_hash", OrNull(&COMMITMENT)),
        ("missing", Bool),
    ],
);

/// The other types of format 1.4. A type that is in no version of the format could mean anything, so it fails.
const UNREAD_TYPES: &str = "tool.result tool.call model.exchange run.closing state.write input.observed effect.observed
    run.start run.end run.child error checkpoint user.prompt model.message refusal.summary content.accessed content.erased
    approval.request approval.consumed approval.expired approval.refused approval.abandoned approval.escalated
    approval.revoked approval.suggested approval.agents why.finding incident.opened incident.updated incident.capped
    incident.resolved incident.response run.held run.resumed run.quarantined identity.suspension";

pub(super) fn covers_body_of(kind: &str) -> bool {
    body_of(kind).is_some()
}

/// Checks an event as it is spelt, and its body if `kind` is a type that the verifier reads.
pub(super) fn check(event: Json<'_>, kind: Json<'_>) -> Result<(), String> {
    EVENT
        .check(event)
        .map_err(|fault| format!("event{fault}"))?;
    let body = kind.as_str().and_then(|kind| body_of(&kind));
    body.map_or(Ok(()), |body| body.check(event.get("data")))
        .map_err(|fault| format!("event.data{fault}"))
}
