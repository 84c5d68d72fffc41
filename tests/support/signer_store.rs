//! The sample log as a Tracekit signer keeps it on disk.

use std::fs;
use std::path::Path;

use onlooker_evidence::tracekit::sample::Log;
use onlooker_tlog::Hash;
use serde_json::json;

/// Writes the files that a stopped signer leaves in its store.
pub fn write_store(log: &Log, folder: &Path) {
    let mut notes = String::new();
    let mut leaves = String::new();
    for (tenant, registry) in &log.registries {
        let tree = format!("registry-{:.32}", Hash::of(tenant).to_hex());
        notes += &format!("{}\n", json!({ "tree": tree, "note": registry.note() }));
        for entry in &registry.entries {
            let leaf = hex::encode(&entry[2..]);
            leaves += &format!("{}\n", json!({ "tenant": tenant, "leaf": leaf }));
        }
    }
    fs::create_dir(folder).unwrap();
    for (name, content) in [
        ("checkpoint.note", log.records.note().into()),
        ("records.jsonl", log.records.entries.concat()),
        ("registry-notes.jsonl", notes.into()),
        ("registry.jsonl", leaves.into()),
    ] {
        fs::write(folder.join(name), content).unwrap();
    }
}
