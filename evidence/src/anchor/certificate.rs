//! The X.509 certificates of timestamp authorities.

use std::time::Duration;

use cms::signed_data::SignerIdentifier;
use jiff::Timestamp;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{
    CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use webpki::{
    ALL_VERIFICATION_ALGS, EndEntityCert, ExtendedKeyUsageValidator, KeyPurposeIdIter,
    RawPublicKeyEntity,
};
use x509_cert::der::oid::db::rfc5280::ID_KP_TIME_STAMPING;
use x509_cert::der::oid::db::rfc5912::RSA_ENCRYPTION;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{ExtendedKeyUsage, SubjectKeyIdentifier};

use super::{Error, ensure};

const MAX_BYTES: usize = 16 << 10;
const MALFORMED: Error = Error::Malformed("a certificate");
const UNSUPPORTED_KEY: Error =
    Error::Unchecked("the timestamp's signer has a kind of key that we cannot check");
/// A key of 2,048 bits has a longer encoding than this.
const SHORT_RSA_KEY_BYTES: usize = 256;

/// RFC 3161 asks for the time-stamping usage in the signer's certificate, and not in its issuers'.
struct AnyUsage;

impl ExtendedKeyUsageValidator for AnyUsage {
    fn validate(&self, usages: KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        // webpki refuses an extension that is not read to its end.
        usages.into_iter().try_for_each(|usage| usage.map(drop))
    }
}

/// A well-formed certificate, of which nothing is verified yet.
#[derive(Debug, Clone)]
pub struct Certificate {
    der: CertificateDer<'static>,
    fields: x509_cert::TbsCertificate,
}

impl Certificate {
    /// Reads one certificate of at most 16 KiB.
    pub fn from_der(der: &[u8]) -> Result<Self, Error> {
        let parsed = (der.len() <= MAX_BYTES)
            .then(|| x509_cert::Certificate::from_der(der).ok())
            .flatten();
        Ok(Self {
            fields: parsed.ok_or(MALFORMED)?.tbs_certificate,
            der: der.to_vec().into(),
        })
    }

    /// Every certificate of a PEM text, which must hold one at least.
    pub fn from_pem(pem: &[u8]) -> Result<Vec<Self>, Error> {
        let all = CertificateDer::pem_slice_iter(pem)
            .map(|der| Self::from_der(&der.map_err(|_| MALFORMED)?));
        Some(all.collect::<Result<Vec<_>, _>>()?)
            .filter(|all| !all.is_empty())
            .ok_or(MALFORMED)
    }

    pub(super) fn is_valid_at(&self, time: Timestamp) -> bool {
        let validity = &self.fields.validity;
        let span = validity.not_before.to_unix_duration()..=validity.not_after.to_unix_duration();
        Duration::try_from(time.as_duration()).is_ok_and(|time| span.contains(&time))
    }

    pub(super) fn is_named_by(&self, signer: &SignerIdentifier) -> bool {
        match signer {
            SignerIdentifier::IssuerAndSerialNumber(named) => {
                named.issuer == self.fields.issuer
                    && named.serial_number == self.fields.serial_number
            }
            SignerIdentifier::SubjectKeyIdentifier(named) => {
                matches!(self.fields.get::<SubjectKeyIdentifier>(), Ok(Some((_, own))) if own == *named)
            }
        }
    }

    /// Checks a timestamp's signature under the one of `algorithms` that fits this certificate's key.
    pub(super) fn verify_signature(
        &self,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
        text: &[u8],
        signature: &[u8],
    ) -> Result<(), Error> {
        let spki = &self.fields.subject_public_key_info;
        if spki.algorithm.oid == RSA_ENCRYPTION
            && spki.subject_public_key.raw_bytes().len() <= SHORT_RSA_KEY_BYTES
        {
            return Err(UNSUPPORTED_KEY);
        }
        let spki = SubjectPublicKeyInfoDer::from(spki.to_der().map_err(|_| MALFORMED)?);
        let key = RawPublicKeyEntity::try_from(&spki).map_err(|_| MALFORMED)?;
        let outcome = algorithms
            .iter()
            .map(|algorithm| key.verify_signature(*algorithm, text, signature))
            .find(|outcome| !outcome.as_ref().is_err_and(is_unsupported))
            .ok_or(UNSUPPORTED_KEY)?;
        ensure(outcome.is_ok(), "the timestamp's signature does not verify")
    }

    fn may_timestamp(&self) -> bool {
        matches!(self.fields.get::<ExtendedKeyUsage>(), Ok(Some((_, usages))) if usages.0.contains(&ID_KP_TIME_STAMPING))
    }

    /// Checks that at `time` this was a timestamping certificate under one of `roots`. Revocation is not checked.
    pub(super) fn verify_chain<'a>(
        &self,
        untrusted: impl Iterator<Item = &'a Self>,
        roots: &[Self],
        time: Timestamp,
    ) -> Result<(), Error> {
        ensure(
            self.may_timestamp(),
            "the timestamp's signer is not certified for time stamping",
        )?;
        let roots = roots.iter().filter(|root| root.is_valid_at(time));
        if roots.clone().any(|root| root.der == self.der) {
            return Ok(());
        }
        let anchors: Vec<_> = roots
            .filter_map(|root| webpki::anchor_from_trusted_cert(&root.der).ok())
            .collect();
        let issuers: Vec<_> = untrusted.map(|issuer| issuer.der.clone()).collect();
        let time = UnixTime::since_unix_epoch(time.as_duration().unsigned_abs());
        let verified = EndEntityCert::try_from(&self.der).and_then(|signer| {
            signer
                .verify_for_usage(
                    ALL_VERIFICATION_ALGS,
                    &anchors,
                    &issuers,
                    time,
                    AnyUsage,
                    None,
                    None,
                )
                .map(|_| ())
        });
        verified.map_err(|error| {
            if is_unsupported(&error) {
                Error::Unchecked("the timestamp's certificates use an algorithm or an extension that we cannot check")
            } else {
                Error::Chain(error.to_string())
            }
        })
    }
}

/// Whether webpki gave up, as opposed to finding something wrong.
fn is_unsupported(error: &webpki::Error) -> bool {
    use webpki::Error::*;
    matches!(
        error,
        UnsupportedCertVersion
            | UnsupportedCriticalExtension
            | UnsupportedNameType
            | UnsupportedSignatureAlgorithmContext(_)
            | UnsupportedSignatureAlgorithmForPublicKeyContext(_)
            | MaximumPathDepthExceeded
    )
}
