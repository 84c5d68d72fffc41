//! Record keys: how a `signer.epoch` declares them, and checking signatures under them.

use std::borrow::Borrow;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use onlooker_tlog::Hash;
use onlooker_tlog::ed25519::{PublicKey, SPKI_PREFIX};

use super::fixed_key::FixedKey;
use super::{ALGORITHM, Claim, spelling};
use crate::json::{Canonical, Json};

/// A key earns a table with this many signatures, and again after losing it, so building never dominates.
const SIGNATURES_PER_TABLE: usize = 128;
/// 5 MiB in all, however many keys and logs the process follows.
const MAX_TABLES: usize = 8;
/// Most recently used first.
static TABLES: Mutex<VecDeque<Arc<FixedKey>>> = Mutex::new(VecDeque::new());

/// The body of a `signer.epoch`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Epoch(Canonical);

impl Epoch {
    pub(super) fn new(data: Json<'_>) -> Self {
        Self(Canonical::of_part(data))
    }

    /// Each item of `keys`, read as it is asked for: a hostile line can hold a million.
    pub fn keys(&self) -> impl Iterator<Item = Declaration<'_>> {
        self.0.json().get("keys").items().map(|key| {
            let [kid, alg, spki, certificate] = key.pick(["kid", "alg", "spki", "cert"]);
            Declaration {
                kid: spelling::hash(kid),
                alg_is_ed25519: alg.is(ALGORITHM),
                spki,
                certificate,
            }
        })
    }

    /// Whether it says that the log continues a format v1 ledger.
    pub fn bridges_v1(&self) -> bool {
        self.0.json().get("bridge").exists()
    }
}

/// One key as an epoch declares it.
#[derive(Clone, Copy, Debug)]
pub struct Declaration<'a> {
    /// The id that records will name the key by.
    pub kid: Option<Hash>,
    /// Whether `alg` is `ed25519`.
    pub alg_is_ed25519: bool,
    pub(super) spki: Json<'a>,
    pub(super) certificate: Json<'a>,
}

impl Declaration<'_> {
    /// The DER SubjectPublicKeyInfo.
    pub fn spki(&self) -> Option<Vec<u8>> {
        spelling::bytes(self.spki)
    }

    /// Whether `kid` is the SHA-256 of `spki`, as it must be.
    pub fn kid_matches_spki(&self) -> bool {
        self.spki()
            .is_some_and(|spki| self.kid == Some(Hash::of(spki)))
    }

    /// Whether `alg` and the form of `spki` both say Ed25519.
    pub fn is_ed25519(&self) -> bool {
        let is_raw_key = |rest: &[u8]| rest.len() == 32;
        self.alg_is_ed25519
            && self
                .spki()
                .is_some_and(|spki| spki.strip_prefix(SPKI_PREFIX).is_some_and(is_raw_key))
    }

    /// `None` unless `spki` is an Ed25519 key that the strict rules allow.
    pub fn key(&self) -> Option<RecordKey> {
        RecordKey::from_spki(&self.spki()?)
    }

    /// Whether it comes with a certificate, valid or not.
    pub fn has_certificate(&self) -> bool {
        self.certificate.exists()
    }
}

/// A key that signs records. Share it between threads, and keep it while it is in use: it counts its work.
#[derive(Debug)]
pub struct RecordKey {
    public: PublicKey,
    checked_without_table: AtomicUsize,
}

impl RecordKey {
    /// A key that has checked nothing yet.
    pub fn new(public: PublicKey) -> Self {
        Self {
            public,
            checked_without_table: AtomicUsize::new(0),
        }
    }

    /// Reads a DER SubjectPublicKeyInfo. `None` unless it is an Ed25519 key that the strict rules allow.
    pub fn from_spki(spki: &[u8]) -> Option<Self> {
        PublicKey::from_bytes(spki.strip_prefix(SPKI_PREFIX)?).map(Self::new)
    }

    /// The Ed25519 key itself.
    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// The key as a DER SubjectPublicKeyInfo.
    pub fn spki(&self) -> Vec<u8> {
        [SPKI_PREFIX, self.public.as_bytes()].concat()
    }

    /// The id that records name the key by.
    pub fn kid(&self) -> Hash {
        Hash::of(self.spki())
    }

    /// Whether each claim is an `ed25519` signature by this key, whatever `kid` it names.
    pub fn verify_each<C: Borrow<Claim>>(&self, claims: &[C]) -> Vec<bool> {
        fn signed(claim: &Claim) -> Option<(&[u8], &[u8; 64])> {
            Some((
                &claim.message,
                claim.signature.as_ref().filter(|_| claim.alg_is_ed25519)?,
            ))
        }
        let claims = claims.iter().map(|claim| signed(claim.borrow()));
        let well_formed: Vec<_> = claims.clone().flatten().collect();
        let mut results = match self.table(well_formed.len()) {
            Some(table) => table.verify_each(&well_formed),
            None => well_formed
                .iter()
                .map(|(message, signature)| self.public.verify(message, *signature))
                .collect(),
        }
        .into_iter();
        claims
            .map(|claim| claim.is_some() && results.next() == Some(true))
            .collect()
    }

    fn table(&self, signatures: usize) -> Option<Arc<FixedKey>> {
        let mut tables = TABLES.lock().ok()?;
        let table = match tables.iter().position(|table| table.is_for(&self.public)) {
            Some(index) => tables.remove(index)?,
            None => {
                let earlier = self
                    .checked_without_table
                    .fetch_add(signatures, Ordering::Relaxed);
                if earlier + signatures < SIGNATURES_PER_TABLE {
                    return None;
                }
                self.checked_without_table.store(0, Ordering::Relaxed);
                tables.truncate(MAX_TABLES - 1);
                Arc::new(FixedKey::new(&self.public))
            }
        };
        tables.push_front(Arc::clone(&table));
        Some(table)
    }
}

/// What came of checking a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    /// The key that the claim names made the signature.
    Good,
    /// It fails the strict rules, is malformed, or is of another algorithm.
    Bad,
    /// No key was found for its `kid`.
    UnknownKey,
}

/// Checks each claim under the key that its `kid` names. Fastest on some dozens or hundreds at a time.
pub fn check_claims<C: Borrow<Claim>, K: Borrow<RecordKey>>(
    claims: &[C],
    mut key_of: impl FnMut(&Hash) -> Option<K>,
) -> Vec<Signature> {
    let mut results = Vec::with_capacity(claims.len());
    for same_key in claims.chunk_by(|a, b| a.borrow().kid == b.borrow().kid) {
        match same_key
            .first()
            .and_then(|claim| key_of(&claim.borrow().kid?))
        {
            Some(key) => {
                let good = key.borrow().verify_each(same_key);
                results.extend(good.into_iter().map(|good| {
                    if good {
                        Signature::Good
                    } else {
                        Signature::Bad
                    }
                }));
            }
            None => results.extend(same_key.iter().map(|_| Signature::UnknownKey)),
        }
    }
    results
}
