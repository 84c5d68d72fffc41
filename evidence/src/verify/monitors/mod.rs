//! What a monitor's signed word means for a checkpoint that an auditor holds.
//!
//! A clean report of a larger tree says nothing about that checkpoint, which may be of another history. A monitor
//! counts only with proof that the checkpoint is a prefix of the tree that it checked.
//!
//! A check of some evidence gives an [`Examined`]. Each [`Monitor`] is asked about its [`Subject`], the answers gather
//! in [`Opinions`], and [`Examined::conclude`] makes the verdict.

mod advice;
mod asking;
mod comparison;
mod findings;
mod judging;
mod opinions;

use onlooker_tlog::Checkpoint;

pub use self::advice::Access;
pub use self::asking::{Monitor, ReadError, Source, open_pinned};
pub(crate) use self::comparison::Comparison;
pub use self::comparison::ReadTile;
pub use self::opinions::Opinions;
use crate::verify::assurance::{Assurance, RETIREMENTS_CLAUSE, RETIREMENTS_WARNING};
use crate::verify::contents::Contents;
use crate::verify::verdict::{Check, Verdict};

/// What the auditor holds. The log's signatures on it have been verified.
#[derive(Debug, Clone)]
pub struct Subject {
    /// The checkpoint of the log's own tree.
    pub checkpoint: Checkpoint,
    /// A run-set's registry checkpoints, the smaller first.
    pub registries: Vec<Checkpoint>,
    /// The kind of monitor whose rules cover this evidence, if it must be a certain one.
    pub kind: Option<&'static str>,
    /// The first entry that the monitor must have read.
    pub first_entry: u64,
}

/// Evidence that has been checked in all but what monitors say of it.
#[derive(Debug, Clone, Default)]
pub struct Examined {
    /// The verdict so far, with no `Assurance:` line yet.
    pub verdict: Verdict,
    /// `None` if no checkpoint verified, so that there is nothing to ask about.
    pub subject: Option<Subject>,
    /// What monitors are asked about, if that is not a checkpoint.
    pub subject_name: Option<&'static str>,
    /// Where the monitors' lines go in the verdict.
    pub monitor_line: usize,
    /// Who stands behind the evidence, apart from monitors.
    pub assurance: Option<Assurance>,
    /// The runs that the evidence holds.
    pub contents: Contents,
}

impl From<Verdict> for Examined {
    fn from(verdict: Verdict) -> Self {
        Self {
            verdict,
            ..Self::default()
        }
    }
}

impl Examined {
    /// The final verdict, with what the monitors said.
    pub fn conclude(mut self, opinions: &Opinions) -> Verdict {
        if let Some(monitor) = opinions.that_read_every_record() {
            self.take_retirements_as_complete(&monitor.name);
        }
        let subject = self.subject_name.unwrap_or("the checkpoint");
        opinions.enter(&mut self.verdict, self.monitor_line, subject);
        // A monitor vouches for the checkpoint, which says nothing for evidence that is bad in another way.
        let monitored_by: Vec<_> = if self.verdict.has_failure() {
            Vec::new()
        } else {
            opinions.monitored_by().collect()
        };
        Verdict {
            assurance: self
                .assurance
                .map(|assurance| assurance.describe(&monitored_by)),
            ..self.verdict
        }
    }

    /// A bundle can leave out a key's retirement. A monitor that read every record saw it, and would hold any later
    /// use of that key against the log.
    fn take_retirements_as_complete(&mut self, monitor: &str) {
        let mut checks = self.verdict.checks.iter_mut();
        if let Some(warning) = checks.find(|check| check.detail == RETIREMENTS_WARNING) {
            let detail = format!("retirements complete: {monitor} read every record of the log");
            *warning = Check::pass(warning.check, detail);
        }
        if let Some(assurance) = &mut self.assurance {
            assurance
                .after
                .retain(|clause| clause != RETIREMENTS_CLAUSE);
        }
    }
}
