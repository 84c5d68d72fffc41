//! The verdict on a Sigsum proof: a known submitter signed a file's hash, and a log of the policy holds that.

use std::io::{self, Read};

use onlooker_tlog::merkle::leaf_hash;
use onlooker_tlog::tlog_proof::TlogProof;
use onlooker_tlog::{Hash, ed25519};
use sha2::{Digest, Sha256};

use super::monitors::Examined;
use super::tlog_proof;
use super::verdict::{Check, Verdict};
use crate::sigsum::Proof;
use crate::trust::Trust;

/// What a submitter logs for a file: its SHA-256. The file may be of any size.
pub fn message_of(mut file: impl Read) -> io::Result<Hash> {
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 64 << 10];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(Hash(hasher.finalize().into())),
            length => hasher.update(&buffer[..length]),
        }
    }
}

/// Checks everything but the monitors: that one of `signers` signed `message`, and that `file`
/// proves that leaf under the policy in `trust`.
pub fn examine(
    file: &[u8],
    message: &Hash,
    signers: &[ed25519::PublicKey],
    trust: &Trust,
) -> Examined {
    let proof = match Proof::parse(&String::from_utf8_lossy(file)) {
        Ok(proof) => proof,
        Err(error) => {
            return Verdict::unusable(
                "bundle readable",
                format!("malformed Sigsum proof: {error}"),
            )
            .into();
        }
    };
    let policy = &trust.witnesses;
    let Some(log) = policy
        .logs()
        .iter()
        .find(|log| Hash::of(log.key.public()) == proof.log_key_hash)
    else {
        let problem = format!(
            "the policy names no log with the key hash {}",
            proof.log_key_hash.to_hex()
        );
        return Verdict::unusable("trust config", problem).into();
    };
    let leaf = proof.leaf(message);
    let key_hash = leaf.key_hash.to_hex();
    let signer = signers
        .iter()
        .find(|key| Hash::of(key.as_bytes()) == leaf.key_hash);
    let problem = match signer {
        None => Some(format!(
            "the proof is of another signer, whose key has the hash {key_hash}"
        )),
        Some(key) if !leaf.is_signed_by(key) => {
            Some("the signer's signature is not of this file".into())
        }
        Some(_) => None,
    };
    if let Some(problem) = problem {
        let checks = vec![Check::fail("signer", problem)];
        return Verdict {
            checks,
            ..Verdict::default()
        }
        .into();
    }
    let as_tlog_proof = TlogProof {
        extra: None,
        index: proof.index,
        proof: proof.hashes,
        note: &proof.head.to_note(&log.key, policy.witness_keys()),
    };
    let mut examined =
        tlog_proof::examine_parsed(&as_tlog_proof, &leaf_hash(&leaf.to_bytes()), None, trust);
    let signed = Check::pass(
        "signer",
        format!("the key with the hash {key_hash} signed this file"),
    );
    examined.verdict.checks.insert(0, signed);
    examined.monitor_line += 1;
    examined
}
