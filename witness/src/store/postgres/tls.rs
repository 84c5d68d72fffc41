//! TLS to the database. The server's certificate is always checked.

use anyhow::{Result, bail, ensure};
use onlooker_host::tls::{Identity, client_builder, provider, read_certificates};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::roots::Roots;
use super::url::TlsOptions;

impl TlsOptions {
    pub(super) fn connector(&self, mode: SslMode) -> Result<MakeRustlsConnect> {
        let versions: Vec<_> = [(2, &TLS12), (3, &TLS13)]
            .into_iter()
            .filter(|(minor, _)| (self.oldest_minor..=self.newest_minor).contains(minor))
            .map(|(_, version)| version)
            .collect();
        ensure!(
            !versions.is_empty(),
            "ssl_min_protocol_version and ssl_max_protocol_version must allow TLSv1.2 or TLSv1.3"
        );
        let builder =
            ClientConfig::builder_with_provider(provider()).with_protocol_versions(&versions)?;
        let builder = match &self.roots {
            _ if mode == SslMode::Disable => builder.with_root_certificates(RootCertStore::empty()),
            // Anyone can get a certificate from these, so the name is checked in every mode.
            None => client_builder(Vec::new(), &versions)?,
            Some(path) => builder
                .dangerous()
                .with_custom_certificate_verifier(Roots::new(
                    read_certificates(path)?,
                    self.checks_name,
                )?),
        };
        let mut config = match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => {
                builder.with_client_cert_resolver(Identity::load(certificate, key)?)
            }
            (None, None) => builder.with_no_client_auth(),
            _ => bail!("sslcert and sslkey go together"),
        };
        config.enable_sni = self.sends_name;
        Ok(MakeRustlsConnect::new(config))
    }
}
