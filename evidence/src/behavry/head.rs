//! A head: an anchor without its events.

use std::ops::Deref;

use jiff::{SignedDuration, Timestamp};
use onlooker_tlog::Hash;
use onlooker_tlog::encoding::from_base64;
use serde_json::{Map, Value};

use super::{Keys, Link, time};
use crate::anchor::PublicKey;
use crate::json::{self, Canonical};

/// How far the clocks of Behavry and of its witnesses may differ.
pub(super) const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(300);

const MAX_BYTES: usize = 64 << 10;
const COPIED: [&str; 4] = ["event_count", "merkle_root", "period_end", "period_start"];

/// Why a head is not the tenant's verified word. No variant quotes the head.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    /// The named member cannot be read.
    #[error("{0} is missing or malformed")]
    Malformed(&'static str),
    /// The head is past our limit.
    #[error("it is larger than 64 KiB")]
    TooLarge,
    /// The head may be of a later version.
    #[error("its schema is not one that we can check")]
    UnknownSchema,
    /// The content was changed after it was hashed.
    #[error("its anchor_digest is not of its content")]
    BadDigest,
    /// No known key is said to have signed it.
    #[error("it has no signature, or no pinned key and no key statement vouches for its signer")]
    UnknownKey,
    /// The key that it names did not sign it.
    #[error("its signature does not verify")]
    BadSignature,
    /// It was sealed before its key came into use, or after the key was retired.
    #[error("its key was not in use at the time")]
    KeyWindow,
    /// It was sealed after its key was compromised.
    #[error("its key is declared compromised at the time")]
    CompromisedKey,
    /// It is well signed, but for another tenant.
    #[error("it is another tenant's")]
    WrongTenant,
}

/// A well-formed head, of which nothing is verified yet.
#[derive(Debug, Clone)]
pub struct Head {
    /// Its place in the chain, with the digest that we computed.
    pub link: Link,
    /// Behavry's name for the head, which is not signed. Its first characters are safe in a file
    /// name.
    pub anchor_id: String,
    /// The bytes that are hashed and signed.
    pub canonical: Vec<u8>,
    /// The start of its period as it is spelt, which is how the feed wants it back.
    pub period_start: String,
    /// Not a tree, which unsigned padding could make a hundred times as large.
    members: Canonical,
}

/// A head of the pinned tenant, signed by a key that was in use. Only verification makes one.
#[derive(Debug, Clone)]
pub struct SignedHead {
    head: Head,
    pub(super) key: PublicKey,
    /// When that key was retired or compromised.
    pub(super) key_end: Timestamp,
}

impl Head {
    /// Reads a head's JSON, and computes its digest.
    pub fn parse(text: &[u8]) -> Result<Self, Rejection> {
        use Rejection::Malformed;
        if text.len() > MAX_BYTES {
            return Err(Rejection::TooLarge);
        }
        let whole = Canonical::parse(text)
            .ok()
            .filter(|whole| whole.json().is_object())
            .ok_or(Malformed("its JSON"))?;
        let members = whole.json().to_value();
        let version = match members["schema"].as_str() {
            None if members["schema"].is_null() => 1,
            Some("" | "behavry.audit_anchor.v1") => 1,
            Some("behavry.audit_anchor.v2") => 2,
            Some("behavry.audit_anchor.v3") => 3,
            _ => return Err(Rejection::UnknownSchema),
        };
        let canonical = canonical_bytes(&members, version);
        let start = time(&members["period_start"]).ok_or(Malformed("period_start"))?;
        let end = time(&members["period_end"])
            .filter(|end| start < *end)
            .ok_or(Malformed("period_end"))?;
        let previous = match &members["previous_anchor_digest"] {
            pointer if version == 1 || pointer.is_null() || pointer == "" => None,
            pointer => Some(
                pointer
                    .as_str()
                    .and_then(Hash::from_hex)
                    .ok_or(Malformed("previous_anchor_digest"))?,
            ),
        };
        let is_safe = |id: &&str| {
            (1..=128).contains(&id.len())
                && id.bytes().all(|byte| byte.is_ascii_graphic())
                && id
                    .bytes()
                    .take(8)
                    .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        };
        let anchor_id = members["anchor_id"]
            .as_str()
            .filter(is_safe)
            .ok_or(Malformed("anchor_id"))?
            .into();
        let link = Link {
            digest: Hash::of(&canonical),
            start,
            end,
            previous,
            chained: version > 1,
        };
        let period_start = members["period_start"].as_str().unwrap_or_default().into();
        Ok(Self {
            link,
            anchor_id,
            canonical,
            period_start,
            members: whole,
        })
    }

    pub(super) fn member(&self, name: &str) -> Value {
        self.members.json().get(name).to_value()
    }

