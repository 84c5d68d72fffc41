//! One cosigning key, wherever its secret is.

use anyhow::{Result, ensure};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair, ML_DSA_44_SIGNING, PqdsaKeyPair};
use onlooker_tlog::{KeyType, VerifierKey};

use super::queue::Priority;
use super::remote::RemoteKey;

pub(super) enum Secret {
    Ed25519(Ed25519KeyPair),
    RemoteEd25519(RemoteKey),
    MlDsa44(PqdsaKeyPair),
}

pub(super) struct Key {
    vkey: VerifierKey,
    secret: Secret,
}

/// The witness cannot sign just now.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot sign with key {key}: {cause}")]
pub struct SignError {
    key: String,
    cause: String,
}

impl Key {
    pub(super) fn new(name: &str, secret: Secret) -> Result<Self> {
        let (kind, public) = match &secret {
            Secret::Ed25519(pair) => (KeyType::Cosignature, pair.public_key().as_ref()),
            Secret::RemoteEd25519(remote) => (KeyType::Cosignature, remote.public_key()),
            Secret::MlDsa44(pair) => (KeyType::MlDsa44, pair.public_key().as_ref()),
        };
        ensure!(
            kind != KeyType::MlDsa44 || name.len() <= 255,
            "an ML-DSA-44 key's name has at most 255 bytes"
        );
        Ok(Self {
            vkey: VerifierKey::new(name, kind, public)?,
            secret,
        })
    }

    pub(super) fn vkey(&self) -> &VerifierKey {
        &self.vkey
    }

    /// Enough of the vkey to find it by.
    pub(super) fn label(&self) -> String {
        format!("{}+{}", self.vkey.name(), hex::encode(self.vkey.id()))
    }

    pub(super) fn is_ml_dsa(&self) -> bool {
        self.vkey.kind() == KeyType::MlDsa44
    }

    pub(super) fn is_remote(&self) -> bool {
        matches!(self.secret, Secret::RemoteEd25519(_))
    }

    pub(super) async fn sign(
        &self,
        message: &[u8],
        priority: Priority,
    ) -> Result<Vec<u8>, SignError> {
        let signed = match &self.secret {
            Secret::Ed25519(pair) => pair
                .try_sign(message)
                .map(|signature| signature.as_ref().to_vec())
                .map_err(Into::into),
            Secret::RemoteEd25519(remote) => remote.sign(message, priority).await,
            Secret::MlDsa44(pair) => {
                let mut signature = vec![0; ML_DSA_44_SIGNING.signature_len()];
                pair.sign(message, &mut signature)
                    .map(|_| signature)
                    .map_err(Into::into)
            }
        };
        signed.map_err(|cause| SignError {
            key: self.label(),
            cause: format!("{cause:#}"),
        })
    }
}
