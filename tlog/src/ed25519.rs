//! Ed25519 under the rules that every implementation can agree on: a canonical public key that is not of small
//! order, S below the group order, and the cofactorless equation.

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use ed25519_dalek::VerifyingKey;

/// The DER that comes before the key in a SubjectPublicKeyInfo (RFC 8410).
pub const SPKI_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

/// A public key that those rules allow.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PublicKey(VerifyingKey);

impl PublicKey {
    /// Reads the 32 bytes of a key. Gives `None` if the rules refuse it.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let key = VerifyingKey::try_from(bytes).ok()?;
        (is_reduced(key.as_bytes()) && !key.is_weak()).then_some(Self(key))
    }

    /// The 32 bytes of the key.
    pub fn as_bytes(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }

    /// The decompressed key, for callers that do their own arithmetic on the curve.
    pub fn as_dalek(&self) -> &VerifyingKey {
        &self.0
    }

    /// Whether `signature` is this key's signature of `message`.
    pub fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        // Both libraries accept the same signatures. dalek is the faster only with these instructions.
        #[cfg(curve25519_dalek_backend = "avx512")]
        if is_x86_feature_detected!("avx512ifma") {
            use ed25519_dalek::{Signature, Verifier};
            return Signature::from_slice(signature)
                .and_then(|signature| self.0.verify(message, &signature))
                .is_ok();
        }
        UnparsedPublicKey::new(&ED25519, self.as_bytes())
            .verify(message, signature)
            .is_ok()
    }
}

/// Whether y is below 2^255 - 19. The other way to be non-canonical, a negative zero x, has small order.
fn is_reduced(point: &[u8; 32]) -> bool {
    let [low, middle @ .., high] = point;
    *low < 0xed || high & 0x7f != 0x7f || middle.iter().any(|&byte| byte != 0xff)
}
