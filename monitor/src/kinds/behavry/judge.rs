//! The rules on one head: its signature, its token and its receipt.

use anyhow::Result;
use onlooker_evidence::behavry::{Head, Keys, Outcome, Rejection, SignedHead};
use onlooker_tlog::Hash;

use super::feed::Cursor;
use super::{Behavry, RECEIPTS, SIGNATURES, TIMESTAMPS, fault, held};
use crate::findings::{Fault, Topic, WITNESSING};
use crate::poll::Transaction;

const RECEIPTS_STOPPED: Topic = Topic("receipts stopped");
const TIMESTAMPS_STOPPED: Topic = Topic("timestamps stopped");

pub(super) struct Judged<'a> {
    text: &'a [u8],
    verdict: Result<Checked, Rejected>,
}

pub(super) struct Checked {
    pub head: SignedHead,
    pub timestamp: Outcome,
    pub receipt: Outcome,
}

struct Rejected {
    why: Rejection,
    /// Its anchor ID and digest, if it could be read that far.
    name: Option<(String, Hash)>,
}

impl Behavry {
    pub(super) fn judge<'a>(&self, keys: &Keys, text: &'a [u8]) -> Judged<'a> {
        let verdict = Head::parse(text)
            .map_err(|why| Rejected { why, name: None })
            .and_then(|head| {
                let name = Some((head.anchor_id.clone(), head.link.digest));
                let head = head.verify(keys).map_err(|why| Rejected { why, name })?;
                Ok(Checked {
                    timestamp: self.receipts.timestamp(&head),
                    receipt: self.receipts.receipt(&head),
                    head,
                })
            });
        Judged { text, verdict }
    }

    pub(super) fn judge_held(
        &self,
        tx: &Transaction<'_>,
        keys: &Keys,
        digest: &Hash,
    ) -> Result<()> {
        let text = held::text(tx, digest)?;
        let judged = self.judge(keys, text.as_bytes());
        judged.report(tx)?;
        held::revise(tx, digest, judged.verdict.as_ref().ok())
    }

    /// A head may lack a token, as Behavry has it, and a later head's token covers it through the chain. Those that
    /// ended before `due_us` and that no token covers rest on the signer's word alone.
    pub(super) fn report_missing_timestamps(
        &self,
        tx: &Transaction<'_>,
        due_us: i64,
    ) -> Result<()> {
        if !self.receipts.tsa_roots.is_empty()
            && let [(id, digest), rest @ ..] = &held::not_stamped(tx, due_us)?[..]
        {
            let detail = format!(
                "head {id} and {} later one(s) have no timestamp that can be checked",
                rest.len()
            );
            let fault = fault(WITNESSING, "missing_timestamp", &[(id, *digest)], detail);
            tx.findings.warning(
                Fault {
                    key: TIMESTAMPS_STOPPED.only(),
                    ..fault
                },
                None,
            )?;
        }
        tx.findings.end_unseen(TIMESTAMPS_STOPPED)
    }

    /// Behavry's W4, for the heads that ended before `due_us`. `after` is where this poll began to read: a receipt may
    /// be added to a head that was served before.
    pub(super) fn report_missing_receipts(
        &self,
        tx: &Transaction<'_>,
        after: Option<&Cursor>,
        due_us: i64,
    ) -> Result<()> {
        if let Some(since) = self.witness_since {
            let from_us = after
                .map_or(i64::MIN, |after| after.time.as_microsecond() + 1)
                .max(since.as_microsecond());
            for (id, digest) in held::without_receipt(tx, from_us, due_us)? {
                let detail = format!("head {id} has no Rekor receipt");
                tx.findings.conflict(fault(
                    WITNESSING,
                    "missing_receipt",
                    &[(&id, digest)],
                    detail,
                ))?;
            }
        } else if let Some(from_us) = held::first_receipt_us(tx)?
            && let [(id, digest), rest @ ..] = &held::without_receipt(tx, from_us, due_us)?[..]
        {
            let detail = format!(
                "head {id} and {} later one(s) have no Rekor receipt, as earlier ones do",
                rest.len()
            );
            let fault = fault(WITNESSING, "missing_receipt", &[(id, *digest)], detail);
            tx.findings.warning(
                Fault {
                    key: RECEIPTS_STOPPED.only(),
                    ..fault
                },
                None,
            )?;
        }
        tx.findings.end_unseen(RECEIPTS_STOPPED)
    }
}

impl Judged<'_> {
    pub fn rejection(&self) -> Option<Rejection> {
        self.verdict.as_ref().err().map(|rejected| rejected.why)
    }

    /// The digest of a head that verified.
    pub fn digest(&self) -> Option<Hash> {
        self.verdict
            .as_ref()
            .ok()
            .map(|checked| checked.head.link.digest)
    }

    /// The digest of a head that a known key signed, but should not have.
    pub fn signed_but_refused(&self) -> Option<Hash> {
        use Rejection::{CompromisedKey, KeyWindow, WrongTenant};
        match &self.verdict {
            Err(Rejected {
                why: CompromisedKey | KeyWindow | WrongTenant,
                name: Some((_, digest)),
            }) => Some(*digest),
            _ => None,
        }
    }

    /// Takes a head that the feed served.
    pub fn take(&self, tx: &Transaction<'_>) -> Result<()> {
        self.report(tx)?;
        self.verdict
            .iter()
            .try_for_each(|checked| held::keep(tx, checked, self.text))
    }

    fn report(&self, tx: &Transaction<'_>) -> Result<()> {
        let Rejected { why, name } = match &self.verdict {
            Ok(checked) => return checked.report(tx),
            Err(rejected) => rejected,
        };
        let kind = match why {
            Rejection::Malformed(_) | Rejection::TooLarge => "malformed",
            Rejection::UnknownSchema => "unsupported",
            Rejection::BadDigest => "bad_digest",
            Rejection::UnknownKey => "unknown_key",
            Rejection::BadSignature => "bad_signature",
            Rejection::KeyWindow => "key_window",
            Rejection::CompromisedKey => "compromised_key",
            Rejection::WrongTenant => "wrong_tenant",
        };
        let fault = match name {
            Some((id, digest)) => fault(
                SIGNATURES,
                kind,
                &[(id, *digest)],
                format!("head {id} is not verified: {why}"),
            ),
            None => {
                let hash = Hash::of(self.text).to_hex();
                let fault = fault(
                    SIGNATURES,
                    kind,
                    &[],
                    format!("the head whose text has the SHA-256 {hash}: {why}"),
                );
                fault.with_key(Topic(kind).key(hash))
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

impl Checked {
    fn report(&self, tx: &Transaction<'_>) -> Result<()> {
        let (id, link) = (self.head.anchor_id.as_str(), self.head.link);
        let fault = |rule, kind, detail: String| {
            fault(
                rule,
                kind,
                &[(id, link.digest)],
                format!("head {id}: {detail}"),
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
                    let detail = format!(
                        "its {what} is of {time}, outside the window of a period that ends at {}",
                        link.end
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
