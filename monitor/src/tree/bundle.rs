//! Downloading one entry bundle and decoding it on the shared pool of cores. A bundle of large records runs to
//! gigabytes, so it is decoded as it arrives and only each entry's summary is kept.

use std::sync::Arc;

use onlooker_tlog::merkle::leaf_hash;
use onlooker_tlog::tile::{self, Tile};
use onlooker_tlog::{Hash, Leaves};
use tokio::sync::oneshot;

use super::remote::{or_full, with_retries};
use super::{Remote, Unreadable};

/// More than an ordinary bundle of records, so that one is decoded after its connection is free again.
const BATCH_BYTES: usize = 512 << 10;
/// Escapes can make a 1 MiB record a line of 3 MiB.
const MAX_LINE_BYTES: usize = 6 << 20;
const MAX_KEPT_BYTES: usize = 4 << 20;
const MAX_BYTES_AHEAD: usize = 512 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Framing {
    /// Tracekit's records.
    Lines,
    /// C2SP entry bundles.
    LengthPrefixed,
    /// Level-0 hash tiles, read in place of the entries.
    Hashes,
}

impl Framing {
    pub(super) fn split(self, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
        match self {
            Self::Lines => memchr::memchr(b'\n', bytes).map(|end| (&bytes[..end], &bytes[end + 1..])),
            Self::LengthPrefixed => tile::split_entry(bytes),
            Self::Hashes => bytes.split_at_checked(size_of::<Hash>()),
        }
    }

    fn max_entry_bytes(self) -> usize {
        match self {
            Self::Lines => MAX_LINE_BYTES + 1,
            Self::LengthPrefixed => 2 + usize::from(u16::MAX),
            Self::Hashes => size_of::<Hash>(),
        }
    }
}

pub(crate) struct Entry<T> {
    /// The leaf hash that the entry claims.
    pub leaf: Hash,
    pub item: T,
    /// How much memory `item` holds beyond its own size.
    pub kept_bytes: usize,
}

impl<T> Entry<T> {
    /// For C2SP bundles, whose entries are the leaf data itself, so none is malformed. `item` holds no heap memory.
    pub fn of_leaves(entries: &[&[u8]], item: impl Fn(&[u8]) -> T) -> Vec<Self> {
        entries.iter().map(|data| Self { leaf: leaf_hash(data), item: item(data), kept_bytes: 0 }).collect()
    }
}

/// The work on entries that needs no state, and so can run on any core in any order.
pub(crate) trait Format: Send + Sync + 'static {
    type Item: Send + 'static;
    const FRAMING: Framing;

    /// Decodes up to the first entry that is malformed, and then says, in our own words, what is wrong with that one.
    fn decode(&self, entries: &[&[u8]]) -> (Vec<Entry<Self::Item>>, Option<String>);
}

pub(crate) struct HashesOnly;

impl Format for HashesOnly {
    type Item = ();
    const FRAMING: Framing = Framing::Hashes;

    fn decode(&self, entries: &[&[u8]]) -> (Vec<Entry<()>>, Option<String>) {
        let leaves = entries.iter().map_while(|bytes| Hash::from_slice(bytes));
        (leaves.map(|leaf| Entry { leaf, item: (), kept_bytes: 0 }).collect(), None)
    }
}

/// The wanted entries of a bundle, not yet bound to a root. If some are lacking, `problem` says why.
pub(super) struct Bundle<T> {
    pub leaves: Leaves,
    pub items: Vec<T>,
    pub problem: Option<Unreadable>,
}

impl<T> Bundle<T> {
    fn new(entries: Vec<Entry<T>>, problem: Option<Unreadable>) -> Self {
        let (leaves, items) = entries.into_iter().map(|entry| (entry.leaf, entry.item)).unzip();
        Self { leaves: Leaves::new(leaves), items, problem }
    }
}

/// What to take of a bundle.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub tile: Tile,
    /// How many of its entries have been read.
    pub skip: usize,
    /// Many bundles wait their turn at once, so such a one stops short of a long entry, and keeps less.
    pub is_ahead: bool,
}

