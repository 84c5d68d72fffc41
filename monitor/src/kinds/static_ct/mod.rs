//! A Certificate Transparency log with the static API (c2sp.org/static-ct-api).

use std::sync::Arc;

use anyhow::Result;
use onlooker_evidence::watch::static_ct;
use onlooker_tlog::PublishedKey;
use onlooker_tlog::tile::Tile;

use super::hint::{Bundles, Sign, is_checkpoint};
use super::interface::Source;
use super::setup::Setup;
use super::tiled::{self, LogIdentity};
use super::watching::{self, EntryFormat, Parts, WATCH_FLAGS, WatchOptions};
use crate::fetch::Layout;
use crate::tree::Framing;

pub const FLAGS: &[&[&str]] = &[
    tiled::FLAGS,
    watching::FLAGS,
    WATCH_FLAGS,
    &["without-records"],
];
pub const SIGN: Sign = Sign {
    path: "checkpoint",
    is_its_file: is_checkpoint,
    bundles: Some(Bundles {
        folder: DATA,
        is_start_of_one: |start| static_ct::split_entry(start).is_some(),
    }),
};
/// That of the older kind of CT log, which serves no tiles.
pub const RFC_6962_SIGN: Sign = Sign {
    path: "ct/v1/get-sth",
    is_its_file: |file| memchr::memmem::find(file, b"\"tree_head_signature\"").is_some(),
    bundles: None,
};

const DATA: &str = "data";

struct StaticCt;

pub fn open(setup: &Setup<'_>, watches: &WatchOptions) -> Result<Source> {
    let parts = Parts {
        identity: LogIdentity::of(setup.options, PublishedKey::for_static_ct)?,
        layout: Arc::new(StaticCt),
        watchlist: Some(Box::new(static_ct::Names::default())),
        watches_keys: false,
    };
    watching::open::<StaticCt>(setup, watches, parts)
}

impl EntryFormat for StaticCt {
    const FRAMING: Framing = Framing::Custom(static_ct::split_entry);
    const LEAF_PREFIX: &[u8] = &static_ct::LEAF_PREFIX;
}

impl Layout for StaticCt {
    fn entries_path(&self, tile: Tile) -> String {
        tile.path_under(DATA)
    }
}
