//! The two kinds of key that sign Rekor's entries and checkpoints, and Behavry's heads.

use aws_lc_rs::digest::{Digest, SHA256};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, ParsedPublicKey};
use onlooker_tlog::{Hash, KeyType, ed25519};
use rustls_pki_types::SubjectPublicKeyInfoDer;
use rustls_pki_types::pem::PemObject;

/// An Ed25519 or ECDSA P-256 public key.
#[derive(Debug, Clone)]
pub struct PublicKey {
    spki: Vec<u8>,
    algorithm: Algorithm,
}

#[derive(Debug, Clone)]
enum Algorithm {
    Ed25519(Box<ed25519::PublicKey>),
    /// With SHA-256 and DER signatures.
    P256(ParsedPublicKey),
}

impl PublicKey {
    /// Reads a DER SubjectPublicKeyInfo.
    pub fn from_spki(spki: &[u8]) -> Option<Self> {
        let algorithm = match spki.strip_prefix(ed25519::SPKI_PREFIX) {
            Some(raw) => Algorithm::Ed25519(ed25519::PublicKey::from_bytes(raw)?.into()),
            // The library would also take a bare point.
            None if spki.starts_with(b"\x30") => {
                Algorithm::P256(ParsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, spki).ok()?)
            }
            None => return None,
        };
        Some(Self {
            spki: spki.into(),
            algorithm,
        })
    }

    /// Reads the first `PUBLIC KEY` block of a PEM text.
    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        Self::from_spki(&SubjectPublicKeyInfoDer::from_pem_slice(pem).ok()?)
    }

    /// Takes the 32 bytes of an Ed25519 key.
    pub fn from_ed25519(raw: &[u8]) -> Option<Self> {
        Self::from_spki(&[ed25519::SPKI_PREFIX, raw].concat())
    }

    /// The key as a DER SubjectPublicKeyInfo.
    pub fn spki(&self) -> &[u8] {
        &self.spki
    }

    /// The SHA-256 of [`Self::spki`].
    pub fn fingerprint(&self) -> Hash {
        Hash::of(&self.spki)
    }

    /// Whether this is an ECDSA key, and not an Ed25519 one.
    pub fn is_p256(&self) -> bool {
        matches!(self.algorithm, Algorithm::P256(_))
    }

    /// The key's type and bytes in a signed note's verifier key.
    pub(super) fn for_notes(&self) -> (KeyType, &[u8]) {
        match &self.algorithm {
            Algorithm::Ed25519(key) => (KeyType::Ed25519, key.as_bytes()),
            Algorithm::P256(_) => (KeyType::Ecdsa, &self.spki),
        }
    }

    /// Whether this key signed `message`.
    pub fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        match &self.algorithm {
            Algorithm::Ed25519(key) => key.verify(message, signature),
            Algorithm::P256(key) => key.verify_sig(message, signature).is_ok(),
        }
    }

    /// Checks a P-256 signature on whatever message has the SHA-256 `digest`.
    pub(super) fn verify_prehashed(&self, digest: &[u8], signature: &[u8]) -> bool {
        let (Algorithm::P256(key), Ok(digest)) =
            (&self.algorithm, Digest::import_less_safe(digest, &SHA256))
        else {
            return false;
        };
        key.verify_digest_sig(&digest, signature).is_ok()
    }
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.spki == other.spki
    }
}

impl Eq for PublicKey {}
