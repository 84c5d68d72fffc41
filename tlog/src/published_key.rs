//! A public key in any of the forms in which logs and signers publish one. Only a vkey says which
//! name and signature type go with the key, so for the others the reader has to.

use std::str::FromStr;

use crate::encoding::from_base64;
use crate::{Hash, KeyError, KeyType, VerifierKey, ed25519};

/// What comes before the key in the base64 of an `ssh-ed25519` line (RFC 8709).
const OPENSSH_PREFIX: &[u8] = b"\0\0\0\x0bssh-ed25519\0\0\0\x20";

/// A vkey, or a bare key in PEM, DER, base64, hex or OpenSSH's form.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PublishedKey {
    /// A vkey, which has its name and type.
    Verifier(VerifierKey),
    /// A bare Ed25519 key.
    Ed25519(Box<ed25519::PublicKey>),
    /// A bare Ed25519 key in hex or in OpenSSH's form, which is how Sigsum spells its keys.
    Sigsum(Box<ed25519::PublicKey>),
    /// Any other bare key, as a DER SubjectPublicKeyInfo.
    Spki(Vec<u8>),
}

/// Why a text is not one public key. No variant quotes the text, which may be a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PublishedKeyError {
    /// It is in none of the known forms.
    #[error(
        "expected a public key as a vkey, PEM, base64, hex or an ssh-ed25519 line, or a file that holds one"
    )]
    Unknown,
    /// It is a private key.
    #[error("this is a private key; give its public key")]
    Private,
    /// It is a list of keys.
    #[error("it holds more than one key; give just one")]
    Several,
    /// It has the form of a key, but is not a valid one.
    #[error(transparent)]
    Key(#[from] KeyError),
}

impl PublishedKey {
    /// Reads the content of a key's file, which may also be binary DER.
    pub fn from_file(content: &[u8]) -> Result<Self, PublishedKeyError> {
        match str::from_utf8(content) {
            Ok(text) => text.parse(),
            Err(_) => Self::from_bytes(content),
        }
    }

    /// Reads the 32 bytes of an Ed25519 key, or a DER SubjectPublicKeyInfo.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, PublishedKeyError> {
        let raw = bytes.strip_prefix(ed25519::SPKI_PREFIX).unwrap_or(bytes);
        if raw.len() == 32 {
            let key =
                ed25519::PublicKey::from_bytes(raw).ok_or(KeyError::Material(KeyType::Ed25519))?;
            Ok(Self::Ed25519(key.into()))
        } else if is_spki(bytes) {
            Ok(Self::Spki(bytes.into()))
        } else {
            Err(PublishedKeyError::Unknown)
        }
    }

    /// The origin that the key's form implies: a vkey's name, or that of a Sigsum log.
    pub fn default_origin(&self) -> Option<String> {
        match self {
            Self::Verifier(key) => Some(key.name().into()),
            Self::Sigsum(_) => Some(self.for_sigsum().ok()?.name().into()),
            Self::Ed25519(_) | Self::Spki(_) => None,
        }
    }

    /// The Ed25519 key, if this is one.
    pub fn ed25519(&self) -> Option<&ed25519::PublicKey> {
        match self {
            Self::Verifier(key) => key.ed25519(),
            Self::Ed25519(key) | Self::Sigsum(key) => Some(key),
            Self::Spki(_) => None,
        }
    }

    /// The key as a DER SubjectPublicKeyInfo, unless it is a vkey of a post-quantum type.
    pub fn spki(&self) -> Option<Vec<u8>> {
        match self {
            Self::Spki(spki) => Some(spki.clone()),
            Self::Verifier(key) if is_spki(key.public()) => Some(key.public().into()),
            _ => Some([ed25519::SPKI_PREFIX, self.ed25519()?.as_bytes()].concat()),
        }
    }

    /// The key of a log that signs its notes' text, with Ed25519 or ECDSA. A vkey keeps its own name.
    pub fn for_notes(&self, origin: &str) -> Result<VerifierKey, KeyError> {
        match self {
            Self::Verifier(key) => Ok(key.clone()),
            Self::Ed25519(key) | Self::Sigsum(key) => {
                VerifierKey::new(origin, KeyType::Ed25519, key.as_bytes())
            }
            Self::Spki(spki) => VerifierKey::new(origin, KeyType::Ecdsa, spki),
        }
    }

    /// The key of a static CT log, which signs RFC 6962 tree heads. Some add an Ed25519 line too.
    pub fn for_static_ct(&self, origin: &str) -> Result<VerifierKey, KeyError> {
        match self {
            Self::Spki(spki) => VerifierKey::new(origin, KeyType::StaticCt, spki),
            _ => self.for_notes(origin),
        }
    }

    /// The key of a Sigsum log, whose origin is made of the key's hash.
    pub fn for_sigsum(&self) -> Result<VerifierKey, KeyError> {
        let key = self
            .ed25519()
            .ok_or(KeyError::Material(KeyType::Ed25519))?
            .as_bytes();
        let origin = format!("sigsum.org/v1/tree/{}", Hash::of(key).to_hex());
        VerifierKey::new(&origin, KeyType::Ed25519, key)
    }

    /// Every verifier key that this can stand for in the log `origin`, for a reader that does not
    /// know the kind of log. All of them have the one public key.
    pub fn readings(&self, origin: &str) -> Result<Vec<VerifierKey>, KeyError> {
        let static_ct = self.for_static_ct(origin)?;
        let plain = self
            .for_notes(origin)
            .ok()
            .filter(|plain| *plain != static_ct);
        Ok([static_ct].into_iter().chain(plain).collect())
    }
}

impl FromStr for PublishedKey {
    type Err = PublishedKeyError;

