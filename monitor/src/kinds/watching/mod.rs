//! What the kinds of public log share. Their entries are under no rule of ours: each is proved against the tree, and
//! held against the operator's watches. Watches and matches are private, so none reaches a statement or a page.

mod matches;
mod options;
mod past;
mod reader;
mod recorder;
mod sql;

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use onlooker_evidence::watch::{Known, Watchlist};
use parking_lot::Mutex;

pub use self::matches::Matches;
pub use self::options::{FLAGS as WATCH_FLAGS, WatchOptions};
pub use self::reader::EntryFormat;
use self::reader::MatchReader;
pub use self::recorder::{MatchRecorder, alert_the_rest};
pub use self::sql::{Match, VERSION_1 as MATCH_TABLES, set_only_watch};
use super::interface::{Kind, Source, TreeKind};
use super::pins::{PinChange, Pins};
use super::setup::Setup;
use super::tiled::{LogIdentity, TiledLog};
use crate::fetch::Layout;
use crate::poll::{Poll, Transaction};
use crate::tree::stored::StoredTree;
use crate::tree::{HashesOnly, Reader, STUCK, Tree};

/// Those that every kind of public log takes, besides those of any tiled log.
pub const FLAGS: &[&str] = &["origin", "start-at", "checkpoints-only"];

/// What a kind of public log is made of, besides its [`EntryFormat`].
pub struct Parts {
    pub identity: LogIdentity,
    pub layout: Arc<dyn Layout>,
    /// An empty one, if the kind's entries have names.
    pub watchlist: Option<Box<dyn Watchlist>>,
    /// Whether a watch can be a key, and so the name of a key's file.
    pub watches_keys: bool,
}

struct PublicLog<E> {
    log: TiledLog,
    options: WatchOptions,
    /// `None` for a kind that has no watches.
    watches: Option<Vec<String>>,
    /// `None` unless there are some.
    watchlist: Option<Arc<dyn Watchlist>>,
    /// As the files were when they could last be read.
    known: Mutex<Arc<Known>>,
    format: PhantomData<E>,
}

pub fn open<E: EntryFormat>(
    setup: &Setup<'_>,
    options: &WatchOptions,
    mut parts: Parts,
) -> Result<Source> {
    let watches = parts
        .watchlist
        .as_mut()
        .map(|list| options.add_to(list.as_mut(), parts.watches_keys))
        .transpose()?;
    let has_watches = watches.as_ref().is_some_and(|watches| !watches.is_empty());
    let trust = setup.options.read_trust()?;
    let log = TiledLog::new(
        setup,
        &trust,
        parts.identity,
        parts.layout,
        Tree::open_plain,
    )?;
    ensure!(
        log.reads_records || !has_watches,
        "--watch needs the entries, which --without-records and --checkpoints-only leave unread"
    );
    Ok(Source::Tree(Box::new(PublicLog::<E> {
        log,
        watches,
        watchlist: parts.watchlist.filter(|_| has_watches).map(Arc::from),
        known: Mutex::new(options::read_known(&options.known)?.into()),
        options: options.clone(),
        format: PhantomData,
    })))
}

impl<E: EntryFormat> PublicLog<E> {
    fn reader(&self) -> MatchReader<E> {
        MatchReader::new(self.watchlist.clone(), self.known.lock().clone())
    }

    async fn follow(&self, poll: &Poll<'_>) -> Result<()> {
        let log = &self.log;
        // A file that is being written must not stop the watch. At worst, an entry of the operator's is alerted.
        match options::read_known(&self.options.known) {
            Ok(known) => *self.known.lock() = known.into(),
            Err(error) => tracing::warn!("--known stays as it was: {error:#}"),
        }
        let reading = if log.reads_records {
            log.follow(poll, &mut self.reader()).await?
        } else {
            log.follow(poll, &mut HashesOnly).await?
        };
        if self.watches.is_some() {
            poll.write(|tx| {
                self.begin_new_watches(tx, |tree| tree.start)?;
                alert_the_rest(tx)
            })?;
        }
        let Some(reading) = reading else {
            return Ok(());
        };
        if reading.entries_not_found && !reading.serves_entries && log.reads_records {
            poll.unfinished("a log that serves no entry bundles needs --without-records; one that has deleted its oldest entries needs --start-at");
        }
        poll.write(|tx| tx.findings.end_unseen(STUCK))
    }

    /// Has the watches that do not count yet do so from the entry that `since` picks, once there is a tree.
    fn begin_new_watches(
        &self,
        tx: &Transaction<'_>,
        since: impl Fn(&StoredTree) -> u64,
    ) -> Result<()> {
        let Some(since) = StoredTree::find(tx, self.origin())?.as_ref().map(since) else {
            return Ok(());
        };
        let count = sql::begin_new_watches(tx.db, since)?;
        if count > 0 && self.options.watch_from.unwrap_or(u64::MAX).min(since) > 0 {
            tracing::info!(
                "{count} new watch(es) count from entry {since}; --watch-from 0 looks through those before"
            );
        }
        Ok(())
    }

    /// The work that has a cursor of its own, and so may lag behind the log.
    async fn catch_up(&self, poll: &Poll<'_>) -> Result<()> {
        let mut reader = self.reader();
        if let Some(from) = self.options.watch_from.filter(|_| self.log.is_served()) {
            let outcome = past::look_through(poll, &self.log.tree, &mut reader, from).await;
            poll.write(alert_the_rest)?;
            outcome.unwrap_or_else(|error| poll.unfinished(format!("{error:#}")));
        }
        self.log
            .hand_over(poll, MatchReader::<E>::new(None, Arc::default()).format())
            .await
    }
}

impl<E: EntryFormat> Kind for PublicLog<E> {
    fn origin(&self) -> &str {
        &self.log.tree.origin
    }

    fn rules(&self) -> Vec<&'static str> {
        self.log.rules()
    }

    fn migrations(&self) -> &'static [&'static str] {
        if self.watches.is_some() {
            sql::MIGRATIONS
        } else {
            &[]
        }
    }

    fn pins(&self) -> Pins {
        self.log.pins()
    }

    fn judge_again(&self, tx: &Transaction<'_>, _change: &PinChange) -> Result<()> {
        self.log.judge_again(tx).map(drop)
    }

    fn start(&self, tx: &Transaction<'_>) -> Result<()> {
        if let Some(watches) = &self.watches
            && sql::set_watches(tx.db, watches)?
        {
            past::start_over(tx)?;
            self.begin_new_watches(tx, |tree| tree.read)?;
        }
        Ok(())
    }

    fn read<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.follow(poll))
    }
}

impl<E: EntryFormat> TreeKind for PublicLog<E> {
    fn log(&self) -> &TiledLog {
        &self.log
    }

    fn waits_on_others(&self) -> bool {
        self.log.waits_on_others() || self.options.watch_from.is_some()
    }

    fn consult<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async {
            self.log.consult(poll, None).await?;
            self.catch_up(poll).await
        })
    }
}
