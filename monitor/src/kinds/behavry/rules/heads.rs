//! The rules on one head: its signature, its token and its receipt.

use anyhow::Result;
use onlooker_evidence::behavry::{Head, Keys, Outcome, Receipts, Rejection, SignedHead};
use onlooker_tlog::Hash;

use super::chain;
use super::fault::fault;
use crate::findings::{Topic, WITNESSING};
use crate::kinds::behavry::sql::{self, HeadName, Labels};
use crate::poll::Transaction;

pub const SIGNATURES: &str = "head signatures";
pub const TIMESTAMPS: &str = "timestamps";
pub const RECEIPTS: &str = "rekor receipts";

/// A head's text, and what the pins make of it.
pub struct Judged<'a> {
    text: &'a [u8],
    verdict: Result<Verified, Rejected>,
}

struct Verified {
    head: SignedHead,
    timestamp: Outcome,
    receipt: Outcome,
}

struct Rejected {
    why: Rejection,
    /// If it could be read that far.
    name: Option<HeadName>,
}

/// Judges every stored head again, under today's keys and pins.
pub fn judge_stored(tx: &Transaction<'_>, keys: &Keys, receipts: &Receipts) -> Result<()> {
    for HeadName { digest, .. } in sql::all(tx.db)? {
        let text = sql::text(tx.db, &digest)?;
        let judged = Judged::new(text.as_bytes(), keys, receipts);
        judged.report(tx)?;
        sql::set_judgement(
            tx.db,
            &digest,
            judged.verdict.as_ref().ok().map(Verified::labels),
        )?;
    }
    chain::note_change(tx)
}

impl<'a> Judged<'a> {
    /// The slow part of the rules, which needs no store.
    pub fn new(text: &'a [u8], keys: &Keys, receipts: &Receipts) -> Self {
        let verify = || {
            let head = Head::parse(text).map_err(|why| Rejected { why, name: None })?;
            let name = Some(HeadName::of(&head));
            let head = head.verify(keys).map_err(|why| Rejected { why, name })?;
            Ok(Verified {
                timestamp: receipts.timestamp(&head),
                receipt: receipts.receipt(&head),
                head,
            })
        };
        Self {
            text,
            verdict: verify(),
        }
    }

    pub fn lacks_key(&self) -> bool {
        matches!(
            self.verdict,
            Err(Rejected {
                why: Rejection::UnknownKey,
                ..
            })
        )
    }

    /// The digest of a head that verified.
    pub fn digest(&self) -> Option<Hash> {
        Some(self.verdict.as_ref().ok()?.head.link.digest)
    }

    /// The digest of a head that a known key signed, but should not have.
    pub fn signed_but_refused(&self) -> Option<Hash> {
        use Rejection::{CompromisedKey, KeyWindow, WrongTenant};
        match &self.verdict {
            Err(Rejected {
                why: CompromisedKey | KeyWindow | WrongTenant,
                name,
            }) => Some(name.as_ref()?.digest),
            _ => None,
        }
    }

    /// Reports on a head that the feed served, and stores it if it verified, unless we hold as good a copy.
    pub fn store(&self, tx: &Transaction<'_>) -> Result<()> {
        self.report(tx)?;
        let Ok(verified) = &self.verdict else {
            return Ok(());
        };
        let labels = verified.labels();
        let stored = sql::note_served(tx.db, &verified.head, self.text, tx.now)?;
        if stored.is_none_or(|stored| labels.is_better_than(&stored)) {
            let digest = &verified.head.link.digest;
            sql::set_text(tx.db, digest, str::from_utf8(self.text)?)?;
            sql::set_judgement(tx.db, digest, Some(labels))?;
            chain::note_change(tx)?;
        }
        Ok(())
    }

    fn report(&self, tx: &Transaction<'_>) -> Result<()> {
        let Rejected { why, name } = match &self.verdict {
            Ok(verified) => return verified.report(tx),
            Err(rejected) => rejected,
        };
        let topic = Topic(match why {
            Rejection::Malformed(_) | Rejection::TooLarge => "malformed",
            Rejection::UnknownSchema => "unsupported",
            Rejection::BadDigest => "bad_digest",
            Rejection::UnknownKey => "unknown_key",
            Rejection::BadSignature => "bad_signature",
            Rejection::KeyWindow => "key_window",
            Rejection::CompromisedKey => "compromised_key",
            Rejection::WrongTenant => "wrong_tenant",
        });
        let fault = match name {
            Some(head) => fault(
                SIGNATURES,
                topic,
                &[head],
                format!("head {} is not verified: {why}", head.anchor_id),
            ),
            None => {
                let hash = Hash::of(self.text).to_hex();
                let detail = format!("the head whose text has the SHA-256 {hash}: {why}");
                fault(SIGNATURES, topic, &[], detail).with_key(topic.key(hash))
            }
        };
        // A newer schema is our shortcoming. If it hides a head, the next one that we can read shows a gap.
        if *why == Rejection::UnknownSchema {
            tx.findings.lasting_warning(fault)
        } else {
            tx.findings.conflict(fault)
        }
    }
}

impl Verified {
    fn labels(&self) -> Labels {
        Labels::new(&self.timestamp, &self.receipt)
    }

    fn report(&self, tx: &Transaction<'_>) -> Result<()> {
        let name = HeadName::of(&self.head);
        let fault = |rule, topic, detail: String| {
            fault(
                rule,
                Topic(topic),
                &[&name],
                format!("head {}: {detail}", name.anchor_id),
            )
        };
        for (outcome, what, rule, bad) in [
            (&self.receipt, "Rekor receipt", RECEIPTS, "bad_receipt"),
            (&self.timestamp, "timestamp", TIMESTAMPS, "bad_timestamp"),
        ] {
            match outcome {
                Outcome::Failed(error) => {
                    tx.findings.conflict(fault(rule, bad, error.to_string()))?
                }
                Outcome::Late(time) => {
                    let end = self.head.link.end;
                    let detail = format!(
                        "its {what} is of {time}, outside the window of a period that ends at {end}"
                    );
                    tx.findings
                        .conflict(fault(WITNESSING, "late_witness", detail))?;
                }
                Outcome::Absent | Outcome::Skipped(_) | Outcome::Passed(_) => {}
            }
            if self.head.outlived_its_key(outcome) {
                let detail = format!("its {what} is from after its key was retired or compromised");
                tx.findings
                    .lasting_warning(fault(SIGNATURES, "witnessed_after_key", detail))?;
            }
        }
        Ok(())
    }
}
