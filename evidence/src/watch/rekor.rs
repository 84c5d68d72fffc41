//! The entries of Rekor v2: JSON of the kind `hashedrekord` or `dsse`, in version 0.0.2. Each
//! signature in one names its verifier, which is a certificate or a public key.

use std::collections::HashMap;

use onlooker_tlog::encoding::from_base64;
use onlooker_tlog::{Hash, PublishedKey, PublishedKeyError};

use super::x509::{self, Certificate, Element, Elements};
use super::{BadWatch, Known, Match, Unparsable, Watchlist, excerpt, to_matches};
use crate::json::{self, Json};

/// Fulcio's extensions for the OIDC issuer: 1.3.6.1.4.1.57264.1.1 as raw text, and .8 in DER.
const RAW_ISSUER: &[u8] = b"\x2b\x06\x01\x04\x01\x83\xbf\x30\x01\x01";
const ISSUER: &[u8] = b"\x2b\x06\x01\x04\x01\x83\xbf\x30\x01\x08";

const EXPECTED: &str = "expected a public key, or an email address or URI and then, if you like, \
    a space and its issuer. It is no regular expression and no list, and takes no quotes; a * may \
    stand only before an @, or at the end after a / or an @";

/// Signers: public keys, and the identities in certificates, each with an optional issuer.
#[derive(Debug, Default)]
pub struct Signers {
    /// By their DER SubjectPublicKeyInfo.
    keys: HashMap<Vec<u8>, String>,
    identities: HashMap<String, Vec<Identity>>,
    /// Those with a `*`, by what stands beside it.
    patterns: HashMap<String, Vec<Identity>>,
}

#[derive(Debug)]
struct Identity {
    watch: String,
    issuer: Option<String>,
}

/// Who made one signature of an entry.
struct Signer<'a> {
    key: &'a [u8],
    identities: Vec<&'a [u8]>,
    issuers: Vec<&'a [u8]>,
    certificate: Option<Certificate<'a>>,
}

impl Watchlist for Signers {
    fn add(&mut self, watch: &str) -> Result<String, BadWatch> {
        match watch.parse::<PublishedKey>() {
            Ok(key) => {
                let spki = key.spki().ok_or(BadWatch(EXPECTED.into()))?;
                let name = format!("key sha256:{}", Hash::of(&spki).to_hex());
                self.keys.insert(spki, name.clone());
                Ok(name)
            }
            Err(error @ (PublishedKeyError::Private | PublishedKeyError::Several)) => {
                Err(BadWatch(error.to_string()))
            }
            Err(_) => self
                .add_identity(&watch.to_ascii_lowercase())
                .ok_or(BadWatch(EXPECTED.into())),
        }
    }

    fn matches(&self, entry: &[u8], known: &Known) -> Result<Vec<Match>, Unparsable> {
        let entry = json::view(entry).map_err(|_| Unparsable("it is not strict JSON"))?;
        let [hashed, dsse] = entry.get("spec").pick(["hashedRekordV002", "dsseV002"]);
        let [data, signature] = hashed.pick(["data", "signature"]);
        let [payload, signatures] = dsse.pick(["payloadHash", "signatures"]);
        let (kind, digest) = match (signature.exists(), signatures.items().next()) {
            (true, None) => ("hashedrekord", data),
            (false, Some(_)) => ("dsse", payload),
            _ => {
                return Err(Unparsable(
                    "it is neither a hashedrekord nor a dsse entry of version 0.0.2",
                ));
            }
        };

        let mut matches: Vec<Match> = Vec::new();
        for signature in signatures
            .items()
            .chain(signature.exists().then_some(signature))
        {
            let [certificate, key] = signature
                .get("verifier")
                .pick(["x509Certificate", "publicKey"]);
            let der = bytes(
                if certificate.exists() {
                    certificate
                } else {
                    key
                }
                .get("rawBytes"),
            )
            .ok_or(Unparsable(
                "a signature has neither a certificate nor a public key",
            ))?;
            let signer = Signer::read(&der, certificate.exists())?;
            let mut watches = self.find(&signer);
            watches.retain(|watch| matches.iter().all(|earlier| earlier.watch != *watch));
            if watches.is_empty() {
                continue;
            }
            let digest = bytes(digest.get("digest")).unwrap_or_default();
            let is_known = known.has_digest(&digest)
                || known.has_key(signer.key)
                || signer
                    .certificate
                    .as_ref()
                    .is_some_and(|own| known.has_certificate(own));
            if !is_known {
                matches.extend(to_matches(watches, || {
                    format!(
                        "a {kind} entry for the digest {:.128}, signed by {}",
                        hex::encode(&digest),
                        signer.describe()
                    )
                }));
            }
        }
        Ok(matches)
    }
}

