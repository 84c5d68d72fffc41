//! `sign-subtree` (c2sp.org/tlog-witness): an ML-DSA signature on part of a tree that the witness has cosigned.

use onlooker_tlog::KeyType;
use onlooker_tlog::encoding::to_base64;
use onlooker_tlog::merkle::{verify_consistency, verify_subtree};

use crate::Witness;
use crate::log::log_id;
use crate::refusal::Refusal;
use crate::request::SignSubtree;

impl Witness {
    pub(crate) async fn sign_subtree(&self, body: &[u8]) -> Result<String, Refusal> {
        let SignSubtree {
            range,
            hash,
            proof,
            note,
            tree,
        } = SignSubtree::parse(body)?;
        self.stop_if_gone_back(&note).await?;
        let known = self
            .read(log_id(&tree.origin))
            .await?
            .ok_or(Refusal::UnknownLog)?;

        // An ML-DSA key builds on its own word alone. Whoever could forge Ed25519 would otherwise get a fork signed.
        let mut cosigner = None;
        for key in self.keyring.verifier_keys() {
            if key.kind() == KeyType::MlDsa44 && note.signed_by(key, &tree)?.is_some() {
                cosigner = Some(key);
            }
        }
        let cosigner = cosigner.ok_or_else(|| {
            Refusal::forbidden("the checkpoint lacks this witness's ML-DSA-44 cosignature")
        })?;
        if range.is_empty() {
            // Wherever it starts, an empty subtree is the empty tree.
            verify_consistency(0, &hash, tree.size, &tree.root, &proof)
        } else {
            verify_subtree(range.clone(), &hash, tree.size, &tree.root, &proof)
        }
        .map_err(Refusal::NotInTree)?;
        if known.log.paused {
            return Err(Refusal::Paused);
        }
        let signature = self
            .keyring
            .sign_subtree(cosigner, &tree.origin, range, &hash)
            .await?;
        Ok(to_base64(signature.ok_or(Refusal::OriginTooLong)?) + "\n")
    }
}
