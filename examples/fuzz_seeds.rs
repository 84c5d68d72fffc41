//! Writes the first inputs of each fuzz target: `cargo run --example fuzz_seeds -- fuzz/corpus`.

#![allow(
    dead_code,
    clippy::unwrap_used,
    clippy::panic,
    reason = "it is made of the tests' code"
)]

#[path = "../tests/kinds/behavry/sign.rs"]
mod behavry;
#[path = "../fuzz/src/lib.rs"]
mod common;
#[path = "../tests/verify/export.rs"]
mod export;
#[path = "../tests/kinds/sealedrun/sign.rs"]
mod sealedrun;
#[path = "../tests/support"]
mod support {
    pub mod anchors;
    pub mod zip;
}

use std::fs;
use std::path::PathBuf;

use onlooker_tlog::encoding::{from_base64, to_base64};
use onlooker_tlog::{Fork, Hash, KeyType, VerifierKey};
use rcgen::{KeyPair, PKCS_ED25519, PublicKeyData};
use serde_json::{Value, json};

use self::common::{LOG, SEPARATOR, WITNESS};
use self::support::anchors::{Authority, Rekor, merged, p256};

fn seed(target: &str, input: impl AsRef<[u8]>) {
    let folder = PathBuf::from(std::env::args_os().nth(1).unwrap()).join(target);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(Hash::of(&input).to_hex()), input).unwrap();
}

fn joined(files: impl IntoIterator<Item = (String, impl Into<Vec<u8>>)>) -> Vec<u8> {
    let parts = files
        .into_iter()
        .flat_map(|(name, content)| [name.into_bytes(), content.into()]);
    parts.collect::<Vec<_>>().join(&SEPARATOR)
}

fn main() {
    c2sp();
    settings();
    tracekit();
    anchored();
}

fn c2sp() {
    let log = LOG.vkey();
    let witness = WITNESS.cosignature_vkey();
    let tree = &LOG.records;
    let ecdsa = VerifierKey::new(
        "ct.example",
        KeyType::StaticCt,
        &p256().subject_public_key_info(),
    )
    .unwrap();
    for key in [log, witness, &ecdsa] {
        seed("verifier_key", key.to_string());
        seed("verifier_key", key.public());
    }
    seed("note", tree.note());
    seed(
        "log_list",
        format!(
            "logs/v0\n# A list.\nvkey {log}\norigin a b\nqpd 24\ncontact a\n\nvkey {ecdsa}\nqpd 1\ncontact b\n"
        ),
    );
    let other = hex::encode(log.public());
    let groups = "group g any a b\ngroup h 1 g\nquorum h";
    seed(
        "policy",
        format!(
            "log {log} https://log.example\nwitness a {witness} https://a.example\nwitness b {other}\n{groups}\n"
        ),
    );

    let path = export::inclusion(tree, 2);
    let lines: String = path.iter().map(|hash| format!("{hash}\n")).collect();
    seed(
        "proof",
        format!(
            "c2sp.org/tlog-proof@v1\nextra AA==\nindex 2\n{lines}\n{}",
            tree.note()
        ),
    );
    seed(
        "proof",
        json!(Fork {
            notes: [tree.note(), tree.note()],
            prefix_root: tree.hashes.root(),
            proof: path
        })
        .to_string(),
    );
    seed("tile", "tile/0/x001/x234/067.p/8");
    seed("tile", &LOG.registries["acme"].entries[0]);
    seed(
        "entries",
        [&[1, 3, 5][..], &tree.entries[..3].concat()].concat(),
    );
    seed(
        "entries",
        [&[0, 2, 1][..], &LOG.registries["acme"].entries.concat()].concat(),
    );
    seed(
        "forwarded",
        "203.0.113.9, [2001:db8::1]:443\n10.0.0.2,::ffff:10.0.0.3",
    );
    seed("witness_request", tree.add_checkpoint(3).unwrap());
    seed(
        "witness_request",
        format!(
            "subtree 2 3\n{}\n{lines}\n{}",
            tree.hashes.leaves[2],
            tree.note()
        ),
    );
    seed(
        "witness_request",
        json!({ "origin": LOG.origin(), "vkey": log, "checkpoint": tree.note() }).to_string(),
    );
}

