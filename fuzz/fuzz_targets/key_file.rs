//! The witness's key files and PKCS#11 URIs. The parsers are taken as files, as for its requests.

#![no_main]

#[allow(dead_code)]
#[path = "../../witness/src/keys"]
mod keys {
    mod file;
    mod key;
    mod pkcs11_uri;

    mod remote {
        pub enum RemoteKey {}

        impl RemoteKey {
            pub fn public_key(&self) -> &[u8] {
                match *self {}
            }

            pub async fn sign(&self, _: &[u8]) -> anyhow::Result<Vec<u8>> {
                match *self {}
            }
        }
    }

    pub fn fuzz(input: &[u8]) {
        let _ = file::parse(input, "witness.example");
        let _ = pkcs11_uri::Pkcs11Uri::parse(&String::from_utf8_lossy(input));
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| keys::fuzz(input));
