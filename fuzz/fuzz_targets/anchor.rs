//! RFC 3161 timestamps, certificates, keys and Rekor entries.

#![no_main]

use onlooker_evidence::anchor::{
    Certificate, Log, PublicKey, Token, TrustedRoot, Validity, rekor1, rekor2,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for token in [Token::parse(input), Token::from_response(input)]
        .into_iter()
        .flatten()
    {
        let _ = token.verify_signature(&[]);
        assert!(token.verify_chain(&[], &[]).is_err());
    }
    let _ = (Certificate::from_der(input), Certificate::from_pem(input));
    let _ = (PublicKey::from_spki(input), PublicKey::from_pem(input));
    let Ok(entry) = onlooker_evidence::json::parse(input) else {
        return;
    };
    let log = entry["key"]
        .as_str()
        .and_then(|pem| PublicKey::from_pem(pem.as_bytes()));
    let log = log.map(|key| Log::from_key(key, Validity::ALWAYS));
    let _ = rekor1::verify(&entry, &log);
    let root = TrustedRoot::parse(&entry);
    let _ = rekor2::verify_inclusion(
        &entry,
        b"body",
        &root,
        "2027-01-01T00:00:00Z".parse().unwrap(),
    );
});
