//! How records, delegations and manifests are hashed and signed, and the readers of their members.

use aws_lc_rs::digest;
use jiff::Timestamp;

use super::keys::{KeySet, Pair};
use super::{Check, Violation};
use crate::json::{Canonical, Fault, Json};

/// A recorder takes any nesting that Python's default limit on recursion allows.
const MAX_DEPTH: usize = 1000;

#[derive(Debug, Clone)]
pub(super) struct Seal {
    pub algorithm: &'static digest::Algorithm,
    /// As the object states it, in hex.
    pub hash: String,
    computed: digest::Digest,
    signatures: Pair,
}

impl Seal {
    /// Unknown members are hashed, not refused: later versions add some.
    pub fn read(canonical: Json<'_>) -> Result<Self, Violation> {
        let [version, algorithm, hash, signatures] =
            canonical.pick(["spec_version", "hash_alg", "hash", "signatures"]);
        let version = required("spec_version", version.as_str())?;
        Check::Version.requires(version == "0.1", "its spec_version is not 0.1")?;
        let algorithm = match algorithm.unquoted() {
            Some(b"sha-256") => &digest::SHA256,
            Some(b"sha-384") => &digest::SHA384,
            _ => return required("hash_alg", None),
        };

        let mut context = digest::Context::new(algorithm);
        let is_protected = |key: Json<'_>| {
            !["hash", "signatures", "principal_signatures"]
                .iter()
                .any(|own| key.is(own))
        };
        for (index, (key, value)) in canonical
            .members()
            .filter(|(key, _)| is_protected(*key))
            .enumerate()
        {
            let before = if index == 0 { b"{" } else { b"," };
            [before, key.as_bytes(), b":", value.as_bytes()]
                .into_iter()
                .for_each(|part| context.update(part));
        }
        context.update(b"}");
        Ok(Self {
            algorithm,
            hash: required("hash", hex_digest(hash, algorithm))?,
            computed: context.finish(),
            signatures: required("signatures", Pair::read(signatures))?,
        })
    }

    pub fn is_intact(&self) -> bool {
        hex::encode(self.computed) == self.hash
    }

    pub fn is_signed_by(&self, domain: &str, keys: &KeySet) -> bool {
        self.is_countersigned_by(domain, keys, &self.signatures)
    }

    pub fn is_countersigned_by(&self, domain: &str, keys: &KeySet, signatures: &Pair) -> bool {
        keys.signed(
            &[domain.as_bytes(), &[0], self.computed.as_ref()].concat(),
            signatures,
        )
    }
}

pub(super) fn parse(text: &[u8]) -> Result<Canonical, Violation> {
    Canonical::parse_to_depth(text, MAX_DEPTH).map_err(|error| match error.fault {
        Fault::Depth => Check::Limit.fails(format_args!("it is nested more than {MAX_DEPTH} deep")),
        Fault::TooLong | Fault::Expands | Fault::Members => Check::Limit.fails(error),
        _ => Check::Schema.fails(format_args!("it is not strict JSON: {error}")),
    })
}

pub(super) fn required<T>(name: &str, value: Option<T>) -> Result<T, Violation> {
    value.ok_or_else(|| Check::Schema.fails(format_args!("{name} is missing or malformed")))
}

pub(super) fn text_where(value: Json<'_>, is_valid: impl FnOnce(&str) -> bool) -> Option<String> {
    value
        .as_str()
        .filter(|text| is_valid(text))
        .map(String::from)
}

pub(super) fn hex_digest(value: Json<'_>, algorithm: &digest::Algorithm) -> Option<String> {
    text_where(value, |text| {
        text.len() == 2 * algorithm.output_len() && text.bytes().all(is_lower_hex)
    })
}

pub(super) fn is_lower_hex(byte: u8) -> bool {
    matches!(byte, b'0'..=b'9' | b'a'..=b'f')
}

/// A time in the one form that the format allows: `2026-11-02T09:00:00.000Z`.
pub(super) fn time(value: Json<'_>) -> Option<Timestamp> {
    let text = value.as_str()?;
    let shape = text
        .bytes()
        .map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
    shape
        .eq(*b"0000-00-00T00:00:00.000Z")
        .then(|| text.parse().ok())?
}
