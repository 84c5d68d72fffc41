//! Reading from one server, within its limits on connections and on rate.

mod layout;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use onlooker_host::client::FetchError;
use onlooker_tlog::Hash;
use onlooker_tlog::tile::{ProvedTiles, Tile, TileError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use url::Url;

pub use self::layout::{Fetching, Layout, SignedTree, Tileless, TlogTiles};
use super::{Body, Network, Pace, Reply, is_rate_limit};

/// The waits before the second and third try. Longer trouble is left to the next poll.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(400)];

/// Data that was not served, or that no signed root commits to. It may be a cache's or the network's doing.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("{path}: {error}")]
    Fetch { path: String, error: FetchError },
    #[error(transparent)]
    Tile(#[from] TileError),
    /// In our own words, with nothing that the log served.
    #[error("{0}")]
    Wrong(String),
}

impl Unreadable {
    /// Wraps the failure of a request for `path`.
    pub fn of(path: &str) -> impl Fn(FetchError) -> Self {
        move |error| Self::Fetch {
            path: path.into(),
            error,
        }
    }

    fn status(&self) -> Option<u16> {
        if let Self::Fetch { error, .. } = self {
            error.status().map(u16::from)
        } else {
            None
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.status() == Some(404)
    }

    /// S3 answers 403 for a missing file unless the reader may list the bucket.
    pub fn is_gone(&self) -> bool {
        matches!(self.status(), Some(403 | 404 | 410))
    }

    pub fn is_too_large(&self) -> bool {
        matches!(
            self,
            Self::Fetch {
                error: FetchError::TooLarge(_),
                ..
            }
        )
    }

    pub fn is_rate_limit(&self) -> bool {
        matches!(self, Self::Fetch { error, .. } if is_rate_limit(error))
    }

    /// For findings, which must not show the addresses of the operator's network.
    pub fn public(&self) -> String {
        match self {
            Self::Fetch { path, error } => match error.status() {
                Some(status) => format!("{path} is answered with {status}"),
                None => format!("{path} does not arrive"),
            },
            other => other.to_string(),
        }
    }
}

#[derive(Clone)]
pub struct Remote {
    network: Arc<dyn Network>,
    base: Url,
    width: usize,
    connections: Arc<Semaphore>,
    pace: Arc<Pace>,
    pub layout: Arc<dyn Layout>,
}

impl Remote {
    pub fn new(network: Arc<dyn Network>, base: Url, connections: usize) -> Self {
        Self {
            network,
            base,
            width: connections,
            connections: Semaphore::new(connections).into(),
            pace: Arc::default(),
            layout: Arc::new(TlogTiles),
        }
    }

    /// For the log's own server, whose pace the engine has to know.
    pub fn paced_by(self, pace: Arc<Pace>) -> Self {
        Self { pace, ..self }
    }

    /// Whether the server has lately asked us to slow down.
    pub fn is_slow(&self) -> bool {
        self.pace.is_slow()
    }

    /// How many connections it may have open.
    pub fn width(&self) -> usize {
        self.width
    }

    /// A folder of the same server. The two share their connections.
    pub fn under(&self, folder: &str) -> Self {
        Self {
            base: self.url(folder),
            ..self.clone()
        }
    }

    /// `path` is ours, never the log's, and may end in a query.
    fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        if !query.is_empty() {
            url.query_pairs_mut()
                .extend_pairs(url::form_urlencoded::parse(query.as_bytes()));
        }
        url.set_path(&format!(
            "{}/{path}",
            self.base.path().trim_end_matches('/')
        ));
        url
    }

    pub async fn connection(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.connections).acquire_owned().await.ok()
    }

    /// One try. The caller holds a [`connection`](Self::connection) for as long as it reads.
    pub async fn open(&self, path: &str, limit: usize) -> Result<Body, Unreadable> {
        self.network
            .get(&self.url(path), limit)
            .await
            .map_err(Unreadable::of(path))
    }

    pub async fn get(&self, path: &str, limit: usize) -> Result<Bytes, Unreadable> {
        self.with_retries(path, || async {
            let _connection = self.connection().await;
            let mut body = self.open(path, limit).await?;
            let mut content = Vec::new();
            while let Some(piece) = body.try_next().await.map_err(Unreadable::of(path))? {
                content.extend_from_slice(&piece);
            }
            Ok(content.into())
        })
        .await
    }

    pub async fn post(&self, path: &str, text: String, limit: usize) -> Result<Reply, FetchError> {
        let _turn = self.pace.turn().await?;
        let reply = self.network.post(&self.url(path), text, limit).await;
        reply.inspect_err(|error| _ = is_rate_limit(error).then(|| self.pace.refused(error)))
    }

    /// For a file too long to hold.
    pub async fn for_each_line<E: From<Unreadable>>(
        &self,
        path: &str,
        limit: usize,
        line_limit: usize,
        mut take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let connect = || async {
            let connection = self.connection().await;
            Ok((connection, self.open(path, limit).await?))
        };
        let (_connection, mut body) = self.with_retries(path, connect).await?;
        let mut buffer = Vec::new();
        while let Some(chunk) = body.try_next().await.map_err(Unreadable::of(path))? {
            buffer.extend_from_slice(&chunk);
            let mut rest = buffer.as_slice();
            while let Some(end) = memchr::memchr(b'\n', rest) {
                take(&rest[..end])?;
                rest = &rest[end + 1..];
            }
            if rest.len() > line_limit {
                return Err(Unreadable::Wrong(format!(
                    "{path} has a line of more than {line_limit} bytes"
                ))
                .into());
            }
            buffer = rest.to_vec();
        }
        if buffer.is_empty() {
            Ok(())
        } else {
            Err(Unreadable::Wrong(format!("{path} ends within a line")).into())
        }
    }

    /// Fetches and proves the tiles that `nodes` need, and gives their hashes.
    pub async fn prove(
        &self,
        tiles: &mut ProvedTiles,
        nodes: &[Range<u64>],
    ) -> Result<Vec<Hash>, Unreadable> {
        if let Some(log) = self.layout.tileless() {
            return log.prove(self, (tiles.size(), tiles.root()), nodes).await;
        }
        let read = tiles.missing(nodes).into_iter().map(|tile| async move {
            let mut bytes = tile
                .fetch(
                    |served| async move {
                        self.get(&self.layout.hashes_path(served), tile.full().byte_len())
                            .await
                    },
                    Unreadable::is_gone,
                )
                .await?;
            bytes.truncate(tile.byte_len());
            Ok::<_, Unreadable>((tile, bytes))
        });
        tiles.insert(try_join_all(read).await?)?;
        Ok(tiles.hashes(nodes)?)
    }

    /// The hashes that `tile` starts with in the tree of `tiles`, proved. There may be more than it asks for.
    pub async fn prove_tile(
        &self,
        tiles: &mut ProvedTiles,
        tile: Tile,
    ) -> Result<Vec<Hash>, Unreadable> {
        if let Some(log) = self.layout.tileless() {
            return log.tile(self, (tiles.size(), tiles.root()), tile).await;
        }
        let first = tile.subtrees().take(1).collect::<Vec<_>>();
        self.prove(tiles, &first).await?;
        Ok(tiles
            .tile(tile.level, tile.index)
            .unwrap_or_default()
            .into())
    }

    /// Makes the request for `path` at the server's pace, and again after a rate limit or a passing fault.
    pub async fn with_retries<T, F>(
        &self,
        path: &str,
        attempt: impl Fn() -> F,
    ) -> Result<T, Unreadable>
    where
        F: Future<Output = Result<T, Unreadable>>,
    {
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let turn = self.pace.turn().await.map_err(Unreadable::of(path))?;
            match attempt().await {
                Ok(served) => {
                    self.pace.served();
                    return Ok(served);
                }
                Err(Unreadable::Fetch { error, .. }) if is_rate_limit(&error) => {
                    self.pace.refused(&error)
                }
                Err(Unreadable::Fetch { error, .. })
                    if error.is_transient() && delays.len() > 0 =>
                {
                    drop(turn);
                    tokio::time::sleep(delays.next().unwrap_or_default()).await;
                }
                failure => return failure,
            }
        }
    }
}
