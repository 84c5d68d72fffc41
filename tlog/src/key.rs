//! Verifier keys (c2sp.org/signed-note): `<name>+<hex key ID>+<base64(type || public key)>`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::encoding::{excerpt, from_base64, to_base64};
use crate::signature::PublicKey;
use crate::{Checkpoint, Hash};

/// A signature type. Its value is the byte that comes before the public key in a verifier key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, std::hash::Hash)]
#[repr(u8)]
pub enum KeyType {
    /// Ed25519 over the note's text.
    Ed25519 = 0x01,
    /// ECDSA with SHA-256 over the note's text.
    Ecdsa = 0x02,
    /// A timestamped Ed25519 cosignature.
    Cosignature = 0x04,
    /// An RFC 6962 tree head signature, as c2sp.org/static-ct-api uses it.
    StaticCt = 0x05,
    /// A timestamped ML-DSA-44 cosignature.
    MlDsa44 = 0x06,
    /// Tracekit's hybrid line: SLH-DSA-SHA2-128s.
    SlhDsa = 0xff,
}

impl KeyType {
    const ALL: [Self; 6] = [
        Self::Ed25519,
        Self::Ecdsa,
        Self::Cosignature,
        Self::StaticCt,
        Self::MlDsa44,
        Self::SlhDsa,
    ];

    /// Whether a witness can cosign with a key of this type.
    pub fn cosigns(self) -> bool {
        matches!(self, Self::Cosignature | Self::MlDsa44)
    }
}

/// Why a verifier key cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    /// The text does not have the three parts of a verifier key.
    #[error("a verifier key reads <name>+<8 hex digits>+<base64>")]
    Syntax,
    /// The text is a signing key.
    #[error("this is a private key; give its verifier key")]
    Private,
    /// The name, which is quoted here, is not allowed.
    #[error("the key name {0} is empty or holds a space, a control character or a plus sign")]
    Name(String),
    /// The type byte is not one of [`KeyType`].
    #[error("signature type {0:#04x} is not supported")]
    Type(u8),
    /// The bytes are no public key of this type.
    #[error("the public key is not a valid {0:?} key")]
    Material(KeyType),
    /// The key ID is not the one that the other parts give.
    #[error("the key ID does not match the name and the public key")]
    Id,
}

/// A named public key that checks signature lines. It parses from, and prints as, a vkey.
#[derive(Clone)]
pub struct VerifierKey {
    name: String,
    id: [u8; 4],
    kind: KeyType,
    public: PublicKey,
    any_name: bool,
}

pub(crate) fn is_key_name(name: &str) -> bool {
    !name.is_empty()
        && !name
            .chars()
            .any(|c| c.is_whitespace() || c < ' ' || c == '+')
}

fn key_id(name: &str, kind: KeyType, public: &[u8]) -> [u8; 4] {
    let named = |public: &[u8]| Hash::of_parts(&[name.as_bytes(), &[b'\n', kind as u8], public]);
    let Hash([a, b, c, d, ..]) = match kind {
        KeyType::Ecdsa => Hash::of(public),
        KeyType::StaticCt => named(&Hash::of(public).0),
        _ => named(public),
    };
    [a, b, c, d]
}

impl VerifierKey {
    /// `public` is as in a vkey: raw for Ed25519 and ML-DSA, a DER SubjectPublicKeyInfo for ECDSA and static CT.
    pub fn new(name: &str, kind: KeyType, public: &[u8]) -> Result<Self, KeyError> {
        if !is_key_name(name) {
            return Err(KeyError::Name(excerpt(name)));
        }
        let id = key_id(name, kind, public);
        let public = PublicKey::parse(kind, public).ok_or(KeyError::Material(kind))?;
        Ok(Self {
            name: name.into(),
            id,
            kind,
            public,
            any_name: false,
        })
    }

    /// The same key under another name, and so with another ID.
    pub fn renamed(&self, name: &str) -> Result<Self, KeyError> {
        Self::new(name, self.kind, self.public())
    }

