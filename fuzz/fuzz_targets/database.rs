//! PostgreSQL URLs, and a replica's mark. TLS is off only on this machine or when asked, and no host goes unchecked.

#![no_main]
#![allow(dead_code)]

extern crate self as onlooker_host;

#[path = "../../host/src/files.rs"]
mod files;
#[path = "../../host/src/mark.rs"]
mod mark;
#[path = "../../witness/src/store/postgres/mark.rs"]
mod replica_mark;
#[path = "../../witness/src/store/postgres/url.rs"]
mod url;

use tokio_postgres::config::SslMode;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = <replica_mark::Mark as mark::Mark>::parse(text.as_bytes());
    let Ok(parsed) = text.parse::<url::DatabaseUrl>();
    let Ok(url::Database { hosts, config, .. }) = parsed.parse() else {
        return;
    };
    assert!(
        !hosts.is_empty() && config.get_hosts().is_empty() && config.get_hostaddrs().is_empty()
    );
    let is_plain = config.get_ssl_mode() != SslMode::Require;
    assert!(!is_plain || text.contains("=disable") || hosts.iter().all(url::Host::is_local));
});