/// It may stop short with no problem, and then the rest is fetched anew.
pub(super) async fn fetch<F: Format>(remote: Remote, format: Arc<F>, wanted: Wanted) -> Bundle<F::Item> {
    let (remote, format) = (&remote, &format);
    let attempt = |served: Tile| with_retries(move || download(remote, format, served, wanted));
    or_full(wanted.tile, attempt).await.unwrap_or_else(|problem| Bundle::new(Vec::new(), Some(problem)))
}

async fn download<F: Format>(
    remote: &Remote,
    format: &Arc<F>,
    served: Tile,
    Wanted { tile, skip, is_ahead }: Wanted,
) -> Result<Bundle<F::Item>, Unreadable> {
    let width = tile.width.into();
    let path = if F::FRAMING == Framing::Hashes { served.path() } else { served.entries_path() };
    let failed = |error| Unreadable::Fetch { path: path.clone(), error };
    let mut connection = remote.connection().await;
    let limit = usize::from(served.width) * F::FRAMING.max_entry_bytes();
    let mut body = Some(remote.client.stream(&remote.url(&path), limit).await.map_err(failed)?);
    let mut decoder =
        Decoder { buffer: Vec::new(), seen: 0, skip, width, is_ahead, entries: Vec::new(), problem: None };
    let mut decode_at = BATCH_BYTES;
    while let Some(download) = &mut body {
        match download.chunk().await.map_err(failed)? {
            Some(chunk) => decoder.buffer.extend_from_slice(&chunk),
            None => (body, connection) = (None, None),
        }
        if body.is_none() || decoder.buffer.len() >= decode_at {
            decoder = decoder.run_on_pool(Arc::clone(format)).await?;
            decode_at = decoder.buffer.len() + BATCH_BYTES;
            if decoder.seen == width || decoder.problem.is_some() {
                break;
            }
        }
    }
    drop(connection);
    let position = served.span().start + (skip + decoder.entries.len()) as u64;
    let problem = decoder.problem.or_else(|| (decoder.seen < width).then(|| format!("{path} ends before it")));
    let problem = problem.map(|problem| Unreadable::Wrong(format!("entry {position}: {problem}")));
    Ok(Bundle::new(decoder.entries, problem))
}

struct Decoder<T> {
    buffer: Vec<u8>,
    seen: usize,
    skip: usize,
    width: usize,
    is_ahead: bool,
    entries: Vec<Entry<T>>,
    problem: Option<String>,
}

impl<T: Send + 'static> Decoder<T> {
    async fn run_on_pool<F: Format<Item = T>>(mut self, format: Arc<F>) -> Result<Self, Unreadable> {
        let (done, result) = oneshot::channel();
        rayon::spawn_fifo(move || {
            self.run(format.as_ref());
            // The poll may have ended in the meantime.
            let _ = done.send(self);
        });
        result.await.map_err(|_| Unreadable::Wrong("decoding was cut short".into()))
    }

    /// Decodes the whole entries in the buffer, and leaves the rest there.
    fn run<F: Format<Item = T>>(&mut self, format: &F) {
        let (mut rest, mut wanted, max) = (self.buffer.as_slice(), Vec::new(), F::FRAMING.max_entry_bytes());
        while let Some((entry, later)) =
            F::FRAMING.split(rest).filter(|(entry, _)| self.seen < self.width && entry.len() <= max)
        {
            if self.seen >= self.skip {
                wanted.push(entry);
            }
            (rest, self.seen) = (later, self.seen + 1);
        }
        let (entries, problem) = format.decode(&wanted);
        self.entries.extend(entries);
        let too_long = self.seen < self.width && rest.len() > max;
        self.problem = problem.or_else(|| too_long.then(|| format!("it is longer than {} MiB", MAX_LINE_BYTES >> 20)));
        if self.is_ahead && rest.len() > MAX_BYTES_AHEAD {
            self.seen = self.width;
        }
        let (mut kept, room) = (0, if self.is_ahead { MAX_BYTES_AHEAD } else { MAX_KEPT_BYTES });
        if let Some(last) = self.entries.iter().position(|entry| {
            kept += entry.kept_bytes;
            kept > room
        }) {
            // The next request starts from the entry after these.
            self.entries.truncate(last + 1);
            (self.seen, self.problem) = (self.width, None);
        }
        self.buffer.drain(..self.buffer.len() - rest.len());
    }
}
