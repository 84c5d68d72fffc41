//! Finding a submitter's leaves in a Sigsum log.

use std::collections::HashMap;

use onlooker_tlog::{Hash, PublishedKey, PublishedKeyError, ed25519};

use super::{BadWatch, Known, Match, Unparsable, Watchlist};
use crate::sigsum::Leaf;

/// Submitters, each by its public key or by that key's hash.
#[derive(Debug, Default)]
pub struct Submitters(HashMap<Hash, Vec<Submitter>>);

#[derive(Debug, PartialEq)]
struct Submitter {
    watch: String,
    /// Without it, a leaf's signature cannot be checked.
    key: Option<ed25519::PublicKey>,
}

impl Watchlist for Submitters {
    fn add(&mut self, watch: &str) -> Result<String, BadWatch> {
        // A key and a hash look alike in hex, so such a watch is tried as both.
        let hash = Hash::from_hex(&watch.trim().to_ascii_lowercase());
        let parsed = watch.parse::<PublishedKey>();
        let key = parsed.as_ref().ok().and_then(PublishedKey::ed25519);
        let name = match (hash, key, &parsed) {
            (Some(hash), ..) => hash.to_hex(),
            (_, Some(key), _) => hex::encode(key.as_bytes()),
            (.., Err(error @ (PublishedKeyError::Private | PublishedKeyError::Several))) => {
                return Err(BadWatch(error.to_string()));
            }
            _ => {
                return Err(BadWatch(
                    "expected a submitter's Ed25519 public key, its file, or its hash in hex"
                        .into(),
                ));
            }
        };
        let as_hash = hash.map(|hash| (hash, None));
        let as_key = key.map(|key| (Hash::of(key.as_bytes()), Some(key.clone())));
        for (hash, key) in as_hash.into_iter().chain(as_key) {
            let submitter = Submitter {
                watch: name.clone(),
                key,
            };
            let submitters = self.0.entry(hash).or_default();
            if !submitters.contains(&submitter) {
                submitters.push(submitter);
            }
        }
        Ok(name)
    }

    fn matches(&self, entry: &[u8], known: &Known) -> Result<Vec<Match>, Unparsable> {
        let leaf = Leaf::from_bytes(entry).ok_or(Unparsable("it is not a leaf of 128 bytes"))?;
        let to_match = |submitter: &Submitter| {
            let signature = match submitter.key.as_ref().map(|key| leaf.is_signed_by(key)) {
                // A known checksum does not excuse a log that took a forged leaf.
                Some(false) => "its signature does NOT verify, so the log should not have taken it",
                _ if known.has_sigsum_checksum(&leaf.checksum) => return None,
                Some(true) => "its signature verifies",
                None => "its signature is not checked, because only the key's hash is watched",
            };
            Some(Match {
                watch: submitter.watch.clone(),
                description: format!(
                    "a leaf with the checksum {}; {signature}",
                    leaf.checksum.to_hex()
                ),
            })
        };
        Ok(self
            .0
            .get(&leaf.key_hash)
            .into_iter()
            .flatten()
            .filter_map(to_match)
            .collect())
    }
}
