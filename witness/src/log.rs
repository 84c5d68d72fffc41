//! All that the witness remembers of one log.

use std::collections::BTreeSet;

use onlooker_tlog::{Hash, KeyType, VerifierKey};
use serde::{Deserialize, Serialize};

use crate::quota::Bucket;

/// The SHA-256 of an origin.
pub type LogId = [u8; 32];

/// State belongs to the origin, so a log keeps its head whatever happens to its keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Log {
    pub origin: String,
    pub keys: Vec<VerifierKey>,
    /// Keys that the operator took away, which a leftover `--log` flag must not bring back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed_keys: Vec<VerifierKey>,
    pub source: Source,
    /// For a log that came by `/register`: the log whose registry it is, or else its own id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sponsor: Option<Hash>,
    /// When an open registration lapses, unless it is cosigned above size 0 before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<i64>,
    /// Checkpoints a day, or no limit.
    pub qpd: Option<u32>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub contact: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// Bastions that serve this log alone, each as `https://HOST[:PORT]`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub bastions: BTreeSet<String>,
    /// Kept here because every charge comes with a write anyway. So replicas share it, and a lost race costs nothing.
    #[serde(default, skip_serializing_if = "Bucket::is_unused")]
    pub quota: Bucket,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub head: Option<Head>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Pinned with `--log` or a command, or imported. Only such a log's registries are admitted by default.
    Operator,
    List,
    Registration,
}

/// The latest tree that was cosigned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Head {
    pub size: u64,
    pub root: Hash,
    /// The time of the stored cosignatures. It is 0 for a head that was taken over from another store.
    pub time: u64,
    /// That time was ahead of the clock. No replay has had a later one, since that would have been stored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ahead: bool,
    /// With the log's verified lines and the cosignatures. Some witnesses that we import from keep none.
    pub note: Option<String>,
}

impl Head {
    /// The head of a witness that keeps only a size and a root, and starts every log at size 0.
    pub(crate) fn bare(size: u64, root: Hash) -> Option<Self> {
        (size > 0).then_some(Self {
            size,
            root,
            time: 0,
            ahead: false,
            note: None,
        })
    }
}

pub fn log_id(origin: &str) -> LogId {
    Hash::of(origin).0
}

/// Pinned and listed logs are public. A registry is not, since it would tell of a tenant.
pub(crate) fn is_public(origin: &str, source: Source) -> bool {
    source != Source::Registration && parent_of(origin).is_none()
}

/// The log whose Tracekit registry `origin` is.
pub(crate) fn parent_of(origin: &str) -> Option<&str> {
    let (parent, id) = origin.rsplit_once("/registry/")?;
    let is_hex = id
        .bytes()
        .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    (id.len() == 32 && is_hex).then_some(parent)
}

impl Log {
    pub fn new(origin: String, keys: Vec<VerifierKey>, source: Source) -> Self {
        Self {
            origin,
            keys,
            removed_keys: Vec::new(),
            source,
            sponsor: None,
            expires: None,
            qpd: None,
            contact: String::new(),
            paused: false,
            bastions: BTreeSet::new(),
            quota: Bucket::default(),
            head: None,
        }
    }

    pub fn id(&self) -> LogId {
        log_id(&self.origin)
    }

    pub fn size(&self) -> u64 {
        self.head.as_ref().map_or(0, |head| head.size)
    }

    /// Drops the keys of whoever registered the origin without being its owner. The head stays, as it was cosigned, but
    /// its note is not the log's word: it must not be served as that, or be used to accuse the log.
    pub(crate) fn displace_keys(&mut self) {
        self.keys.clear();
        if let size @ 1.. = self.size() {
            tracing::warn!(
                origin = ?self.origin,
                "a tree of size {size} was cosigned under the replaced key, and the log must extend it"
            );
        }
        self.head.iter_mut().for_each(|head| head.note = None);
    }

    /// Whether this is a registry that takes its keys, pause and quota from its log.
    pub(crate) fn follows_parent(&self) -> bool {
        self.source == Source::Registration && self.sponsor != Some(Hash(self.id()))
    }

    pub(crate) fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
        // A registration that lapsed would take its pause with it.
        self.expires = self.expires.filter(|_| !paused);
    }

    /// The latest checkpoint with this witness's cosignatures.
    pub fn cosigned_note(&self) -> Option<&str> {
        let note = self
            .head
            .as_ref()
            .filter(|head| head.time > 0)?
            .note
            .as_deref()?;
        // Version 0.1.0 stored extension lines that anyone could have added under an ML-DSA-44 signature.
        let is_ml_dsa =
            !self.keys.is_empty() && self.keys.iter().all(|key| key.kind() == KeyType::MlDsa44);
        (!is_ml_dsa || note.split('\n').nth(3) == Some("")).then_some(note)
    }

    /// Whether anyone may see how the witness treats this log.
    pub(crate) fn is_public(&self) -> bool {
        is_public(&self.origin, self.source)
    }

    /// Whether the log has the public key of `key`, under any name.
    pub fn has_public_key(&self, key: &VerifierKey) -> bool {
        self.keys.iter().any(|own| is_same_public_key(own, key))
    }

    /// The same, among the keys that were removed too.
    pub(crate) fn ever_had_public_key(&self, key: &VerifierKey) -> bool {
        self.keys
            .iter()
            .chain(&self.removed_keys)
            .any(|own| is_same_public_key(own, key))
    }
}

fn is_same_public_key(one: &VerifierKey, other: &VerifierKey) -> bool {
    (one.kind(), one.public()) == (other.kind(), other.public())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_lines_that_no_key_of_the_log_covers_are_not_served() {
        let key = VerifierKey::new("log", KeyType::MlDsa44, &[0; 1312]).unwrap();
        let is_served = |note: &str| {
            let head = Head::bare(1, Hash::default()).map(|head| Head {
                time: 1,
                note: Some(note.into()),
                ..head
            });
            let log = Log {
                head,
                ..Log::new("log".into(), vec![key.clone()], Source::List)
            };
            log.cosigned_note().is_some()
        };
        assert!(is_served("log\n1\nroot\n\nlines\n"));
        assert!(!is_served("log\n1\nroot\nadded\n\nlines\n"));
    }
}
