//! Hybrid key sets: one classical and one post-quantum key, both of which must sign.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED, ML_DSA_65, ML_DSA_87, ParsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64URL;
use onlooker_tlog::{Hash, ed25519};

use crate::json::Json;

const PAIRS: [[&str; 2]; 3] = [
    ["ed25519", "ml-dsa-65"],
    ["es256", "ml-dsa-65"],
    ["ed25519", "ml-dsa-87"],
];

/// Half the order of P-256, big-endian.
const MAX_LOW_S: [u8; 32] =
    *b"\x7f\xff\xff\xff\x80\x00\x00\x00\x7f\xff\xff\xff\xff\xff\xff\xff\xde\x73\x7d\x56\xd3\x8b\xcf\x42\x79\xdc\xe5\x61\x7e\x31\x92\xa8";

/// Whether `text` can be a principal's or an agent's ID.
pub fn is_key_id(text: &str) -> bool {
    BASE64URL
        .decode(text)
        .is_ok_and(|digest| digest.len() == 32)
}

pub(super) fn to_base64url(bytes: impl AsRef<[u8]>) -> String {
    BASE64URL.encode(bytes)
}

/// An object that maps the two algorithms of an allowed pair to bytes: keys or signatures.
#[derive(Debug, Clone)]
pub(super) struct Pair {
    algorithms: [&'static str; 2],
    bytes: [Vec<u8>; 2],
}

impl Pair {
    pub fn read(object: Json<'_>) -> Option<Self> {
        let (algorithms, [first, second]) = PAIRS
            .into_iter()
            .find_map(|pair| Some((pair, object.exactly(pair)?)))?;
        let decode = |value: Json<'_>| BASE64URL.decode(value.unquoted()?).ok();
        Some(Self {
            algorithms,
            bytes: [decode(first)?, decode(second)?],
        })
    }
}

#[derive(Debug, Clone)]
pub(super) struct KeySet {
    pub id: String,
    algorithms: [&'static str; 2],
    keys: [Key; 2],
}

#[derive(Debug, Clone)]
enum Key {
    Ed25519(Box<ed25519::PublicKey>),
    Es256(ParsedPublicKey),
    MlDsa(ParsedPublicKey),
}

impl KeySet {
    /// `canonical` is part of a canonical text.
    pub fn read(canonical: Json<'_>) -> Option<Self> {
        let Pair { algorithms, bytes } = Pair::read(canonical)?;
        let keys = [
            Key::parse(algorithms[0], &bytes[0])?,
            Key::parse(algorithms[1], &bytes[1])?,
        ];
        Some(Self {
            id: to_base64url(Hash::of(canonical.as_bytes())),
            algorithms,
            keys,
        })
    }

    pub fn signed(&self, message: &[u8], signatures: &Pair) -> bool {
        self.algorithms == signatures.algorithms
            && self
                .keys
                .iter()
                .zip(&signatures.bytes)
                .all(|(key, signature)| key.signed(message, signature))
    }
}

impl Key {
    fn parse(algorithm: &str, bytes: &[u8]) -> Option<Self> {
        match (algorithm, bytes.len()) {
            ("ed25519", 32) => ed25519::PublicKey::from_bytes(bytes)
                .filter(|key| key.as_dalek().to_edwards().is_torsion_free())
                .map(|key| Self::Ed25519(key.into())),
            ("es256", 65) => ParsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, bytes)
                .ok()
                .map(Self::Es256),
            ("ml-dsa-65", 1952) => ParsedPublicKey::new(&ML_DSA_65, bytes)
                .ok()
                .map(Self::MlDsa),
            ("ml-dsa-87", 2592) => ParsedPublicKey::new(&ML_DSA_87, bytes)
                .ok()
                .map(Self::MlDsa),
            _ => None,
        }
    }

    fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let (r, s) = signature.split_at_checked(32).unwrap_or_default();
        match self {
            Self::Ed25519(key) => !is_identity(r) && key.verify(message, signature),
            Self::Es256(key) => s <= &MAX_LOW_S[..] && key.verify_sig(message, signature).is_ok(),
            Self::MlDsa(key) => key.verify_sig(message, signature).is_ok(),
        }
    }
}

fn is_identity(point: &[u8]) -> bool {
    matches!(point, [1, rest @ ..] if rest.iter().all(|&byte| byte == 0))
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::rand::SystemRandom;
    use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
    use curve25519_dalek::constants::{ED25519_BASEPOINT_POINT, EIGHT_TORSION};
    use curve25519_dalek::{EdwardsPoint, Scalar};
    use sha2::{Digest, Sha512};

    use super::*;

    #[test]
    fn an_ed25519_key_must_be_of_prime_order() {
        let parses =
            |point: EdwardsPoint| Key::parse("ed25519", point.compress().as_bytes()).is_some();
        assert!(parses(ED25519_BASEPOINT_POINT));
        assert!(!parses(ED25519_BASEPOINT_POINT + EIGHT_TORSION[1]));
    }

    #[test]
    fn an_ed25519_signature_whose_r_is_the_identity_is_refused() {
        // With the secret 1 and the nonce 0, S is the challenge.
        let key = ED25519_BASEPOINT_POINT.compress().0;
        let r = EdwardsPoint::default().compress().0;
        let s = Scalar::from_bytes_mod_order_wide(
            &Sha512::digest([&r[..], &key, b"m"].concat()).into(),
        );
        let signature = [r, s.to_bytes()].concat();
        assert!(
            ed25519::PublicKey::from_bytes(&key)
                .unwrap()
                .verify(b"m", &signature)
        );
        assert!(
            !Key::parse("ed25519", &key)
                .unwrap()
                .signed(b"m", &signature)
        );
    }

    #[test]
    fn an_es256_signature_must_have_a_low_s() {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        let key = Key::parse("es256", pair.public_key().as_ref()).unwrap();
        let signatures = std::iter::repeat_with(|| pair.sign(&SystemRandom::new(), b"m").unwrap());
        for signature in signatures
            .take(64)
            .filter(|signature| signature.as_ref()[32] != 0x7f)
        {
            assert_eq!(
                key.signed(b"m", signature.as_ref()),
                signature.as_ref()[32] < 0x7f
            );
        }
    }
}
