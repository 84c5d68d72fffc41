//! Proof that a principal's agents signed two histories of one run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Check, Delegation, Kind, SignedRecord, Violation};

/// Two records that cannot be in one chain, each with its delegation, as they were spelt. It holds record content.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fork {
    records: [String; 2],
    delegations: [String; 2],
}

impl Fork {
    /// The proof that these two records contradict each other, if they do.
    pub fn between(one: &SignedRecord, other: &SignedRecord) -> Option<Self> {
        contradict(one, other).then(|| Self {
            records: [one, other].map(|record| record.text.clone()),
            delegations: [one, other].map(|record| record.delegation().text.clone()),
        })
    }

    /// Checks the proof with nothing but the principal's ID, and gives the two records.
    pub fn verify(&self, principal_id: &str) -> Result<[SignedRecord; 2], Violation> {
        let verify = |record: &str, delegation: &str| {
            let delegation = Arc::new(Delegation::verify(delegation.as_bytes())?);
            Check::Trust.requires(
                delegation.principal_id() == principal_id,
                "the evidence is of another principal",
            )?;
            SignedRecord::verify(record.as_bytes(), &delegation)
        };
        let one = verify(&self.records[0], &self.delegations[0])?;
        let other = verify(&self.records[1], &self.delegations[1])?;
        Check::Chain.requires(
            contradict(&one, &other),
            "the two records could be in one chain",
        )?;
        Ok([one, other])
    }
}

fn contradict(one: &SignedRecord, other: &SignedRecord) -> bool {
    let (first, second) = if one.seq <= other.seq {
        (one, other)
    } else {
        (other, one)
    };
    let differ = match second.seq - first.seq {
        0 => first.hash() != second.hash(),
        _ if first.kind == Kind::RunEnd => true,
        1 => first.hash() != second.prev_hash,
        _ => false,
    };
    differ && one.run_id == other.run_id && one.principal_id == other.principal_id
}
