//! The file of `--expect-runs`: one run id on each line, or `!` and an id for a run that is not expected after all.
//!
//! Agents append to it while it is read, and it may be rotated. The store therefore keeps every run that it ever named.

use std::path::Path;

use anyhow::Result;
use onlooker_evidence::tracekit::run_hash;
use onlooker_host::files;
use onlooker_tlog::Hash;
use serde::{Deserialize, Serialize};

use super::sql;
use crate::poll::Transaction;
use crate::store::Db;

/// About two million of the ids that Tracekit makes.
const MAX_BYTES: u64 = 64 << 20;
/// Tracekit's limit.
const MAX_ID_BYTES: usize = 128;
const TAKEN: &str = "expected runs taken";

/// What a poll learns from the file, besides the runs that it stores.
#[derive(Default)]
pub struct Reading {
    /// Why some of the file could not be read. It quotes none of the file.
    pub problem: Option<String>,
    /// The run hash of a last line that has no line end, and so may be only the start of an id.
    pub unended: Option<Hash>,
}

/// The start of the file that the store has taken in. It is skipped for as long as it stays the same.
#[derive(Default, Serialize, Deserialize)]
struct Taken {
    bytes: usize,
    digest: Hash,
}

#[derive(Debug, PartialEq)]
enum Line<'a> {
    Empty,
    Expected(&'a str),
    Withdrawn(&'a str),
    Malformed,
}

impl<'a> Line<'a> {
    fn parse(line: &'a [u8]) -> Self {
        // Files that were joined have a byte order mark in the middle.
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        match line.trim_ascii() {
            [] | [b'#', ..] => Self::Empty,
            [b'!', id @ ..] => run_id(id.trim_ascii()).map_or(Self::Malformed, Self::Withdrawn),
            id => run_id(id).map_or(Self::Malformed, Self::Expected),
        }
    }
}

/// `None` for what no signer takes as an id, such as a line of CSV or JSON. That would be reported as a missing run.
fn run_id(id: &[u8]) -> Option<&str> {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"._:-".contains(byte);
    let is_id = (1..=MAX_ID_BYTES).contains(&id.len()) && id.iter().all(is_allowed);
    str::from_utf8(id).ok().filter(|_| is_id)
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Stores the runs that are new in the file. A bad line does not keep the others from being checked.
pub fn take_in(tx: &Transaction<'_>, path: &Path, salt: &[u8]) -> Result<Reading> {
    let text = match files::read(path, MAX_BYTES) {
        Ok(text) => text,
        Err(error) => {
            return Ok(Reading {
                problem: Some(format!("{error:#}")),
                unended: None,
            });
        }
    };
    let ended = text.iter().rposition(is_line_end).map_or(0, |at| at + 1);
    let (whole_lines, last_line) = text.split_at(ended);
    let taken: Taken = tx.db.fact(TAKEN)?.unwrap_or_default();
    let mut position = match whole_lines.get(..taken.bytes) {
        Some(start) if Hash::of(start) == taken.digest => taken.bytes,
        _ => 0,
    };

    let mut first_malformed = None;
    for line in whole_lines[position..].split_inclusive(is_line_end) {
        match Line::parse(line) {
            Line::Empty => {}
            Line::Expected(id) => sql::expect(tx.db, &run_hash(salt, id), id, tx.now)?,
            Line::Withdrawn(id) => sql::withdraw(tx.db, &run_hash(salt, id))?,
            Line::Malformed => first_malformed = first_malformed.or(Some(position)),
        }
        position += line.len();
    }
    let bytes = first_malformed.unwrap_or(ended);
    let digest = Hash::of(&text[..bytes]);
    tx.db.set_fact(TAKEN, &Taken { bytes, digest })?;

    let unended = match Line::parse(last_line) {
        Line::Empty => None,
        Line::Expected(id) => Some(run_hash(salt, id)),
        // No leaf has this hash, so the line is warned of if it stays as it is.
        Line::Withdrawn(_) | Line::Malformed => {
            Some(Hash::of_parts(&[b"unended ", salt, last_line]))
        }
    };
    let problem = first_malformed.map(|position| {
        let number = 1 + memchr::memchr_iter(b'\n', &text[..position]).count();
        format!(
            "line {number} of {} is not a run id, which has up to {MAX_ID_BYTES} letters, digits and . _ : -",
            path.display()
        )
    });
    Ok(Reading { problem, unended })
}

/// Has the next poll take in all of the file.
pub fn read_from_start(db: Db<'_>) -> Result<()> {
    db.forget_fact(TAKEN)
}

pub fn was_read(db: Db<'_>) -> Result<bool> {
    Ok(db.fact::<Taken>(TAKEN)?.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_an_id_only_if_a_signer_could_have_it() {
        let too_long = "a".repeat(MAX_ID_BYTES + 1);
        for (line, expected) in [
            ("\u{feff} Run_1.a:b-c\t\r", Line::Expected("Run_1.a:b-c")),
            ("! run", Line::Withdrawn("run")),
            ("  # a comment, café", Line::Empty),
            ("!", Line::Malformed),
            ("run,2027-01-02", Line::Malformed),
            ("\"run\"", Line::Malformed),
            ("r\0u\0n\0", Line::Malformed),
            (&too_long, Line::Malformed),
        ] {
            assert_eq!(Line::parse(line.as_bytes()), expected, "{line:?}");
        }
    }
}
