//! Certificates, keys and roots from PEM files, for both ends of a connection.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, WantsClientCert, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, SignatureScheme,
    SupportedProtocolVersion,
};
use rustls_platform_verifier::Verifier;
use zeroize::Zeroizing;

use crate::files;
use crate::reloading::Reloading;

pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    PROVIDER.clone()
}

/// Every certificate in a PEM file, which must hold at least one.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(files::read_text(path)?.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|_| anyhow!("{} is not well-formed PEM", path.display()))?;
    ensure!(
        !certificates.is_empty(),
        "{} holds no PEM certificate",
        path.display()
    );
    Ok(certificates)
}

pub(crate) fn read_private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    // The parser's errors can quote the file.
    PrivateKeyDer::from_pem_slice(Zeroizing::new(files::read_text(path)?).as_bytes())
        .map_err(|_| anyhow!("{} holds no unencrypted PEM private key", path.display()))
}

/// The start of a client's configuration that trusts the system's roots and `extra_roots`.
pub fn client_builder(
    extra_roots: Vec<CertificateDer<'static>>,
    versions: &[&'static SupportedProtocolVersion],
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let issued = Verifier::new_with_extra_roots(extra_roots.clone(), provider())
        .context("cannot load the trusted roots")?;
    let verifier = Roots {
        issued,
        extra_roots,
    };
    let builder =
        ClientConfig::builder_with_provider(provider()).with_protocol_versions(versions)?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier)))
}

/// Trusts what a root issued, and a server whose certificate is one of the extra roots itself. `openssl req -x509` marks
/// a self-signed certificate as an authority's, which the rules of the web's PKI refuse for a server.
#[derive(Debug)]
struct Roots {
    issued: Verifier,
    extra_roots: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Roots {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self
            .issued
            .verify_server_cert(certificate, intermediates, host, ocsp_response, now)
        {
            // webpki gives this error only after the certificate's dates have passed its check.
            Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                if matches!(
                    cause.0.downcast_ref(),
                    Some(webpki::Error::CaUsedAsEndEntity)
                ) =>
            {
                if !self.extra_roots.contains(certificate) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                verify_server_name(&certificate.try_into()?, host)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.issued
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.issued
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.issued.supported_verify_schemes()
    }
}

/// A certificate chain and its key. Each handshake gets the latest pair on disk that belongs together.
#[derive(Debug)]
pub struct Identity(Reloading<Arc<CertifiedKey>>);

impl Identity {
    pub fn load(chain: &Path, key: &Path) -> Result<Arc<Self>> {
        let chain = chain.to_owned();
        let key = key.to_owned();
        let pair = Reloading::new(move || {
            certified_key(read_certificates(&chain)?, read_private_key(&key)?)
                .map(Arc::new)
                .with_context(|| {
                    format!(
                        "cannot use the key {} with {}",
                        key.display(),
                        chain.display()
                    )
                })
        })?;
        Ok(Arc::new(Self(pair)))
    }
}

/// As `CertifiedKey::from_der`, which refuses the X.509 version 1 certificates that PostgreSQL's manual makes.
fn certified_key(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<CertifiedKey> {
    let key = provider().key_provider.load_private_key(key)?;
    // rustls reads that version only as a root, whose public key it gives without the outer tag.
    let mut parsed = rustls::RootCertStore::empty();
    parsed.add(chain.first().context("there is no certificate")?.clone())?;
    let is_certified = |own: &[u8]| {
        parsed
            .roots
            .iter()
            .all(|it| own.ends_with(&it.subject_public_key_info))
    };
    ensure!(
        key.public_key().is_none_or(|own| is_certified(&own)),
        "the certificate is for another key"
    );
    Ok(CertifiedKey::new(chain, key))
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.get())
    }
}

impl ResolvesClientCert for Identity {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.0.get())
    }

    fn has_certs(&self) -> bool {
        true
    }
}
