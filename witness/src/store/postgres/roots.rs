//! Checks a server against `sslrootcert`.
//!
//! PostgreSQL's manual makes three kinds of certificate that the rules of the web's PKI refuse: a self-signed one, one
//! of X.509 version 1, and one that has its host only in the common name. libpq takes them, and so do we.

use std::sync::Arc;

use onlooker_host::tls::provider;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{Any, Decode, Encode};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{Certificate, Version};

#[derive(Debug)]
pub(super) struct Roots {
    certificates: Vec<CertificateDer<'static>>,
    anchors: RootCertStore,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Roots {
    pub(super) fn new(
        certificates: Vec<CertificateDer<'static>>,
        checks_name: bool,
    ) -> Result<Arc<Self>, Error> {
        let mut anchors = RootCertStore::empty();
        for certificate in &certificates {
            anchors.add(certificate.clone())?;
        }
        Ok(Arc::new(Self {
            certificates,
            anchors,
            checks_name,
            algorithms: provider().signature_verification_algorithms,
        }))
    }

    /// Such a certificate has no extensions, so its issuer and its dates are all there is to check.
    /// The issuer must be a root itself: chains are left to the web's rules.
    fn verify_version_1(
        &self,
        certificate: &Certificate,
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let signed = &certificate.tbs_certificate;
        let message = signed.to_der().map_err(|_| CertificateError::BadEncoding)?;
        let algorithms = self.algorithms.all.iter().copied();
        let algorithms =
            algorithms.filter(|it| is_named(&it.signature_alg_id(), &signed.signature));
        let signature = certificate.signature.raw_bytes();
        let is_issuer = |root: Certificate| {
            root.tbs_certificate.subject == signed.issuer
                && has_signed(&root, algorithms.clone(), &message, signature)
        };
        if !self.certificates.iter().flat_map(parse).any(is_issuer) {
            Err(CertificateError::UnknownIssuer)
        } else if now.as_secs() < signed.validity.not_before.to_unix_duration().as_secs() {
            Err(CertificateError::NotValidYet)
        } else if now.as_secs() > signed.validity.not_after.to_unix_duration().as_secs() {
            Err(CertificateError::Expired)
        } else {
            Ok(())
        }
    }

    /// The common name counts only if the certificate has no other names, and no issuer has limits on names that it
    /// would escape.
    fn is_common_name(
        &self,
        host: &ServerName<'_>,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
    ) -> bool {
        let is_unlimited = |issuer| {
            parse(issuer).is_ok_and(|it| !has_extension(&it, rfc5280::ID_CE_NAME_CONSTRAINTS))
        };
        let Ok(certificate) = parse(certificate) else {
            return false;
        };
        let subject = certificate.tbs_certificate.subject.0.iter();
        let common_name = subject
            .flat_map(|part| part.0.iter())
            .find(|it| it.oid == rfc4519::CN);
        !has_extension(&certificate, rfc5280::ID_CE_SUBJECT_ALT_NAME)
            && self
                .certificates
                .iter()
                .chain(intermediates)
                .all(is_unlimited)
            && common_name.is_some_and(|name| names_host(name.value.value(), host))
    }
}

/// A leading `*` stands for one label of a DNS name.
fn names_host(name: &[u8], host: &ServerName<'_>) -> bool {
    let text = host.to_str();
    match (name.strip_prefix(b"*."), host) {
        (Some(domain), ServerName::DnsName(_)) => text
            .split_once('.')
            .is_some_and(|(_, rest)| rest.as_bytes().eq_ignore_ascii_case(domain)),
        _ => text.as_bytes().eq_ignore_ascii_case(name),
    }
}

fn parse(certificate: &CertificateDer<'_>) -> Result<Certificate, CertificateError> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)
}

fn has_extension(certificate: &Certificate, id: ObjectIdentifier) -> bool {
    let mut extensions = certificate.tbs_certificate.extensions.iter().flatten();
    extensions.any(|extension| extension.extn_id == id)
}

/// rustls names an algorithm by the content of its identifier.
fn is_named(name: &[u8], algorithm: &AlgorithmIdentifierOwned) -> bool {
    Any::encode_from(algorithm).is_ok_and(|encoded| encoded.value() == name)
}

/// Whether the key in `signer` made `signature` by one of `algorithms`.
fn has_signed(
    signer: &Certificate,
    algorithms: impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    algorithms
        .filter(|it| is_named(&it.public_key_alg_id(), &key.algorithm))
        .any(|it| {
            it.verify_signature(key.subject_public_key.raw_bytes(), message, signature)
                .is_ok()
        })
}

impl ServerCertVerifier for Roots {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self
            .certificates
            .iter()
            .any(|root| root.as_ref() == certificate.as_ref())
        {
            return Ok(ServerCertVerified::assertion());
        }
        let decoded = parse(certificate)?;
        let by_other_names = if decoded.tbs_certificate.version == Version::V1 {
            self.verify_version_1(&decoded, now)?;
            Err(CertificateError::NotValidForName.into())
        } else {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.anchors,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            verify_server_name(&parsed, host)
        };
        if self.checks_name && !self.is_common_name(host, certificate, intermediates) {
            by_other_names?;
        }
        Ok(ServerCertVerified::assertion())
    }

    // rustls's own checks of the handshake would refuse a certificate of version 1 again.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let schemes = self.algorithms.mapping.iter();
        let algorithms = schemes
            .filter(|(scheme, _)| *scheme == signature.scheme)
            .flat_map(|(_, algorithms)| algorithms.iter().copied());
        has_signed(
            &parse(certificate)?,
            algorithms,
            message,
            signature.signature(),
        )
        .then(HandshakeSignatureValid::assertion)
        .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(certificate)?.tbs_certificate.subject_public_key_info;
        let key = key.to_der().map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_common_name_stands_for_itself_or_for_one_label() {
        for (name, host, expected) in [
            ("DB.example", "db.example", true),
            ("*.example", "db.example", true),
            ("*.example", "a.db.example", false),
            ("*.example", "example", false),
            ("db.example\0.other", "db.example", false),
            ("192.0.2.1", "192.0.2.1", true),
            ("*.0.2.1", "192.0.2.1", false),
        ] {
            let host = ServerName::try_from(host).unwrap();
            assert_eq!(names_host(name.as_bytes(), &host), expected, "{name}");
        }
    }
}
