//! What the fuzz targets share with the program that writes their seeds, `examples/fuzz_seeds.rs`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use onlooker_evidence::tracekit::sample::Log;
use onlooker_evidence::trust::Trust;
use onlooker_tlog::Signer;
use serde_json::json;

/// Between the parts of an input that has several. No UTF-8 text holds it.
pub const SEPARATOR: u8 = 0xff;

pub static LOG: LazyLock<Log> = LazyLock::new(|| {
    let mut log = Log::new("log.example", 1_790_000_000).unwrap();
    log.run("acme", "first", 1);
    log.gap();
    log.register("acme", "second");
    log.records.cosign(&WITNESS, log.time);
    log
});
pub static WITNESS: LazyLock<Signer> =
    LazyLock::new(|| Signer::new("witness.example", &[1; 32]).unwrap());
pub static TRUST: LazyLock<Trust> =
    LazyLock::new(|| Trust::parse(trust_config().as_bytes()).unwrap());

pub fn trust_config() -> String {
    let trust = json!({
        "logs": [LOG.vkey()], "algs": ["ed25519"], "analyzers": ["key:a"], "witnesses_required": 1,
        "witnesses": [{ "vkey": WITNESS.cosignature_vkey(), "class": "public" }],
        "monitors": [{ "vkey": WITNESS.vkey(), "class": "customer", "max_age_s": 60 }],
        "issuers": [{ "vkey": WITNESS.vkey(), "issuance_log_vkey": LOG.vkey() }],
    });
    trust.to_string()
}

pub fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split(|&byte| byte == SEPARATOR)
}

/// Parts that are a name and a content in turn.
pub fn files(input: &[u8]) -> BTreeMap<String, Vec<u8>> {
    let parts: Vec<_> = parts(input).collect();
    parts
        .as_chunks()
        .0
        .iter()
        .map(|[name, content]| (String::from_utf8_lossy(name).into(), content.to_vec()))
        .collect()
}
