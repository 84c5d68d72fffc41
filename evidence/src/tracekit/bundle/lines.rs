//! A file of records, a batch of lines at a time.

use rayon::prelude::*;

use super::{Source, Stop, malformed};
use crate::json::{self, Canonical, Json};
use crate::tracekit::{Claim, Event, Record};
use crate::zip::Archive;

const MAX_LINE: usize = 1 << 20;
/// No signed record is shorter.
const MIN_LINE: usize = 256;
const TOO_LONG: &str = "line longer than the bundle limits";
const BATCH_BYTES: usize = 1 << 20;

pub(super) struct Line<'a> {
    canonical: Canonical,
    source: Json<'a>,
}

/// A record of which nothing is checked yet.
pub(super) struct Entry<'a> {
    pub record: Record,
    pub event: Event<'a>,
    /// The whole line as it is spelt. The schema tells `1.0` from `1`, though the hash does not.
    pub source: Json<'a>,
}

impl<'a> Line<'a> {
    fn parse(text: &'a [u8]) -> Result<Self, Stop> {
        let (canonical, source) = Canonical::parse_with_source(text)?;
        Ok(Self { canonical, source })
    }

    pub(super) fn read(&self) -> Result<(Entry<'_>, Claim), Stop> {
        let (record, claim, event) = Record::read(&self.canonical).map_err(malformed)?;
        Ok((
            Entry {
                record,
                event,
                source: self.source,
            },
            claim,
        ))
    }
}

/// Hands `take` every line of the entry `name`, in order.
pub(super) fn for_each_batch<R: Source>(
    archive: &mut Archive<R>,
    name: &str,
    mut take: impl FnMut(&[Line<'_>]) -> Result<(), Stop> + Send,
) -> Result<(), Stop> {
    for_each_text_batch(archive, name, |texts| {
        // Collected in order first, so that of two bad lines it is always the first that is reported.
        let lines: Vec<_> = texts.into_par_iter().map(Line::parse).collect();
        take(&lines.into_iter().collect::<Result<Vec<_>, _>>()?)
    })
}

/// Hands `take` the event of every line, for a file that has been checked before. It hashes no record.
pub(super) fn for_each_event<R: Source>(
    archive: &mut Archive<R>,
    name: &str,
    mut take: impl FnMut(Json<'_>) + Send,
) -> Result<(), Stop> {
    for_each_text_batch(archive, name, |texts| {
        let event_of = |text| json::view(text).map(|line| line.get("event"));
        let events: Result<Vec<_>, _> = texts.into_par_iter().map(event_of).collect();
        events?.into_iter().for_each(&mut take);
        Ok(())
    })
}

/// The next batch is unpacked while `take` has this one.
fn for_each_text_batch<R: Source>(
    archive: &mut Archive<R>,
    name: &str,
    mut take: impl FnMut(Vec<&[u8]>) -> Result<(), Stop> + Send,
) -> Result<(), Stop> {
    let mut reader = archive.reader(name)?;
    let mut batch = Vec::new();
    let mut next = Vec::new();
    let mut more = reader.append_to(&mut batch, BATCH_BYTES)?;
    let mut process = |text: &[u8]| {
        let mut start = 0;
        let lines = memchr::memchr_iter(b'\n', text).map(|end| {
            let line = &text[std::mem::replace(&mut start, end + 1)..end];
            match line.len() {
                ..MIN_LINE => Err(malformed("line shorter than a signed record")),
                MIN_LINE..=MAX_LINE => Ok(line),
                _ => Err(malformed(TOO_LONG)),
            }
        });
        take(lines.collect::<Result<_, _>>()?)
    };
    let mut read_all = || loop {
        let whole_lines = memchr::memrchr(b'\n', &batch).map_or(0, |last| last + 1);
        let (lines, unfinished) = batch.split_at(whole_lines);
        if unfinished.len() > MAX_LINE {
            return Err(malformed(TOO_LONG));
        }
        if !more {
            return if unfinished.is_empty() {
                process(lines)
            } else {
                Err(malformed("the file must end in a newline"))
            };
        }
        next.clear();
        next.extend_from_slice(unfinished);
        let (processed, read) = rayon::join(
            || process(lines),
            || reader.append_to(&mut next, BATCH_BYTES),
        );
        more = read?;
        processed?;
        std::mem::swap(&mut batch, &mut next);
    };
    read_all().map_err(|stop| stop.in_file(name))
}
