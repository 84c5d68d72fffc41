//! What a kind of log gives the engine. A kind reads its log and applies its rules; everything else is the engine's.

use std::path::Path;

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use onlooker_evidence::documents::statement::Statement;
use onlooker_evidence::json::Canonical;

use super::pins::{PinChange, Pins};
use super::tiled::TiledLog;
use crate::poll::{Poll, Transaction};

pub enum Source {
    /// A log with a Merkle tree, whose checkpoints witnesses and peers see too.
    Tree(Box<dyn TreeKind>),
    /// A log of hash chains, with no tree and no checkpoints.
    Chains(Box<dyn ChainKind>),
}

impl Source {
    pub fn kind(&self) -> &dyn Kind {
        match self {
            Self::Tree(kind) => kind.as_ref(),
            Self::Chains(kind) => kind.as_ref(),
        }
    }
}

pub trait Kind: Send + Sync {
    /// What names the log.
    fn origin(&self) -> &str;

    /// The name of every rule in force.
    fn rules(&self) -> Vec<&'static str>;

    /// The SQL that makes this kind's own tables, then each change to them. A released one is never edited.
    fn migrations(&self) -> &'static [&'static str] {
        &[]
    }

    /// All that its judgements rest on, besides the signed data and the rules.
    fn pins(&self) -> Pins {
        Pins::default()
    }

    /// The pins or the rules are not those that the store was judged by, so whatever rests on them must be judged again.
    fn judge_again(&self, _tx: &Transaction<'_>, _change: &PinChange) -> Result<()> {
        Ok(())
    }

    /// Whether the folder holds another monitor's state, which [`start`](Self::start) takes over with its key.
    fn inherits_folder(&self) -> bool {
        false
    }

    /// Runs at each start.
    fn start(&self, _tx: &Transaction<'_>) -> Result<()> {
        Ok(())
    }

    /// Runs once the work of [`start`](Self::start) is on disk.
    fn started(&self) -> Result<()> {
        Ok(())
    }

    /// Reads what is new. What cannot be read goes to [`Poll::unfinished`]; an error counts the same, and ends the poll.
    fn read<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>>;
}

pub trait TreeKind: Kind {
    fn log(&self) -> &TiledLog;

    /// Whether [`consult`](Self::consult) may wait on others, so that the poll's result should be published before it.
    fn waits_on_others(&self) -> bool {
        self.log().waits_on_others()
    }

    /// Follows every poll, with the checks that rest on third parties.
    fn consult<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.log().consult(poll, None))
    }

    /// Keeps a signed note that the operator handed in, to be compared with the history that we follow.
    fn submit(&self, tx: &Transaction<'_>, note: &str) -> Result<()> {
        self.log().tree.submit(tx, note)
    }

    /// Has the next polls take entries from the operator's file or folder at `path`, if the log does not serve them.
    fn submit_entries(&self, _tx: &Transaction<'_>, path: &Path) -> Result<()> {
        ensure!(
            !path.is_dir(),
            "this kind of log takes no entries from a folder"
        );
        Ok(())
    }

    /// Adds what only this kind knows to a statement that has its trees.
    fn describe(&self, _tx: &Transaction<'_>, _statement: &mut Statement) -> Result<()> {
        Ok(())
    }
}

pub trait ChainKind: Kind {
    /// How many entries the store holds.
    fn size(&self, tx: &Transaction<'_>) -> Result<u64>;

    /// What the statement vouches for, in place of trees.
    fn details(&self, tx: &Transaction<'_>) -> Result<Canonical>;
}
