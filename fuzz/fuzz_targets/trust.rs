//! Trust configs of both kinds, and the Sigstore trusted root.

#![no_main]

use onlooker_evidence::anchor::TrustedRoot;
use onlooker_evidence::{sealedrun, trust};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(trust) = trust::Trust::parse(input) {
        assert!(!trust.logs.is_empty());
        assert_eq!(
            trust.witnesses.is_quorum(|_| false),
            trust.witnesses_required == Some(0)
        );
    }
    let _ = sealedrun::Trust::parse(input);
    let _ = trust::from_file(input).map(|root| TrustedRoot::parse(&root));
});
