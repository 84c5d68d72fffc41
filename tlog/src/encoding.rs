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
    let canonical =
        text.bytes().all(|byte| byte.is_ascii_digit()) && (text == "0" || !text.starts_with('0'));
    text.parse().ok().filter(|_| canonical)
}

/// What is wrong with a line of a list or a policy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct LineError {
    /// The line's number, from 1.
    pub line: usize,
    /// The fault, in words.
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
        LineError {
            line: self.number,
            problem: problem.to_string(),
        }
    }
}

/// Lines end in LF or CRLF, or else all in CR. A mix is refused: other readers would take it for other lines.
pub(crate) fn typed_lines(text: &str) -> Result<impl Iterator<Item = Line<'_>>, LineError> {
    let text = text.trim_start_matches('\u{feff}').trim_ascii_end();
    let lines = text
        .split(if text.contains('\n') { '\n' } else { '\r' })
        .map(str::trim_ascii)
        .zip(1..);
    if let Some((_, line)) = lines.clone().find(|(line, _)| line.contains('\r')) {
        return Err(LineError {
            line,
            problem: "it holds a carriage return, but other lines end in LF".into(),
        });
    }
    Ok(lines
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
        .map(|(line, number)| {
            let (keyword, value) = line.split_once([' ', '\t']).unwrap_or((line, ""));
            Line {
                number,
                keyword: keyword.to_ascii_lowercase(),
                value: value.trim_ascii(),
            }
        }))
}

/// The start of someone else's text, quoted and escaped for an error message.
pub(crate) fn excerpt(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(80)])
}
