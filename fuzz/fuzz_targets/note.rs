//! Notes and checkpoints. Only the text that the log signed ever opens.

#![no_main]

use onlooker_evidence::tracekit::open_note;
use onlooker_fuzz::{LOG, TRUST};
use onlooker_tlog::{Checkpoint, Note, SignedCheckpoint};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(note) = Note::parse(input) else { return };
    let lines: String = note
        .signatures
        .iter()
        .map(|signature| signature.line)
        .collect();
    assert_eq!(format!("{}\n{lines}", note.text).as_bytes(), input);
    if let Ok(checkpoint) = Checkpoint::parse(note.text) {
        assert!(note.text.starts_with(&checkpoint.text()));
    }
    let plain = SignedCheckpoint::verify(&note, &TRUST.logs, TRUST.witnesses.witness_keys());
    if let Ok(strict) = open_note(input, &TRUST.logs, &TRUST.witnesses) {
        assert_eq!(plain.as_ref(), Ok(&strict));
    }
    if let Ok(opened) = plain {
        assert_eq!(opened.text(), LOG.records.text());
    }
});
