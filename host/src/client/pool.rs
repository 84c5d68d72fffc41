//! Connections, shared by every client that has the same TLS and proxy settings.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use reqwest::{ClientBuilder, NoProxy, Proxy, redirect};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use url::Url;

use super::{ClientOptions, FetchError};
use crate::tls::{self, Identity};

#[derive(PartialEq)]
struct Settings {
    roots: Vec<CertificateDer<'static>>,
    identity: Option<(PathBuf, PathBuf)>,
    proxy: Option<Url>,
}

pub(super) struct Pool {
    settings: Settings,
    identity: Option<Arc<Identity>>,
    local: OnceLock<reqwest::Client>,
    remote: OnceLock<reqwest::Client>,
}

impl Pool {
    pub fn shared(options: &ClientOptions) -> Result<Arc<Self>> {
        static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());

        let mut roots = Vec::new();
        if let Some(path) = &options.ca_file {
            roots = tls::read_certificates(path)?;
            let unusable = || {
                format!(
                    "{} holds a certificate that cannot be a root",
                    path.display()
                )
            };
            roots
                .iter()
                .try_for_each(|root| RootCertStore::empty().add(root.clone()))
                .with_context(unusable)?;
        }
        let settings = Settings {
            roots,
            identity: options.client_cert.clone().zip(options.client_key.clone()),
            proxy: options
                .proxy
                .as_ref()
                .map(|proxy| proxy.resolve("--proxy"))
                .transpose()?,
        };
        let mut pools = POOLS.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        if let Some(pool) = pools
            .iter()
            .filter_map(Weak::upgrade)
            .find(|pool| pool.settings == settings)
        {
            return Ok(pool);
        }
        let identity = settings
            .identity
            .as_ref()
            .map(|(chain, key)| Identity::load(chain, key))
            .transpose()?;
        let pool = Arc::new(Self {
            settings,
            identity,
            local: OnceLock::new(),
            remote: OnceLock::new(),
        });
        pools.push(Arc::downgrade(&pool));
        Ok(pool)
    }

    /// For plain HTTP to this machine or its link. It loads no roots, and uses no proxy, which would see the token.
    pub fn local(&self) -> Result<&reqwest::Client, FetchError> {
        built(&self.local, |builder| {
            Ok(builder.no_proxy().tls_certs_only([]))
        })
    }

    pub fn remote(&self) -> Result<&reqwest::Client, FetchError> {
        built(&self.remote, |mut builder| {
            let trusting =
                tls::client_builder(self.settings.roots.clone(), rustls::DEFAULT_VERSIONS)?;
            let mut config = match &self.identity {
                Some(identity) => trusting.with_client_cert_resolver(identity.clone()),
                None => trusting.with_no_client_auth(),
            };
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            if let Some(proxy) = &self.settings.proxy {
                let proxy = Proxy::all(proxy.clone()).map_err(reqwest::Error::without_url)?;
                builder = builder.proxy(proxy.no_proxy(NoProxy::from_env()));
            }
            Ok(builder.tls_backend_preconfigured(config))
        })
    }
}

fn built(
    cell: &OnceLock<reqwest::Client>,
    configure: impl FnOnce(ClientBuilder) -> Result<ClientBuilder>,
) -> Result<&reqwest::Client, FetchError> {
    if let Some(client) = cell.get() {
        return Ok(client);
    }
    let builder = reqwest::Client::builder()
        .user_agent(super::USER_AGENT)
        .redirect(redirect::Policy::none())
        .pool_max_idle_per_host(32)
        // Without pings, requests would queue for ever on an HTTP/2 connection whose peer has vanished.
        .http2_keep_alive_interval(Duration::from_secs(10))
        .http2_keep_alive_timeout(Duration::from_secs(10));
    let client = configure(builder).and_then(|builder| Ok(builder.build()?));
    let client = client.map_err(|error| FetchError::Setup(format!("{error:#}")))?;
    Ok(cell.get_or_init(|| client))
}

impl fmt::Debug for Pool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Pool(..)")
    }
}
