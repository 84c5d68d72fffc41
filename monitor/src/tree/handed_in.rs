//! Taking entries from the operator's files, for a log that no longer serves them. They pass the same checks.

use anyhow::Result;
use onlooker_tlog::tile::WIDTH;
use onlooker_tlog::{Frontier, Hash, Leaves, SignedCheckpoint, merkle};

use super::decode::Format;
use super::stored::StoredTree;
use super::{Reader, Stop, Tree, notes};
use crate::fetch::Unreadable;
use crate::poll::Poll;
use crate::threads::blocking;

/// Entries in order, each without its framing.
pub type Entries<'a> = Box<dyn Iterator<Item = Result<Vec<u8>>> + Send + 'a>;

/// Entries are decoded about this many bytes at a time.
const BATCH_BYTES: usize = 4 << 20;

impl Tree {
    /// Makes `checkpoint` the head and reads up to it. `entries_from` gives the entries from a position on.
    /// They are gone through twice, since no rule may see one before the root is known to commit to it.
    pub async fn read_handed_in<'a, R: Reader>(
        &self,
        poll: &Poll<'_>,
        checkpoint: &SignedCheckpoint,
        entries_from: impl Fn(u64) -> Result<Entries<'a>>,
        reader: impl FnOnce(i64) -> R,
        format: &R::Format,
    ) -> Result<(), Stop> {
        let stored = poll.write(|tx| StoredTree::find(tx, &self.origin))?;
        if stored.as_ref().is_some_and(|stored| {
            checkpoint.size < stored.head.size || checkpoint.size == stored.read
        }) {
            return Ok(());
        }
        let mut frontier = match &stored {
            Some(stored) => poll.write(|tx| stored.frontier_at(tx, stored.read))?,
            None => Frontier::default(),
        };
        let first = frontier.size();
        let head = stored.as_ref().map(|stored| &stored.head);
        let mut entries = entries_from(first)?;
        let mut batch_roots = Vec::new();
        while frontier.size() < checkpoint.size {
            // A batch ends at our head, so that the root there can be compared.
            let end = head
                .map(|head| head.size)
                .filter(|&size| size > frontier.size())
                .unwrap_or(checkpoint.size);
            let (leaves, _) = next_batch(format, &mut entries, frontier.size(), end)?;
            batch_roots.push((merkle::root(&leaves), frontier.size() + leaves.len() as u64));
            frontier.extend(Leaves::new(leaves));
            if head.is_some_and(|head| head.size == frontier.size() && head.root != frontier.root())
            {
                return Err(wrong("they are not of the history that we follow"));
            }
            poll.advanced();
            tokio::task::yield_now().await;
        }
        if frontier.root() != checkpoint.root {
            return Err(wrong("they do not give the root of their checkpoint"));
        }

        let note = checkpoint.note();
        let (mut stored, mut frontier) = poll.write(|tx| {
            let mut stored = match stored {
                Some(stored) => stored,
                None => StoredTree::create(
                    tx,
                    &self.origin,
                    self.path.as_deref(),
                    checkpoint,
                    &note,
                    &Frontier::default(),
                )?,
            };
            if !notes::claim_the_same_tree(stored.note.as_bytes(), note.as_bytes()) {
                stored.set_head(tx, checkpoint, note)?;
            }
            self.credit_witnesses(tx, checkpoint, false)?;
            let frontier = stored.frontier(tx)?;
            Ok((stored, frontier))
        })?;
        let mut reader = reader(stored.id);
        let mut entries = entries_from(first)?;
        for (root, end) in batch_roots {
            let (leaves, items) = next_batch(format, &mut entries, stored.read, end)?;
            if merkle::root(&leaves) != root {
                return Err(wrong("they changed while they were read"));
            }
            poll.write(|tx| {
                let applied = reader.apply(tx, stored.read, items)?;
                stored.append(tx, &mut frontier, Leaves::new(leaves).part(0..applied))
            })?;
            if self.is_main() {
                poll.progress.set(stored.read, checkpoint.size);
            }
            if stored.read < end {
                break;
            }
            poll.advanced();
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

fn wrong(problem: &str) -> Stop {
    Unreadable::Wrong(problem.into()).into()
}

/// The leaf hashes and items of one or more entries from `first`, but none from `end` on.
fn next_batch<F: Format>(
    format: &F,
    entries: &mut Entries<'_>,
    first: u64,
    end: u64,
) -> Result<(Vec<Hash>, Vec<F::Item>), Stop> {
    blocking(|| {
        let mut batch: Vec<Vec<u8>> = Vec::new();
        let mut bytes = 0;
        while (batch.len() as u64) < WIDTH.min(end - first) && bytes < BATCH_BYTES {
            let position = first + batch.len() as u64;
            let entry = entries
                .next()
                .ok_or_else(|| wrong(&format!("entry {position} is not among them")))?;
            let entry = entry.map_err(|error| wrong(&format!("{error:#}")))?;
            bytes += entry.len();
            batch.push(entry);
        }
        let (decoded, problem) =
            format.decode(&batch.iter().map(Vec::as_slice).collect::<Vec<_>>());
        if decoded.len() < batch.len() {
            return Err(wrong(&format!(
                "entry {}: {}",
                first + decoded.len() as u64,
                problem.unwrap_or_default()
            )));
        }
        Ok(decoded
            .into_iter()
            .map(|entry| (entry.leaf, entry.item))
            .unzip())
    })
}
