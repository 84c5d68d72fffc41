//! An Ed25519 key in memory that signs notes, cosignatures or plain messages.

use ed25519_dalek::{Signer as _, SigningKey};

use crate::{KeyError, KeyType, VerifierKey, cosignature};

/// A named Ed25519 signing key.
#[derive(Debug, Clone)]
pub struct Signer {
    secret: SigningKey,
    vkey: VerifierKey,
    cosignature_vkey: VerifierKey,
}

impl Signer {
    /// The key that `seed` gives. It fails only if `name` cannot be a key's name.
    pub fn new(name: &str, seed: &[u8; 32]) -> Result<Self, KeyError> {
        let secret = SigningKey::from_bytes(seed);
        let vkey = |kind| VerifierKey::new(name, kind, secret.verifying_key().as_bytes());
        Ok(Self {
            vkey: vkey(KeyType::Ed25519)?,
            cosignature_vkey: vkey(KeyType::Cosignature)?,
            secret,
        })
    }

    /// The type 0x01 key.
    pub fn vkey(&self) -> &VerifierKey {
        &self.vkey
    }

    /// The type 0x04 key.
    pub fn cosignature_vkey(&self) -> &VerifierKey {
        &self.cosignature_vkey
    }

    /// The bare Ed25519 signature of `message`.
    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.secret.sign(message).to_bytes()
    }

    /// The whole note for `text`, which ends in a newline.
    pub fn sign_note(&self, text: &str) -> String {
        format!("{text}\n{}", self.vkey.line(&self.sign(text.as_bytes())))
    }

    /// The cosignature line for the note text `text`.
    pub fn cosign(&self, text: &str, time: u64) -> String {
        cosignature::line(
            &self.cosignature_vkey,
            time,
            &self.sign(&cosignature::ed25519_message(time, text)),
        )
    }
}
