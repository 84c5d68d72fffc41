//! The witness's keys: where they are kept, which store they may sign on, and cosigning with them.

mod agent;
pub mod change;
mod file;
mod key;
mod load;
mod options;
mod pkcs11;
mod pkcs11_uri;
mod remote;
mod slot;
#[cfg(test)]
mod tests;

use std::ops::Range;

use onlooker_tlog::{Hash, SignedCheckpoint, VerifierKey, cosignature};

use self::key::Key;
pub use self::key::SignError;
pub use self::load::{FirstUse, LoadedKeys};
pub use self::options::KeyOptions;

/// In the state directory: one line for each key that signs.
pub const VKEY_FILE: &str = "witness.vkey";

/// Keys that their store knows. At least one is an Ed25519 key.
pub struct Keyring {
    name: String,
    keys: Vec<Key>,
    verifier_keys: Vec<VerifierKey>,
}

impl Keyring {
    fn new(name: String, keys: Vec<Key>) -> Self {
        Self {
            name,
            verifier_keys: keys.iter().map(|key| key.vkey().clone()).collect(),
            keys,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn verifier_keys(&self) -> &[VerifierKey] {
        &self.verifier_keys
    }

    pub fn signs_subtrees(&self) -> bool {
        self.keys.iter().any(Key::is_ml_dsa)
    }

    /// A line by each key, or none at all. ML-DSA's message has no room for an origin over 255 bytes, so such a log
    /// gets Ed25519 lines alone.
    pub async fn cosign(
        &self,
        checkpoint: &SignedCheckpoint,
        time: u64,
    ) -> Result<String, SignError> {
        let mut lines = String::new();
        for key in &self.keys {
            let message = if key.is_ml_dsa() {
                cosignature::subtree_message(
                    &self.name,
                    time,
                    &checkpoint.origin,
                    0..checkpoint.size,
                    &checkpoint.root,
                )
            } else {
                Some(cosignature::ed25519_message(time, checkpoint.text()))
            };
            if let Some(message) = message {
                lines += &key.line(time, &message).await?;
            }
        }
        Ok(lines)
    }

    /// A line with no timestamp by each ML-DSA key that `wanted` picks.
    pub(crate) async fn sign_subtree(
        &self,
        wanted: impl Fn(&VerifierKey) -> bool,
        origin: &str,
        range: Range<u64>,
        hash: &Hash,
    ) -> Result<String, SignError> {
        let mut lines = String::new();
        if let Some(message) = cosignature::subtree_message(&self.name, 0, origin, range, hash) {
            for key in &self.keys {
                if key.is_ml_dsa() && wanted(key.vkey()) {
                    lines += &key.line(0, &message).await?;
                }
            }
        }
        Ok(lines)
    }
}
