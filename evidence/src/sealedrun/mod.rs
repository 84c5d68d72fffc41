//! SealedRun, format 0.1: a principal delegates to an agent, which signs each run as a hash chain of its own.

mod bundle;
mod chain;
mod contents;
mod delegation;
mod examine;
mod fork;
mod keys;
mod manifest;
mod record;
pub mod report;
mod seal;
mod trust;
mod witnesses;

use std::fmt;

use bundle::LIMITS;
pub use bundle::{Bundle, RunText, recognise};
pub use chain::Tip;
use contents::VerifiedRun;
pub use delegation::{Delegation, Delegations};
pub use examine::{Runs, examine};
pub use fork::Fork;
pub use keys::is_key_id;
pub use manifest::{Manifest, RunEntry};
pub use record::{Anchor, Kind, Record, SignedRecord, is_uuid};
pub use trust::{Trust, parse_principal};
pub use witnesses::Witnesses;

/// The checks of SealedRun's own verifier, under its names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// The zip holds exactly the files that its manifest lists.
    Bundle,
    /// The manifest is signed, and describes the bundle.
    Manifest,
    /// The principal is pinned.
    Trust,
    /// Not a fault: the object is in a version of the format that we cannot check.
    Version,
    /// Not a fault: the object is larger or deeper than we read.
    Limit,
    /// The members that we read are there and well formed.
    Schema,
    /// A record belongs to the run that holds it.
    Run,
    /// Records are numbered without a gap.
    Seq,
    /// No two records share an ID.
    RecordId,
    /// A run keeps to one hash algorithm.
    HashAlg,
    /// Nothing follows `run_end`.
    RunEnd,
    /// A record names the hash of the one before.
    Chain,
    /// A record's hash is of its content.
    Hash,
    /// The principal delegated to the record's agent at the record's time.
    Delegation,
    /// Both of the agent's keys signed the record.
    Signature,
    /// The bodies are those that the records describe.
    Payload,
    /// A record's policy set is its run's.
    Context,
    /// An anchor is of an earlier record of its run.
    Anchor,
    /// A listed witness signed an anchor's receipt.
    Witness,
}

impl Check {
    /// The name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bundle => "bundle",
            Self::Manifest => "manifest",
            Self::Trust => "trust",
            Self::Version => "version",
            Self::Limit => "limit",
            Self::Schema => "schema",
            Self::Run => "run",
            Self::Seq => "seq",
            Self::RecordId => "record_id",
            Self::HashAlg => "hash_alg",
            Self::RunEnd => "run_end",
            Self::Chain => "chain",
            Self::Hash => "hash",
            Self::Delegation => "delegation",
            Self::Signature => "signature",
            Self::Payload => "payload",
            Self::Context => "context",
            Self::Anchor => "anchor",
            Self::Witness => "witness",
        }
    }

    /// Whether a failure shows that something is wrong. If not, the object was only not checked.
    pub fn is_fault(self) -> bool {
        !matches!(self, Self::Version | Self::Limit)
    }

    /// A failure of this check.
    pub fn fails(self, detail: impl fmt::Display) -> Violation {
        Violation {
            check: self,
            run_id: None,
            seq: None,
            detail: detail.to_string(),
        }
    }

    fn requires(self, holds: bool, otherwise: &str) -> Result<(), Violation> {
        if holds {
            Ok(())
        } else {
            Err(self.fails(otherwise))
        }
    }
}

/// A failed check. It quotes no content of a record.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct Violation {
    /// The check that failed.
    pub check: Check,
    /// The run in which it failed, if any.
    pub run_id: Option<String>,
    /// The record at which it failed, if any.
    pub seq: Option<u64>,
    /// What is wrong, in our own words.
    pub detail: String,
}

impl Violation {
    /// The same failure, placed in a run.
    pub fn in_run(self, run_id: &str) -> Self {
        Self {
            run_id: Some(run_id.into()),
            ..self
        }
    }

    /// The same failure, placed at a record.
    pub fn at(self, seq: u64) -> Self {
        Self {
            seq: Some(seq),
            ..self
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.run_id
            .iter()
            .try_for_each(|run_id| write!(f, "run {run_id}: "))?;
        self.seq
            .iter()
            .try_for_each(|seq| write!(f, "seq {seq}: "))?;
        f.write_str(&self.detail)
    }
}
