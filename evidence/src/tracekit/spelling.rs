//! How the format spells hashes and bytes in JSON.

use base64::Engine;
use base64::engine::{GeneralPurpose, general_purpose};
use onlooker_tlog::Hash;

use crate::json::Json;

/// Outside notes, the reference lets stray bits in the last character pass.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    general_purpose::PAD.with_decode_allow_trailing_bits(true),
);

/// `sha256:` and 64 hex digits, as a record's hash and a `kid` are written.
pub fn spell_hash(hash: &Hash) -> String {
    format!("sha256:{}", hash.to_hex())
}

/// Reads that spelling from canonical text.
pub(super) fn hash(value: Json<'_>) -> Option<Hash> {
    lower_hex(value.unquoted()?.strip_prefix(b"sha256:")?).map(Hash)
}

/// Upper case is another string, so it must not read as the same hash.
pub(super) fn lower_hex<const N: usize>(digits: &[u8]) -> Option<[u8; N]> {
    let (pairs, []) = digits.as_chunks::<2>() else {
        return None;
    };
    let pairs: &[[u8; 2]; N] = pairs.try_into().ok()?;
    // No early exit, so that the compiler checks and converts many digits at a time.
    let valid = digits.iter().fold(true, |valid, digit| {
        valid & matches!(digit, b'0'..=b'9' | b'a'..=b'f')
    });
    let nibble = |digit: u8| (digit & 15) + 9 * (digit >> 6);
    valid.then(|| pairs.map(|[high, low]| nibble(high) << 4 | nibble(low)))
}

pub(super) fn bytes(value: Json<'_>) -> Option<Vec<u8>> {
    BASE64.decode(value.as_str()?.as_bytes()).ok()
}

/// A list of base64 hashes. No tree has a path of more than 128.
pub(super) fn proof(value: Json<'_>) -> Option<Vec<Hash>> {
    let hashes = value
        .items()
        .take(129)
        .map(|item| Hash::from_slice(&bytes(item)?));
    value.is_array().then(|| hashes.collect())?
}
