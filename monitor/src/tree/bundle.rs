//! Downloading one entry bundle and decoding it on the shared pool of cores. A bundle of large records runs to
//! gigabytes, so it is decoded as it arrives.

use std::sync::Arc;

use futures_util::TryStreamExt;
use onlooker_tlog::Leaves;
use onlooker_tlog::tile::Tile;

use super::decode::{Decoder, Entry, Format, Framing};
use crate::fetch::{Remote, Tileless, Unreadable};
use crate::threads::on_shared_cores;

/// More than an ordinary bundle of records, so that one is decoded after its connection is free again.
const BATCH_BYTES: usize = 512 << 10;
/// Decoding so few takes less than waking another thread.
const FEW_BYTES: usize = 4 << 10;

/// The wanted entries of a bundle, not yet bound to a root. If some are lacking, `problem` says why.
pub(super) struct Bundle<T> {
    pub leaves: Leaves,
    pub items: Vec<T>,
    pub problem: Option<Unreadable>,
}

impl<T> Bundle<T> {
    fn new(entries: Vec<Entry<T>>, problem: Option<Unreadable>) -> Self {
        let (leaves, items) = entries
            .into_iter()
            .map(|entry| (entry.leaf, entry.item))
            .unzip();
        Self {
            leaves: Leaves::new(leaves),
            items,
            problem,
        }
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
pub(super) async fn fetch<F: Format>(
    remote: Remote,
    format: Arc<F>,
    wanted: Wanted,
) -> Bundle<F::Item> {
    let remote = &remote;
    let format = &format;
    let attempt = |served: Tile| async move {
        let path = match F::FRAMING {
            Framing::Hashes => remote.layout.hashes_path(served),
            _ => remote.layout.entries_path(served),
        };
        remote
            .with_retries(&path, || download(remote, format, &path, served, wanted))
            .await
    };
    let fetched = match remote.layout.tileless() {
        Some(log) => assemble(log, remote, format, wanted).await,
        None => wanted.tile.fetch(attempt, Unreadable::is_gone).await,
    };
    fetched.unwrap_or_else(|problem| Bundle::new(Vec::new(), Some(problem)))
}

async fn assemble<F: Format>(
    log: &dyn Tileless,
    remote: &Remote,
    format: &Arc<F>,
    wanted: Wanted,
) -> Result<Bundle<F::Item>, Unreadable> {
    let mut decoder = Decoder::new(wanted.skip, wanted.tile.width.into(), wanted.is_ahead);
    decoder.buffer = log.bundle(remote, wanted.tile).await?;
    let Decoder {
        entries, problem, ..
    } = decode(decoder, Arc::clone(format)).await?;
    Ok(Bundle::new(entries, problem.map(Unreadable::Wrong)))
}

async fn download<F: Format>(
    remote: &Remote,
    format: &Arc<F>,
    path: &str,
    served: Tile,
    Wanted {
        tile,
        skip,
        is_ahead,
    }: Wanted,
) -> Result<Bundle<F::Item>, Unreadable> {
    let mut connection = remote.connection().await;
    let limit = usize::from(served.width) * F::FRAMING.max_entry_bytes();
    let mut body = Some(remote.open(path, limit).await?);
    let mut decoder = Decoder::new(skip, tile.width.into(), is_ahead);
    let mut decode_at = BATCH_BYTES;
    while let Some(download) = &mut body {
        match download.try_next().await.map_err(Unreadable::of(path))? {
            Some(chunk) => decoder.buffer.extend_from_slice(&chunk),
            None => {
                body = None;
                connection = None;
            }
        }
        if body.is_none() || decoder.buffer.len() >= decode_at {
            decoder = decode(decoder, Arc::clone(format)).await?;
            decode_at = decoder.buffer.len() + BATCH_BYTES;
            if !decoder.wants_more() {
                break;
            }
        }
    }
    drop(connection);
    let position = served.span().start + (skip + decoder.entries.len()) as u64;
    let problem = if decoder.wants_more() {
        Some(format!("{path} ends before it"))
    } else {
        decoder.problem
    };
    let problem = problem.map(|problem| Unreadable::Wrong(format!("entry {position}: {problem}")));
    Ok(Bundle::new(decoder.entries, problem))
}

async fn decode<F: Format>(
    mut decoder: Decoder<F::Item>,
    format: Arc<F>,
) -> Result<Decoder<F::Item>, Unreadable> {
    if decoder.buffer.len() <= FEW_BYTES {
        decoder.run(format.as_ref());
        return Ok(decoder);
    }
    let decoded = on_shared_cores(move || {
        decoder.run(format.as_ref());
        decoder
    });
    decoded
        .await
        .ok_or_else(|| Unreadable::Wrong("decoding was cut short".into()))
}
