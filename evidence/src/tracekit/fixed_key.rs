//! Ed25519 verification for a key with many signatures to check.
//!
//! This is the plain check, one signature at a time: S is below L, and [S]B - [k]A must compress to the bytes of R.
//! Tables of multiples replace the doublings, and the compressions share one inversion. No equations are combined, so
//! it accepts exactly what the plain check accepts. All inputs are public, so variable time is fine.

use std::sync::LazyLock;

use curve25519_dalek::constants::ED25519_BASEPOINT_POINT;
use curve25519_dalek::traits::Identity;
use curve25519_dalek::{EdwardsPoint, Scalar};
use onlooker_tlog::ed25519::PublicKey;
use sha2::{Digest, Sha512};

static BASEPOINT: LazyLock<Multiples> = LazyLock::new(|| Multiples::of(ED25519_BASEPOINT_POINT));

/// A key's table: 640 KiB, which take about as long to build as 25 plain checks.
pub(super) struct FixedKey {
    encoded: [u8; 32],
    negated: Multiples,
}

impl FixedKey {
    pub(super) fn new(key: &PublicKey) -> Self {
        Self {
            encoded: *key.as_bytes(),
            negated: Multiples::of(-key.as_dalek().to_edwards()),
        }
    }

    pub(super) fn is_for(&self, key: &PublicKey) -> bool {
        self.encoded == *key.as_bytes()
    }

    /// Whether each signature is good for its message.
    pub(super) fn verify_each(&self, signed: &[(&[u8], &[u8; 64])]) -> Vec<bool> {
        let expected: Vec<_> = signed
            .iter()
            .map(|(message, signature)| self.expected_r(message, signature))
            .collect();
        let points: Vec<_> = expected
            .iter()
            .map(|point| point.unwrap_or_default())
            .collect();
        let encoded = EdwardsPoint::compress_batch_alloc(&points);
        let results = signed.iter().zip(expected).zip(encoded);
        results
            .map(|(((_, signature), point), r)| {
                point.is_some() && signature.starts_with(r.as_bytes())
            })
            .collect()
    }

    fn expected_r(&self, message: &[u8], signature: &[u8; 64]) -> Option<EdwardsPoint> {
        let (r, s) = signature.split_at(32);
        let s = Scalar::from_canonical_bytes(s.try_into().ok()?).into_option()?;
        let k = Sha512::new()
            .chain_update(r)
            .chain_update(self.encoded)
            .chain_update(message)
            .finalize();
        let mut sum = EdwardsPoint::identity();
        BASEPOINT.add_multiple(&s, &mut sum);
        self.negated
            .add_multiple(&Scalar::from_bytes_mod_order_wide(&k.into()), &mut sum);
        Some(sum)
    }
}

/// Row i holds 1 to 128 times 256^i times the point.
struct Multiples(Vec<EdwardsPoint>);

const ROW: usize = 128;

impl Multiples {
    fn of(mut point: EdwardsPoint) -> Self {
        let mut table = Vec::with_capacity(32 * ROW);
        for _ in 0..32 {
            let mut multiple = EdwardsPoint::identity();
            for _ in 0..ROW {
                multiple += &point;
                table.push(multiple);
            }
            point = multiple + multiple;
        }
        Self(table)
    }

