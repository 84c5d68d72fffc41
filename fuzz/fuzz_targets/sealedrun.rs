//! SealedRun's records and delegations, and the files of a bundle. With no principal pinned, it checks them all.

#![no_main]

#[allow(dead_code)]
#[path = "../../tests/support/zip.rs"]
mod zip;

use onlooker_evidence::sealedrun::{Delegation, Record, Trust, examine};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = Record::parse(input).map(|record| record.needs_anchor());
    let _ = Delegation::verify(input);
    let files: Vec<_> = onlooker_fuzz::files(input).into_iter().collect();
    let _ = examine(
        std::io::Cursor::new(zip::stored(&files)),
        &Trust::default(),
        &[],
    );
});
