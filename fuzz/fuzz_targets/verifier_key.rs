//! A key that parses is written back as the same key.

#![no_main]

use onlooker_tlog::{KeyType, VerifierKey};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    use KeyType::*;
    let parsed = String::from_utf8_lossy(input).parse();
    // No fuzzer guesses a key ID, so the key material is also tried bare.
    let bare = [Ed25519, Ecdsa, Cosignature, StaticCt, MlDsa44, SlhDsa]
        .map(|kind| VerifierKey::new("a", kind, input));
    for key in bare.into_iter().chain([parsed]).flatten() {
        assert_eq!(key.to_string().parse(), Ok(key));
    }
});
