//! TLS to the database. The server's certificate is always checked.

use std::sync::Arc;

use anyhow::{Result, bail};
use onlooker_host::tls::{Identity, client_builder, provider, read_certificates};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, DEFAULT_VERSIONS, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::url::TlsFiles;

impl TlsFiles {
    pub(super) fn connector(&self, mode: SslMode) -> Result<MakeRustlsConnect> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(DEFAULT_VERSIONS)?;
        let builder = match &self.roots {
            _ if mode == SslMode::Disable => builder.with_root_certificates(RootCertStore::empty()),
            None => client_builder(Vec::new(), DEFAULT_VERSIONS)?,
            Some(path) => builder
                .dangerous()
                .with_custom_certificate_verifier(Roots::new(read_certificates(path)?)?),
        };
        Ok(MakeRustlsConnect::new(
            match (&self.certificate, &self.key) {
                (Some(certificate), Some(key)) => {
                    builder.with_client_cert_resolver(Identity::load(certificate, key)?)
                }
                (None, None) => builder.with_no_client_auth(),
                _ => bail!("sslcert and sslkey go together"),
            },
        ))
    }
}

/// Trusts what the roots issued for the host, and a server that holds the key of a root itself. PostgreSQL's manual
/// makes such a self-signed certificate, which the rules of the web's PKI refuse.
#[derive(Debug)]
struct Roots {
    certificates: Vec<CertificateDer<'static>>,
    issued: Arc<WebPkiServerVerifier>,
}

impl Roots {
    fn new(certificates: Vec<CertificateDer<'static>>) -> Result<Arc<Self>> {
        let mut roots = RootCertStore::empty();
        certificates
            .iter()
            .try_for_each(|certificate| roots.add(certificate.clone()))?;
        let issued =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?;
        Ok(Arc::new(Self {
            certificates,
            issued,
        }))
    }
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
        if self
            .certificates
            .iter()
            .any(|root| root.as_ref() == certificate.as_ref())
        {
            return Ok(ServerCertVerified::assertion());
        }
        self.issued
            .verify_server_cert(certificate, intermediates, host, ocsp_response, now)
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
