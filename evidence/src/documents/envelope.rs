//! A signed JSON document: `{<name>: <body>, "sig": <base64>}`.
//!
//! The signature is Ed25519 over a context line and the body's JCS form, so one made for one kind of document never
//! verifies as another.

use onlooker_tlog::encoding::{from_base64, to_base64};
use onlooker_tlog::{Signer, VerifierKey};
use serde_json::Value;

use crate::json::{self, Canonical, Json, MAX_SAFE_INTEGER};

/// One kind of signed document.
#[derive(Debug, Clone, Copy)]
pub struct Envelope {
    /// The member that holds the body.
    pub name: &'static str,
    /// The line that is signed before the body, with its newline.
    pub context: &'static str,
    /// What the body's `format` must be.
    pub format: &'static str,
}

/// Why a document was not opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// It is not JSON, or has a duplicate key or the like.
    #[error("not strict JSON: {0}")]
    Json(#[from] json::Error),
    /// It is not an envelope of this name. It may be another kind of document.
    #[error("not a signed {0}")]
    Shape(&'static str),
    /// The signature does not verify. Another key may have made it.
    #[error("not signed by this key")]
    Signature,
    /// It is signed, but in a format that this release does not read.
    #[error("its format is not {0}")]
    Format(&'static str),
    /// It is signed, but a member is missing or of the wrong type.
    #[error("signed, but malformed: {0}")]
    Body(#[from] serde_json::Error),
}

impl Envelope {
    /// The whole document for `body`.
    pub fn sign(&self, mut body: Value, signer: &Signer) -> Vec<u8> {
        round_large_integers(&mut body);
        let signature = signer.sign(&self.message(&json::canonical(&body)));
        let document = Value::from_iter([(self.name, body), ("sig", to_base64(signature).into())]);
        format!("{document:#}\n").into_bytes()
    }

    /// For a body too large for a tree of values. `parts` make up its canonical form, which is also how it is written.
    pub(crate) fn sign_parts(&self, parts: &[&[u8]], signer: &Signer) -> Vec<u8> {
        let signature =
            to_base64(signer.sign(&[&[self.context.as_bytes()], parts].concat().concat()));
        let start = format!(r#"{{"sig":"{signature}","{}":"#, self.name);
        [&[start.as_bytes()], parts, &[b"}\n"]].concat().concat()
    }

    /// Whether `document` is of this kind, whoever signed it.
    pub fn holds(&self, document: &[u8]) -> bool {
        json::view(document).is_ok_and(|document| document.get(self.name).exists())
    }

    /// The body, if `key` signed it. No tree is built for a document that it did not sign.
    pub fn open(&self, document: &[u8], key: &VerifierKey) -> Result<Value, OpenError> {
        self.read(document, key, |body| body.to_value())
    }

    /// As [`open`](Self::open), for a reader that wants only a part of the body.
    pub fn read<T>(
        &self,
        document: &[u8],
        key: &VerifierKey,
        pick: impl FnOnce(Json<'_>) -> T,
    ) -> Result<T, OpenError> {
        let document = Canonical::parse(document)?;
        let [body, signature] = document
            .json()
            .exactly([self.name, "sig"])
            .ok_or(OpenError::Shape(self.name))?;
        let signature = signature
            .unquoted()
            .and_then(from_base64)
            .unwrap_or_default();
        if !key
            .ed25519()
            .is_some_and(|key| key.verify(&self.message(body.as_bytes()), &signature))
        {
            return Err(OpenError::Signature);
        }
        if body.get("format").is(self.format) {
            Ok(pick(body))
        } else {
            Err(OpenError::Format(self.format))
        }
    }

    fn message(&self, canonical_body: &[u8]) -> Vec<u8> {
        [self.context.as_bytes(), canonical_body].concat()
    }
}

/// A log can put a huge number into a finding. Written as an integer, it would make the whole document unreadable.
pub(crate) fn round_large_integers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(round_large_integers),
        Value::Object(members) => members.values_mut().for_each(round_large_integers),
        Value::Number(number) => {
            if let Some(rounded) = number
                .as_f64()
                .filter(|number| number.abs() > MAX_SAFE_INTEGER as f64)
            {
                *value = rounded.into();
            }
        }
        _ => {}
    }
}
