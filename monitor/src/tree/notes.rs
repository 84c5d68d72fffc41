//! Opening a tree's notes, and choosing which of their lines to keep.

use std::borrow::Cow;

use anyhow::Result;
use onlooker_tlog::note::SignatureLine;
use onlooker_tlog::{Checkpoint, Note, NoteError, SignedCheckpoint, VerifierKey};

use super::Tree;
use crate::fetch::Unreadable;

/// Of a larger note, only the lines that we verified are kept.
const MAX_KEPT_LINES: usize = 48;
const MAX_KEPT_BYTES: usize = 256 << 10;

/// A note as the log served it.
pub struct Served {
    pub checkpoint: SignedCheckpoint,
    /// What we keep. Of the log's own tree that includes the lines of witnesses that only our readers pin.
    pub note: String,
}

impl Tree {
    pub fn open_plain(note: &[u8], tree: &Self) -> Result<SignedCheckpoint> {
        Ok(SignedCheckpoint::open(
            note,
            &tree.origin,
            &tree.keys,
            tree.policy.witness_keys(),
        )?)
    }

    /// Opens a note by the rules of the log's kind.
    pub fn open_as_served(&self, bytes: &[u8]) -> Result<Served, Unreadable> {
        let mut checkpoint = (self.open_served)(bytes, &self.named_as_in(bytes))
            .map_err(|error| Unreadable::Wrong(format!("its checkpoint does not open: {error}")))?;
        if !self.is_main() {
            return Ok(Served {
                note: checkpoint.note(),
                checkpoint,
            });
        }
        if self.witnesses.len() > self.policy.witnesses().len()
            && let Ok(cosigned) = self.open(bytes)
        {
            checkpoint.merge(&cosigned);
        }
        // Other lines must not crowd out those that we add, nor pose as those of a witness that we know.
        let is_false = |line: &SignatureLine<'_>| {
            self.witnesses.iter().any(|key| key.matches(line))
                && !checkpoint
                    .cosignatures()
                    .iter()
                    .any(|cosignature| cosignature.line == line.line)
        };
        let is_fit = |note: Note<'_>| {
            note.signatures.len() <= MAX_KEPT_LINES && !note.signatures.iter().any(is_false)
        };
        let keeps_all = bytes.len() <= MAX_KEPT_BYTES && Note::parse(bytes).is_ok_and(is_fit);
        let note = if keeps_all {
            String::from_utf8_lossy(bytes).into()
        } else {
            checkpoint.note()
        };
        Ok(Served { checkpoint, note })
    }

    /// Opens any note that bears one good signature of the log, whatever else is on it.
    pub fn open(&self, note: &[u8]) -> Result<SignedCheckpoint, NoteError> {
        let tree = self.named_as_in(note);
        let open = |note: &[u8]| {
            SignedCheckpoint::open(note, &tree.origin, &tree.keys, tree.witnesses.iter())
        };
        open(note).or_else(|error| {
            let (text, lines) = split_note(note).ok_or(error.clone())?;
            let lines_of = |keys: &[VerifierKey]| {
                let starts: Vec<_> = keys
                    .iter()
                    .map(|key| format!("\u{2014} {} ", key.name()))
                    .collect();
                let all = lines.split_inclusive(|&byte| byte == b'\n');
                all.filter(move |line| {
                    starts
                        .iter()
                        .any(|start| line.starts_with(start.as_bytes()))
                })
            };
            let mut checkpoint = lines_of(&tree.keys)
                .find_map(|line| open(&[text, line].concat()).ok())
                .ok_or(error)?;
            let signed = checkpoint.log_note();
            for line in lines_of(&tree.witnesses).take(MAX_KEPT_LINES) {
                if let Ok(cosigned) = open(&[signed.as_bytes(), line].concat()) {
                    checkpoint.merge(&cosigned);
                }
            }
            Ok(checkpoint)
        })
    }

    /// A registry is named after its log, and keeps its last note when the log changes its origin. So its key counts
    /// under any origin that ends in its path.
    pub(super) fn named_as_in(&self, note: &[u8]) -> Cow<'_, Self> {
        let renamed = || {
            let path = self.path.as_deref()?.strip_suffix('/')?;
            let origin = str::from_utf8(&note[..memchr::memchr(b'\n', note)?]).ok()?;
            origin
                .strip_suffix(path)
                .filter(|log| log.ends_with('/') && origin != self.origin)?;
            let keys = self
                .keys
                .iter()
                .map(|key| key.renamed(origin).ok())
                .collect::<Option<_>>()?;
            Some(Self {
                origin: origin.into(),
                keys,
                ..self.clone()
            })
        };
        renamed().map_or(Cow::Borrowed(self), Cow::Owned)
    }

    /// A stored note without the lines that nobody verified.
    pub(super) fn trimmed(&self, note: &str) -> String {
        self.open(note.as_bytes())
            .map_or_else(|_| note.into(), |opened| opened.note())
    }

    /// `note` with each cosignature of `other` that it lacks or has an older one of, if the two have one text.
    pub(super) fn with_cosignatures(&self, note: String, other: &SignedCheckpoint) -> String {
        if other
            .cosignatures()
            .iter()
            .all(|cosignature| note.contains(&cosignature.line))
        {
            return note;
        }
        let Some(own) = self
            .open(note.as_bytes())
            .ok()
            .filter(|own| own.text() == other.text())
        else {
            return note;
        };
        let mut merged = note.clone();
        for new in other.cosignatures() {
            match own.cosignatures().iter().find(|old| old.key == new.key) {
                None => merged += &new.line,
                Some(old) if old.time < new.time => merged = merged.replace(&old.line, &new.line),
                Some(_) => {}
            }
        }
        // Past the limits of a note, it would be no evidence any more.
        if Note::parse(merged.as_bytes()).is_ok() {
            merged
        } else {
            note
        }
    }
}

/// A note's text with the blank line that ends it, and all that follows.
fn split_note(note: &[u8]) -> Option<(&[u8], &[u8])> {
    memchr::memmem::find(note, b"\n\n").map(|end| note.split_at(end + 2))
}

pub(super) fn claim_the_same_tree(one: &[u8], other: &[u8]) -> bool {
    Checkpoint::unverified(one).is_ok_and(|one| Checkpoint::unverified(other) == Ok(one))
}
