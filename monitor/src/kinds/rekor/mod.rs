//! One shard of Sigstore's Rekor v2.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use bytes::Bytes;
use onlooker_evidence::watch::rekor;
use onlooker_tlog::tile::Tile;
use onlooker_tlog::{PublishedKey, VerifierKey, note};

use super::hint::{Sign, is_checkpoint};
use super::interface::Source;
use super::setup::Setup;
use super::tiled::{self, LogIdentity};
use super::watching::{self, EntryFormat, Parts, WATCH_FLAGS, WatchOptions};
use crate::fetch::{Fetching, Layout, Remote};

pub const FLAGS: &[&[&str]] = &[
    tiled::FLAGS,
    watching::FLAGS,
    WATCH_FLAGS,
    &["without-records"],
];
pub const SIGN: Sign = Sign {
    path: "api/v2/checkpoint",
    is_its_file: is_checkpoint,
    bundles: None,
};

/// A trusted root gives a shard's URL without the `api/v2/` under which its tiles are, so `--log` may be either.
#[derive(Default)]
struct Rekor {
    is_under_api: AtomicBool,
}

pub fn open(setup: &Setup<'_>, watches: &WatchOptions) -> Result<Source> {
    let parts = Parts {
        identity: LogIdentity::of(setup.options, PublishedKey::for_notes)?,
        layout: Arc::new(Rekor::default()),
        watchlist: Some(Box::new(rekor::Signers::default())),
        watches_keys: true,
    };
    watching::open::<Rekor>(setup, watches, parts)
}

fn placed(path: &str, is_under_api: bool) -> String {
    if is_under_api {
        format!("api/v2/{path}")
    } else {
        path.into()
    }
}

impl Rekor {
    fn path(&self, path: &str) -> String {
        placed(path, self.is_under_api.load(Ordering::Relaxed))
    }
}

impl EntryFormat for Rekor {}

impl Layout for Rekor {
    fn note<'a>(
        &'a self,
        server: &'a Remote,
        _witnesses: &'a [VerifierKey],
    ) -> Fetching<'a, Bytes> {
        let get = async |is_under_api| {
            server
                .get(&placed("checkpoint", is_under_api), note::MAX_BYTES)
                .await
        };
        Box::pin(async move {
            let is_under_api = self.is_under_api.load(Ordering::Relaxed);
            match get(is_under_api).await {
                Err(gone) if gone.is_gone() => {
                    let note = get(!is_under_api).await.or(Err(gone))?;
                    self.is_under_api.store(!is_under_api, Ordering::Relaxed);
                    Ok(note)
                }
                outcome => outcome,
            }
        })
    }

    fn hashes_path(&self, tile: Tile) -> String {
        self.path(&tile.path())
    }

    fn entries_path(&self, tile: Tile) -> String {
        self.path(&tile.entries_path())
    }
}
