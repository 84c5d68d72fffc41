//! A tenant's signing keys: those pinned in a trust anchor, and those that signed statements lead to from there.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use onlooker_tlog::Hash;
use serde_json::Value;

use super::time;
use crate::anchor::{Error, PublicKey, base64, ensure, member};
use crate::json;

/// Every key of one tenant, with the period in which each may sign.
#[derive(Debug, Clone)]
pub struct Keys {
    tenant: String,
    keys: BTreeMap<String, Key>,
    /// The pinned keys that may declare another one compromised.
    deployment: BTreeSet<String>,
    applied: BTreeSet<Hash>,
}

#[derive(Debug, Clone)]
pub(super) struct Key {
    pub public: PublicKey,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub compromised_since: Timestamp,
}

/// A key statement, of which nothing is verified yet.
#[derive(Debug, Clone)]
pub struct Statement {
    /// The hash of what its signatures cover.
    pub id: Hash,
    /// The statement's JSON, with its signatures.
    pub members: Value,
    signed: Vec<u8>,
}

impl Statement {
    /// Takes a statement's JSON.
    pub fn new(members: Value) -> Self {
        let mut unsigned = members.as_object().cloned().unwrap_or_default();
        unsigned.remove("signatures");
        let signed = json::canonical(&unsigned.into());
        Self {
            id: Hash::of(&signed),
            members,
            signed,
        }
    }

    /// The statements of a v2 trust anchor, in the order in which they take effect.
    pub fn all(history: &Value) -> Result<Vec<Self>, Error> {
        ensure(
            history["schema"] == "behavry.trust_anchor.v2",
            "its schema is not behavry.trust_anchor.v2",
        )?;
        let mut all: Vec<_> = member(history, "/statements", Value::as_array)?
            .iter()
            .cloned()
            .map(Self::new)
            .collect();
        all.sort_by_cached_key(|statement| time(&statement.members["effective_at"]));
        Ok(all)
    }

    fn is_signed_by(&self, kid: &str, key: &PublicKey) -> bool {
        let all = self.members["signatures"].as_array().into_iter().flatten();
        let mut own = all
            .filter(|signature| signature["kid"] == kid)
            .filter_map(|signature| base64(&signature["sig"]));
        own.any(|signature| key.verify(&self.signed, &signature))
    }
}

impl Key {
    fn unbounded(public: PublicKey) -> Self {
        Self {
            public,
            not_before: Timestamp::MIN,
            not_after: Timestamp::MAX,
            compromised_since: Timestamp::MAX,
        }
    }
}

impl Keys {
    /// Reads a trust anchor. In a v2 anchor only the deployment key is pinned, and every statement must hold.
    pub fn pin(anchor: &Value, tenant: &str) -> Result<Self, Error> {
        let is_v2 = match anchor["schema"].as_str() {
            Some("behavry.trust_anchor.v1" | "behavry.apr_trust_anchor.v1") => false,
            Some("behavry.trust_anchor.v2") => true,
            _ => {
                return Err(Error::Invalid(
                    "its schema is neither behavry.trust_anchor.v1 nor .v2",
                ));
            }
        };
        let mut keys = BTreeMap::new();
        for entry in member(anchor, "/keys", Value::as_array)? {
            let kid = member(entry, "/kid", Value::as_str)?;
            if !is_v2 || anchor["deployment_kid"] == kid {
                let key = Key::unbounded(public_key(&entry["algorithm"], &entry["public_key"])?);
                ensure(
                    keys.insert(kid.to_owned(), key).is_none(),
                    "it lists a kid twice",
                )?;
            }
        }
        ensure(!keys.is_empty(), "it pins no key")?;
        let deployment = keys.keys().cloned().collect();
        let mut pinned = Self {
            tenant: tenant.into(),
            keys,
            deployment,
            applied: BTreeSet::new(),
        };
        if is_v2 {
            ensure(anchor["tenant_id"] == tenant, "it is another tenant's")?;
            Statement::all(anchor)?
                .iter()
                .try_for_each(|statement| pinned.apply(statement, anchor).map(|_| ()))?;
        }
        Ok(pinned)
    }

    /// The ID of the tenant whose keys these are.
    pub fn tenant(&self) -> &str {
        &self.tenant
    }

    /// Changes whenever a key or its window does.
    pub fn fingerprint(&self) -> Hash {
        let describe = |(kid, key): (&String, &Key)| {
            let Key {
                public,
                not_before,
                not_after,
                compromised_since,
            } = key;
            format!(
                "{kid:?} {} {not_before} {not_after} {compromised_since}\n",
                public.fingerprint()
            )
        };
        Hash::of(self.keys.iter().map(describe).collect::<String>())
    }

