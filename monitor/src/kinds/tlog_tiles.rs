//! Any C2SP tlog-tiles log. Its entries mean nothing to us, but each one is proved against the tree.

use std::sync::Arc;

use anyhow::Result;
use onlooker_tlog::{PublishedKey, tile};

use super::hint::{Bundles, Sign, is_checkpoint};
use super::interface::Source;
use super::setup::Setup;
use super::tiled::{self, LogIdentity};
use super::watching::{self, EntryFormat, Parts, WatchOptions};
use crate::fetch::TlogTiles;

pub const FLAGS: &[&[&str]] = &[tiled::FLAGS, watching::FLAGS, &["without-records"]];
pub const SIGN: Sign = Sign {
    path: "checkpoint",
    is_its_file: is_checkpoint,
    bundles: Some(Bundles {
        folder: "entries",
        // Text would pass for the length of an entry of more than 2 KiB.
        is_start_of_one: |start| {
            tile::split_entry(start).is_some_and(|(entry, _)| entry.len() < 2 << 10)
        },
    }),
};

struct Opaque;

impl EntryFormat for Opaque {}

pub fn open(setup: &Setup<'_>) -> Result<Source> {
    let parts = Parts {
        identity: LogIdentity::of(setup.options, PublishedKey::for_notes)?,
        layout: Arc::new(TlogTiles),
        watchlist: None,
        watches_keys: false,
    };
    watching::open::<Opaque>(setup, &WatchOptions::default(), parts)
}
