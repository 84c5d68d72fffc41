//! What outsiders said of a head: its RFC 3161 token and its Rekor receipt.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::head::CLOCK_SKEW;
use super::{SignedHead, time};
use crate::anchor::{Certificate, Error, Log, Token, base64, ensure, member, rekor1};

const PAYLOAD_TYPE: &str = "application/vnd.behavry.anchor-digest.v1";

/// What tokens and receipts are checked against.
#[derive(Debug, Clone)]
pub struct Receipts {
    /// The roots of the timestamp authorities whose tokens count.
    pub tsa_roots: Vec<Certificate>,
    /// The Rekor logs whose receipts count.
    pub logs: Vec<Log>,
    /// How long after the end of its period a head may be stamped and logged.
    pub window: SignedDuration,
}

/// The result of checking a head's token or receipt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// The head has none.
    Absent,
    /// It could not be checked, for this reason.
    Skipped(&'static str),
    /// It is not genuine.
    Failed(Error),
    /// Genuine, but outside the window.
    Late(Timestamp),
    /// Genuine, and from this time within the window.
    Passed(Timestamp),
}

impl Outcome {
    /// The witness's time, if that is proved.
    pub fn time(&self) -> Option<Timestamp> {
        match self {
            Self::Late(time) | Self::Passed(time) => Some(*time),
            _ => None,
        }
    }
}

impl Receipts {
    /// Checks the head's RFC 3161 token.
    pub fn timestamp(&self, head: &SignedHead) -> Outcome {
        let tsa = &head.member("tsa");
        if tsa["token_der_b64"].is_null() || tsa["token_der_b64"] == "" {
            return Outcome::Absent;
        }
        self.judge(head, self.verify_token(head, tsa))
    }

    fn verify_token(&self, head: &SignedHead, tsa: &Value) -> Result<Timestamp, Error> {
        let token = Token::parse(&member(tsa, "/token_der_b64", base64)?)?;
        token.stamps(&head.link.digest)?;
        let agrees = tsa["gen_time"].is_null() || time(&tsa["gen_time"]) == Some(token.time);
        ensure(agrees, "gen_time is not the timestamp's")?;
        if self.tsa_roots.is_empty() {
            token.verify_signature(&[])?;
            return Err(Error::Unchecked("no TSA root is pinned"));
        }
        token.verify_chain(&self.tsa_roots, &[])
    }

    /// Checks the head's Rekor receipt, as Behavry's checks W1 to W3 do.
    pub fn receipt(&self, head: &SignedHead) -> Outcome {
        match &head.member("witness") {
            Value::Null => Outcome::Absent,
            _ if self.logs.is_empty() => Outcome::Skipped("no Rekor key is pinned"),
            receipt => self.judge(head, self.verify_receipt(head, receipt)),
        }
    }

    fn verify_receipt(&self, head: &SignedHead, receipt: &Value) -> Result<Timestamp, Error> {
        ensure(
            receipt["log"] == "rekor-v1",
            "the receipt is not of a Rekor v1 log",
        )?;
        let entry = rekor1::verify(receipt, &self.logs)?;
        let envelope = member(receipt, "/envelope", Value::as_str)?;
        entry
            .dsse(
                envelope,
                PAYLOAD_TYPE,
                &head.link.digest.to_hex(),
                &head.key,
            )
            .map(|()| entry.time)
    }

    fn judge(&self, head: &SignedHead, verified: Result<Timestamp, Error>) -> Outcome {
        match verified {
            Ok(time)
                if (-CLOCK_SKEW..=self.window).contains(&time.duration_since(head.link.end)) =>
            {
                Outcome::Passed(time)
            }
            Ok(time) => Outcome::Late(time),
            Err(Error::Unchecked(why)) => Outcome::Skipped(why),
            Err(error) => Outcome::Failed(error),
        }
    }
}

impl SignedHead {
    /// Whether a witness first saw the head after its key was retired or compromised, as it would a backdated one.
    pub fn outlived_its_key(&self, witnessed: &Outcome) -> bool {
        witnessed
            .time()
            .is_some_and(|time| time.duration_since(self.key_end) >= CLOCK_SKEW)
    }
}
