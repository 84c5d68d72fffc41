//! `onlooker verify` on a Sigsum proof.

use std::fs;
use std::path::Path;

use onlooker_tlog::merkle::{leaf_hash, node_hash};
use onlooker_tlog::{Hash, Signer, cosignature};

use crate::support::{Finished, onlooker, run, shared};

fn verify(dir: &Path, arguments: &str) -> Finished {
    run(onlooker(["verify"])
        .args(arguments.split(' '))
        .current_dir(dir))
}

#[test]
fn a_proof_needs_its_file_its_signer_its_log_and_its_quorum() {
    let [log, witness, submitter] = [1, 2, 3].map(|seed| Signer::new("a", &[seed; 32]).unwrap());
    let public = |signer: &Signer| hex::encode(signer.vkey().public());
    let key_hash = |signer: &Signer| Hash::of(signer.vkey().public());
    let checksum = Hash::of(Hash::of("release"));
    let signature = submitter.sign(&[b"sigsum.org/v1/tree-leaf\0", &checksum.0[..]].concat());
    let sibling = Hash::of("sibling");
    let root = node_hash(
        &sibling,
        &leaf_hash(&[&checksum.0[..], &signature, &key_hash(&submitter).0].concat()),
    );
    let text = format!(
        "sigsum.org/v1/tree/{}\n2\n{root}\n",
        key_hash(&log).to_hex()
    );
    let cosigned = format!(
        "cosignature={} 1800000000 {}\n",
        key_hash(&witness).to_hex(),
        hex::encode(witness.sign(&cosignature::ed25519_message(1_800_000_000, &text)))
    );
    let proof = format!(
        "version=2\nlog={}\nleaf={} {}\n\nsize=2\nroot_hash={}\nsignature={}\n{cosigned}\nleaf_index=1\nnode_hash={}\n",
        key_hash(&log).to_hex(),
        key_hash(&submitter).to_hex(),
        hex::encode(signature),
        root.to_hex(),
        hex::encode(log.sign(text.as_bytes())),
        sibling.to_hex()
    );
    let dir = tempfile::tempdir().unwrap();
    let write = |name: &str, content: &str| fs::write(dir.path().join(name), content).unwrap();
    write("release", "release");
    write(
        "policy",
        &format!(
            "log {}\nwitness w {}\nquorum w\n",
            public(&log),
            public(&witness)
        ),
    );
    let expect = |proof: &str, entry: &str, signer: &Signer, code: i32, said: &str| {
        write("proof", proof);
        let arguments = format!(
            "proof --policy policy --entry {entry} --signer {}",
            public(signer)
        );
        let stdout = verify(dir.path(), &arguments).expect_code(code).stdout;
        assert!(stdout.contains(said), "{stdout}");
    };
    for good in [
        proof.clone(),
        format!("\u{feff}{}\r\n", proof.replace('\n', "\r\n")),
        proof
            .replace("version=2", "version=1")
            .replace("\nleaf=", "\nleaf=abcd "),
    ] {
        expect(&good, "release", &submitter, 0, "Integrity: VERIFIED");
    }
    expect(&proof, "policy", &submitter, 1, "not of this file");
    expect(&proof, "release", &witness, 1, "another signer");
    for (from, to, code, said) in [
        (cosigned.as_str(), "", 1, "[FAIL] witness quorum"),
        ("leaf_index=1", "leaf_index=0", 1, "[FAIL] inclusion"),
        ("size=2", "size=3", 1, "[FAIL] checkpoint"),
        ("version=2", "version=3", 2, "neither 1 nor 2"),
        (
            &key_hash(&log).to_hex(),
            &sibling.to_hex(),
            2,
            "names no log",
        ),
    ] {
        expect(&proof.replace(from, to), "release", &submitter, code, said);
    }
    verify(dir.path(), "proof --policy policy --entry release").expect_error("--signer");
}

#[test]
#[ignore = "needs ../shared"]
fn a_proof_that_sigsums_own_tools_made_verifies() {
    let arguments = "sigsum.proof --entry sigsum.proof.message --signer sigsum-submitter.pub --policy sigsum.policy";
    assert!(
        verify(&shared("data/other-logs"), arguments)
            .expect_code(0)
            .stdout
            .contains("[PASS] witness quorum")
    );
}
