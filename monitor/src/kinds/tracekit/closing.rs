//! Reading a log to its `log.closed` from the files that the operator handed in.

use anyhow::Result;

use super::records::Records;
use super::registries::LeafFormat;
use super::rules::log_chain::LogChain;
use super::rules::{leaves, lost_registries};
use super::tail::Tail;
use super::{Tracekit, sql};
use crate::poll::{Poll, Transaction};
use crate::tree::stored::{self, StoredTree};
use crate::tree::{Stop, Tree};

/// The fact that the log's end came from the operator, so that the signer is not expected to serve it.
const END_HANDED_IN: &str = "end handed in";

impl Tracekit {
    /// The seq of `log.closed`, once no registry is owed a leaf. A final statement never goes stale, so it must not be
    /// made while a leaf may yet turn out to be missing.
    pub(super) fn closed_at(&self, tx: &Transaction<'_>) -> Result<Option<u64>> {
        let Some(seq) = LogChain::load(tx)?.closed_at else {
            return Ok(None);
        };
        Ok((!leaves::is_any_owed(tx)?).then_some(seq))
    }

    /// Reads what the operator's files add, and gives what stood in the way.
    pub(super) async fn read_handed_in(&self, poll: &Poll<'_>) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        let mut tail = Tail::default();
        for path in poll.write(|tx| sql::handed_in(tx.db))? {
            let has_news = poll.write(|tx| Ok(tail.add(&path, &|id| self.read_so_far(tx, id))))?;
            if !matches!(has_news, Ok(true)) {
                poll.write(|tx| sql::forget_handed_in(tx.db, &path))?;
            }
            problems.extend(has_news.err().map(|error| {
                format!("the submitted {} cannot be read: {error:#}", path.display())
            }));
            poll.advanced();
            tokio::task::yield_now().await;
        }
        // The records come first, since leaves point to them.
        let mut notes: Vec<_> = tail.notes.iter().collect();
        notes.sort();
        for (id, (_, note)) in notes {
            let Some(tree) = self.tree_of(id) else {
                continue;
            };
            if let Err(stop) = self.read_tail_of(poll, &tree, note, &tail, id).await {
                problems.push(format!(
                    "the submitted entries of {} do not suffice: {}",
                    tree.origin,
                    stop.describe()?
                ));
                if id.is_empty() {
                    break;
                }
            }
        }
        Ok(problems)
    }

    fn tree_of(&self, id: &str) -> Option<Tree> {
        let log = &self.log.tree;
        if id.is_empty() {
            Some(log.clone())
        } else {
            self.followed_registry(&format!("{}/registry/{id}", log.origin))
        }
    }

    fn read_so_far(&self, tx: &Transaction<'_>, id: &str) -> Result<u64> {
        let Some(tree) = self.tree_of(id) else {
            return Ok(0);
        };
        Ok(StoredTree::find(tx, &tree.origin)?.map_or(0, |stored| stored.read))
    }

    async fn read_tail_of(
        &self,
        poll: &Poll<'_>,
        tree: &Tree,
        note: &str,
        tail: &Tail,
        id: &str,
    ) -> Result<(), Stop> {
        let checkpoint = tree.open_as_served(note.as_bytes())?.checkpoint;
        let entries_from = |first| tail.entries_from(id, first);
        if !tree.is_main() {
            let records_read = poll.write(|tx| self.read_so_far(tx, ""))?;
            let reader = |stored_id| self.leaves_of(&tree.origin, stored_id, records_read);
            return tree
                .read_handed_in(poll, &checkpoint, entries_from, reader, &LeafFormat)
                .await;
        }
        let reader = |_| Records::new(tree, &self.decoder, &self.config, poll);
        tree.read_handed_in(poll, &checkpoint, entries_from, reader, &self.decoder)
            .await?;
        Ok(poll.write(|tx| {
            tx.db
                .set_fact(END_HANDED_IN, &LogChain::load(tx)?.closed_at.is_some())
        })?)
    }

    /// Whether all of a closed log has been read, its end from the operator's files, and the signer serves no more.
    pub(super) async fn is_read_to_its_end(&self, poll: &Poll<'_>) -> Result<bool> {
        let size = poll.write(|tx| {
            let is_complete = tx.db.fact(END_HANDED_IN)? == Some(true)
                && self.closed_at(tx)?.is_some()
                && are_all_read_or_lost(tx)?;
            is_complete.then(|| self.read_so_far(tx, "")).transpose()
        })?;
        let Some(size) = size else { return Ok(false) };
        let log = &self.log.tree;
        match log
            .get_note()
            .await
            .ok()
            .and_then(|note| log.open(&note).ok())
        {
            Some(served) if served.size > size => Ok(false),
            Some(served) => match log.hold_against_history(poll, &served).await {
                Ok(()) => Ok(true),
                Err(stop) => log.give_up(poll, stop, false).map(|()| true),
            },
            None => Ok(true),
        }
    }
}

fn are_all_read_or_lost(tx: &Transaction<'_>) -> Result<bool> {
    let standing = lost_registries::Standing::load(tx)?;
    let unread = stored::not_read_whole(tx)?;
    Ok(unread.iter().all(|origin| standing.is_lost(origin)))
}