    /// For Rekor, whose lines carry the start of a log ID that is given, not derived.
    pub fn with_id(self, id: [u8; 4]) -> Self {
        Self { id, ..self }
    }

    /// Sigsum's policies pin a witness by its public key alone, so its lines count under whatever name they carry.
    pub(crate) fn under_any_name(self) -> Self {
        Self {
            any_name: true,
            ..self
        }
    }

    /// The name on this key's signature lines.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The key ID, with which each of its signatures begins.
    pub fn id(&self) -> [u8; 4] {
        self.id
    }

    /// The signature type.
    pub fn kind(&self) -> KeyType {
        self.kind
    }

    /// The public key, in the form that [`new`](Self::new) takes.
    pub fn public(&self) -> &[u8] {
        self.public.as_bytes()
    }

    /// Whether two witness keys speak for one witness: they share a name, as a rotation's pair does, or a public key.
    pub fn is_same_witness(&self, other: &Self) -> bool {
        self.name == other.name || self.public() == other.public()
    }

    /// Whether the name is one that Tracekit derives from an Ed25519 key, but not from this key. A log that chose no
    /// origin is `tracekit.local/k` and the raw key's SHA-256 in 64 lower-case hex digits, with its registries below that.
    pub fn is_named_after_another_key(&self) -> bool {
        let named_after = self
            .name
            .strip_prefix("tracekit.local/k")
            .and_then(|rest| Hash::from_hex(rest.split('/').next()?));
        self.kind == KeyType::Ed25519
            && named_after.is_some_and(|hash| hash != Hash::of(self.public()))
    }

    /// Whether a signature line with this name and key ID claims to be by this key.
    pub(crate) fn answers_to(&self, name: &str, id: [u8; 4]) -> bool {
        if self.any_name {
            id == key_id(name, self.kind, self.public())
        } else {
            id == self.id && name == self.name
        }
    }

    /// The signature line, newline included, that carries `signature`.
    pub fn line(&self, signature: &[u8]) -> String {
        let encoded = to_base64([&self.id, signature].concat());
        ["— ", &self.name, " ", &encoded, "\n"].concat()
    }

    /// Checks a signature on `text`, the note text of `checkpoint`. Gives its Unix time, or 0 if it has none.
    pub fn verify(&self, text: &str, checkpoint: &Checkpoint, signature: &[u8]) -> Option<u64> {
        self.public
            .verify(self.kind, &self.name, text, checkpoint, signature)
    }

    /// For signed messages that are not notes. Only an Ed25519 key has one.
    pub fn ed25519(&self) -> Option<&crate::ed25519::PublicKey> {
        match &self.public {
            PublicKey::Ed25519(key) => Some(key),
            PublicKey::Other(_) => None,
        }
    }
}

impl FromStr for VerifierKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let text = text.trim_ascii();
        if text.starts_with("PRIVATE+KEY+") {
            return Err(KeyError::Private);
        }
        let (name, rest) = text.split_once('+').ok_or(KeyError::Syntax)?;
        let (id_hex, encoded) = rest.split_once('+').ok_or(KeyError::Syntax)?;
        let mut id = [0; 4];
        hex::decode_to_slice(id_hex, &mut id).map_err(|_| KeyError::Syntax)?;
        let material = from_base64(encoded).ok_or(KeyError::Syntax)?;
        let (&byte, public) = material.split_first().ok_or(KeyError::Syntax)?;
        let kind = KeyType::ALL
            .into_iter()
            .find(|&kind| kind as u8 == byte)
            .ok_or(KeyError::Type(byte))?;
        Some(Self::new(name, kind, public)?)
            .filter(|key| key.id == id)
            .ok_or(KeyError::Id)
    }
}

impl PartialEq for VerifierKey {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.kind, self.public()) == (&other.name, other.kind, other.public())
    }
}

impl Eq for VerifierKey {}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let material = to_base64([&[self.kind as u8], self.public()].concat());
        write!(
            f,
            "{}+{:08x}+{material}",
            self.name,
            u32::from_be_bytes(self.id)
        )
    }
}

impl fmt::Debug for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for VerifierKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for VerifierKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}
