//! Certificates of record keys, and their revocations: small JSON documents that an issuer signs and logs.

use jiff::Timestamp;
use onlooker_tlog::merkle::{leaf_hash, verify_inclusion};
use onlooker_tlog::{Hash, Policy};
use serde::{Deserialize, Serialize};

use super::keys::Declaration;
use super::{LogId, OpenError, Record, SIGNER_TENANT, open_note, spelling, tenant_digest};
use crate::json::{self, Json};
use crate::trust::Issuer;

/// The schema allows well under this.
const MAX_SIGNED_BYTES: usize = 1 << 20;

/// Why a key's certificate does not hold.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CertificateError {
    /// The key was declared without one.
    #[error("the key has no certificate")]
    Absent,
    /// A member is missing, extra or of the wrong type.
    #[error("not a certificate issuance entry")]
    Malformed,
    /// No pinned issuer signed it.
    #[error("certificate not signed by a pinned issuer")]
    Issuer,
    /// The checkpoint of the issuer's log does not open.
    #[error("issuance checkpoint: {0}")]
    Checkpoint(#[from] OpenError),
    /// Too few pinned witnesses cosigned that checkpoint.
    #[error("the issuance checkpoint lacks a quorum of pinned cosignatures")]
    Quorum,
    /// The proof that it is in the issuer's log fails.
    #[error("certificate not in the issuer's issuance log")]
    NotLogged,
    /// It names another key or another log.
    #[error("the certificate is for another key or log")]
    Subject,
}

/// A certificate that holds. It names no tenant in clear, so a monitor may store it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    /// The issuer's verifier key.
    pub issuer: String,
    /// The issuer's name for it, which a revocation repeats.
    pub serial: String,
    /// The first second at which the key may sign, in Unix time.
    pub not_before: i64,
    /// The last second at which the key may sign.
    pub not_after: i64,
    /// As in [`Record::tenant`].
    pub tenants: Vec<Hash>,
}

impl Certificate {
    /// The declared key's certificate, if it is for that key and log, a pinned issuer signed it, and it is in that
    /// issuer's log at a checkpoint that a quorum of `witnesses`, and at least one, cosigned.
    pub fn holds(
        key: &Declaration<'_>,
        log_id: Option<LogId>,
        issuers: &[Issuer],
        witnesses: &Policy,
    ) -> Result<Self, CertificateError> {
        use CertificateError::Malformed;
        if !key.has_certificate() {
            return Err(CertificateError::Absent);
        }
        let [document, index, inclusion, note] = key
            .certificate
            .exactly(["certificate", "index", "inclusion", "checkpoint"])
            .ok_or(Malformed)?;
        let [body, signature] = document.exactly(["cert", "sig"]).ok_or(Malformed)?;
        let fields = body.exactly([
            "kid",
            "spki",
            "log_id",
            "tenants",
            "not_before",
            "not_after",
            "serial",
        ]);
        let [
            kid,
            spki,
            certified_log,
            tenants,
            not_before,
            not_after,
            serial,
        ] = fields.ok_or(Malformed)?;

        let issuer = signer_of(body, "tracekit.cert.v2", signature, issuers)
            .ok_or(CertificateError::Issuer)?;
        let log_key = std::slice::from_ref(&issuer.issuance_log_vkey);
        let checkpoint = open_note(
            note.as_str().ok_or(Malformed)?.as_bytes(),
            log_key,
            witnesses,
        )?;
        if checkpoint.cosignatures().is_empty() || !witnesses.is_met_by(&checkpoint) {
            return Err(CertificateError::Quorum);
        }
        let (index, proof) = index
            .as_u64()
            .zip(spelling::proof(inclusion))
            .ok_or(Malformed)?;
        verify_inclusion(
            index,
            &leaf_hash(&Hash::of(document.as_bytes()).0),
            checkpoint.size,
            &checkpoint.root,
            &proof,
        )
        .map_err(|_| CertificateError::NotLogged)?;

        let subject = (
            spelling::hash(kid),
            spki,
            certified_log.unquoted().and_then(spelling::lower_hex),
        );
        if subject != (key.kid, key.spki, log_id) || key.kid.is_none() || log_id.is_none() {
            return Err(CertificateError::Subject);
        }
        let tenants: Option<Vec<_>> = tenants
            .items()
            .map(|tenant| Some(tenant_digest(&tenant.as_str()?)))
            .collect();
        Ok(Self {
            issuer: issuer.vkey.to_string(),
            serial: serial.as_str().ok_or(Malformed)?.into_owned(),
            not_before: not_before.as_i64().ok_or(Malformed)?,
            not_after: not_after.as_i64().ok_or(Malformed)?,
            tenants: tenants
                .filter(|tenants| !tenants.is_empty())
                .ok_or(Malformed)?,
        })
    }

