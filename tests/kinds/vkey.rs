//! `onlooker vkey`.

use std::fs;

use onlooker_tlog::encoding::to_base64;
use onlooker_tlog::{Hash, KeyType, Signer, VerifierKey};
use rcgen::PublicKeyData;

use crate::support::anchors::p256;
use crate::support::{Finished, onlooker, run};

fn vkey(arguments: &[&str]) -> Finished {
    run(onlooker(["vkey"]).args(arguments))
}

fn printed(arguments: &[&str]) -> VerifierKey {
    vkey(arguments).expect_code(0).stdout.parse().unwrap()
}

#[test]
fn an_ecdsa_key_needs_its_kind_and_origin() {
    let key = p256();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, key.public_key_pem()).unwrap();
    let base64 = to_base64(key.subject_public_key_info());
    for form in [
        file.path().to_str().unwrap(),
        &key.public_key_pem(),
        &base64,
    ] {
        let expected = VerifierKey::new(
            "ct.example/a",
            KeyType::StaticCt,
            &key.subject_public_key_info(),
        );
        assert_eq!(
            printed(&[form, "--kind=static-ct", "--origin=ct.example/a"]),
            expected.unwrap()
        );
    }
    assert_eq!(
        printed(&[&base64, "--kind=rekor", "--origin=a"]).kind(),
        KeyType::Ecdsa
    );
    vkey(&[&base64, "--origin=a"]).expect_error("--kind static-ct");
    vkey(&[&base64, "--kind=rekor"]).expect_error("--origin");
}

#[test]
fn a_sigsum_key_names_its_own_log() {
    let signer = Signer::new("a", &[1; 32]).unwrap();
    let public = signer.vkey().public();
    let origin = format!("sigsum.org/v1/tree/{}", Hash::of(public).to_hex());
    assert_eq!(printed(&[&hex::encode(public)]).name(), origin);
    assert_eq!(
        printed(&[&hex::encode(public), "--origin=a"]),
        *signer.vkey()
    );
}

#[test]
fn a_private_key_is_refused_and_not_shown() {
    let secret = p256().serialize_pem();
    let refusal = vkey(&[&secret]).expect_error("private key");
    assert!(!refusal.stderr.contains(secret.lines().nth(1).unwrap()));
}

#[test]
fn a_witness_pins_a_ct_logs_key_as_it_is_published() {
    let dir = tempfile::tempdir().unwrap();
    let witness = |arguments: &[&str]| {
        run(onlooker(["witness"])
            .args(arguments)
            .arg("--state")
            .arg(dir.path().join("w")))
    };
    witness(&["init", "--name=witness.example/w"]).expect_code(0);
    let key = to_base64(p256().subject_public_key_info());
    witness(&["logs", "add", &key]).expect_error("--origin");
    witness(&["logs", "add", &key, "--origin=ct.example/a"]).expect_code(0);
    let vkey = printed(&[&key, "--kind=static-ct", "--origin=ct.example/a"]).to_string();
    assert!(witness(&["logs", "list", "--json"]).stdout.contains(&vkey));
}
