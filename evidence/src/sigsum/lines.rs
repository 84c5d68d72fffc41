//! Sigsum's text form: lines of `key=value`, in a fixed order, with a space between values.

use onlooker_tlog::Hash;
use onlooker_tlog::encoding::decimal;

/// What a Sigsum text lacks. It quotes nothing of the text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// The line with this key is not where it belongs, or has a wrong value.
    #[error("its `{0}=` line is missing or malformed")]
    Line(&'static str),
    /// Something follows the last line.
    #[error("it has a line that does not belong there")]
    Surplus,
    /// A proof is of a version after 2.
    #[error("its version is neither 1 nor 2")]
    Version,
}

pub(super) struct Lines<'a>(&'a [u8]);

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    key: &'static str,
    text: &'a [u8],
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self(text)
    }

    /// Whether the next line has `key`. Nothing signs the layout, so blank lines do not count.
    pub fn has(&self, key: &str) -> bool {
        self.after(key).is_some()
    }

    fn after(&self, key: &str) -> Option<&'a [u8]> {
        self.0
            .trim_ascii_start()
            .strip_prefix(key.as_bytes())?
            .strip_prefix(b"=")
    }

    /// The values of the next line, which must have `key`.
    pub fn take<const N: usize>(&mut self, key: &'static str) -> Result<[Value<'a>; N], Malformed> {
        let rest = self.after(key).ok_or(Malformed::Line(key))?;
        let (line, rest) = rest.split_at(memchr::memchr(b'\n', rest).unwrap_or(rest.len()));
        self.0 = rest;
        let mut texts = line.trim_ascii_end().splitn(N, |byte| *byte == b' ');
        Ok(std::array::from_fn(|_| Value {
            key,
            text: texts.next().unwrap_or_default(),
        }))
    }

    pub fn one(&mut self, key: &'static str) -> Result<Value<'a>, Malformed> {
        self.take(key).map(|[value]| value)
    }

    /// The lines of a proof, which end the text.
    pub fn node_hashes(mut self) -> Result<Vec<Hash>, Malformed> {
        let mut hashes = Vec::new();
        while self.has("node_hash") {
            hashes.push(self.one("node_hash")?.hash()?);
        }
        self.end().map(|()| hashes)
    }

    pub fn end(self) -> Result<(), Malformed> {
        self.0
            .trim_ascii()
            .is_empty()
            .then_some(())
            .ok_or(Malformed::Surplus)
    }
}

impl Value<'_> {
    pub fn bytes<const N: usize>(self) -> Result<[u8; N], Malformed> {
        let mut bytes = [0; N];
        hex::decode_to_slice(self.text, &mut bytes).map_err(|_| Malformed::Line(self.key))?;
        Ok(bytes)
    }

    pub fn hash(self) -> Result<Hash, Malformed> {
        self.bytes().map(Hash)
    }

    pub fn number(self) -> Result<u64, Malformed> {
        str::from_utf8(self.text)
            .ok()
            .and_then(decimal)
            .ok_or(Malformed::Line(self.key))
    }
}