    /// The name under which `behavry-verify --anchor-heads-dir` expects it.
    pub fn file_name(&self) -> String {
        format!(
            "{}-{:.8}.json",
            self.link.start.strftime("%Y%m%dT%H%M%SZ"),
            self.anchor_id
        )
    }

    /// Checks the digest, the signature, the tenant, and that the key was in use.
    pub fn verify(self, keys: &Keys) -> Result<SignedHead, Rejection> {
        let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
        let [digest, sealed_at, kid, signature, tenant] = self.members.json().pick([
            "anchor_digest",
            "sealed_at",
            "signer_kid",
            "signature",
            "tenant_id",
        ]);
        require(digest.is(&self.link.digest.to_hex()), Rejection::BadDigest)?;

        // Nothing signs `sealed_at`, so the signed end of the period must fit the key too.
        let sealed_at = sealed_at
            .as_str()
            .and_then(|time| crate::time::parse(&time))
            .unwrap_or(self.link.end);
        let is_before = |limit: Timestamp| {
            sealed_at < limit && self.link.end.duration_since(limit) < CLOCK_SKEW
        };

        let key = keys
            .signer(kid.as_str().as_deref(), sealed_at)
            .ok_or(Rejection::UnknownKey)?;
        let signature = signature
            .unquoted()
            .filter(|own| !own.is_empty())
            .ok_or(Rejection::UnknownKey)?;
        let signature = from_base64(signature).unwrap_or_default();
        require(
            key.public.verify(&self.canonical, &signature),
            Rejection::BadSignature,
        )?;
        require(tenant.is(keys.tenant()), Rejection::WrongTenant)?;
        require(is_before(key.compromised_since), Rejection::CompromisedKey)?;
        require(
            key.not_before <= sealed_at && is_before(key.not_after),
            Rejection::KeyWindow,
        )?;
        Ok(SignedHead {
            key: key.public.clone(),
            key_end: key.not_after.min(key.compromised_since),
            head: self,
        })
    }
}

impl Deref for SignedHead {
    type Target = Head;

    fn deref(&self) -> &Head {
        &self.head
    }
}

fn canonical_bytes(head: &Value, version: u8) -> Vec<u8> {
    let mut signed: Map<_, _> = COPIED
        .into_iter()
        .map(|name| (name.into(), head[name].clone()))
        .collect();
    let mut add = |name: &str, default: Value| {
        signed.insert(
            name.into(),
            Some(&head[name])
                .filter(|own| !own.is_null() && *own != "")
                .cloned()
                .unwrap_or(default),
        )
    };
    add("schema", "behavry.audit_anchor.v1".into());
    let mut optional = vec!["tenant_id", "first_event_hash", "last_event_hash"];
    if version >= 2 {
        optional.push("previous_anchor_digest");
    }
    if version >= 3 {
        optional.extend(["first_provenance_hash", "last_provenance_hash"]);
        add("provenance_count", 0.into());
        add(
            "provenance_root",
            format!("sha256:{}", Hash::of([]).to_hex()).into(),
        );
    }
    for name in optional {
        add(name, "".into());
    }

    // Behavry's encoder is JCS, but that it escapes whatever is not printable ASCII.
    let mut escaped = Vec::new();
    for unit in String::from_utf8_lossy(&json::canonical(&signed.into())).encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => escaped.push(byte),
            _ => escaped.extend(format!("\\u{unit:04x}").bytes()),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: &str =
        r#""period_start":"2026-11-02T10:00:00+02:00","period_end":"2026-11-02T09:00:00""#;

    #[test]
    fn missing_members_get_their_defaults_and_other_than_ascii_is_escaped() {
        let head =
            Head::parse(format!(r#"{{"anchor_id":"a-b","tenant_id":"é😀",{PERIOD}}}"#).as_bytes())
                .unwrap();
        let expected = concat!(
            r#"{"event_count":null,"first_event_hash":"","last_event_hash":"","merkle_root":null,"#,
            r#""period_end":"2026-11-02T09:00:00","period_start":"2026-11-02T10:00:00+02:00","#,
            r#""schema":"behavry.audit_anchor.v1","tenant_id":"\u00e9\ud83d\ude00"}"#
        );
        assert_eq!(str::from_utf8(&head.canonical).unwrap(), expected);
        assert_eq!(head.file_name(), "20261102T080000Z-a-b.json");
    }

    #[test]
    fn an_id_that_would_leave_the_folder_is_refused() {
        let head = Head::parse(format!(r#"{{"anchor_id":"../../x",{PERIOD}}}"#).as_bytes());
        assert_eq!(head.unwrap_err(), Rejection::Malformed("anchor_id"));
    }
}
