//! Notes that the log signed and that we have not yet placed in its history: those of witnesses, peers and the
//! operator, and the log's own when its tiles fail. Each waits in the store until the head reaches its size.

use anyhow::Result;
use onlooker_tlog::{Fork, SignedCheckpoint};
use rusqlite::params;

use super::compare::Relation;
use super::head::with_cosignatures;
use super::stored::StoredTree;
use super::{Stop, Tree};
use crate::finding::{AVAILABILITY, Fault};
use crate::ledger::Ledger;
use crate::poll::Poll;

/// The topic of lapses about a signed note that is ahead of what the log serves us.
const AHEAD: &str = "ahead/";
/// For each tree. The oldest are kept, since theirs are the clocks that run out first.
const MAX_WAITING: u64 = 100;

struct Sighting {
    id: i64,
    checkpoint: SignedCheckpoint,
    source: String,
}

pub(crate) fn add(ledger: &Ledger<'_>, checkpoint: &SignedCheckpoint, source: &str) -> Result<()> {
    let (origin, text) = (&checkpoint.origin, checkpoint.text());
    let held =
        ledger.row("SELECT note FROM sightings WHERE origin = ? AND text = ?", [origin, text], |row| row.get(0))?;
    let note = held.map_or_else(|| checkpoint.note(), |held| with_cosignatures(held, checkpoint));
    let sql = "INSERT INTO sightings VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET note = ?2";
    ledger.execute(sql, [origin, &note, text, source]).map(drop)
}

impl Tree {
    fn sightings(&self, ledger: &Ledger<'_>) -> Result<Vec<Sighting>> {
        let sql = "SELECT rowid, note, source FROM sightings WHERE origin = ? ORDER BY rowid";
        let rows = ledger.rows(sql, [&self.origin], |row| <(i64, String, String)>::try_from(row))?;
        let open = |(id, note, source): (_, String, _)| {
            Some(Sighting { id, checkpoint: self.open(note.as_bytes()).ok()?, source })
        };
        Ok(rows.into_iter().filter_map(open).collect())
    }

    /// Compares every sighting that the head has reached. Says whether any is still ahead.
    pub async fn place_sightings(&self, poll: &Poll<'_>) -> Result<bool> {
        let sightings = poll.write(|ledger| self.sightings(ledger))?;
        let mut ahead: Vec<&Sighting> = Vec::new();
        for sighting in &sightings {
            let checkpoint = &sighting.checkpoint;
            let stored = poll.write(|ledger| StoredTree::find(ledger, &self.origin))?;
            let Some(mut stored) = stored.filter(|stored| checkpoint.size <= stored.head.size) else {
                let rival = |other: &&Sighting| Fork::new(&other.checkpoint, checkpoint, checkpoint.root, Vec::new());
                if let Some(fork) = ahead.iter().find_map(rival) {
                    poll.write(|ledger| self.report_fork(ledger, fork))?;
                }
                if (ahead.len() as u64) < MAX_WAITING {
                    ahead.push(sighting);
                } else {
                    poll.write(|ledger| sighting.forget(ledger))?;
                }
                continue;
            };
            match self.compare(poll, &stored, checkpoint).await {
                Ok(Relation::Fork) => poll.write(|ledger| sighting.forget(ledger))?,
                Ok(Relation::Prefix) => poll.write(|ledger| {
                    stored.set_head(
                        ledger,
                        &stored.head.clone(),
                        with_cosignatures(stored.note.clone(), checkpoint),
                    )?;
                    self.credit_witnesses(ledger, checkpoint, false)?;
                    sighting.forget(ledger)
                })?,
                Err(Stop::Failed(error)) => return Err(error),
                // Others choose how many such notes there are, so one that we cannot place only waits, within the cap.
                Err(_) if (sightings.len() as u64) <= MAX_WAITING => {}
                Err(_) => poll.write(|ledger| sighting.forget(ledger))?,
            }
        }
        Ok(!ahead.is_empty())
    }

    /// Runs the availability window of each note larger than the `head_size` that we have proved. One is reported: the
    /// oldest of those that are also larger than what the log serves by now.
    pub fn report_stale_view(&self, ledger: &Ledger<'_>, head_size: u64, served_size: u64) -> Result<()> {
        let mut reported = false;
        for Sighting { checkpoint, source, .. } in
            self.sightings(ledger)?.iter().filter(|seen| seen.checkpoint.size > head_size)
        {
            let key = format!("{AHEAD}{}", checkpoint.size);
            let since = ledger.since(&key)?;
            let overdue = ledger.clock.has_outlasted(since, self.availability_window);
            if !reported && (overdue || checkpoint.size > served_size) {
                let detail = format!(
                    "{} serves us size {head_size}, but we have its signed note of size {} from {source}",
                    self.origin, checkpoint.size
                );
                let fault = Fault::new(AVAILABILITY, key, detail)
                    .with_evidence(serde_json::json!({ "note": checkpoint.note() }));
                ledger.lapse_since(fault, since, self.availability_window)?;
                reported = true;
            }
        }
        ledger.sweep(AHEAD)
    }
}

impl Sighting {
    fn forget(&self, ledger: &Ledger<'_>) -> Result<()> {
        ledger.execute("DELETE FROM sightings WHERE rowid = ?", params![self.id]).map(drop)
    }
}
