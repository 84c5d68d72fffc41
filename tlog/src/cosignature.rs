//! The messages and lines of c2sp.org/tlog-cosignature.

use std::ops::Range;

use crate::{Hash, VerifierKey};

/// What a type 0x04 key signs for the note text `text`.
pub fn ed25519_message(time: u64, text: &str) -> Vec<u8> {
    ["cosignature/v1\ntime ", &time.to_string(), "\n", text]
        .concat()
        .into_bytes()
}

/// What a type 0x06 key signs. `None` if the name or the origin is over 255 bytes, which the format cannot hold.
pub fn subtree_message(
    cosigner: &str,
    time: u64,
    origin: &str,
    range: Range<u64>,
    hash: &Hash,
) -> Option<Vec<u8>> {
    let length = |text: &str| u8::try_from(text.len()).ok().map(|length| [length]);
    let parts: [&[u8]; 9] = [
        b"subtree/v1\n\0",
        &length(cosigner)?,
        cosigner.as_bytes(),
        &time.to_be_bytes(),
        &length(origin)?,
        origin.as_bytes(),
        &range.start.to_be_bytes(),
        &range.end.to_be_bytes(),
        &hash.0,
    ];
    Some(parts.concat())
}

/// The signature line for `signature` over one of the messages above.
pub fn line(key: &VerifierKey, time: u64, signature: &[u8]) -> String {
    key.line(&[&time.to_be_bytes(), signature].concat())
}
