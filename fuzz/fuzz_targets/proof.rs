//! tlog-proofs and the evidence of forks. The sample log has not forked.

#![no_main]

use onlooker_fuzz::{LOG, TRUST};
use onlooker_tlog::merkle::{verify_consistency, verify_inclusion, verify_subtree};
use onlooker_tlog::tlog_proof::TlogProof;
use onlooker_tlog::{Checkpoint, Fork};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(fork) = serde_json::from_str::<Fork>(text) {
        assert!(fork.verify(LOG.origin(), &TRUST.logs, &[]).is_err());
    }
    let Ok(TlogProof {
        index, proof, note, ..
    }) = TlogProof::parse(text)
    else {
        return;
    };
    let Ok(Checkpoint { size, root, .. }) = Checkpoint::unverified(note.as_bytes()) else {
        return;
    };
    let leaf = LOG.records.hashes.leaves[2];
    assert!(
        verify_inclusion(index, &leaf, size, &root, &proof).is_err()
            || index == 2
            || size != LOG.size()
    );
    let _ = verify_consistency(index, &leaf, size, &root, &proof);
    let _ = verify_subtree(index..size, &leaf, size, &root, &proof);
});
