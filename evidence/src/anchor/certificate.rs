//! The X.509 certificates of timestamp authorities.

use std::time::Duration;

use cms::signed_data::SignerIdentifier;
use jiff::Timestamp;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use webpki::{ALL_VERIFICATION_ALGS, EndEntityCert, KeyUsage};
use x509_cert::der::Decode;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::rfc5280::ID_KP_TIME_STAMPING;
use x509_cert::ext::pkix::{ExtendedKeyUsage, SubjectKeyIdentifier};

use super::Error;

const MAX_BYTES: usize = 16 << 10;
const MALFORMED: Error = Error::Malformed("a certificate");
static TIME_STAMPING: ObjectIdentifier = ID_KP_TIME_STAMPING;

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

    pub(super) fn signed(
        &self,
        algorithm: &dyn SignatureVerificationAlgorithm,
        text: &[u8],
        signature: &[u8],
    ) -> bool {
        EndEntityCert::try_from(&self.der)
            .is_ok_and(|own| own.verify_signature(algorithm, text, signature).is_ok())
    }

    fn may_timestamp(&self) -> bool {
        matches!(self.fields.get::<ExtendedKeyUsage>(), Ok(Some((_, usages))) if usages.0.contains(&TIME_STAMPING))
    }

    /// Checks that at `time` this was a timestamping certificate under one of `roots`. Revocation is not checked.
    pub(super) fn verify_chain<'a>(
        &self,
        untrusted: impl Iterator<Item = &'a Self>,
        roots: &[Self],
        time: Timestamp,
    ) -> Result<(), Error> {
        let roots = roots.iter().filter(|root| root.is_valid_at(time));
        if self.may_timestamp() && roots.clone().any(|root| root.der == self.der) {
            return Ok(());
        }
        let anchors: Vec<_> = roots
            .filter_map(|root| webpki::anchor_from_trusted_cert(&root.der).ok())
            .collect();
        let issuers: Vec<_> = untrusted.map(|issuer| issuer.der.clone()).collect();
        let time = UnixTime::since_unix_epoch(time.as_duration().unsigned_abs());
        let usage = KeyUsage::required(TIME_STAMPING.as_bytes());
        let verified = EndEntityCert::try_from(&self.der).and_then(|signer| {
            signer
                .verify_for_usage(
                    ALL_VERIFICATION_ALGS,
                    &anchors,
                    &issuers,
                    time,
                    usage,
                    None,
                    None,
                )
                .map(|_| ())
        });
        verified.map_err(|error| Error::Chain(error.to_string()))
    }
}
