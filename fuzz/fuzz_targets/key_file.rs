//! The witness's key files, PKCS#11 URIs, and ssh-agent's answers. The parsers are taken as files, as for its requests.

#![no_main]

#[allow(dead_code)]
#[path = "../../witness/src/keys"]
mod keys {
    mod agent;
    mod file;
    mod key;
    mod pkcs11_uri;
    mod queue;
    mod remote;

    pub fn fuzz(input: &[u8]) {
        let _ = file::parse(input, "witness.example");
        let _ = pkcs11_uri::Pkcs11Uri::parse(&String::from_utf8_lossy(input));
        let _ = (agent::key_blobs(input), agent::signature(input));
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| keys::fuzz(input));
