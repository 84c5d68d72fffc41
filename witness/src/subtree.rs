//! `sign-subtree` (c2sp.org/tlog-witness): an ML-DSA cosignature on part of a tree that the witness has cosigned.

use onlooker_tlog::merkle::verify_subtree;
use onlooker_tlog::{KeyType, VerifierKey};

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
        let known = self
            .read(log_id(&tree.origin))
            .await?
            .ok_or(Refusal::UnknownLog)?;

        let mut cosigners = Vec::new();
        for key in self.keyring.verifier_keys() {
            cosigners.extend(note.signed_by(key, &tree)?.map(|_| key));
        }
        // An ML-DSA key builds on its own word or on the store's, never on Ed25519's alone: whoever could forge that
        // would get a fork signed.
        let is_head = known
            .log
            .head
            .as_ref()
            .is_some_and(|head| (head.size, head.root) == (tree.size, tree.root));
        let may_sign = |key: &VerifierKey| {
            key.kind() == KeyType::MlDsa44 && (is_head || cosigners.contains(&key))
        };
        if cosigners.is_empty() || !self.keyring.verifier_keys().iter().any(may_sign) {
            return Err(Refusal::forbidden(
                "the checkpoint lacks this witness's ML-DSA-44 cosignature",
            ));
        }
        verify_subtree(range.clone(), &hash, tree.size, &tree.root, &proof)
            .map_err(Refusal::NotInTree)?;
        if known.log.paused {
            return Err(Refusal::Paused);
        }
        match self
            .keyring
            .sign_subtree(may_sign, &tree.origin, range, &hash)
            .await?
        {
            lines if lines.is_empty() => Err(Refusal::malformed(
                "ML-DSA-44 cannot sign an origin of over 255 bytes",
            )),
            lines => Ok(lines),
        }
    }
}
