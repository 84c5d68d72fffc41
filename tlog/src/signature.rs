//! What each signature type signs, and how it is checked.

use aws_lc_rs::signature::{
    self as algorithms, ParsedPublicKey, UnparsedPublicKey, VerificationAlgorithm,
};
use slh_dsa::Sha2_128s;

use crate::{Checkpoint, KeyType, cosignature, ed25519};

const SLH_DSA_LABEL: &[u8] = b"tracekit/slh-dsa-sha2-128s";
const ML_DSA_44_KEY_BYTES: usize = 1312;

/// transparency-dev/witness hashes with SHA-256 on every curve.
const ECDSA: [&dyn VerificationAlgorithm; 3] = [
    &algorithms::ECDSA_P256_SHA256_ASN1,
    &algorithms::ECDSA_P384_SHA256_ASN1,
    &algorithms::ECDSA_P521_SHA256_ASN1,
];
const RSA: &dyn VerificationAlgorithm = &algorithms::RSA_PKCS1_2048_8192_SHA256;

#[derive(Clone)]
pub(crate) enum PublicKey {
    /// Kept decompressed, because nearly every check uses one.
    Ed25519(Box<ed25519::PublicKey>),
    Other(Vec<u8>),
}

fn ecdsa_key(spki: &[u8]) -> Option<ParsedPublicKey> {
    ECDSA
        .into_iter()
        .find_map(|curve| ParsedPublicKey::new(curve, spki).ok())
}

fn static_ct_key(spki: &[u8]) -> Option<ParsedPublicKey> {
    ecdsa_key(spki).or_else(|| ParsedPublicKey::new(RSA, spki).ok())
}

fn slh_dsa_key(labelled: &[u8]) -> Option<slh_dsa::VerifyingKey<Sha2_128s>> {
    labelled.strip_prefix(SLH_DSA_LABEL)?.try_into().ok()
}

impl PublicKey {
    pub fn parse(kind: KeyType, bytes: &[u8]) -> Option<Self> {
        let valid = match kind {
            KeyType::Ed25519 | KeyType::Cosignature => {
                return Some(Self::Ed25519(ed25519::PublicKey::from_bytes(bytes)?.into()));
            }
            KeyType::Ecdsa => ecdsa_key(bytes).is_some(),
            KeyType::StaticCt => static_ct_key(bytes).is_some(),
            KeyType::MlDsa44 => bytes.len() == ML_DSA_44_KEY_BYTES,
            KeyType::SlhDsa => slh_dsa_key(bytes).is_some(),
        };
        valid.then(|| Self::Other(bytes.into()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Ed25519(key) => key.as_bytes(),
            Self::Other(bytes) => bytes,
        }
    }

    pub fn verify(
        &self,
        kind: KeyType,
        name: &str,
        text: &str,
        head: &Checkpoint,
        signature: &[u8],
    ) -> Option<u64> {
        let timed = || {
            let (time, rest) = signature.split_first_chunk()?;
            Some((u64::from_be_bytes(*time), rest)).filter(|(time, _)| i64::try_from(*time).is_ok())
        };
        match (kind, self) {
            (KeyType::Ed25519, Self::Ed25519(key)) => {
                key.verify(text.as_bytes(), signature).then_some(0)
            }
            (KeyType::Cosignature, Self::Ed25519(key)) => {
                let (time, signature) = timed()?;
                key.verify(&cosignature::ed25519_message(time, text), signature)
                    .then_some(time)
            }
            (KeyType::MlDsa44, Self::Other(key)) => {
                let (time, signature) = timed()?;
                let message = cosignature::subtree_message(
                    name,
                    time,
                    &head.origin,
                    0..head.size,
                    &head.root,
                )?;
                UnparsedPublicKey::new(&algorithms::ML_DSA_44, key)
                    .verify(&message, signature)
                    .ok()
                    .map(|()| time)
            }
            (KeyType::Ecdsa, Self::Other(key)) => ecdsa_key(key)?
                .verify_sig(text.as_bytes(), signature)
                .ok()
                .map(|()| 0),
            // The signature covers neither the origin nor extension lines, so those are pinned here.
            (KeyType::StaticCt, Self::Other(key)) if name == head.origin && text == head.text() => {
                let (millis, digitally_signed) = timed()?;
                verify_tree_head(key, millis, head, digitally_signed).then_some(millis / 1000)
            }
            (KeyType::SlhDsa, Self::Other(key)) => {
                let signature = signature.try_into().ok()?;
                slh_dsa_key(key)?
                    .try_verify_with_context(text.as_bytes(), &[], &signature)
                    .ok()
                    .map(|()| 0)
            }
            _ => None,
        }
    }
}

/// An RFC 6962 `TreeHeadSignature`.
fn verify_tree_head(spki: &[u8], millis: u64, head: &Checkpoint, digitally_signed: &[u8]) -> bool {
    const SHA256: u8 = 4;
    const V1_TREE_HASH: [u8; 2] = [0, 1];
    let [SHA256, algorithm, high, low, signature @ ..] = digitally_signed else {
        return false;
    };
    let key = match algorithm {
        1 => ParsedPublicKey::new(RSA, spki).ok(),
        3 => ecdsa_key(spki),
        _ => None,
    };
    let message = [
        &V1_TREE_HASH[..],
        &millis.to_be_bytes(),
        &head.size.to_be_bytes(),
        &head.root.0,
    ]
    .concat();
    usize::from(u16::from_be_bytes([*high, *low])) == signature.len()
        && key.is_some_and(|key| key.verify_sig(&message, signature).is_ok())
}