    /// Reads the scalar as digits from -127 to 128. It is below 2^253, so no carry is left at the end.
    fn add_multiple(&self, scalar: &Scalar, sum: &mut EdwardsPoint) {
        let mut carry = false;
        for (row, &byte) in self.0.chunks_exact(ROW).zip(scalar.as_bytes()) {
            let digit = usize::from(byte) + usize::from(carry);
            carry = digit > ROW;
            match digit {
                0 | 256 => {}
                1..=ROW => *sum += &row[digit - 1],
                _ => *sum -= &row[255 - digit],
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
    use curve25519_dalek::constants::EIGHT_TORSION;
    use ed25519_dalek::Verifier;

    use super::*;

    fn random_scalar(rng: &mut fastrand::Rng) -> Scalar {
        Scalar::from_bytes_mod_order(std::array::from_fn(|_| rng.u8(..)))
    }

    /// What an honest signer would make of these bytes for R, whatever they encode.
    fn sign(
        secret: Scalar,
        key: &PublicKey,
        nonce: Scalar,
        r: [u8; 32],
        message: &[u8],
    ) -> [u8; 64] {
        let k = Sha512::new()
            .chain_update(r)
            .chain_update(key.as_bytes())
            .chain_update(message)
            .finalize();
        let s = nonce + Scalar::from_bytes_mod_order_wide(&k.into()) * secret;
        [r, s.to_bytes()].concat().try_into().unwrap()
    }

    fn with_order_added_to_s(mut signature: [u8; 64]) -> [u8; 64] {
        let mut carry = 1;
        for (byte, addend) in signature[32..].iter_mut().zip((-Scalar::ONE).to_bytes()) {
            carry += u16::from(*byte) + u16::from(addend);
            *byte = carry as u8;
            carry >>= 8;
        }
        signature
    }

    /// The identity with its sign bit set, and with y + p for y.
    fn non_canonical_identities() -> [[u8; 32]; 3] {
        let [mut signed, mut wrapped] = [EdwardsPoint::identity().compress().0, [0xff; 32]];
        signed[31] = 0x80;
        wrapped[0] = 0xee;
        let both = wrapped;
        wrapped[31] = 0x7f;
        [signed, wrapped, both]
    }

    #[test]
    fn accepts_exactly_what_the_plain_check_accepts() {
        let mut rng = fastrand::Rng::with_seed(25519);
        for (index, key_torsion) in EIGHT_TORSION.iter().enumerate() {
            let secret = random_scalar(&mut rng);
            let key = PublicKey::from_bytes(
                &(EdwardsPoint::mul_base(&secret) + key_torsion).compress().0,
            )
            .unwrap();
            let mut cases = Vec::new();
            for r_torsion in EIGHT_TORSION.iter().cycle().take(64) {
                let message: Vec<u8> = (0..rng.usize(..300)).map(|_| rng.u8(..)).collect();
                let nonce = random_scalar(&mut rng);
                let r = (EdwardsPoint::mul_base(&nonce) + r_torsion).compress().0;
                let signature = sign(secret, &key, nonce, r, &message);
                let mut flipped = signature;
                flipped[rng.usize(..64)] ^= 1 << rng.u32(..8);
                let small_r = non_canonical_identities()
                    .into_iter()
                    .chain([r_torsion.compress().0]);
                let small_r = small_r.map(|r| sign(secret, &key, Scalar::ZERO, r, &message));
                let mut identity_with_bad_s = [0xff; 64];
                identity_with_bad_s[..32]
                    .copy_from_slice(EdwardsPoint::identity().compress().as_bytes());
                let all = small_r.chain([
                    signature,
                    flipped,
                    with_order_added_to_s(signature),
                    identity_with_bad_s,
                ]);
                cases.extend(all.map(|signature| (message.clone(), signature)));
            }
            let signed: Vec<_> = cases
                .iter()
                .map(|(message, signature)| (&message[..], signature))
                .collect();
            let plain: Vec<_> = signed
                .iter()
                .map(|(message, signature)| key.verify(message, *signature))
                .collect();
            assert_eq!(FixedKey::new(&key).verify_each(&signed), plain);
            // The plain check is one of these two, by the processor.
            for ((message, signature), is_good) in signed.iter().zip(&plain) {
                let by_aws_lc =
                    UnparsedPublicKey::new(&ED25519, key.as_bytes()).verify(message, *signature);
                let by_dalek = key.as_dalek().verify(message, &(*signature).into());
                assert_eq!([by_aws_lc.is_ok(), by_dalek.is_ok()], [*is_good; 2]);
            }

            // With a clean key, just the 8 clean R and the 8 canonical identities pass; with torsion, about as many.
            let accepted = plain.iter().filter(|good| **good).count();
            assert!(
                if index == 0 {
                    accepted == 16
                } else {
                    (4..40).contains(&accepted)
                },
                "{accepted}"
            );
        }
    }

    #[test]
    fn every_digit_and_carry_gives_the_right_multiple() {
        let point = ED25519_BASEPOINT_POINT + EIGHT_TORSION[1];
        let multiples = Multiples::of(point);
        for byte in 0..=255 {
            let mut bytes = [byte; 32];
            bytes[31] = 0x0f;
            for scalar in [Scalar::from_bytes_mod_order(bytes), -Scalar::from(byte)] {
                let mut sum = EdwardsPoint::identity();
                multiples.add_multiple(&scalar, &mut sum);
                assert_eq!(sum, point * scalar);
            }
        }
    }
}
