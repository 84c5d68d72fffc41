//! The order of a run's records.

use super::{Check, Kind, Record, SignedRecord, Violation};

/// What the next record of a run must follow.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tip {
    /// The run.
    pub run_id: String,
    /// The seq that the next record must have.
    pub next_seq: u64,
    /// The `prev_hash` that the next record must have.
    pub hash: String,
    /// Whether the last record was `run_end`.
    pub ended: bool,
}

impl Tip {
    /// Where a run stands that is read from `seq` on, after `prev_hash`. Before seq 0 there is only the zero hash.
    pub fn before(run_id: &str, seq: u64, prev_hash: &str) -> Self {
        let hash = if seq == 0 {
            "0".repeat(prev_hash.len())
        } else {
            prev_hash.into()
        };
        Self {
            run_id: run_id.into(),
            next_seq: seq,
            hash,
            ended: false,
        }
    }

    /// Checks that `record` comes next, and moves past it.
    pub fn advance(&mut self, record: &SignedRecord) -> Result<(), Violation> {
        self.admits(record)
            .map_err(|violation| violation.at(self.next_seq))?;
        self.next_seq += 1;
        record.hash().clone_into(&mut self.hash);
        self.ended = record.kind == Kind::RunEnd;
        Ok(())
    }

    fn admits(&self, record: &Record) -> Result<(), Violation> {
        Check::Run.requires(
            record.run_id == self.run_id,
            "the record belongs to another run",
        )?;
        if record.seq != self.next_seq {
            return Err(Check::Seq.fails(format_args!(
                "the record in its place has seq {}",
                record.seq
            )));
        }
        Check::HashAlg.requires(
            record.hash().len() == self.hash.len(),
            "the hash algorithm changes within the run",
        )?;
        Check::RunEnd.requires(!self.ended, "a record follows run_end")?;
        Check::Chain.requires(
            record.prev_hash == self.hash,
            "prev_hash is not the hash of the record before",
        )
    }
}

impl SignedRecord {
    /// Checks that an anchor is of an earlier record. `anchored` is the hash that the run has at the anchor's seq.
    pub fn check_anchor(&self, anchored: Option<&str>) -> Result<(), Violation> {
        let Some(anchor) = &self.anchor else {
            return Ok(());
        };
        let is_receipted = anchor.receipt.json().get("digest").is(&anchor.hash);
        let binds = anchor.seq < self.seq && anchored == Some(&anchor.hash) && is_receipted;
        Check::Anchor
            .requires(binds, "the anchor is of no earlier record of this run")
            .map_err(|own| own.at(self.seq))
    }
}