    fn from_str(text: &str) -> Result<Self, PublishedKeyError> {
        if text.contains("PRIVATE KEY-----") || text.contains("PRIVATE+KEY+") {
            return Err(PublishedKeyError::Private);
        }
        if let Some((_, rest)) = text.split_once("-----BEGIN PUBLIC KEY-----") {
            let (body, rest) = rest
                .split_once("-----END PUBLIC KEY-----")
                .ok_or(PublishedKeyError::Unknown)?;
            if rest.contains("-----BEGIN") {
                return Err(PublishedKeyError::Several);
            }
            return from_wrapped_base64(body);
        }
        let lines: Vec<_> = text
            .trim_start_matches('\u{feff}')
            .split(['\n', '\r'])
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .collect();
        match lines[..] {
            [line] => from_line(line),
            _ if lines.iter().any(|line| from_line(line).is_ok()) => {
                Err(PublishedKeyError::Several)
            }
            _ => from_wrapped_base64(&lines.concat()),
        }
    }
}

fn from_line(line: &str) -> Result<PublishedKey, PublishedKeyError> {
    // Sigsum's tools put options before the key's type, and a comment may follow the key.
    let mut from_type = line
        .split_ascii_whitespace()
        .skip_while(|word| *word != "ssh-ed25519");
    if let Some(encoded) = from_type.nth(1) {
        let blob = from_base64(encoded).unwrap_or_default();
        return from_sigsum(blob.strip_prefix(OPENSSH_PREFIX).unwrap_or_default());
    }
    if let Ok(bytes) = hex::decode(line) {
        return from_sigsum(&bytes);
    }
    match line.parse() {
        Ok(key) => Ok(PublishedKey::Verifier(key)),
        Err(KeyError::Syntax) => from_wrapped_base64(line),
        Err(error) => Err(error.into()),
    }
}

fn from_sigsum(bytes: &[u8]) -> Result<PublishedKey, PublishedKeyError> {
    Ok(match PublishedKey::from_bytes(bytes)? {
        PublishedKey::Ed25519(key) => PublishedKey::Sigsum(key),
        other => other,
    })
}

fn from_wrapped_base64(text: &str) -> Result<PublishedKey, PublishedKeyError> {
    let joined: String = text.split_ascii_whitespace().collect();
    PublishedKey::from_bytes(&from_base64(joined).unwrap_or_default())
}

/// Whether `der` is one whole sequence that starts with an algorithm's identifier.
fn is_spki(der: &[u8]) -> bool {
    let (length, content) = match der {
        [0x30, length @ ..=0x7f, content @ ..] | [0x30, 0x81, length, content @ ..] => {
            (u16::from(*length), content)
        }
        [0x30, 0x82, high, low, content @ ..] => (u16::from_be_bytes([*high, *low]), content),
        _ => return false,
    };
    content.len() == usize::from(length) && matches!(content, [0x30, _, 0x06, ..])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Signer;
    use crate::encoding::to_base64;

    fn pem(der: &[u8]) -> String {
        let encoded = to_base64(der);
        let (first, rest) = encoded.split_at(20);
        format!("-----BEGIN PUBLIC KEY-----\r\n{first}\r\n{rest}\r\n-----END PUBLIC KEY-----\r\n")
    }

    #[test]
    fn every_form_of_an_ed25519_key_gives_the_same_vkey() {
        let signer = Signer::new("log.example/a", &[7; 32]).unwrap();
        let vkey = signer.vkey();
        let raw = vkey.public();
        let spki = [ed25519::SPKI_PREFIX, raw].concat();
        let openssh = to_base64([OPENSSH_PREFIX, raw].concat());
        for form in [
            vkey.to_string().into_bytes(),
            format!("\u{feff}# The log\r\n\r\n {vkey} \r\n").into(),
            hex::encode_upper(raw).into(),
            to_base64(raw).into(),
            to_base64(&spki).into(),
            pem(&spki).into(),
            pem(raw).into(),
            format!("sigsum-policy=\"x\" ssh-ed25519 {openssh} a comment\n").into(),
            spki,
        ] {
            let key = PublishedKey::from_file(&form).unwrap();
            assert_eq!(
                key.readings("log.example/a").unwrap(),
                std::slice::from_ref(vkey)
            );
        }
    }

    #[test]
    fn an_ecdsa_key_can_be_of_either_type() {
        use aws_lc_rs::encoding::AsDer;
        use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).unwrap();
        let spki = pair.public_key().as_der().unwrap();
        let key: PublishedKey = pem(spki.as_ref()).parse().unwrap();
        let types: Vec<_> = key
            .readings("a")
            .unwrap()
            .iter()
            .map(VerifierKey::kind)
            .collect();
        assert_eq!(types, [KeyType::StaticCt, KeyType::Ecdsa]);
        assert!(key.for_sigsum().is_err());
    }

    #[test]
    fn what_is_not_one_public_key_is_refused_with_its_cause() {
        let signer = Signer::new("a", &[7; 32]).unwrap();
        let raw = signer.vkey().public();
        let cause = |text: &str| text.parse::<PublishedKey>().unwrap_err();
        assert_eq!(cause(&pem(raw).repeat(2)), PublishedKeyError::Several);
        assert_eq!(
            cause(&format!("{0}\n{0}", hex::encode(raw))),
            PublishedKeyError::Several
        );
        assert_eq!(
            cause(&pem(raw).replace("PUBLIC", "OPENSSH PRIVATE")),
            PublishedKeyError::Private
        );
        for text in ["", "log.pub", "abcd", "ssh-ed25519 AAAA"] {
            assert_eq!(cause(text), PublishedKeyError::Unknown, "{text}");
        }
    }
}
