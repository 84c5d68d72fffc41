//! Writing a zip, rightly or wrongly.

use std::io::Write;

use flate2::Compression;
use flate2::write::DeflateEncoder;

/// One entry of a zip, with every field that a test may want to get wrong.
#[derive(Clone, Default)]
pub struct Entry {
    pub name: String,
    pub flags: u16,
    pub method: u16,
    pub crc: u32,
    pub size: u32,
    pub packed: Vec<u8>,
    pub mode: u16,
    pub extra: Vec<u8>,
    pub comment: Vec<u8>,
    /// Bytes between this entry and the next.
    pub gap: usize,
}

impl Entry {
    pub fn deflated(name: &str, data: &[u8]) -> Self {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(data).unwrap();
        Self {
            method: 8,
            packed: encoder.finish().unwrap(),
            ..Self::stored(name, data)
        }
    }

    pub fn stored(name: &str, data: &[u8]) -> Self {
        let (crc, size) = (crc32fast::hash(data), data.len() as u32);
        Self {
            name: name.into(),
            crc,
            size,
            packed: data.into(),
            ..Self::default()
        }
    }
}

pub fn zip(entries: &[Entry]) -> Vec<u8> {
    let (short, long) = (
        |n: usize| (n as u16).to_le_bytes(),
        |n: usize| (n as u32).to_le_bytes(),
    );
    let (mut body, mut directory) = (Vec::new(), Vec::new());
    for Entry {
        name,
        flags,
        method,
        crc,
        size,
        packed,
        mode,
        extra,
        comment,
        gap,
    } in entries
    {
        let (flags, method, mode) = (
            flags.to_le_bytes(),
            method.to_le_bytes(),
            mode.to_le_bytes(),
        );
        let sizes = [crc.to_le_bytes(), long(packed.len()), size.to_le_bytes()].concat();
        let shared = [
            &[20, 0][..],
            &flags,
            &method,
            &[0; 4],
            &sizes,
            &short(name.len()),
            &short(extra.len()),
        ]
        .concat();
        let place = [&short(comment.len())[..], &[0; 6], &mode, &long(body.len())].concat();
        directory.extend(
            [
                b"PK\x01\x02\x14\x03",
                &shared[..],
                &place,
                name.as_bytes(),
                extra,
                comment,
            ]
            .concat(),
        );
        body.extend(
            [
                b"PK\x03\x04",
                &shared[..],
                name.as_bytes(),
                extra,
                packed,
                &vec![0; *gap],
            ]
            .concat(),
        );
    }
    let counts = short(entries.len()).repeat(2);
    [
        &body[..],
        &directory,
        b"PK\x05\x06\0\0\0\0",
        &counts,
        &long(directory.len()),
        &long(body.len()),
        &[0; 2],
    ]
    .concat()
}

/// A plain zip of `files`, none of them compressed.
pub fn stored(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    zip(&files
        .iter()
        .map(|(name, content)| Entry::stored(name.as_ref(), content.as_ref()))
        .collect::<Vec<_>>())
}
