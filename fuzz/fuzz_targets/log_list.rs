//! Lists of logs.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    for log in onlooker_tlog::log_list::parse(text).unwrap_or_default() {
        assert!(log.qpd > 0 && !log.origin.is_empty() && !log.origin.contains('\n'));
    }
});
