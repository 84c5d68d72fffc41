//! Writing bundles of the sample log, rightly or wrongly.

use std::collections::BTreeMap;

use onlooker_evidence::tracekit::Leaf;
use onlooker_evidence::tracekit::sample::{Log, Tree, salt};
use onlooker_tlog::Hash;
use onlooker_tlog::encoding::to_base64;
use onlooker_tlog::merkle::Path;
use serde_json::{Value, json};

use crate::support::zip::Entry;

pub const TENANT: &str = "acme";

pub type Files = BTreeMap<String, Vec<u8>>;

pub fn inclusion(tree: &Tree, index: u64) -> Vec<Hash> {
    tree.hashes
        .proof(&Path::inclusion(index, tree.size()).unwrap())
        .unwrap()
}

pub fn run_file(run_id: &str) -> String {
    format!(
        "runs/{:.32}.jsonl",
        Hash::of(format!("{TENANT}/{run_id}")).to_hex()
    )
}

/// The files of a bundle of these runs, with the tenant's whole registry if `run_set`.
pub fn files(log: &Log, run_ids: &[&str], run_set: bool) -> Files {
    let parse = |line: &Vec<u8>| serde_json::from_slice::<Value>(line).unwrap()["event"].take();
    let events: Vec<_> = log.records.entries.iter().map(parse).collect();
    let seqs = |wanted: &dyn Fn(&Value) -> bool| {
        (0..log.size())
            .filter(|&seq| wanted(&events[seq as usize]))
            .collect()
    };
    let lines = |seqs: &[u64]| {
        seqs.iter()
            .flat_map(|&seq| log.records.entries[seq as usize].clone())
            .collect()
    };

    let mut proved: Vec<u64> =
        seqs(&|event| event["type"] == "signer.epoch" || event["type"] == "key.retire");
    let note = format!("checkpoints/{}.note", log.size());
    let mut files = Files::from([
        ("keys/records.jsonl".into(), lines(&proved)),
        (note.clone(), log.records.note().into()),
    ]);
    for run_id in run_ids {
        let run: Vec<u64> = seqs(&|event| event["run_id"] == *run_id);
        files.insert(run_file(run_id), lines(&run));
        proved.extend([run[0], run[run.len() - 1]]);
    }
    if run_set {
        let registry = &log.registries[TENANT];
        let leaves = registry.entries.iter().map(|entry| &entry[2..]);
        let pointed: Vec<_> = leaves
            .clone()
            .map(|leaf| Leaf::parse(leaf).unwrap().seq)
            .collect();
        let leaves = leaves.zip(0..).map(
            |(leaf, at)| json!({ "leaf": to_base64(leaf), "inclusion": inclusion(registry, at) }),
        );
        let leaves = leaves.collect::<Value>();
        let salt = to_base64(salt(TENANT));
        let index = json!({ "tenant_salt": salt, "from": 0, "to": registry.size(), "consistency": [], "leaves": leaves });
        files.insert("registry/run-set.json".into(), index.to_string().into());
        files.insert("registry/records.jsonl".into(), lines(&pointed));
        files.insert(
            format!("checkpoints/registry-{}.note", registry.size()),
            registry.note().into(),
        );
        proved.extend(pointed);
    }
    let paths: BTreeMap<_, _> = proved
        .into_iter()
        .map(|seq| (seq.to_string(), inclusion(&log.records, seq)))
        .collect();
    let proofs = json!({ "checkpoint": note, "tree_size": log.size(), "inclusion": paths });
    files.insert("proofs/records.json".into(), proofs.to_string().into());
    files
}

/// A manifest that lists `files`, and then those.
pub fn entries(files: &Files) -> Vec<Entry> {
    entries_asking_for("1.4.0", files)
}

pub fn entries_asking_for(version: &str, files: &Files) -> Vec<Entry> {
    let hashes: BTreeMap<_, _> = files
        .iter()
        .map(|(name, data)| (name, Hash::of(data).to_hex()))
        .collect();
    let manifest =
        json!({ "format": "tracekit.bundle.v2", "verifier_min_version": version, "files": hashes });
    let files = files.iter().map(|(name, data)| Entry::deflated(name, data));
    [Entry::stored(
        "manifest.json",
        manifest.to_string().as_bytes(),
    )]
    .into_iter()
    .chain(files)
    .collect()
}
