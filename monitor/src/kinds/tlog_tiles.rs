//! Any C2SP tlog-tiles log. Its entries mean nothing to us, but each one is proved against the tree.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::interface::{Kind, Source, TreeKind};
use super::pins::{PinChange, Pins};
use super::setup::Setup;
use super::tiled::{self, TiledLog};
use crate::poll::{Poll, Transaction};
use crate::tree::{Entry, Format, Framing, HashesOnly, Reader, STUCK, Tree};

pub const FLAGS: &[&[&str]] = &[tiled::FLAGS, &["origin", "start-at"]];

struct TlogTiles(TiledLog);

pub fn open(setup: &Setup<'_>) -> Result<Source> {
    let log = TiledLog::new(setup, &setup.options.read_trust()?, Tree::open_plain)?;
    Ok(Source::Tree(Box::new(TlogTiles(log))))
}

struct Opaque;

impl Format for Opaque {
    type Item = ();
    const FRAMING: Framing = Framing::LengthPrefixed;

    fn decode(&self, entries: &[&[u8]]) -> (Vec<Entry<()>>, Option<String>) {
        (Entry::of_leaves(entries, |_| ()), None)
    }
}

impl Reader for Opaque {
    type Format = Self;

    fn format(&self) -> Arc<Self> {
        Arc::new(Self)
    }
}

impl Kind for TlogTiles {
    fn origin(&self) -> &str {
        &self.0.tree.origin
    }

    fn rules(&self) -> Vec<&'static str> {
        self.0.rules()
    }

    fn pins(&self) -> Pins {
        self.0.pins()
    }

    fn judge_again(&self, tx: &Transaction<'_>, _change: &PinChange) -> Result<()> {
        self.0.judge_again(tx).map(drop)
    }

    fn read<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let log = &self.0;
            let reading = if log.reads_records {
                log.follow(poll, &mut Opaque).await
            } else {
                log.follow(poll, &mut HashesOnly).await
            };
            let Some(reading) = reading? else {
                return Ok(());
            };
            if reading.entries_not_found && !reading.serves_entries && log.reads_records {
                poll.unfinished("a log that serves no entry bundles, such as a static CT log, needs --without-records; one that has deleted its oldest entries needs --start-at");
            }
            poll.write(|tx| tx.findings.end_unseen(STUCK))
        })
    }
}

impl TreeKind for TlogTiles {
    fn log(&self) -> &TiledLog {
        &self.0
    }
}