impl Signers {
    fn add_identity(&mut self, watch: &str) -> Option<String> {
        let words: Vec<_> = watch.split_whitespace().collect();
        let (identity, issuer) = match words[..] {
            [identity] => (identity, None),
            [identity, issuer] if is_uri(issuer) => (identity, Some(issuer.trim_end_matches('/'))),
            _ => return None,
        };
        let domain = identity
            .strip_prefix('*')
            .filter(|rest| rest.starts_with('@'));
        let prefix = identity
            .strip_suffix('*')
            .filter(|rest| rest.ends_with(['/', '@']));
        let (table, text) = match domain.or(prefix) {
            Some(text) => (&mut self.patterns, text),
            None => (&mut self.identities, identity),
        };
        // A watch that no certificate can match would be silent for ever.
        let example = identity.replace('*', "x");
        if text.contains('*') || !(is_uri(&example) || is_address(&example)) {
            return None;
        }
        let watch = issuer.map_or(identity.into(), |issuer| format!("{identity} {issuer}"));
        table.entry(text.into()).or_default().push(Identity {
            watch: watch.clone(),
            issuer: issuer.map(String::from),
        });
        Some(watch)
    }

    fn find(&self, signer: &Signer<'_>) -> Vec<&str> {
        let mut found: Vec<&Identity> = Vec::new();
        for identity in &signer.identities {
            let identity = String::from_utf8_lossy(identity).to_ascii_lowercase();
            found.extend(self.identities.get(&identity).into_iter().flatten());
            if !self.patterns.is_empty() {
                let prefixes = memchr::memchr2_iter(b'/', b'@', identity.as_bytes())
                    .map(|end| &identity[..=end]);
                let domain = identity.rfind('@').map(|start| &identity[start..]);
                found.extend(
                    prefixes
                        .chain(domain)
                        .filter_map(|text| self.patterns.get(text))
                        .flatten(),
                );
            }
        }
        let is_issuer = |wanted: &String| {
            let mut issuers = signer
                .issuers
                .iter()
                .map(|own| own.strip_suffix(b"/").unwrap_or(own));
            issuers.any(|own| own.eq_ignore_ascii_case(wanted.as_bytes()))
        };
        found
            .into_iter()
            .filter(|identity| identity.issuer.as_ref().is_none_or(is_issuer))
            .map(|identity| &identity.watch)
            .chain(self.keys.get(signer.key))
            .map(String::as_str)
            .collect()
    }
}

impl<'a> Signer<'a> {
    fn read(der: &'a [u8], is_certificate: bool) -> Result<Self, Unparsable> {
        let mut signer = Self {
            key: der,
            identities: Vec::new(),
            issuers: Vec::new(),
            certificate: None,
        };
        if is_certificate {
            let certificate = Certificate::parse(der)?;
            for name in certificate.alternative_names()? {
                signer.identities.extend(identity(name));
            }
            certificate.for_each_extension(|id, value| {
                match id {
                    RAW_ISSUER => signer.issuers.push(value),
                    ISSUER => signer
                        .issuers
                        .push(Elements(value).take(x509::UTF8_STRING)?.content),
                    _ => {}
                }
                Ok(())
            })?;
            signer.key = certificate.key;
            signer.certificate = Some(certificate);
        }
        Ok(signer)
    }

    fn describe(&self) -> String {
        let key = format!("the key sha256:{}", Hash::of(self.key).to_hex());
        match (self.identities.first(), self.issuers.first()) {
            (Some(identity), Some(issuer)) => {
                format!("{} of {}, with {key}", excerpt(identity), excerpt(issuer))
            }
            (Some(identity), None) => format!("{}, with {key}", excerpt(identity)),
            (None, _) => key,
        }
    }
}

fn is_made_of(text: &str, signs: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || signs.contains(letter);
    !text.is_empty() && text.chars().all(is_allowed)
}

/// One URI, with nothing of a list or a regular expression around it.
fn is_uri(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, rest)| {
        is_made_of(scheme, "+-.")
            && is_made_of(rest, "-._~:/?#[]@!$&'()+,;=%")
            && !rest.contains("://")
            && !rest.ends_with([',', ';', '$'])
    })
}

/// An email address, or Fulcio's `user!domain`.
fn is_address(text: &str) -> bool {
    text.rsplit_once(['@', '!']).is_some_and(|(user, domain)| {
        is_made_of(user, "-._~/?#[]!$&'+=%") && is_made_of(domain, "-._")
    })
}

/// An email address, a URI, or the user name that Fulcio puts into an `otherName`.
fn identity(name: Element<'_>) -> Option<&[u8]> {
    match name.tag {
        x509::EMAIL | x509::URI => Some(name.content),
        x509::OTHER_NAME => {
            let mut parts = Elements(name.content);
            let _type = parts.any().ok()?;
            let value = Elements(parts.any().ok()?.content).take(x509::UTF8_STRING);
            Some(value.ok()?.content)
        }
        _ => None,
    }
}

fn bytes(value: Json<'_>) -> Option<Vec<u8>> {
    from_base64(value.as_str()?.as_bytes())
}
