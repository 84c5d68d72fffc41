//! Signed notes (c2sp.org/signed-note): a text, an empty line, and lines of `— <name> <base64(key ID || signature)>`.

use crate::encoding::{excerpt, from_base64};
use crate::key::is_key_name;
use crate::{Checkpoint, VerifierKey};

pub const MAX_BYTES: usize = 1 << 20;
pub const MAX_SIGNATURES: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NoteError {
    #[error("malformed note: {0}")]
    Malformed(&'static str),
    #[error("the note is of another log, {0}")]
    Origin(String),
    #[error("the note has no signature by the log's key")]
    Unsigned,
    #[error("the note has a bad signature by {0}")]
    BadSignature(String),
    #[error("the note has two signatures by {0}")]
    SignedTwice(String),
}

/// A well-formed note, of which nothing is verified yet.
#[derive(Debug, Clone)]
pub struct Note<'a> {
    /// With its final newline.
    pub text: &'a str,
    pub signatures: Vec<SignatureLine<'a>>,
}

#[derive(Debug, Clone)]
pub struct SignatureLine<'a> {
    /// The whole line, with its newline.
    pub line: &'a str,
    pub name: &'a str,
    pub key_id: [u8; 4],
    pub signature: Vec<u8>,
}

impl<'a> Note<'a> {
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
        let (text, lines) = (&note[..=gap], note[gap + 2..].split_inclusive('\n'));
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
