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
pub(super) const BATCH_BYTES: usize = 1 << 20;
/// Fewer lines than this are not worth waking another thread for.
const MIN_SHARE: usize = 16;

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
    for_each_text_batch(archive, name, |texts| take(&parse(texts)?))
}

/// Hands `take` the lines of several small files as one batch, with the number of lines in each file.
pub(super) fn as_one_batch<R: Source>(
    archive: &mut Archive<R>,
    names: &[&str],
    take: impl FnOnce(&[Line<'_>], &[usize]) -> Result<(), Stop>,
) -> Result<(), Stop> {
    let files: Vec<_> = names
        .iter()
        .map(|name| archive.read(name))
        .collect::<Result<_, _>>()?;
    let parse_file = |(name, text): (&&str, _)| {
        split(text)
            .and_then(parse)
            .map_err(|stop| stop.in_file(name))
    };
    let parsed: Vec<_> = names
        .par_iter()
        .zip(files.par_iter().map(Vec::as_slice))
        .map(parse_file)
        .collect();
    let mut lines = Vec::new();
    let mut lengths = Vec::new();
    for file in parsed {
        let file = file?;
        lengths.push(file.len());
        lines.extend(file);
    }
    take(&lines, &lengths)
}

fn split(text: &[u8]) -> Result<Vec<&[u8]>, Stop> {
    if text.last().is_some_and(|last| *last != b'\n') {
        return Err(malformed("the file must end in a newline"));
    }
    let mut start = 0;
    let lines = memchr::memchr_iter(b'\n', text).map(|end| {
        let line = &text[std::mem::replace(&mut start, end + 1)..end];
        match line.len() {
            ..MIN_LINE => Err(malformed("line shorter than a signed record")),
            MIN_LINE..=MAX_LINE => Ok(line),
            _ => Err(malformed(TOO_LONG)),
        }
    });
    lines.collect()
}

fn parse(texts: Vec<&[u8]>) -> Result<Vec<Line<'_>>, Stop> {
    // Collected in order first, so that of two bad lines it is always the first that is reported.
    let lines: Vec<_> = texts
        .into_par_iter()
        .with_min_len(MIN_SHARE)
        .map(Line::parse)
        .collect();
    lines.into_iter().collect()
}

/// Hands `take` the event of every line, for a file that has been checked before. It hashes no record.
pub(super) fn for_each_event<R: Source>(
    archive: &mut Archive<R>,
    name: &str,
    mut take: impl FnMut(Json<'_>) + Send,
) -> Result<(), Stop> {
    for_each_text_batch(archive, name, |texts| {
        let event_of = |text| json::view(text).map(|line| line.get("event"));
        let events: Result<Vec<_>, _> = texts
            .into_par_iter()
            .with_min_len(MIN_SHARE)
            .map(event_of)
            .collect();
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
    let mut read_all = || loop {
        let whole_lines = memchr::memrchr(b'\n', &batch).map_or(0, |last| last + 1);
        let (lines, unfinished) = batch.split_at(whole_lines);
        if unfinished.len() > MAX_LINE {
            return Err(malformed(TOO_LONG));
        }
        if !more {
            return take(split(&batch)?);
        }
        next.clear();
        next.extend_from_slice(unfinished);
        let (processed, read) = rayon::join(
            || take(split(lines)?),
            || reader.append_to(&mut next, BATCH_BYTES),
        );
        more = read?;
        processed?;
        std::mem::swap(&mut batch, &mut next);
    };
    read_all().map_err(|stop| stop.in_file(name))
}
