//! Go's checksum database, or any other that `golang.org/x/mod/sumdb` serves.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use onlooker_evidence::watch::sumdb;
use onlooker_tlog::tile::Tile;
use onlooker_tlog::{VerifierKey, note};

use super::hint::{Sign, is_checkpoint};
use super::interface::Source;
use super::setup::Setup;
use super::tiled::{self, LogIdentity};
use super::watching::{self, EntryFormat, Parts, WATCH_FLAGS, WatchOptions};
use crate::fetch::{Fetching, Layout, Remote};
use crate::tree::Framing;

pub const FLAGS: &[&[&str]] = &[
    tiled::FLAGS,
    watching::FLAGS,
    WATCH_FLAGS,
    &["without-records"],
];
pub const SIGN: Sign = Sign {
    path: NOTE_PATH,
    is_its_file: is_checkpoint,
    bundles: None,
};

const NOTE_PATH: &str = "latest";

struct Sumdb;

pub fn open(setup: &Setup<'_>, watches: &WatchOptions) -> Result<Source> {
    let options = setup.options;
    // The key is named after the database's host, and the origin is the same for all.
    let key = options
        .log_key()?
        .for_notes(&options.log_without_scheme()?)?;
    let origin = options.origin.clone().unwrap_or(sumdb::ORIGIN.into());
    let parts = Parts {
        identity: LogIdentity { origin, key },
        layout: Arc::new(Sumdb),
        watchlist: Some(Box::new(sumdb::Modules::default())),
        watches_keys: false,
    };
    watching::open::<Sumdb>(setup, watches, parts)
}

impl EntryFormat for Sumdb {
    const FRAMING: Framing = Framing::Custom(sumdb::split_record);
}

/// A tile's path has its height, which is always 8.
impl Layout for Sumdb {
    fn note<'a>(
        &'a self,
        server: &'a Remote,
        _witnesses: &'a [VerifierKey],
    ) -> Fetching<'a, Bytes> {
        Box::pin(server.get(NOTE_PATH, note::MAX_BYTES))
    }

    fn hashes_path(&self, tile: Tile) -> String {
        tile.path_under(format_args!("8/{}", tile.level))
    }

    fn entries_path(&self, tile: Tile) -> String {
        tile.path_under("8/data")
    }
}
