//! Notes that the log signed and that we have not yet placed in its history: those of witnesses, peers and the
//! operator, and the log's own when its tiles fail. Each waits in the store until the head reaches its size.

use std::time::Duration;

use anyhow::Result;
use onlooker_tlog::{Fork, SignedCheckpoint};
use serde_json::json;

use super::compare::Relation;
use super::head::with_cosignatures;
use super::stored::StoredTree;
use super::{Stop, Tree};
use crate::finding::{AVAILABILITY, Fault};
use crate::ledger::Ledger;
use crate::poll::Poll;

/// The topics of findings about a signed note that the log does not let us place.
pub(crate) const OF_THE_LOG: &str = "unplaced/log/";
pub(crate) const OF_REGISTRIES: &str = "unplaced/registry/";
/// For each tree. The oldest are kept, since theirs are the clocks that run out first.
const MAX_WAITING: usize = 100;
const MAX_WAITING_BYTES: usize = 4 << 20;

struct Sighting {
    checkpoint: SignedCheckpoint,
    source: String,
}

/// The sightings that could not be placed, oldest first.
#[derive(Default)]
pub(crate) struct Waiting {
    head_size: u64,
    ahead: Vec<Sighting>,
    /// Before the first entry that we hold, where the log's tiles cannot be read.
    behind: Vec<Sighting>,
    bytes: usize,
}

pub(crate) fn add(ledger: &Ledger<'_>, checkpoint: &SignedCheckpoint, source: &str) -> Result<()> {
    let (origin, text) = (&checkpoint.origin, checkpoint.text());
    let held = ledger.row(
        "SELECT note FROM sightings WHERE origin = ? AND text = ?",
        [origin, text],
        |row| row.get(0),
    )?;
    let note = held.map_or_else(
        || checkpoint.note(),
        |held| with_cosignatures(held, checkpoint),
    );
    let sql = "INSERT INTO sightings VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET note = ?2";
    ledger.execute(sql, [origin, &note, text, source]).map(drop)
}

fn forget(ledger: &Ledger<'_>, id: i64) -> Result<()> {
    ledger
        .execute("DELETE FROM sightings WHERE rowid = ?", [id])
        .map(drop)
}

impl Tree {
    /// Compares every sighting that the head has reached.
    pub async fn place_sightings(&self, poll: &Poll<'_>) -> Result<Waiting> {
        let ids = "SELECT rowid FROM sightings WHERE origin = ? ORDER BY rowid";
        let mut waiting = Waiting::default();
        for id in poll.write(|ledger| ledger.rows(ids, [&self.origin], |row| row.get(0)))? {
            let sql = "SELECT note, source FROM sightings WHERE rowid = ?";
            let row = poll
                .write(|ledger| ledger.row(sql, [id], |row| <(String, String)>::try_from(row)))?;
            let Some((note, source)) = row else { continue };
            let Ok(checkpoint) = self.open(note.as_bytes()) else {
                continue;
            };
            let stored = poll.write(|ledger| StoredTree::find(ledger, &self.origin))?;
            waiting.head_size = stored.as_ref().map_or(0, |stored| stored.head.size);
            let has_room = waiting.ahead.len() + waiting.behind.len() < MAX_WAITING
                && waiting.bytes < MAX_WAITING_BYTES;
            let queue = match stored.filter(|stored| checkpoint.size <= stored.head.size) {
                Some(stored) => {
                    (!self.place(poll, stored, &checkpoint).await?).then_some(&mut waiting.behind)
                }
                None => {
                    let rival = |other: &Sighting| {
                        Fork::new(&other.checkpoint, &checkpoint, checkpoint.root, Vec::new())
                    };
                    if let Some(fork) = waiting.ahead.iter().find_map(rival) {
                        poll.write(|ledger| self.report_fork(ledger, fork))?;
                    }
                    Some(&mut waiting.ahead)
                }
            };
            match queue.filter(|_| has_room) {
                Some(queue) => {
                    waiting.bytes += note.len();
                    queue.push(Sighting { checkpoint, source });
                }
                None => poll.write(|ledger| forget(ledger, id))?,
            }
        }
        Ok(waiting)
    }

    /// Says whether `checkpoint`, which is no larger than the head, is done with. A fork is only once it has its proof.
    async fn place(
        &self,
        poll: &Poll<'_>,
        mut stored: StoredTree,
        checkpoint: &SignedCheckpoint,
    ) -> Result<bool> {
        match self.compare(poll, &stored, checkpoint).await {
            Ok(Relation::Fork { is_proved }) => return Ok(is_proved),
            Ok(Relation::Prefix) => poll.write(|ledger| {
                stored.set_head(
                    ledger,
                    &stored.head.clone(),
                    with_cosignatures(stored.note.clone(), checkpoint),
                )?;
                self.credit_witnesses(ledger, checkpoint, false)
            })?,
            Err(Stop::Failed(error)) => return Err(error),
            Err(_) => return Ok(false),
        }
        Ok(true)
    }

    /// For a poll in which the log served the head; the caller then sweeps the topic. It runs the availability window
    /// of each note that is ahead, and reports the oldest. A log that `has_grown` in this poll gets until the next,
    /// since a busy one shows each checkpoint to its witnesses before it serves it.
    pub async fn report_waiting(
        &self,
        poll: &Poll<'_>,
        waiting: Waiting,
        has_grown: bool,
    ) -> Result<()> {
        let Waiting {
            head_size,
            ahead,
            behind,
            ..
        } = waiting;
        let served_now = match ahead.is_empty() {
            true => head_size,
            false => self
                .fetch_note()
                .await
                .map_or(head_size, |served| served.checkpoint.size),
        };
        let topic = self
            .path
            .as_ref()
            .filter(|_| !self.is_main())
            .map_or(OF_THE_LOG.into(), |path| format!("unplaced/{path}"));
        let fault = |Sighting { checkpoint, source }: &Sighting, trouble: &str| {
            let (origin, size) = (&self.origin, checkpoint.size);
            let detail = format!(
                "{origin} {trouble}, but we have its signed note of size {size} from {source}"
            );
            Fault::new(AVAILABILITY, format!("{topic}{size}"), detail)
                .with_evidence(json!({ "note": checkpoint.note() }))
        };
        poll.write(|ledger| {
            let mut reported = false;
            for sighting in &ahead {
                let fault = fault(sighting, &format!("serves us size {head_size}"));
                let since = ledger.since(&fault.key)?;
                let is_stale = sighting.checkpoint.size > served_now
                    && (!has_grown || ledger.clock.has_outlasted(since, Duration::ZERO));
                let is_due =
                    is_stale || ledger.clock.has_outlasted(since, self.availability_window);
                if is_due && !reported && !ledger.is_acknowledged(&fault)? {
                    ledger.lapse_since(fault, since, self.availability_window)?;
                    reported = true;
                }
            }
            // Never a conflict: a log may prune its oldest tiles, and anyone can bring an old note.
            behind.first().map_or(Ok(()), |old| {
                ledger.warn(fault(old, "does not serve its older hash tiles"), None)
            })
        })
    }
}
