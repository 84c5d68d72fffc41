//! Reading a zip of evidence, entry by entry, in bounded memory. Nothing is ever written to disk.

mod directory;

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Take};

use flate2::bufread::DeflateDecoder;
use onlooker_tlog::Hash;
use sha2::{Digest, Sha256};

use directory::Entry;

/// Sizes are of the unpacked data. They are judged by the directory, before anything is unpacked.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The most entries that the zip may have.
    pub entries: usize,
    /// The most bytes that one entry may have.
    pub entry_bytes: u64,
    /// The most bytes that all entries may have together.
    pub total_bytes: u64,
}

/// Why a zip, or one of its entries, cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ZipError {
    /// The source could not be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The zip as a whole is malformed, or past its limits.
    #[error("{0}")]
    Archive(String),
    /// One entry is malformed, or past its limits.
    #[error("{name:?} {problem}")]
    Entry {
        /// The start of its name.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The zip has no entry of this name.
    #[error("{0:?} is not in the bundle")]
    Missing(String),
}

impl ZipError {
    fn entry(name: &str, problem: impl ToString) -> Self {
        Self::Entry {
            name: name.chars().take(80).collect(),
            problem: problem.to_string(),
        }
    }
}

/// A zip with stored or deflated entries, no zip64, no encryption, no symlink, no overlap and no name twice.
pub struct Archive<R> {
    source: BufReader<R>,
    entries: BTreeMap<String, Entry>,
    irregularity: Option<String>,
}

impl<R: Read + Seek> Archive<R> {
    /// Reads the directory, and unpacks nothing yet.
    pub fn open(source: R, limits: Limits) -> Result<Self, ZipError> {
        let mut source = BufReader::with_capacity(32 << 10, source);
        let directory::Directory {
            entries,
            irregularity,
        } = directory::read(&mut source, limits)?;
        Ok(Self {
            source,
            entries,
            irregularity,
        })
    }

    /// Whether it has the one layout that every zip reader sees alike: plain names, entries back to back from the
    /// first byte, local headers that repeat the directory, and no flag, extra field or comment.
    pub fn check_canonical_layout(&self) -> Result<(), ZipError> {
        let refuse = |what| {
            Err(ZipError::Archive(format!(
                "not the canonical zip layout: {what}"
            )))
        };
        self.irregularity.as_ref().map_or(Ok(()), refuse)
    }

    /// In sorted order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// Unpacked, as the directory gives it.
    pub fn size(&self, name: &str) -> Option<u64> {
        self.entries.get(name).map(|entry| entry.size)
    }

    /// Whether it has an entry of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    /// Starts to unpack an entry.
    pub fn reader<'a>(&'a mut self, name: &'a str) -> Result<EntryReader<'a, R>, ZipError> {
        let entry = self
            .entries
            .get_mut(name)
            .ok_or_else(|| ZipError::Missing(name.chars().take(80).collect()))?;
        self.source.seek(SeekFrom::Start(entry.data_offset))?;
        let packed = (&mut self.source).take(entry.packed_size);
        let data = if entry.deflated {
            Data::Deflated(DeflateDecoder::new(packed))
        } else {
            Data::Stored(packed)
        };
        Ok(EntryReader {
            name,
            left: entry.size,
            entry,
            data,
            crc: Default::default(),
            sha256: Some(Sha256::new()),
        })
    }

    /// A whole entry.
    pub fn read(&mut self, name: &str) -> Result<Vec<u8>, ZipError> {
        let mut data = Vec::new();
        self.reader(name)?.append_to(&mut data, usize::MAX)?;
        Ok(data)
    }

    /// An entry's SHA-256. It is read now, unless it has been read to its end before.
    pub fn digest(&mut self, name: &str) -> Result<Hash, ZipError> {
        let mut scratch = Vec::new();
        loop {
            if let Some(digest) = self.entries.get(name).and_then(|entry| entry.digest) {
                return Ok(digest);
            }
            let mut reader = self.reader(name)?;
            while reader.append_to(&mut scratch, 64 << 10)? {
                scratch.clear();
            }
        }
    }
}

enum Data<'a, R> {
    Stored(Take<&'a mut BufReader<R>>),
    Deflated(DeflateDecoder<Take<&'a mut BufReader<R>>>),
}

/// One entry, unpacked a piece at a time.
pub struct EntryReader<'a, R> {
    name: &'a str,
    entry: &'a mut Entry,
    data: Data<'a, R>,
    left: u64,
    crc: crc32fast::Hasher,
    /// Taken at the end.
    sha256: Option<Sha256>,
}

impl<R: Read> EntryReader<'_, R> {
    /// Appends up to `limit` bytes, and tells whether more are left. With the last it checks the size and the CRC.
    pub fn append_to(&mut self, buffer: &mut Vec<u8>, limit: usize) -> Result<bool, ZipError> {
        let start = buffer.len();
        let count = usize::try_from(self.left).map_or(limit, |left| left.min(limit));
        buffer.resize(start + count, 0);
        let chunk = &mut buffer[start..];
        self.stream()
            .read_exact(chunk)
            .map_err(|error| self.damaged(error))?;
        self.crc.update(chunk);
        self.sha256
            .iter_mut()
            .for_each(|sha256| sha256.update(&*chunk));
        self.left -= count as u64;
        if let Some(sha256) = self.sha256.take_if(|_| self.left == 0) {
            self.finish(Hash(sha256.finalize().into()))?;
        }
        Ok(self.left > 0)
    }

    fn stream(&mut self) -> &mut dyn Read {
        match &mut self.data {
            Data::Stored(packed) => packed,
            Data::Deflated(decoder) => decoder,
        }
    }

    fn damaged(&self, error: io::Error) -> ZipError {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                ZipError::entry(self.name, "is shorter than its entry says")
            }
            _ => ZipError::entry(self.name, format_args!("cannot be unpacked: {error}")),
        }
    }

    fn finish(&mut self, digest: Hash) -> Result<(), ZipError> {
        let problem = if self
            .stream()
            .read(&mut [0])
            .map_err(|error| self.damaged(error))?
            > 0
        {
            "is longer than its entry says"
        } else if matches!(&self.data, Data::Deflated(decoder) if decoder.total_in() != self.entry.packed_size)
        {
            "has bytes after its deflate stream"
        } else if self.crc.clone().finalize() != self.entry.crc {
            "does not match its CRC-32"
        } else if *self.entry.digest.get_or_insert(digest) != digest {
            "changed while it was being read"
        } else {
            return Ok(());
        };
        Err(ZipError::entry(self.name, problem))
    }
}
