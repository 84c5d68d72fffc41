//! Strict JSON, and its canonical form (JCS, RFC 8785).
//!
//! Strict means that every language hashes the text alike: UTF-8, no duplicate key, no lone surrogate, no number
//! that a double cannot hold, and at most 128 levels. One scanner checks all of that while it writes the canonical
//! form, and [`Json`] then reads either text in place, so a record needs no tree of values.

mod scan;
mod string;
mod view;

use serde_json::Value;

pub use view::Json;

const MAX_DEPTH: usize = 128;
/// Of an object and those around it. The most in real use are the 200,000 runs of a statement.
const MAX_MEMBERS: usize = 1 << 20;
/// In a tree, an array or an object takes up to a hundred times the size of its text.
const MAX_TREE_CONTAINERS: usize = 20_000;
/// The largest integer that every language reads exactly.
pub const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

/// Why a text is not strict JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The text is not UTF-8.
    #[error("invalid_utf8: the text is not UTF-8")]
    InvalidUtf8,
    /// The text is not one JSON value.
    #[error("syntax: not one JSON text")]
    Syntax,
    /// An object has a key twice.
    #[error("duplicate_key: an object has a key twice")]
    DuplicateKey,
    /// A number is NaN, or too large for a double.
    #[error("non_finite: a number is not finite")]
    NonFinite,
    /// An integer is past [`MAX_SAFE_INTEGER`].
    #[error("int_range: an integer is past 2^53 - 1")]
    IntRange,
    /// A string has half of a UTF-16 pair.
    #[error("lone_surrogate: a string has half a UTF-16 pair")]
    LoneSurrogate,
    /// Arrays and objects are nested too deeply.
    #[error("depth: nested more than {MAX_DEPTH} deep")]
    Depth,
    /// The text is too long to read.
    #[error("too_long: the text is past 512 MiB")]
    TooLong,
    /// The canonical form would be far longer than the text.
    #[error("too_long: writing its numbers out adds more than 2 MiB")]
    Expands,
    /// An object has too many members to compare.
    #[error("too_long: an object has more than {MAX_MEMBERS} members")]
    Members,
    /// The text has too many arrays and objects to build a tree of.
    #[error("too_long: the text has more than {MAX_TREE_CONTAINERS} arrays and objects")]
    Containers,
}

impl Fault {
    /// Whether the text may well be strict JSON, and is only more than this library reads.
    pub fn is_limit(self) -> bool {
        matches!(
            self,
            Self::TooLong | Self::Expands | Self::Members | Self::Containers
        )
    }
}

/// A fault and where it was found. It quotes nothing of the text, so it is safe to log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{fault} (byte {offset})")]
pub struct Error {
    /// What is wrong.
    pub fault: Fault,
    /// How many bytes of the text come before it.
    pub offset: usize,
}

/// The canonical form of a strict JSON text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Canonical(Vec<u8>);

impl Canonical {
    /// Checks that `text` is strict JSON, and writes its canonical form.
    pub fn parse(text: &[u8]) -> Result<Self, Error> {
        Self::parse_to_depth(text, MAX_DEPTH)
    }

    /// Like [`Canonical::parse`], for a format whose producers nest deeper.
    pub(crate) fn parse_to_depth(text: &[u8], max_depth: usize) -> Result<Self, Error> {
        scan::canonicalize(text, max_depth).map(Self)
    }

    /// Like [`Canonical::parse`], and also gives the text as it was spelt, where `1.0` is still not `1`.
    pub fn parse_with_source(text: &[u8]) -> Result<(Self, Json<'_>), Error> {
        Ok((Self::parse(text)?, Json::new(text.trim_ascii())))
    }

    /// Keeps a value read from a canonical text, which is canonical too.
    pub(crate) fn of_part(part: Json<'_>) -> Self {
        Self(part.as_bytes().to_vec())
    }

    /// The value, to read in place.
    pub fn json(&self) -> Json<'_> {
        Json::new(&self.0)
    }

    /// The canonical text, as it is hashed and signed.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Checks that `text` is strict JSON, and reads it in place, with no copy.
pub fn view(text: &[u8]) -> Result<Json<'_>, Error> {
    scan::check(text, usize::MAX).map(|()| Json::new(text.trim_ascii()))
}

/// Builds the tree of a small, strict text. An integer token stays an integer and any other number a float.
pub fn parse(text: &[u8]) -> Result<Value, Error> {
    scan::check(text, MAX_TREE_CONTAINERS).map(|()| Json::new(text.trim_ascii()).to_value())
}

/// The JCS bytes of a value. As in JCS, an integer past 2^53 is rounded to a double.
pub fn canonical(value: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    write_value(value, &mut out);
    out
}

fn write_value(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(true) => out.extend_from_slice(b"true"),
        Value::Bool(false) => out.extend_from_slice(b"false"),
        Value::Number(number) => write_number(number.as_f64().unwrap_or_default(), out),
        Value::String(text) => write_string(text, out),
        Value::Array(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_value(item, out);
            }
            out.push(b']');
        }
        Value::Object(members) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
            out.push(b'{');
            for (index, (key, member)) in members.into_iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_string(key, out);
                out.push(b':');
                write_value(member, out);
            }
            out.push(b'}');
        }
    }
}

fn write_number(finite: f64, out: &mut Vec<u8>) {
    out.extend_from_slice(ryu_js::Buffer::new().format_finite(finite).as_bytes());
}

fn write_string(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    text.chars()
        .for_each(|character| write_char(character, out));
    out.push(b'"');
}

fn write_char(character: char, out: &mut Vec<u8>) {
    match character {
        '"' => out.extend_from_slice(b"\\\""),
        '\\' => out.extend_from_slice(b"\\\\"),
        '\u{8}' => out.extend_from_slice(b"\\b"),
        '\u{c}' => out.extend_from_slice(b"\\f"),
        '\n' => out.extend_from_slice(b"\\n"),
        '\r' => out.extend_from_slice(b"\\r"),
        '\t' => out.extend_from_slice(b"\\t"),
        ..' ' => out.extend_from_slice(format!("\\u{:04x}", u32::from(character)).as_bytes()),
        _ => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
    }
}

#[cfg(test)]
mod tests;
