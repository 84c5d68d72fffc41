//! Any C2SP tlog-tiles log. Its entries mean nothing to us, but each one is proved against the tree.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::BoxFuture;
use onlooker_evidence::documents::statement::Statement;

use super::Source;
use super::tiled::TiledLog;
use crate::ledger::Ledger;
use crate::options::Options;
use crate::poll::Poll;
use crate::tree::{Entry, Format, Framing, HashesOnly, Reader, STUCK, Tree};

pub(super) struct TlogTiles(TiledLog);

impl TlogTiles {
    pub fn new(options: &Options) -> Result<Self> {
        TiledLog::new(options, &options.read_trust()?, Tree::open_plain).map(Self)
    }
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

impl Source for TlogTiles {
    fn origin(&self) -> &str {
        &self.0.tree.origin
    }

    fn rules(&self) -> Vec<&'static str> {
        self.0.rules()
    }

    fn resume(&self, ledger: &Ledger<'_>) -> Result<()> {
        self.0.resume(ledger).map(drop)
    }

    fn poll<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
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
                poll.unfinished("a log that serves no entry bundles, such as a static CT log, needs --without-records");
            }
            poll.write(|ledger| ledger.sweep(STUCK))
        })
    }

    fn waits_on_others(&self) -> bool {
        self.0.waits_on_others()
    }

    fn consult<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.0.consult(poll, None))
    }

    fn submit(&self, ledger: &Ledger<'_>, note: &str) -> Result<()> {
        self.0.submit(ledger, &self.0.tree, note)
    }

    fn describe(&self, ledger: &Ledger<'_>, statement: &mut Statement) -> Result<()> {
        self.0.describe(ledger, statement)
    }
}
