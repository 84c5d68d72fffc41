//! The witness's keys: where they are kept, which store they may sign on, and cosigning with them.

mod agent;
pub mod change;
mod file;
mod key;
mod load;
mod options;
mod pkcs11;
mod pkcs11_uri;
mod queue;
mod remote;
mod sharing;
mod slot;
#[cfg(test)]
mod tests;

use std::ops::Range;

use onlooker_host::time;
use onlooker_tlog::{Hash, SignedCheckpoint, VerifierKey, cosignature};

use self::key::Key;
pub use self::key::SignError;
pub use self::load::{FirstUse, LoadedKeys};
pub use self::options::KeyOptions;
pub use self::queue::Priority;
use self::sharing::Sharing;

/// In the state directory: one line for each key that signs.
pub const VKEY_FILE: &str = "witness.vkey";

/// Keys that their store knows. There is at least one.
pub struct Keyring {
    name: String,
    keys: Vec<Key>,
    verifier_keys: Vec<VerifierKey>,
    sharing: Sharing,
}

impl Keyring {
    fn new(name: String, keys: Vec<Key>) -> Self {
        Self {
            name,
            verifier_keys: keys.iter().map(|key| key.vkey().clone()).collect(),
            keys,
            sharing: Sharing::default(),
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

    /// A line by each key, or none at all if one fails. ML-DSA's message has no room for an origin over 255 bytes, so
    /// such a log gets Ed25519 lines alone.
    pub async fn cosign(
        &self,
        checkpoint: &SignedCheckpoint,
        time: u64,
        priority: Priority,
    ) -> Result<String, SignError> {
        let sign = self.sign_checkpoint(checkpoint, time, priority);
        // Anyone can send a new checkpoint many times at once too, but that matters only to a slow key.
        if priority == Priority::Replay || self.keys.iter().any(Key::is_remote) {
            self.sharing
                .share(checkpoint.text(), time, time::now(), sign)
                .await
        } else {
            sign.await
        }
    }

    async fn sign_checkpoint(
        &self,
        checkpoint: &SignedCheckpoint,
        time: u64,
        priority: Priority,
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
                lines += &cosignature::line(key.vkey(), time, &key.sign(&message, priority).await?);
            }
        }
        Ok(lines)
    }

    /// The bare signature of `vkey`. `None` unless that is one of our ML-DSA keys, and its message can hold the origin.
    pub(crate) async fn sign_subtree(
        &self,
        vkey: &VerifierKey,
        origin: &str,
        range: Range<u64>,
        hash: &Hash,
    ) -> Result<Option<Vec<u8>>, SignError> {
        let key = self
            .keys
            .iter()
            .find(|key| key.is_ml_dsa() && key.vkey() == vkey);
        match key.zip(cosignature::subtree_message(
            &self.name, 0, origin, range, hash,
        )) {
            Some((key, message)) => key.sign(&message, Priority::Replay).await.map(Some),
            None => Ok(None),
        }
    }
}
