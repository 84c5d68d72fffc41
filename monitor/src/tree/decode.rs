//! Cutting a stream of bytes into entries, with no I/O. Only each entry's summary is kept.

use onlooker_tlog::merkle::leaf_hash;
use onlooker_tlog::{Hash, tile};

/// Escapes can make a 1 MiB record a line of 3 MiB.
const MAX_LINE_BYTES: usize = 6 << 20;
const MAX_KEPT_BYTES: usize = 4 << 20;
const MAX_BYTES_AHEAD: usize = 512 << 10;

/// Gives a bundle's first entry and what follows it, unless the bundle ends before that entry does.
pub type Split = fn(&[u8]) -> Option<(&[u8], &[u8])>;

#[derive(Debug, Clone, Copy)]
pub enum Framing {
    /// Tracekit's records.
    Lines,
    /// C2SP entry bundles.
    LengthPrefixed,
    /// Level-0 hash tiles, read in place of the entries.
    Hashes,
    /// That of one kind of log.
    Custom(Split),
}

impl Framing {
    pub(super) fn split(self, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
        match self {
            Self::Lines => {
                memchr::memchr(b'\n', bytes).map(|end| (&bytes[..end], &bytes[end + 1..]))
            }
            Self::LengthPrefixed => tile::split_entry(bytes),
            Self::Custom(split) => split(bytes),
            Self::Hashes => bytes.split_at_checked(size_of::<Hash>()),
        }
    }

    pub(super) fn max_entry_bytes(self) -> usize {
        match self {
            Self::Lines | Self::Custom(_) => MAX_LINE_BYTES + 1,
            Self::LengthPrefixed => 2 + usize::from(u16::MAX),
            Self::Hashes => size_of::<Hash>(),
        }
    }
}

pub struct Entry<T> {
    /// The leaf hash that the entry claims.
    pub leaf: Hash,
    pub item: T,
    /// How much memory `item` holds beyond its own size.
    pub kept_bytes: usize,
}

impl<T> Entry<T> {
    /// For C2SP bundles, whose entries are the leaf data itself, so none is malformed. `item` holds no heap memory.
    pub fn of_leaves(entries: &[&[u8]], item: impl Fn(&[u8]) -> T) -> Vec<Self> {
        entries
            .iter()
            .map(|data| Self {
                leaf: leaf_hash(data),
                item: item(data),
                kept_bytes: 0,
            })
            .collect()
    }
}

/// The work on entries that needs no state, and so can run on any core in any order.
pub trait Format: Send + Sync + 'static {
    type Item: Send + 'static;
    const FRAMING: Framing;

    /// Decodes up to the first entry that is malformed, and then says, in our own words, what is wrong with that one.
    fn decode(&self, entries: &[&[u8]]) -> (Vec<Entry<Self::Item>>, Option<String>);
}

pub struct HashesOnly;

impl Format for HashesOnly {
    type Item = ();
    const FRAMING: Framing = Framing::Hashes;

    fn decode(&self, entries: &[&[u8]]) -> (Vec<Entry<()>>, Option<String>) {
        let leaves = entries.iter().map_while(|bytes| Hash::from_slice(bytes));
        (
            leaves
                .map(|leaf| Entry {
                    leaf,
                    item: (),
                    kept_bytes: 0,
                })
                .collect(),
            None,
        )
    }
}

pub(super) struct Decoder<T> {
    /// What has arrived and is not decoded yet.
    pub buffer: Vec<u8>,
    seen: usize,
    skip: usize,
    width: usize,
    is_ahead: bool,
    pub entries: Vec<Entry<T>>,
    pub problem: Option<String>,
}

impl<T> Decoder<T> {
    /// Wants the entries `skip..width`. One that `is_ahead` stops short of a long entry, and keeps less.
    pub fn new(skip: usize, width: usize, is_ahead: bool) -> Self {
        Self {
            buffer: Vec::new(),
            seen: 0,
            skip,
            width,
            is_ahead,
            entries: Vec::new(),
            problem: None,
        }
    }

    pub fn wants_more(&self) -> bool {
        self.seen < self.width && self.problem.is_none()
    }

    /// Decodes the whole entries in the buffer, and leaves the rest there.
    pub fn run<F: Format<Item = T>>(&mut self, format: &F) {
        let max = F::FRAMING.max_entry_bytes();
        let mut rest = self.buffer.as_slice();
        let mut wanted = Vec::new();
        while let Some((entry, later)) = F::FRAMING
            .split(rest)
            .filter(|(entry, _)| self.seen < self.width && entry.len() <= max)
        {
            if self.seen >= self.skip {
                wanted.push(entry);
            }
            rest = later;
            self.seen += 1;
        }
        let (entries, problem) = format.decode(&wanted);
        self.entries.extend(entries);
        let too_long = self.seen < self.width && rest.len() > max;
        self.problem = problem.or_else(|| {
            too_long.then(|| format!("it is longer than {} MiB", MAX_LINE_BYTES >> 20))
        });
        if self.is_ahead && rest.len() > MAX_BYTES_AHEAD {
            self.seen = self.width;
        }
        let room = if self.is_ahead {
            MAX_BYTES_AHEAD
        } else {
            MAX_KEPT_BYTES
        };
        let mut kept = 0;
        if let Some(last) = self.entries.iter().position(|entry| {
            kept += entry.kept_bytes;
            kept > room
        }) {
            // The next request starts from the entry after these.
            self.entries.truncate(last + 1);
            self.seen = self.width;
            self.problem = None;
        }
        self.buffer.drain(..self.buffer.len() - rest.len());
    }
}
