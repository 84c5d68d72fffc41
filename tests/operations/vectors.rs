//! The files in `vectors/`.

use std::fs;

use onlooker_evidence::documents::report::Report;
use onlooker_evidence::documents::statement::Statement;
use onlooker_tlog::encoding::from_base64;
use onlooker_tlog::tile::{ProvedTiles, Tile};
use onlooker_tlog::{Fork, Hash, SignedCheckpoint, Signer, VerifierKey};
use serde_json::{Value, from_value};

use crate::support::{self, repository};

fn read(name: &str) -> Vec<u8> {
    fs::read(repository("vectors").join(name)).unwrap()
}

fn vectors(name: &str) -> (Value, Vec<Value>) {
    let file: Value = serde_json::from_slice(&read(name)).unwrap();
    let cases = file["cases"].as_array().unwrap().clone();
    assert!(cases.len() > 5);
    (file, cases)
}

#[test]
fn signed_documents_open_or_do_not() {
    let (file, cases) = vectors("documents.json");
    let key: VerifierKey = from_value(file["vkey"].clone()).unwrap();
    for case in cases {
        let document = case["document"].as_str().unwrap().as_bytes();
        let opens = match case["type"].as_str().unwrap() {
            "report" => Report::open(document, &key).is_ok(),
            _ => Statement::open(document, &key).is_ok(),
        };
        assert_eq!(opens, case["valid"], "{}", case["name"]);
    }
}

#[test]
fn we_sign_the_same_bytes() {
    let (file, cases) = vectors("documents.json");
    let key: VerifierKey = from_value(file["vkey"].clone()).unwrap();
    let signer = Signer::new(
        key.name(),
        &from_base64(file["seed"].as_str().unwrap())
            .unwrap()
            .try_into()
            .unwrap(),
    )
    .unwrap();
    let parse = |document: &[u8]| serde_json::from_slice::<Value>(document).unwrap();
    let cases: Vec<_> = cases
        .iter()
        .filter(|case| case["message"].is_string())
        .collect();
    assert_eq!(cases.len(), 4);
    for case in cases {
        let document = case["document"].as_str().unwrap().as_bytes();
        let ours = match case["type"].as_str().unwrap() {
            "report" => Report::open(document, &key).unwrap().sign(&signer),
            _ => Statement::open(document, &key).unwrap().sign(&signer),
        };
        assert_eq!(parse(&ours), parse(document), "{}", case["name"]);
        let signature = from_base64(parse(document)["sig"].as_str().unwrap()).unwrap();
        assert_eq!(
            signature,
            signer.sign(case["message"].as_str().unwrap().as_bytes())
        );
    }
}

#[test]
fn forks_are_proved_or_are_not() {
    let (file, cases) = vectors("forks.json");
    let key: VerifierKey = from_value(file["log_vkey"].clone()).unwrap();
    for case in cases {
        let fork: Fork = from_value(case["fork"].clone()).unwrap();
        assert_eq!(
            fork.verify(key.name(), std::slice::from_ref(&key), &[])
                .is_ok(),
            case["valid"],
            "{}",
            case["name"]
        );
    }
}

#[test]
fn the_public_folder_proves_its_roots_and_its_fork() {
    let text = |name| String::from_utf8(read(name)).unwrap();
    let (monitor, log): (VerifierKey, VerifierKey) = (
        text("public/monitor.vkey").parse().unwrap(),
        text("log.vkey").parse().unwrap(),
    );
    let statement = Statement::open(&read("public/statement.json"), &monitor).unwrap();
    let report = Report::open(&read("public/report.json"), &monitor).unwrap();
    assert_eq!(
        (
            statement.trees.len(),
            report.conflicts.len(),
            report.checked_root
        ),
        (2, 2, statement.trees[0].root)
    );
    for tree in &statement.trees {
        let file = |name: &str| read(&format!("public/{}{name}", tree.path));
        let note = SignedCheckpoint::open(
            &file("checkpoint"),
            &tree.origin,
            [&log.renamed(&tree.origin).unwrap()],
            [],
        )
        .unwrap();
        let leaves: Vec<_> = (0..tree.size).map(|index| index..index + 1).collect();
        let hashes: Vec<Hash> = ProvedTiles::new(note.size, note.root)
            .load(&leaves, |tile: Tile| anyhow::Ok(file(&tile.path())))
            .unwrap();
        assert_eq!(onlooker_tlog::merkle::root(&hashes), tree.root);
    }
    let mut command = support::onlooker([
        "check-fork",
        "vectors/public/statement.json",
        "--log-key",
        &log.to_string(),
    ]);
    support::run(command.current_dir(repository(""))).expect_code(0);
}
