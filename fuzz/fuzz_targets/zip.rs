//! Zips. An entry that is read has the size that the directory gave, within the limit.

#![no_main]

use onlooker_evidence::zip::{Archive, Limits};

const LIMITS: Limits = Limits {
    entries: 100,
    entry_bytes: 1 << 16,
    total_bytes: 1 << 18,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(mut archive) = Archive::open(std::io::Cursor::new(input), LIMITS) else {
        return;
    };
    let _ = archive.check_canonical_layout();
    for name in archive.names().map(str::to_owned).collect::<Vec<_>>() {
        if let Ok(content) = archive.read(&name) {
            assert!(content.len() <= 1 << 16 && archive.size(&name) == Some(content.len() as u64));
        }
    }
});