    /// Whether a record with this `ts` may be signed. One with no readable time may not.
    pub fn is_valid_at(&self, ts: Option<Timestamp>) -> bool {
        let nanoseconds = |seconds: i64| i128::from(seconds) * 1_000_000_000;
        ts.is_some_and(|ts| {
            (nanoseconds(self.not_before)..=nanoseconds(self.not_after))
                .contains(&ts.as_nanosecond())
        })
    }

    /// The signer's own run is always covered.
    pub fn covers_tenant_of(&self, record: &Record) -> bool {
        self.tenants.contains(&record.tenant)
            || record.in_signer_run && record.tenant == tenant_digest(SIGNER_TENANT)
    }
}

/// Why a revocation does not count.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RevocationError {
    /// A member is missing, extra or of the wrong type.
    #[error("malformed revocation")]
    Malformed,
    /// No pinned issuer signed the revocation of this serial.
    #[error("revocation of serial {0:.64} not signed by a pinned issuer")]
    Issuer(String),
}

/// A pinned issuer's word that a certificate no longer counts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Revocation {
    issuer: String,
    serial: String,
    /// The last record that still counts, or -1 for none.
    pub last_seq: i64,
}

impl Revocation {
    /// `None` for another kind of document, such as the certificates in an issuer's `issuance.jsonl`.
    pub fn open(document: Json<'_>, issuers: &[Issuer]) -> Option<Result<Self, RevocationError>> {
        let [body, signature] = document
            .exactly(["revocation", "sig"])
            .filter(|[body, _]| !body.is_null())?;
        let fields = match (
            body.exactly(["serial"]),
            body.exactly(["serial", "last_seq"]),
        ) {
            (Some([serial]), _) => serial.as_str().zip(Some(-1)),
            (_, both) => both.and_then(|[serial, last_seq]| serial.as_str().zip(last_seq.as_i64())),
        };
        Some(fields.ok_or(RevocationError::Malformed).and_then(
            |(serial, last_seq)| match signer_of(body, "tracekit.retire.v2", signature, issuers) {
                Some(issuer) => Ok(Self {
                    issuer: issuer.vkey.to_string(),
                    serial: serial.into_owned(),
                    last_seq,
                }),
                None => Err(RevocationError::Issuer(serial.into_owned())),
            },
        ))
    }

    /// Whether it is of `certificate`.
    pub fn revokes(&self, certificate: &Certificate) -> bool {
        self.issuer == certificate.issuer && self.serial == certificate.serial
    }
}

/// An issuer signs the JCS form of the body with its purpose added as `t`.
fn signer_of<'i>(
    body: Json<'_>,
    purpose: &str,
    signature: Json<'_>,
    issuers: &'i [Issuer],
) -> Option<&'i Issuer> {
    let signature =
        spelling::bytes(signature).filter(|_| body.as_bytes().len() <= MAX_SIGNED_BYTES)?;
    let mut tagged = json::parse(body.as_bytes()).ok()?;
    tagged.as_object_mut()?.insert("t".into(), purpose.into());
    let message = json::canonical(&tagged);
    issuers.iter().find(|issuer| {
        issuer
            .vkey
            .ed25519()
            .is_some_and(|key| key.verify(&message, &signature))
    })
}
