//! The one spelling of numbers and bytes that signed text allows, and the lines of files that people type.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// Standard base64 with padding.
pub fn to_base64(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

/// Refuses missing padding and stray bits, so that bytes have only one encoding.
pub fn from_base64(text: impl AsRef<[u8]>) -> Option<Vec<u8>> {
    STANDARD.decode(text).ok()
}

/// ASCII digits with no sign and no leading zero.
pub fn decimal(text: &str) -> Option<u64> {
    let canonical = text.bytes().all(|byte| byte.is_ascii_digit()) && (text == "0" || !text.starts_with('0'));
    text.parse().ok().filter(|_| canonical)
}

/// What is wrong with a line of a list or a policy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct LineError {
    pub line: usize,
    pub problem: String,
}

/// A line that is neither blank nor a comment, split after its first word.
pub(crate) struct Line<'a> {
    pub number: usize,
    /// In lower case.
    pub keyword: String,
    pub value: &'a str,
}

impl Line<'_> {
    pub fn error(&self, problem: impl ToString) -> LineError {
        LineError { line: self.number, problem: problem.to_string() }
    }
}

pub(crate) fn typed_lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim_ascii).zip(1..);
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(|(line, number)| {
        let (keyword, value) = line.split_once([' ', '\t']).unwrap_or((line, ""));
        Line { number, keyword: keyword.to_ascii_lowercase(), value: value.trim_ascii() }
    })
}

/// The start of someone else's text, quoted and escaped for an error message.
pub(crate) fn excerpt(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(80)])
}
