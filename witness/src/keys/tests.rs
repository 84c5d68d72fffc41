use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use onlooker_tlog::{Checkpoint, KeyType, Signer};
use tempfile::tempdir;

use super::*;

const NAME: &str = "witness.example/w1";

fn with_ml_dsa() -> KeyOptions {
    KeyOptions {
        ml_dsa_44: true,
        ..KeyOptions::default()
    }
}

/// Starts on a store that lists the keys in `known`.
async fn start(
    options: &KeyOptions,
    dir: &Path,
    known: &mut Vec<String>,
) -> anyhow::Result<Keyring> {
    let loaded = Keyring::load(options, dir, NAME).await?;
    known.extend(loaded.admit(known, FirstUse::NotDeclared)?);
    loaded.activate()
}

async fn refusal(options: &KeyOptions, dir: &Path, known: &mut Vec<String>) -> String {
    format!("{:#}", start(options, dir, known).await.err().unwrap())
}

/// The types of the keys whose cosignatures on a checkpoint of `origin` verify.
async fn cosigners(keyring: &Keyring, origin: &str) -> Vec<KeyType> {
    let log = Signer::new("log.example", &[1; 32]).unwrap();
    let note = log.sign_note(
        &(Checkpoint {
            origin: origin.into(),
            size: 3,
            root: Hash::of("root"),
        }
        .text()
            + "more\n"),
    );
    let open = |note: &str| {
        SignedCheckpoint::open(
            note.as_bytes(),
            origin,
            [log.vkey()],
            keyring.verifier_keys(),
        )
    };
    let lines = keyring
        .cosign(&open(&note).unwrap(), 1234, Priority::Growth)
        .await
        .unwrap();
    let cosigned = open(&(note + &lines)).unwrap();
    assert!(
        cosigned
            .cosignatures()
            .iter()
            .all(|cosignature| cosignature.time == 1234)
    );
    cosigned
        .cosignatures()
        .iter()
        .map(|cosignature| cosignature.key.kind())
        .collect()
}

#[tokio::test]
async fn an_empty_directory_gets_a_private_key_that_stays() {
    let dir = tempdir().unwrap();
    let known = &mut Vec::new();
    let first = start(&KeyOptions::default(), dir.path(), known)
        .await
        .unwrap();
    assert_eq!(cosigners(&first, "log").await, [KeyType::Cosignature]);
    assert_eq!(
        fs::metadata(dir.path().join("witness.key"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );

    let second = start(&with_ml_dsa(), dir.path(), known).await.unwrap();
    assert_eq!(second.verifier_keys()[0], first.verifier_keys()[0]);
    assert_eq!(
        cosigners(&second, "log").await,
        [KeyType::Cosignature, KeyType::MlDsa44]
    );
    assert_eq!(
        cosigners(&second, &"x".repeat(256)).await,
        [KeyType::Cosignature]
    );
    assert_eq!(
        fs::read_to_string(dir.path().join(VKEY_FILE)).unwrap(),
        known.join("\n") + "\n"
    );
}

#[tokio::test]
async fn a_used_key_is_refused_by_a_store_that_does_not_list_it() {
    let dir = tempdir().unwrap();
    start(&KeyOptions::default(), dir.path(), &mut Vec::new())
        .await
        .unwrap();
    assert!(
        refusal(&KeyOptions::default(), dir.path(), &mut Vec::new())
            .await
            .contains("does not know the key")
    );

    let loaded = Keyring::load(&with_ml_dsa(), dir.path(), NAME)
        .await
        .unwrap();
    assert!(!loaded.is_new());
    assert_eq!(loaded.admit(&[], FirstUse::Declared).unwrap().len(), 2);
}

#[tokio::test]
async fn a_lost_key_is_not_replaced() {
    for file in ["witness.key", "witness.ml-dsa-44.key"] {
        let dir = tempdir().unwrap();
        let known = &mut Vec::new();
        start(&with_ml_dsa(), dir.path(), known).await.unwrap();
        fs::remove_file(dir.path().join(file)).unwrap();
        assert!(
            refusal(&with_ml_dsa(), dir.path(), known)
                .await
                .contains(&format!("{file} is missing"))
        );
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
    }
}

#[tokio::test]
async fn a_first_start_that_crashed_is_finished_with_the_same_key() {
    for store_committed in [false, true] {
        let dir = tempdir().unwrap();
        let crashed = Keyring::load(&KeyOptions::default(), dir.path(), NAME)
            .await
            .unwrap();
        let made = crashed.admit(&[], FirstUse::NotDeclared).unwrap();
        assert!(
            Keyring::load(&KeyOptions::default(), dir.path(), NAME)
                .await
                .unwrap()
                .is_new()
        );

        let mut known = if store_committed {
            made.clone()
        } else {
            Vec::new()
        };
        start(&KeyOptions::default(), dir.path(), &mut known)
            .await
            .unwrap();
        assert_eq!(known, made);
    }
}

#[tokio::test]
async fn one_key_cannot_be_given_twice() {
    let dir = tempdir().unwrap();
    let known = &mut Vec::new();
    start(&KeyOptions::default(), dir.path(), known)
        .await
        .unwrap();
    let key = dir.path().join("witness.key").display().to_string();
    let options = KeyOptions {
        keys: vec![key.clone(), key],
        ..KeyOptions::default()
    };
    assert!(
        refusal(&options, dir.path(), known)
            .await
            .contains("given twice")
    );
}
