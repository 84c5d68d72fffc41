//! The shapes that many members share.

use super::shape::Shape::{self, *};
use super::shape::{is_like, is_lower_name, is_word};
use crate::tracekit::spelling::lower_hex;

/// Whether `text` is `prefix` and then `BYTES` bytes in lower-case hex.
pub fn is_hex<const BYTES: usize>(text: &str, prefix: &str) -> bool {
    text.strip_prefix(prefix)
        .is_some_and(|digits| lower_hex::<BYTES>(digits.as_bytes()).is_some())
}

pub const HASH: Shape = Like("^sha256:[0-9a-f]{64}$", |text| {
    is_hex::<32>(text, "sha256:")
});
pub const COMMITMENT: Shape = Like("^hmac-sha256:[0-9a-f]{64}$", |text| {
    is_hex::<32>(text, "hmac-sha256:")
});
pub const HEX_128: Shape = Like("^[0-9a-f]{32}$", |text| is_hex::<16>(text, ""));
pub const HEX_256: Shape = Like("^[0-9a-f]{64}$", |text| is_hex::<32>(text, ""));
pub const ID: Shape = Like("^[A-Za-z0-9._:-]{1,128}$", |text| {
    is_word(text, b"._:-", 128)
});
pub const TIME: Shape = Like(r"^\d{4}-\d{2}-\d{2}T\d{2}:\d{2}:\d{2}\.\d{6}Z$", |text| {
    is_like(text, "0000-00-00T00:00:00.000000Z")
});
pub const EXT_NAME: Shape = Like("^[a-z][a-z0-9_.-]{0,63}$", |text| {
    is_lower_name(text) && text.starts_with(char::is_alphabetic)
});

pub const INTEGER: Shape = Integer(i64::MIN, i64::MAX);
pub const COUNT: Shape = Integer(0, i64::MAX);
pub const POSITIVE: Shape = Integer(1, i64::MAX);
pub const SHORT: Shape = Text(256);
pub const REASON: Shape = Text(1024);
pub const LONG: Shape = Text(4096);
pub const RUN_ID: Shape = Name(200);
pub const OBJECT: Shape = Open(&[], &[]);
pub const TRUE: Shape = Exactly(true);
pub const LAYER: Shape = OneOf("L1 L2 L3 L4 L5 L6");
pub const ARGS_SOURCE: Shape = OneOf("raw parsed coerced");