fn settings() {
    let witness = WITNESS.cosignature_vkey();
    let pkcs8 = KeyPair::generate_for(&PKCS_ED25519).unwrap();
    seed("key_file", pkcs8.serialize_pem());
    seed("key_file", pkcs8.serialize_der());
    seed(
        "key_file",
        format!(
            "PRIVATE+KEY+{}+{}+{}\n",
            witness.name(),
            hex::encode(witness.id()),
            to_base64([1; 33])
        ),
    );
    seed(
        "key_file",
        "token=a%20b;id=%01?module-path=/module.so&pin-source=file:/pin",
    );
    seed("key_file", b"\0\0\0\x01\0\0\0\x03key\0\0\0\x07comment");
    seed(
        "key_file",
        [&b"\0\0\0\x53\0\0\0\x0bssh-ed25519\0\0\0\x40"[..], &[1; 64]].concat(),
    );

    seed(
        "database",
        "postgresql://w:p%40ss@a.example:1,[::1]/w?sslmode=prefer&sslrootcert=system&connect_timeout=2",
    );
    seed(
        "database",
        "postgres:///w?host=/run,localhost&hostaddr=127.0.0.1,::1&port=1,2&sslmode=disable",
    );
    seed("config", "1h 30m");
    seed(
        "config",
        "state = 'a'\nalert_command = 'b'\nlisten = '[::]:1'\n[witness]\nlog = ['c', 1]\nlisten = '127.0.0.1:2'\n\
         [monitor-defaults]\nkind = 'tracekit'\n[monitor.d]\nevery = 0.5\n[monitor.e]\nonce = true\nlog = 'f'\n",
    );
}

fn tracekit() {
    seed(
        "json",
        r#" {"b": [1, -0.0, 1e21, 2.5E-7, true, null], "a": "\u00e9\ud83d\ude00\n\"", "é": {"": {}}} "#,
    );
    for entry in &LOG.records.entries {
        seed("record", entry);
    }
    seed("record", &LOG.registries["acme"].entries[0][2..]);
    seed(
        "record",
        json!({ "revocation": { "serial": "1", "last_seq": 3 }, "sig": to_base64([0; 64]) })
            .to_string(),
    );
    seed("trust", common::trust_config());
    for name in ["report", "statement"] {
        let document = fs::read(format!(
            "{}/vectors/public/{name}.json",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap();
        seed(
            "document",
            serde_json::from_slice::<Value>(&document).unwrap()[name].to_string(),
        );
    }
    for (runs, run_set) in [(&["first"][..], false), (&["first", "second"], true)] {
        let files = export::files(&LOG, runs, run_set);
        seed("zip", support::zip::zip(&export::entries(&files)));
        seed("bundle", joined(files));
    }
}

fn anchored() {
    let authority = Authority::new();
    let rekor = Rekor::new();
    let time = behavry::hour(1);
    seed(
        "anchor",
        from_base64(authority.stamp(&Hash::of("a"), time)).unwrap(),
    );
    seed("anchor", &authority.root_pem);
    seed(
        "anchor",
        merged(
            rekor.log(&json!({}), time),
            json!({ "key": rekor.key_pem() }),
        )
        .to_string(),
    );
    let spki = p256().subject_public_key_info();
    let always = json!({ "start": "2020-01-01T00:00:00Z" });
    let id = json!({ "keyId": Hash::of(&spki) });
    let body = onlooker_tlog::merkle::leaf_hash(b"body");
    let chain = json!({ "certificates": [{ "rawBytes": to_base64(&authority.certificate) }] });
    let root = json!({
        "tlogs": [{ "logId": id, "publicKey": { "rawBytes": to_base64(spki), "validFor": always } }],
        "timestampAuthorities": [{ "certChain": chain, "validFor": always }],
    });
    seed("trust", root.to_string());
    let envelope = json!({ "envelope": WITNESS.sign_note(&format!("rekor.example\n1\n{body}\n")) });
    let proof = json!({ "logIndex": "0", "treeSize": "1", "rootHash": body, "hashes": [], "checkpoint": envelope });
    seed(
        "anchor",
        merged(root, json!({ "logId": id, "inclusionProof": proof })).to_string(),
    );

    let run = sealedrun::Run::start(&sealedrun::Agent::new())
        .steps(1)
        .stamped(&authority)
        .logged(&rekor)
        .end();
    seed("sealedrun", run.agent.delegation.to_string());
    run.records
        .iter()
        .for_each(|record| seed("sealedrun", record.to_string()));
    run.export_from(0)
        .zip_after(|files| seed("sealedrun", joined(files.clone())));

    let key = behavry::Key::ed25519("first");
    let successor = behavry::Key::p256("second");
    let head = key.head(0, None);
    let receipts = json!({ "tsa": behavry::token(&head, &authority, time), "witness": key.receipt(&head, &rekor, time) });
    let history = key.history(&[key.hand_over(&successor, 5, None)]);
    seed(
        "behavry",
        joined([(merged(head, receipts).to_string(), history.to_string())]),
    );
}
