//! `X-Forwarded-For`, in which nothing that a client writes may change who it is taken for.

#![no_main]

#[path = "../../host/src/listen/forwarded.rs"]
mod forwarded;

use std::net::IpAddr;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let proxy = IpAddr::from([10, 0, 0, 1]);
    let client = IpAddr::from([198, 51, 100, 1]);
    let trusted = |address| matches!(address, IpAddr::V4(address) if address.octets()[0] == 10);
    let named =
        |header: &[u8]| forwarded::client(proxy, header.split(|&byte| byte == b'\n'), trusted);
    named(input);
    for separator in [", ", "\n"] {
        assert_eq!(
            named(&[input, format!("{separator}{client}, 10.0.0.2").as_bytes()].concat()),
            client
        );
    }
});
