//! A run's chain: each record names the one before it, from `run.registered` to `run.final`.

use onlooker_tlog::Hash;

use super::{Kind, Record, ZERO_HASH};

/// All that must be remembered of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Run {
    /// No record yet.
    #[default]
    New,
    /// It has records, and no `run.final`.
    Open {
        /// The `run_seq` of its last record.
        run_seq: u64,
        /// The hash of its last record.
        head: Hash,
    },
    /// It has had its `run.final`.
    Finished,
}

/// The rules that one record breaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    /// `run_seq` or `run_prev_hash` does not continue the run.
    pub chain: bool,
    /// The run's first record is not `run.registered`, or a later one is. The signer's own runs have none.
    pub registered: bool,
    /// The run had ended. No other fault is then named.
    pub after_final: bool,
    /// A `run.final` does not name the record before it.
    pub final_head: bool,
}

impl Run {
    /// Takes the run's next record. The new state follows what the record says, so one fault does not cause more.
    #[must_use]
    pub fn step(self, record: &Record) -> (Self, Faults) {
        let previous = match self {
            Self::New => None,
            Self::Open { run_seq, head } => Some((run_seq, head)),
            Self::Finished => {
                return (
                    self,
                    Faults {
                        after_final: true,
                        ..Faults::default()
                    },
                );
            }
        };
        let (next_seq, head) = previous.map_or((0, ZERO_HASH), |(run_seq, head)| {
            (run_seq.saturating_add(1), head)
        });
        let mut faults = Faults {
            chain: record.run_seq != Some(next_seq) || record.run_prev_hash != Some(head),
            registered: !record.in_signer_run
                && (record.kind == Kind::RunRegistered) != previous.is_none(),
            ..Faults::default()
        };
        if let Kind::RunFinal {
            head_run_seq,
            head_hash,
        } = record.kind
        {
            faults.final_head = previous.is_none() || head_run_seq.zip(head_hash) != previous;
            return (Self::Finished, faults);
        }
        (
            Self::Open {
                run_seq: record.run_seq.unwrap_or(next_seq),
                head: record.hash,
            },
            faults,
        )
    }
}
