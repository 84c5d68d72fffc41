//! Checkpoints (c2sp.org/tlog-checkpoint): an origin, a size, a root, and optional extension lines.

use std::ops::Deref;

use crate::encoding::{decimal, excerpt};
use crate::{Hash, KeyType, Note, NoteError, VerifierKey};

/// What a note claims about a tree. Extension lines are signed with it, but say nothing about the tree.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    /// The name of the log.
    pub origin: String,
    /// How many entries the tree has.
    pub size: u64,
    /// The tree's root hash.
    pub root: Hash,
}

impl Checkpoint {
    /// Reads the text of a note, without its signature lines.
    pub fn parse(text: &str) -> Result<Self, NoteError> {
        use NoteError::Malformed;
        let mut lines = text.split_terminator('\n');
        if !text.ends_with('\n') || lines.clone().any(str::is_empty) {
            return Err(Malformed("a line of the checkpoint is empty or unfinished"));
        }
        let (Some(origin), Some(size), Some(root)) = (lines.next(), lines.next(), lines.next())
        else {
            return Err(Malformed("a checkpoint needs an origin, a size and a root"));
        };
        Ok(Self {
            origin: origin.into(),
            size: decimal(size).ok_or(Malformed("the tree size is not a plain 64-bit decimal"))?,
            root: Hash::from_base64(root)
                .ok_or(Malformed("the root is not 32 bytes in canonical base64"))?,
        })
    }

    /// What a whole note claims, with no signature checked.
    pub fn unverified(note: &[u8]) -> Result<Self, NoteError> {
        Self::parse(Note::parse(note)?.text)
    }

    /// The three lines that a log signs for this tree.
    pub fn text(&self) -> String {
        format!("{}\n{}\n{}\n", self.origin, self.size, self.root)
    }
}

/// A cosignature that verified.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cosignature {
    /// The witness's key.
    pub key: VerifierKey,
    /// When the witness signed, in Unix seconds, or 0 if it did not say.
    pub time: u64,
    /// The signature line, with its newline.
    pub line: String,
}

impl Cosignature {
    /// When the witness signed, in Unix seconds. A cosignature with time 0 dates nothing.
    pub fn signed_at(&self) -> Option<u64> {
        (self.time != 0).then_some(self.time)
    }
}

/// A checkpoint that its log signed. Only verification makes one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SignedCheckpoint {
    checkpoint: Checkpoint,
    text: String,
    log_lines: String,
    signers: Vec<[u8; 4]>,
    cosignatures: Vec<Cosignature>,
}

impl SignedCheckpoint {
    /// Needs a line by one of `log_keys`. Lines by other keys than these and `witnesses` are ignored and dropped.
    /// So is a witness's ML-DSA line with time 0: that signs a subtree, and is no cosignature of a checkpoint.
    pub fn open<'k>(
        note: &[u8],
        origin: &str,
        log_keys: impl IntoIterator<Item = &'k VerifierKey>,
        witnesses: impl IntoIterator<Item = &'k VerifierKey>,
    ) -> Result<Self, NoteError> {
        let note = Note::parse(note)?;
        let checkpoint = Checkpoint::parse(note.text)?;
        if checkpoint.origin != origin {
            return Err(NoteError::Origin(excerpt(&checkpoint.origin)));
        }
        Self::verify(&note, log_keys, witnesses)
    }

    /// As [`open`](Self::open), for a caller that chose `log_keys` by the note's own origin.
    pub fn verify<'k>(
        note: &Note<'_>,
        log_keys: impl IntoIterator<Item = &'k VerifierKey>,
        witnesses: impl IntoIterator<Item = &'k VerifierKey>,
    ) -> Result<Self, NoteError> {
        let checkpoint = Checkpoint::parse(note.text)?;
        let mut log_lines = String::new();
        let mut signers = Vec::new();
        for key in log_keys {
            if let Some((line, _)) = note
                .signed_by(key, &checkpoint)?
                .filter(|(line, _)| !log_lines.contains(line))
            {
                log_lines += line;
                signers.push(key.id());
            }
        }
        if signers.is_empty() {
            return Err(NoteError::Unsigned);
        }
        let mut signed = Self {
            checkpoint,
            text: note.text.into(),
            log_lines,
            signers,
            cosignatures: Vec::new(),
        };
        for key in witnesses {
            let signs_a_subtree = |time| key.kind() == KeyType::MlDsa44 && time == 0;
            if let Some((line, time)) = note.signed_by(key, &signed.checkpoint)?
                && !signs_a_subtree(time)
            {
                signed.add(Cosignature {
                    key: key.clone(),
                    time,
                    line: line.into(),
                });
            }
        }
        Ok(signed)
    }

    /// Takes over the cosignatures of another note with the same text.
    pub fn merge(&mut self, other: &Self) {
        if self.text == other.text {
            other
                .cosignatures
                .iter()
                .for_each(|cosignature| self.add(cosignature.clone()));
        }
    }

    /// Keeps one cosignature for each key: the earliest that has a time.
    fn add(&mut self, new: Cosignature) {
        match self
            .cosignatures
            .iter_mut()
            .find(|held| held.key == new.key)
        {
            Some(held) if (new.time == 0, new.time) < (held.time == 0, held.time) => *held = new,
            Some(_) => {}
            None => self.cosignatures.push(new),
        }
    }

    /// The signed text, extension lines included.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether `key`, one of the log keys that the note was opened with, signed it.
    pub fn is_signed_by(&self, key: &VerifierKey) -> bool {
        self.signers.contains(&key.id())
    }

    /// The cosignatures that verified, at most one for each key.
    pub fn cosignatures(&self) -> &[Cosignature] {
        &self.cosignatures
    }

    /// The note with the log's verified lines alone.
    pub fn log_note(&self) -> String {
        [&self.text, "\n", &self.log_lines].concat()
    }

    /// The note with every verified line.
    pub fn note(&self) -> String {
        self.cosignatures
            .iter()
            .fold(self.log_note(), |note, cosignature| {
                note + &cosignature.line
            })
    }
}

impl Deref for SignedCheckpoint {
    type Target = Checkpoint;

    fn deref(&self) -> &Checkpoint {
        &self.checkpoint
    }
}
