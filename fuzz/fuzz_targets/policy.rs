//! Policies. More cosignatures never undo a quorum.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(policy) = onlooker_tlog::Policy::parse(text) else {
        return;
    };
    let [none, some, all] =
        [0, 128, 256].map(|below| policy.is_quorum(|key| u16::from(key.id()[0]) < below));
    assert!(none <= some && some <= all && all);
    assert!(!policy.at_least_one().is_quorum(|_| false));
});
