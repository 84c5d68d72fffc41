//! The files of a Tracekit bundle, zipped under a manifest that lists them rightly; and a v1 ledger.

#![no_main]

#[allow(dead_code)]
#[path = "../../tests/verify/export.rs"]
mod export;
#[allow(dead_code)]
#[path = "../../tests/support"]
mod support {
    pub mod zip;
}

use onlooker_evidence::tracekit::bundle::{self, Extras, V1Ledger};
use onlooker_evidence::tracekit::sample::record_key;
use onlooker_fuzz::{TRUST, files};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let zipped = support::zip::zip(&export::entries(&files(input)));
    let _ = bundle::verify(std::io::Cursor::new(zipped), &TRUST, &Extras::default());
    if let Ok(key) = record_key("v1") {
        let _ = V1Ledger::read(input, key.vkey().public());
    }
});
