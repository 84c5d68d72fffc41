//! Signed notes (c2sp.org/signed-note): a text, an empty line, and lines of `— <name> <base64(key ID || signature)>`.

use crate::encoding::{excerpt, from_base64};
use crate::key::is_key_name;
use crate::{Checkpoint, VerifierKey};

/// The size of the largest note that is read.
pub const MAX_BYTES: usize = 1 << 20;
/// The most signature lines that a note may have.
pub const MAX_SIGNATURES: usize = 100;

/// Why a note is refused. Text that comes from the note is quoted and escaped.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NoteError {
    /// It breaks the format in the way that is named.
    #[error("malformed note: {0}")]
    Malformed(&'static str),
    /// Its origin, given here, is not the one that was asked for.
    #[error("the note is of another log, {0}")]
    Origin(String),
    /// No line claims to be by one of the log's keys.
    #[error("the note has no signature by the log's key")]
    Unsigned,
    /// A line claims to be by the known key of this name, and does not verify.
    #[error("the note has a bad signature by {0}")]
    BadSignature(String),
    /// Two lines claim to be by the known key of this name.
    #[error("the note has two signatures by {0}")]
    SignedTwice(String),
}

/// A well-formed note, of which nothing is verified yet.
#[derive(Debug, Clone)]
pub struct Note<'a> {
    /// The signed text, with its final newline.
    pub text: &'a str,
    /// The signature lines, in order. There is at least one.
    pub signatures: Vec<SignatureLine<'a>>,
}

/// One signature line, not yet verified.
#[derive(Debug, Clone)]
pub struct SignatureLine<'a> {
    /// The whole line, with its newline.
    pub line: &'a str,
    /// The name of the key that it claims to be by.
    pub name: &'a str,
    /// The ID of that key.
    pub key_id: [u8; 4],
    /// The bytes after the key ID.
    pub signature: Vec<u8>,
}

impl<'a> Note<'a> {
    /// Splits a note into its text and its signature lines.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, NoteError> {
        use NoteError::Malformed;
        if bytes.len() > MAX_BYTES {
            return Err(Malformed("it is larger than 1 MiB"));
        }
        let note = str::from_utf8(bytes).map_err(|_| Malformed("it is not UTF-8"))?;
        if bytes.iter().any(|&byte| byte < b' ' && byte != b'\n') {
            return Err(Malformed(
                "it holds a control character, such as a carriage return",
            ));
        }
        let gap = note
            .rfind("\n\n")
            .ok_or(Malformed("no empty line comes before the signatures"))?;
        let text = &note[..=gap];
        let lines = note[gap + 2..].split_inclusive('\n');
        let signatures: Vec<_> = lines
            .take(MAX_SIGNATURES + 1)
            .map(SignatureLine::parse)
            .collect::<Result<_, _>>()?;
        match signatures.len() {
            0 => Err(Malformed("it has no signature line")),
            1..=MAX_SIGNATURES => Ok(Self { text, signatures }),
            _ => Err(Malformed("it has more than 100 signature lines")),
        }
    }

    /// The line by `key` and its time, if the note has one. `checkpoint` is the parsed text.
    pub fn signed_by(
        &self,
        key: &VerifierKey,
        checkpoint: &Checkpoint,
    ) -> Result<Option<(&'a str, u64)>, NoteError> {
        let mut lines = self.signatures.iter().filter(|line| key.matches(line));
        let Some(line) = lines.next() else {
            return Ok(None);
        };
        if lines.next().is_some() {
            return Err(NoteError::SignedTwice(excerpt(key.name())));
        }
        let time = key.verify(self.text, checkpoint, &line.signature);
        Ok(Some((
            line.line,
            time.ok_or_else(|| NoteError::BadSignature(excerpt(key.name())))?,
        )))
    }
}

impl VerifierKey {
    /// Whether `line` claims to be by this key.
    pub fn matches(&self, line: &SignatureLine<'_>) -> bool {
        self.answers_to(line.name, line.key_id)
    }
}

impl<'a> SignatureLine<'a> {
    fn parse(line: &'a str) -> Result<Self, NoteError> {
        use NoteError::Malformed;
        let fields = line
            .strip_prefix("— ")
            .and_then(|rest| rest.strip_suffix('\n')?.split_once(' '));
        let (name, encoded) = fields
            .filter(|(name, _)| is_key_name(name))
            .ok_or(Malformed(
                "a signature line is not a dash, a key name, a signature and a newline",
            ))?;
        let bytes = from_base64(encoded).ok_or(Malformed("a signature is not canonical base64"))?;
        match bytes.split_first_chunk() {
            Some((&key_id, signature @ [_, ..])) => Ok(Self {
                line,
                name,
                key_id,
                signature: signature.into(),
            }),
            _ => Err(Malformed("a signature is too short")),
        }
    }
}
