//! The timestamp authorities and Rekor logs whose receipts count, in the form of SealedRun's `witnesses.json`.

use jiff::Timestamp;
use onlooker_tlog::Hash;
use serde_json::Value;

use super::Anchor;
use crate::anchor::{
    Certificate, Error, Log, PublicKey, Token, Validity, base64, ensure, member, rekor1,
};
use crate::json;

const MAX_CHAIN: usize = 8;
const MAX_RECEIPT_BYTES: usize = 128 << 10;

/// The witnesses that a trust file lists.
#[derive(Debug, Clone, Default)]
pub struct Witnesses {
    authorities: Vec<Authority>,
    logs: Vec<Log>,
}

#[derive(Debug, Clone)]
struct Authority {
    uri: String,
    roots: Vec<Certificate>,
    validity: Validity,
}

impl Witnesses {
    pub(super) fn parse(entries: &[Value]) -> Result<Self, String> {
        let mut witnesses = Self::default();
        for (entry, number) in entries.iter().zip(1..) {
            witnesses
                .add(entry)
                .map_err(|error| format!("witness {number}: {error}"))?;
        }
        Ok(witnesses)
    }

    fn add(&mut self, entry: &Value) -> Result<(), Error> {
        let uri = member(entry, "/uri", Value::as_str)?.into();
        let validity = Validity::parse(&entry["valid_for"])?;
        match entry["type"].as_str() {
            Some("rfc3161") => {
                let roots = member(entry, "/roots", |all| {
                    certificates(all).filter(|all| !all.is_empty())
                })?;
                self.authorities.push(Authority {
                    uri,
                    roots,
                    validity,
                });
            }
            Some("rekor") => {
                let log = Log::from_key(member(entry, "/public_key", pem_key)?, validity);
                ensure(
                    entry["log_id"].is_null() || entry["log_id"] == log.id.to_hex(),
                    "log_id is not of public_key",
                )?;
                self.logs.push(Log {
                    base_url: uri,
                    ..log
                });
            }
            _ => return Err(Error::Invalid("its type is neither rfc3161 nor rekor")),
        }
        Ok(())
    }

    /// Whether none is listed.
    pub fn is_empty(&self) -> bool {
        self.authorities.is_empty() && self.logs.is_empty()
    }

    /// When a listed witness saw the anchored hash, or `None` if the anchor is by no listed witness.
    /// A receipt that we cannot evaluate is [`Error::Unchecked`].
    pub fn verify(&self, anchor: &Anchor) -> Option<Result<Timestamp, Error>> {
        let receipt = Some(anchor.receipt.as_bytes())
            .filter(|text| text.len() <= MAX_RECEIPT_BYTES)
            .and_then(|text| json::parse(text).ok());
        let receipt = receipt.as_ref().ok_or(Error::Unchecked(
            "its receipt is larger or deeper than we read",
        ));
        match anchor.kind.as_str() {
            "rfc3161" => self
                .authorities
                .iter()
                .filter(|authority| authority.uri == anchor.witness)
                .map(|authority| authority.verify(&anchor.hash, receipt.clone()?))
                // One authority that may have signed it outweighs others that did not.
                .min_by_key(|outcome| match outcome {
                    Ok(_) => 0,
                    Err(Error::Unchecked(_)) => 1,
                    Err(_) => 2,
                }),
            "rekor" => {
                let log_id = anchor.receipt.json().get("log_id");
                let is_named =
                    |log: &Log| log.base_url == anchor.witness || log_id.is(&log.id.to_hex());
                self.logs
                    .iter()
                    .any(is_named)
                    .then(|| self.verify_rekor(&anchor.hash, receipt?))
            }
            _ => None,
        }
    }

    fn verify_rekor(&self, hash: &str, receipt: &Value) -> Result<Timestamp, Error> {
        let entry = rekor1::verify(receipt, &self.logs)?;
        let key =
            entry.hashed_rekord(&Hash::from_hex(hash).ok_or(Error::Malformed("anchored_hash"))?)?;
        ensure(
            pem_key(&receipt["public_key"]) == Some(key),
            "the Rekor entry is not under the receipt's key",
        )?;
        Ok(entry.time)
    }
}

impl Authority {
    fn verify(&self, hash: &str, receipt: &Value) -> Result<Timestamp, Error> {
        let token = Token::parse(&member(receipt, "/token", base64)?)?;
        token.stamps(&Hash::of(
            hex::decode(hash).map_err(|_| Error::Malformed("anchored_hash"))?,
        ))?;

        let stated_time = receipt["gen_time"]
            .as_str()
            .and_then(|time| time.parse::<Timestamp>().ok());
        let agrees = token
            .nonce
            .is_some_and(|nonce| receipt["nonce"] == nonce.to_string())
            && (receipt["policy"].is_null()
                || token
                    .policy
                    .as_ref()
                    .is_none_or(|policy| receipt["policy"] == *policy))
            && (receipt["gen_time"].is_null()
                || stated_time
                    .is_some_and(|time| time.as_millisecond() == token.time.as_millisecond()));
        ensure(
            agrees,
            "the receipt's nonce, time or policy is not the timestamp's",
        )?;
        ensure(
            self.validity.covers(token.time),
            "the timestamp is from outside the authority's valid_for",
        )?;

        let chain = if receipt["chain"].is_null() {
            Vec::new()
        } else {
            member(receipt, "/chain", short_chain)?
        };
        token.verify_chain(&self.roots, &chain)
    }
}

fn pem_key(pem: &Value) -> Option<PublicKey> {
    PublicKey::from_pem(pem.as_str()?.as_bytes())
}

fn certificates(pems: &Value) -> Option<Vec<Certificate>> {
    let parsed = pems
        .as_array()?
        .iter()
        .map(|pem| Certificate::from_pem(pem.as_str()?.as_bytes()).ok());
    Some(parsed.collect::<Option<Vec<_>>>()?.concat())
}

fn short_chain(pems: &Value) -> Option<Vec<Certificate>> {
    certificates(pems).filter(|chain| chain.len() <= MAX_CHAIN)
}