    /// Takes in a statement of the v2 document `history`, or of none if that is null. Gives whether it was new.
    pub fn apply(&mut self, statement: &Statement, history: &Value) -> Result<bool, Error> {
        if self.applied.contains(&statement.id) {
            return Ok(false);
        }
        let members = &statement.members;
        ensure(
            members["schema"] == "behavry.key_statement.v1",
            "a key statement has an unknown schema",
        )?;
        ensure(
            members["tenant_id"] == self.tenant,
            "a key statement is another tenant's",
        )?;
        let effective_at = member(members, "/effective_at", time)?;

        let old_kid = member(members, "/predecessor_kid", Value::as_str)?;
        let old = self
            .keys
            .get(old_kid)
            .filter(|old| old.not_after == Timestamp::MAX && old.not_before <= effective_at);
        let old = old.ok_or(Error::Invalid(
            "a key statement's predecessor is not a trusted key in use",
        ))?;
        let (new_kid, new) = self.successor(statement, history)?;
        ensure(
            new_kid != old_kid,
            "a key statement's successor is its predecessor",
        )?;

        let compromised_since = match (members["type"].as_str(), members["reason"].as_str()) {
            (Some("succession"), Some("infrastructure_migration" | "scheduled_rotation")) => {
                ensure(
                    members["compromised_since"].is_null(),
                    "a succession has a compromised_since",
                )?;
                ensure(
                    statement.is_signed_by(old_kid, &old.public),
                    "a succession lacks its predecessor's signature",
                )?;
                Timestamp::MAX
            }
            (Some("compromise"), Some("suspected_compromise")) => {
                let declares = |(kid, key): (&String, &Key)| {
                    self.deployment.contains(kid)
                        && kid != old_kid
                        && key.compromised_since == Timestamp::MAX
                        && history["deployment_kid"]
                            .as_str()
                            .is_none_or(|named| named == kid)
                        && statement.is_signed_by(kid, &key.public)
                };
                ensure(
                    self.keys.iter().any(declares),
                    "a compromise lacks the deployment key's signature",
                )?;
                member(members, "/compromised_since", |since| {
                    time(since).filter(|since| *since <= effective_at)
                })?
            }
            _ => {
                return Err(Error::Invalid(
                    "a key statement has an unknown type or reason",
                ));
            }
        };
        let retired = Key {
            not_after: effective_at,
            compromised_since,
            ..old.clone()
        };
        self.keys.insert(old_kid.into(), retired);
        self.keys.insert(
            new_kid.into(),
            Key {
                not_before: effective_at,
                ..Key::unbounded(new)
            },
        );
        Ok(self.applied.insert(statement.id))
    }

    fn successor<'a>(
        &self,
        statement: &'a Statement,
        history: &Value,
    ) -> Result<(&'a str, PublicKey), Error> {
        let members = &statement.members;
        let kid = member(members, "/successor_kid", Value::as_str)?;
        let key = public_key(
            &members["successor_algorithm"],
            &members["successor_public_key"],
        )?;
        ensure(
            statement.is_signed_by(kid, &key),
            "a key statement lacks its successor's signature",
        )?;

        let is_unused = |held: &Key| {
            held.public == key
                && (held.not_before, held.not_after) == (Timestamp::MIN, Timestamp::MAX)
        };
        ensure(
            self.keys.get(kid).is_none_or(is_unused),
            "a key statement's successor is not new",
        )?;
        let mut listed = history["keys"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|entry| entry["kid"] == kid);
        let agrees = listed.all(|entry| {
            public_key(&entry["algorithm"], &entry["public_key"]).as_ref() == Ok(&key)
        });
        ensure(
            agrees,
            "a key statement's successor is not the key listed under its kid",
        )?;

        let algorithm = if key.is_p256() {
            "ecdsa-p256"
        } else {
            "ed25519"
        };
        let digest = Hash::of(member(members, "/successor_public_key", base64)?).to_hex();
        let derived = format!(
            "t-{:.8}-{algorithm}-{digest:.16}",
            self.tenant.replace('-', "")
        );
        ensure(
            !kid.starts_with("t-") || kid == derived,
            "a key statement's successor_kid is not of its key",
        )?;
        Ok((kid, key))
    }

    /// The key named `kid`, or else the only one in use at `sealed_at`.
    pub(super) fn signer(&self, kid: Option<&str>, sealed_at: Timestamp) -> Option<&Key> {
        if let Some(kid) = kid.filter(|kid| !kid.is_empty()) {
            return self.keys.get(kid);
        }
        let mut in_use = self
            .keys
            .values()
            .filter(|key| (key.not_before..key.not_after).contains(&sealed_at));
        in_use.next().filter(|_| in_use.next().is_none())
    }
}

fn public_key(algorithm: &Value, encoded: &Value) -> Result<PublicKey, Error> {
    let bytes = base64(encoded).unwrap_or_default();
    let key = match algorithm.as_str() {
        None | Some("ed25519") => PublicKey::from_ed25519(&bytes),
        Some("ecdsa-p256") => PublicKey::from_spki(&bytes).filter(PublicKey::is_p256),
        Some(_) => {
            return Err(Error::Invalid(
                "a key's algorithm is neither ed25519 nor ecdsa-p256",
            ));
        }
    };
    key.ok_or(Error::Malformed("a public key"))
}
