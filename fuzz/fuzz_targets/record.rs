//! Tracekit records, with their keys, certificates and revocations, and registry leaves.

#![no_main]

use onlooker_evidence::json;
use onlooker_evidence::tracekit::certificate::{Certificate, Revocation};
use onlooker_evidence::tracekit::chain::Run;
use onlooker_evidence::tracekit::keys::check_claims;
use onlooker_evidence::tracekit::{Kind, Leaf, Record};
use onlooker_fuzz::TRUST;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some(leaf) = Leaf::parse(input) {
        assert_eq!(leaf.encode(), input);
    }
    let _ = json::view(input).map(|document| Revocation::open(document, &TRUST.issuers));
    let Ok((record, claim)) = Record::parse(input) else {
        return;
    };
    let _ = (record.unix_time(), Run::New.step(&record).0.step(&record));
    let Kind::Epoch(epoch) = &record.kind else {
        return;
    };
    for declared in epoch.keys() {
        assert!(
            Certificate::holds(&declared, record.log_id, &TRUST.issuers, &TRUST.witnesses).is_err()
        );
        let _ = (
            declared.kid_matches_spki(),
            check_claims(&[&claim], |_| declared.key()),
        );
    }
});
