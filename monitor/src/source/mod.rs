//! The kinds of log. A source reads its log and applies its rules; everything else is the monitor's.

mod behavry;
mod sealedrun;
mod tiled;
mod tlog_tiles;
mod tracekit;

use anyhow::Result;
use futures_util::future::BoxFuture;
use onlooker_evidence::documents::statement::Statement;
use onlooker_evidence::json::Canonical;

use crate::ledger::Ledger;
use crate::options::{Kind, Options};
use crate::poll::Poll;

pub use behavry::options::BehavryOptions;
pub use sealedrun::options::SealedRunOptions;
pub(crate) use tracekit::takeover;

pub(crate) trait Source: Send + Sync {
    /// What names the log. A state folder serves one origin for ever.
    fn origin(&self) -> &str;

    /// Every rule in force.
    fn rules(&self) -> Vec<&'static str>;

    /// What a log with no Merkle tree vouches for. Its `report.json` is then the statement, not in Tracekit's format.
    fn details(&self, _ledger: &Ledger<'_>) -> Result<Option<Canonical>> {
        Ok(None)
    }

    /// How many entries of a log with no tree are held.
    fn size(&self, _ledger: &Ledger<'_>) -> Result<u64> {
        Ok(0)
    }

    /// The SQL that makes this kind's own tables.
    fn schema(&self) -> &'static str {
        ""
    }

    /// Runs at each start, to adapt the store to today's options.
    fn resume(&self, _ledger: &Ledger<'_>) -> Result<()> {
        Ok(())
    }

    /// Reads what is new. What cannot be read goes to [`Poll::unfinished`]; an error counts the same, and ends the poll.
    fn poll<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>>;

    /// Whether [`consult`](Self::consult) may wait on others, so that the poll's result should be published before it.
    fn waits_on_others(&self) -> bool {
        false
    }

    /// Follows every poll, with the checks that rest on third parties.
    fn consult<'a>(&'a self, _poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// Takes a signed note that the operator handed in.
    fn submit(&self, _ledger: &Ledger<'_>, _note: &str) -> Result<()> {
        anyhow::bail!("this kind of log has no checkpoint notes")
    }

    /// Fills in the trees, and what else only this kind knows.
    fn describe(&self, _ledger: &Ledger<'_>, _statement: &mut Statement) -> Result<()> {
        Ok(())
    }
}

pub(crate) fn open(options: &Options) -> Result<Box<dyn Source>> {
    Ok(match options.kind {
        Kind::Tracekit => Box::new(tracekit::Tracekit::new(options)?),
        Kind::TlogTiles => Box::new(tlog_tiles::TlogTiles::new(options)?),
        Kind::Sealedrun => Box::new(sealedrun::SealedRun::new(options)?),
        Kind::Behavry => Box::new(behavry::Behavry::new(options)?),
    })
}
