//! A zip's end record, central directory and local headers (PKWARE's APPNOTE, section 4.3).

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use onlooker_tlog::Hash;

use super::{Limits, ZipError};

const END_RECORD: usize = 22;
const MAX_NAME: u64 = 1024;
/// The newest "version needed to extract" that the format defines.
const MAX_VERSION: u8 = 63;

pub(super) struct Entry {
    pub data_offset: u64,
    pub packed_size: u64,
    pub size: u64,
    pub crc: u32,
    pub deflated: bool,
    /// Known once the entry has been read to its end.
    pub digest: Option<Hash>,
}

#[derive(Default)]
pub(super) struct Directory {
    pub entries: BTreeMap<String, Entry>,
    /// The first thing found that a zip may have, but not one in the canonical layout.
    pub irregularity: Option<String>,
}

/// A header of fixed size, with little-endian fields.
struct Header<const N: usize>([u8; N]);

impl<const N: usize> Header<N> {
    fn read(source: &mut impl Read, signature: &[u8; 4], what: &str) -> Result<Self, ZipError> {
        let mut bytes = [0; N];
        match source.read_exact(&mut bytes) {
            Ok(()) if bytes.starts_with(signature) => Ok(Self(bytes)),
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error.into()),
            _ => Err(ZipError::Archive(format!("damaged zip: bad {what}"))),
        }
    }

    fn u16(&self, at: usize) -> u64 {
        u16::from_le_bytes([self.0[at], self.0[at + 1]]).into()
    }

    fn u32(&self, at: usize) -> u64 {
        self.u16(at) | self.u16(at + 2) << 16
    }
}

pub(super) fn read<R: Read + Seek>(
    source: &mut BufReader<R>,
    limits: Limits,
) -> Result<Directory, ZipError> {
    let refuse = |problem: &str| Err(ZipError::Archive(problem.into()));
    let (end_offset, end) = end_record(source)?;
    let count = end.u16(10);
    let size = end.u32(12);
    let offset = end.u32(16);
    if end.u32(4) != 0 || end.u16(8) != count || offset + size != end_offset {
        return refuse(
            "the end record does not describe one plain zip: zip64, several disks, or stray bytes",
        );
    }
    if count > limits.entries as u64 {
        return refuse(&format!("more than {} entries", limits.entries));
    }
    let mut directory = Directory::default();
    directory.note(end.u16(20) > 0, || "an archive comment".into());

    source.seek(SeekFrom::Start(offset))?;
    let mut listing = source.by_ref().take(size);
    let headers = (0..count)
        .map(|_| central_header(&mut listing))
        .collect::<Result<Vec<_>, _>>()?;
    if listing.limit() > 0 {
        return refuse("the central directory holds more than the end record counts");
    }
    if headers
        .iter()
        .map(|(_, header)| header.u32(24))
        .sum::<u64>()
        > limits.total_bytes
    {
        return refuse(&format!(
            "the entries are larger than {} MiB in all",
            limits.total_bytes >> 20
        ));
    }
    let mut position = 0;
    let mut spans = vec![(offset, end_offset)];
    for (name, header) in headers {
        directory.note(header.u32(42) != position, || {
            format!("{name:?} does not follow the entry before it")
        });
        position = directory.add(source, name, &header, limits)?;
        spans.push((header.u32(42), position));
    }
    // Shared bytes would be unpacked once for each entry.
    spans.sort_unstable();
    if spans
        .array_windows()
        .any(|[(_, end), (start, _)]| end > start)
    {
        return refuse("an entry overlaps another, or the central directory");
    }
    directory.note(position != offset, || {
        "the central directory does not follow the last entry".into()
    });
    Ok(directory)
}

fn end_record(source: &mut (impl Read + Seek)) -> Result<(u64, Header<END_RECORD>), ZipError> {
    let longest = END_RECORD as u64 + u64::from(u16::MAX);
    let size = source
        .seek(SeekFrom::End(0))
        .map_err(|error| ZipError::Archive(format!("a zip must be a file, not a pipe: {error}")))?;
    let start = size.saturating_sub(longest);
    source.seek(SeekFrom::Start(start))?;
    let mut tail = Vec::new();
    source.take(longest).read_to_end(&mut tail)?;
    let candidates = tail.array_windows().map(|bytes| Header(*bytes)).enumerate();
    let mut candidates = candidates.filter(|(_, header)| header.0.starts_with(b"PK\x05\x06"));
    let found =
        candidates.rfind(|(at, header)| at + END_RECORD + header.u16(20) as usize == tail.len());
    let (at, header) = found
        .ok_or_else(|| ZipError::Archive("not a zip file, or bytes after its end record".into()))?;
    Ok((start + at as u64, header))
}

