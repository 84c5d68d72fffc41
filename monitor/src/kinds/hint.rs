//! Telling the operator which `--kind` a log is, when it cannot be read as the one that was given.

use futures_util::TryStreamExt;
use onlooker_tlog::tile::{Tile, WIDTH};
use onlooker_tlog::{Checkpoint, note};

use crate::fetch::Remote;

/// Enough of a bundle to tell its kind.
const SAMPLE_BYTES: usize = 16 << 10;

/// What tells one kind of log from the others.
pub struct Sign {
    /// A file that such a log serves.
    pub path: &'static str,
    pub is_its_file: fn(&[u8]) -> bool,
    /// If that file is a checkpoint as others have it too: the bundles that go with it.
    pub bundles: Option<Bundles>,
}

pub struct Bundles {
    /// Their folder under `tile/`.
    pub folder: &'static str,
    pub is_start_of_one: fn(&[u8]) -> bool,
}

/// The signs, the most telling first, each with what to say of it, or with nothing if the given kind fits.
#[derive(Clone)]
pub struct Hints(pub Vec<(&'static Sign, Option<String>)>);

pub fn is_checkpoint(file: &[u8]) -> bool {
    Checkpoint::unverified(file).is_ok()
}

impl Hints {
    pub async fn about(&self, server: &Remote) -> Option<String> {
        for (sign, hint) in &self.0 {
            if sign.shows_at(server).await == Some(true) {
                return hint.clone();
            }
        }
        None
    }
}

impl Sign {
    async fn shows_at(&self, server: &Remote) -> Option<bool> {
        let file = server.get(self.path, note::MAX_BYTES).await.ok()?;
        let Some(bundles) = &self.bundles else {
            return Some((self.is_its_file)(&file));
        };
        let size = Checkpoint::unverified(&file).ok()?.size;
        let last = Tile::in_tree(0, size.checked_sub(1)? / WIDTH, size)?;
        let _connection = server.connection().await;
        let mut body = server
            .open(&last.path_under(bundles.folder), usize::MAX)
            .await
            .ok()?;
        let mut start = Vec::new();
        while start.len() < SAMPLE_BYTES
            && let Some(piece) = body.try_next().await.ok()?
        {
            start.extend_from_slice(&piece);
        }
        Some((bundles.is_start_of_one)(&start))
    }
}
