//! A Sigsum log.

mod api;

use std::sync::Arc;

use anyhow::{Result, ensure};
use onlooker_evidence::sigsum::{Leaf, TreeHead};
use onlooker_evidence::watch::sigsum::Submitters;

use self::api::Api;
use super::hint::Sign;
use super::interface::Source;
use super::setup::Setup;
use super::tiled::{self, LogIdentity};
use super::watching::{self, EntryFormat, Parts, WATCH_FLAGS, WatchOptions};
use crate::tree::Framing;

pub const FLAGS: &[&[&str]] = &[tiled::FLAGS, watching::FLAGS, WATCH_FLAGS];
pub const SIGN: Sign = Sign {
    path: api::TREE_HEAD,
    is_its_file: |file| TreeHead::parse(file).is_ok(),
    bundles: None,
};

struct Leaves;

pub fn open(setup: &Setup<'_>, watches: &WatchOptions) -> Result<Source> {
    let key = setup.options.log_key()?.for_sigsum()?;
    let origin = key.name().to_owned();
    ensure!(
        setup
            .options
            .origin
            .as_ref()
            .is_none_or(|given| *given == origin),
        "the origin of a Sigsum log follows from its key, and this one's is {origin}"
    );
    let parts = Parts {
        layout: Arc::new(Api::new(key.clone())),
        identity: LogIdentity { origin, key },
        watchlist: Some(Box::new(Submitters::default())),
        watches_keys: true,
    };
    watching::open::<Leaves>(setup, watches, parts)
}

impl EntryFormat for Leaves {
    const FRAMING: Framing = Framing::Custom(|bundle| bundle.split_at_checked(Leaf::BYTES));
}
