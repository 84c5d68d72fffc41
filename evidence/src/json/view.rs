//! Reading strict JSON in place.

use std::borrow::Cow;
use std::fmt;

use serde_json::{Number, Value};

use super::string::{plain_length, unescape};

/// One value inside a text that the scanner has accepted. Each look-up walks the text, so read a large object with
/// [`Json::members`] or [`Json::pick`], not with many calls of [`Json::get`].
///
/// A member that is not there is [`Json::ABSENT`], which is of no type, so look-ups chain.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Json<'a>(&'a [u8]);

impl<'a> Json<'a> {
    /// What a look-up gives when there is no such member.
    pub const ABSENT: Self = Self(b"");

    pub(super) fn new(accepted: &'a [u8]) -> Self {
        Self(accepted)
    }

    /// The value as it is spelt.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Whether it is anything but [`Json::ABSENT`].
    pub fn exists(self) -> bool {
        !self.0.is_empty()
    }

    /// Whether it is `null`, which an absent member is not.
    pub fn is_null(self) -> bool {
        self.0 == b"null"
    }

    /// Whether it is an object.
    pub fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    /// Whether it is an array.
    pub fn is_array(self) -> bool {
        self.0.starts_with(b"[")
    }

    /// Whether it is a string.
    pub fn is_string(self) -> bool {
        self.0.starts_with(b"\"")
    }

    /// Whether it is `true`.
    pub fn is_true(self) -> bool {
        self.0 == b"true"
    }

    /// The value of `true` or `false`.
    pub fn as_bool(self) -> Option<bool> {
        (self.is_true() || self.0 == b"false").then_some(self.is_true())
    }

    /// The value of a token with no fraction and no exponent.
    pub fn as_i64(self) -> Option<i64> {
        self.number()?.parse().ok()
    }

    /// Like [`Json::as_i64`], for one that is not negative.
    pub fn as_u64(self) -> Option<u64> {
        self.as_i64()?.try_into().ok()
    }

    /// The value of any number.
    pub fn as_f64(self) -> Option<f64> {
        self.number()?.parse().ok()
    }

    fn number(self) -> Option<&'a str> {
        matches!(self.0, [b'-' | b'0'..=b'9', ..]).then(|| str::from_utf8(self.0).ok())?
    }

    /// What lies between a string's quotes, with its escapes as they are. In canonical text that is the string
    /// itself unless it holds a quote, a backslash or a control character.
    #[inline]
    pub fn unquoted(self) -> Option<&'a [u8]> {
        match self.0 {
            [b'"', inner @ .., b'"'] => Some(inner),
            _ => None,
        }
    }

    /// A string's text, which is copied only if it has an escape.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let mut rest = self.unquoted()?;
        let mut decoded = String::new();
        loop {
            let (plain, escaped) = rest.split_at(plain_length(rest));
            let plain = str::from_utf8(plain).ok()?;
            if escaped.is_empty() {
                return Some(if decoded.is_empty() {
                    Cow::Borrowed(plain)
                } else {
                    Cow::Owned(decoded + plain)
                });
            }
            rest = escaped;
            decoded.push_str(plain);
            decoded.push(unescape(&mut rest).ok()?);
        }
    }

    /// Whether this is the string `text`.
    pub fn is(self, text: &str) -> bool {
        self.as_str().is_some_and(|own| own == text)
    }

    /// An array's items; none for any other value.
    pub fn items(self) -> impl Iterator<Item = Json<'a>> {
        let mut rest = self.0.strip_prefix(b"[").unwrap_or_default();
        std::iter::from_fn(move || next_value(&mut rest))
    }

    /// An object's keys and values; none for any other value.
    pub fn members(self) -> impl Iterator<Item = (Json<'a>, Json<'a>)> {
        let mut rest = self.0.strip_prefix(b"{").unwrap_or_default();
        std::iter::from_fn(move || Some((next_value(&mut rest)?, next_value(&mut rest)?)))
    }

    /// The value of an object's member.
    pub fn get(self, key: &str) -> Json<'a> {
        self.members()
            .find(|(own, _)| own.is(key))
            .map(|(_, value)| value)
            .unwrap_or_default()
    }

    /// The values of several keys, in one walk.
    pub fn pick<const N: usize>(self, keys: [&str; N]) -> [Json<'a>; N] {
        let mut values = [Self::ABSENT; N];
        for (key, value) in self.members() {
            let key = key.as_str().unwrap_or_default();
            if let Some(index) = keys.iter().position(|wanted| *wanted == key) {
                values[index] = value;
            }
        }
        values
    }

    /// The values of an object that has these keys and no other.
    pub fn exactly<const N: usize>(self, keys: [&str; N]) -> Option<[Json<'a>; N]> {
        let values = self.pick(keys);
        (values.iter().all(|value| value.exists()) && self.members().count() == N).then_some(values)
    }

    /// Builds the tree, of any size; what is absent becomes null. `serde_json`'s own parser is not used, since it reads
    /// an object with one of its private keys as something else.
    pub(crate) fn to_value(self) -> Value {
        if self.is_object() {
            let members = self.members();
            members
                .map(|(key, value)| {
                    (
                        key.as_str().unwrap_or_default().into_owned(),
                        value.to_value(),
                    )
                })
                .collect()
        } else if self.is_array() {
            self.items().map(Self::to_value).collect()
        } else if let Some(text) = self.as_str() {
            text.into()
        } else if let Some(number) = self
            .as_i64()
            .map(Number::from)
            .or_else(|| Number::from_f64(self.as_f64()?))
        {
            Value::Number(number)
        } else {
            self.as_bool().into()
        }
    }
}

/// A string's own text, and any other value as it is spelt.
impl fmt::Display for Json<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spelt = || {
            if self.exists() {
                String::from_utf8_lossy(self.0)
            } else {
                "null".into()
            }
        };
        formatter.pad(&self.as_str().unwrap_or_else(spelt))
    }
}

impl fmt::Debug for Json<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Json({})", self.0.escape_ascii())
    }
}

/// Takes the next key or value of an array or object, or nothing at its end.
#[inline]
fn next_value<'a>(rest: &mut &'a [u8]) -> Option<Json<'a>> {
    while let [b',' | b':' | ..=b' ', tail @ ..] = *rest {
        *rest = tail;
    }
    let length = match rest.first()? {
        b'}' | b']' => return None,
        b'"' => string_length(rest),
        b'{' | b'[' => container_length(rest),
        _ => rest
            .iter()
            .take_while(|byte| !matches!(byte, b',' | b'}' | b']' | ..=b' '))
            .count(),
    };
    let (value, tail) = rest.split_at_checked(length)?;
    *rest = tail;
    Some(Json(value))
}

#[inline]
fn string_length(text: &[u8]) -> usize {
    let mut at = 1;
    loop {
        at += plain_length(text.get(at..).unwrap_or_default());
        if text.get(at) != Some(&b'\\') {
            return at + 1;
        }
        at += 2;
    }
}

fn container_length(text: &[u8]) -> usize {
    let mut at = 0;
    let mut depth = 0;
    while let Some(byte) = text.get(at) {
        at += if *byte == b'"' {
            string_length(&text[at..])
        } else {
            1
        };
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => break,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    at
}
