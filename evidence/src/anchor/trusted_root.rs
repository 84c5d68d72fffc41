//! Sigstore's `trusted_root.json`: its Rekor logs and timestamp authorities.

use jiff::Timestamp;
use onlooker_tlog::Hash;
use serde_json::Value;

use super::{Certificate, Error, Log, PublicKey, Token, Validity, base64};

/// The logs and authorities that a trusted root pins. An entry that cannot be used, such as a log
/// with an RSA key, is left out, so nothing verifies under it.
#[derive(Debug, Clone)]
pub struct TrustedRoot {
    /// The Rekor logs, of either version.
    pub logs: Vec<Log>,
    authorities: Vec<(Certificate, Validity)>,
}

impl TrustedRoot {
    /// Reads the JSON of a trusted root.
    pub fn parse(root: &Value) -> Self {
        let entries = |name: &str| root[name].as_array().into_iter().flatten();
        Self {
            logs: entries("tlogs").filter_map(log).collect(),
            authorities: entries("timestampAuthorities")
                .filter_map(authority)
                .collect(),
        }
    }

    /// The token's time, if the pinned certificate of an authority valid then signed it.
    pub fn verify_timestamp(&self, token: &Token) -> Result<Timestamp, Error> {
        let mut valid = self
            .authorities
            .iter()
            .filter(|(_, validity)| validity.covers(token.time));
        valid
            .find(|(signer, _)| {
                signer.is_valid_at(token.time) && token.verify_under(signer).is_ok()
            })
            .map(|_| token.time)
            .ok_or(Error::Invalid(
                "the timestamp is not signed by a pinned TSA valid at its time",
            ))
    }
}

fn log(entry: &Value) -> Option<Log> {
    Some(Log {
        base_url: entry["baseUrl"].as_str().unwrap_or_default().into(),
        id: Hash::from_base64(entry["logId"]["keyId"].as_str()?)?,
        key: PublicKey::from_spki(&base64(&entry["publicKey"]["rawBytes"])?)?,
        validity: Validity::parse(&entry["publicKey"]["validFor"]).ok()?,
    })
}

fn authority(entry: &Value) -> Option<(Certificate, Validity)> {
    let signer =
        Certificate::from_der(&base64(&entry["certChain"]["certificates"][0]["rawBytes"])?).ok()?;
    Some((signer, Validity::parse(&entry["validFor"]).ok()?))
}