fn central_header(listing: &mut impl Read) -> Result<(String, Header<46>), ZipError> {
    let header = Header::read(listing, b"PK\x01\x02", "central directory entry")?;
    let name_length = header.u16(28);
    let rest = header.u16(30) + header.u16(32);
    if name_length > MAX_NAME {
        return Err(ZipError::Archive(format!(
            "an entry's name is longer than {MAX_NAME} bytes"
        )));
    }
    let mut name = Vec::new();
    listing.take(name_length).read_to_end(&mut name)?;
    let whole = name.len() as u64 == name_length
        && io::copy(&mut listing.take(rest), &mut io::sink())? == rest;
    let name = String::from_utf8(name).ok().filter(|_| whole);
    Ok((
        name.ok_or_else(|| ZipError::Archive("an entry's name is cut short or not UTF-8".into()))?,
        header,
    ))
}

impl Directory {
    fn note(&mut self, irregular: bool, what: impl FnOnce() -> String) {
        if irregular {
            self.irregularity.get_or_insert_with(what);
        }
    }

    /// Checks an entry against its local header, and gives the offset where its data ends.
    fn add(
        &mut self,
        source: &mut (impl Read + Seek),
        name: String,
        central: &Header<46>,
        limits: Limits,
    ) -> Result<u64, ZipError> {
        let flags = central.u16(8);
        let method = central.u16(10);
        let packed_size = central.u32(20);
        let size = central.u32(24);
        let offset = central.u32(42);
        for (refused, problem) in [
            (
                [offset, packed_size, size].contains(&u32::MAX.into()),
                "needs zip64",
            ),
            (
                central.0[6] > MAX_VERSION,
                "needs an unknown version of the zip format",
            ),
            (flags & 1 == 1, "is encrypted"),
            (
                !(method == 8 || method == 0 && packed_size == size),
                "is neither stored nor deflated",
            ),
            (central.u16(40) & 0o170_000 == 0o120_000, "is a symlink"),
            (self.entries.contains_key(&name), "is in the zip twice"),
            (
                size > limits.entry_bytes,
                &format!("is larger than {} MiB", limits.entry_bytes >> 20),
            ),
        ] {
            if refused {
                return Err(ZipError::entry(&name, problem));
            }
        }
        source.seek(SeekFrom::Start(offset))?;
        let local = Header::<30>::read(source, b"PK\x03\x04", "local header")?;
        let mut local_name = Vec::new();
        source.take(local.u16(26)).read_to_end(&mut local_name)?;
        if local_name != name.as_bytes() {
            return Err(ZipError::entry(
                &name,
                "has another name in its local header",
            ));
        }
        // Flags and method, then the CRC and both sizes. The time between them may differ.
        let repeated = local.0[6..10] == central.0[8..12] && local.0[14..26] == central.0[16..28];
        for (irregular, what) in [
            (!is_plain_name(&name), "is a bad entry name"),
            (flags != 0, "has general-purpose flags"),
            (
                local.u16(28) + central.u16(30) + central.u16(32) > 0,
                "has an extra field or a comment",
            ),
            (
                !repeated,
                "has a local header that differs from its central entry",
            ),
        ] {
            self.note(irregular, || format!("{name:?} {what}"));
        }
        let data_offset = offset + 30 + local.u16(26) + local.u16(28);
        let crc = central.u32(16) as u32;
        self.entries.insert(
            name,
            Entry {
                data_offset,
                packed_size,
                size,
                crc,
                deflated: method == 8,
                digest: None,
            },
        );
        Ok(data_offset + packed_size)
    }
}

fn is_plain_name(name: &str) -> bool {
    !name.starts_with('.')
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-/".contains(&byte))
        && name
            .split('/')
            .all(|segment| segment.bytes().any(|byte| byte != b'.'))
}
