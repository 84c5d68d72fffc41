//! The ways in which a public service can be reached.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::future::{OptionFuture, join_all};
use ipnet::IpNet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::bastion::{self, Bastion, BastionAddress, BastionClient};
use super::exchange::Routing;
use super::{Listener, parse_address};
use crate::http::Handler;
use crate::tls::{self, Identity};

#[derive(Debug, Clone, Default, PartialEq, Eq, clap::Args)]
pub struct ListenOptions {
    /// Address and port to serve on, such as 127.0.0.1:7380 or :443
    #[arg(long, value_name = "ADDR", value_parser = parse_address, required_unless_present = "bastion")]
    pub listen: Option<SocketAddr>,
    /// Serve HTTPS with this PEM certificate chain; a renewed file is picked up by itself
    #[arg(
        long,
        value_name = "FILE",
        requires = "tls_key",
        requires = "listen",
        help_heading = "Reachability"
    )]
    pub tls_cert: Option<PathBuf>,
    /// PEM private key of --tls-cert
    #[arg(
        long,
        value_name = "FILE",
        requires = "tls_cert",
        help_heading = "Reachability"
    )]
    pub tls_key: Option<PathBuf>,
    /// Serve under this path, such as /witness
    #[arg(long, value_name = "PATH", value_parser = parse_prefix, requires = "listen", help_heading = "Reachability")]
    pub path_prefix: Option<String>,
    /// Believe X-Forwarded-For from this address or network (repeatable)
    #[arg(long, value_name = "CIDR", value_parser = parse_network, help_heading = "Reachability")]
    pub trusted_proxy: Vec<IpNet>,
    /// Also serve through this C2SP https-bastion, with no open port (repeatable)
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Reachability")]
    pub bastion: Vec<BastionAddress>,
    /// Ed25519 PKCS#8 key by which bastions know us [default: DIR/bastion.key, made on first use]
    #[arg(
        long,
        value_name = "FILE",
        requires = "bastion",
        help_heading = "Reachability"
    )]
    pub bastion_key: Option<PathBuf>,
    /// PEM certificates to trust for bastions besides the system's roots
    #[arg(
        long,
        value_name = "FILE",
        requires = "bastion",
        help_heading = "Reachability"
    )]
    pub bastion_ca_file: Option<PathBuf>,
}

impl ListenOptions {
    /// Plain HTTP on `address`.
    pub fn plain(address: SocketAddr) -> Self {
        Self {
            listen: Some(address),
            ..Self::default()
        }
    }

    /// Reads the files that the options name, and changes nothing.
    pub fn check(&self) -> Result<()> {
        self.acceptor()?;
        self.bastion_key
            .as_deref()
            .map(bastion::read_key)
            .transpose()?;
        self.bastion_ca_file
            .as_deref()
            .map(tls::read_certificates)
            .transpose()?;
        Ok(())
    }

    /// Binds the port and prepares the bastions, whose key is kept in `state` by default.
    pub async fn bind(&self, state: &Path) -> Result<Endpoints> {
        let mut endpoints = Endpoints {
            listener: None,
            bastions: Vec::new(),
        };
        if let Some(address) = self.listen {
            let prefix = self.path_prefix.clone().unwrap_or_default();
            let routing = Routing {
                prefix,
                trusted_proxies: self.trusted_proxy.clone(),
                relayed: false,
            };
            endpoints.listener = Some(Listener {
                tls: self.acceptor()?,
                routing,
                ..Listener::bind(address).await?
            });
        }
        if !self.bastion.is_empty() {
            let client = self.bastion_client(state)?;
            endpoints.bastions = self
                .bastion
                .iter()
                .map(|address| client.at(address.clone()))
                .collect();
        }
        Ok(endpoints)
    }

    /// For serving through any bastion. It makes a key in `state` if there is none.
    pub fn bastion_client(&self, state: &Path) -> Result<BastionClient> {
        let key = match &self.bastion_key {
            Some(path) => bastion::read_key(path)?,
            None => bastion::read_or_create_key(&state.join("bastion.key"))?,
        };
        let roots = self
            .bastion_ca_file
            .as_deref()
            .map(tls::read_certificates)
            .transpose()?;
        BastionClient::new(&key, roots.unwrap_or_default())
    }

    /// Whether secrets can be sent to `address` unseen: it is on loopback, or there is a certificate.
    pub fn can_be_private(&self, address: SocketAddr) -> bool {
        is_loopback(address) || self.tls_cert.is_some()
    }

    /// Binds another port, for such an address: plain on loopback, and elsewhere with the certificate.
    pub async fn bind_private(&self, address: SocketAddr) -> Result<Listener> {
        ensure!(
            self.can_be_private(address),
            "{address} is not on loopback, and there is no --tls-cert"
        );
        Ok(Listener {
            tls: self.acceptor()?.filter(|_| !is_loopback(address)),
            ..Listener::bind(address).await?
        })
    }

    fn acceptor(&self) -> Result<Option<TlsAcceptor>> {
        let (Some(chain), Some(key)) = (&self.tls_cert, &self.tls_key) else {
            return Ok(None);
        };
        let mut config = rustls::ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Identity::load(chain, key)?);
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Some(Arc::new(config).into()))
    }
}

/// A port, bastions, or both, ready to serve.
pub struct Endpoints {
    listener: Option<Listener>,
    bastions: Vec<Bastion>,
}

impl Endpoints {
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.listener.as_ref().map(Listener::local_addr)
    }

    /// The URL of the port, then of each bastion, without the last slash.
    pub fn urls(&self) -> Vec<String> {
        self.listener
            .iter()
            .map(Listener::url)
            .chain(self.bastion_urls())
            .collect()
    }

    pub fn bastion_urls(&self) -> impl Iterator<Item = String> {
        self.bastions.iter().map(Bastion::url)
    }

    /// Serves until `stop`, then lets the requests under way finish.
    pub async fn serve(self, handler: Arc<impl Handler>, stop: CancellationToken) {
        let direct = OptionFuture::from(
            self.listener
                .map(|listener| listener.serve(handler.clone(), stop.clone())),
        );
        let relayed = join_all(
            self.bastions
                .into_iter()
                .map(|bastion| bastion.serve(handler.clone(), stop.clone())),
        );
        tokio::join!(direct, relayed);
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

fn parse_prefix(text: &str) -> Result<String, &'static str> {
    let segments = text.trim().split('/').filter(|segment| !segment.is_empty());
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    segments
        .map(|segment| {
            (segment.bytes().all(plain) && !matches!(segment, "." | ".."))
                .then(|| format!("/{segment}"))
        })
        .collect::<Option<_>>()
        .ok_or("expected a path of letters, digits and -._~, such as /witness")
}

fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let network = text
        .parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| "expected an address or a network, such as 10.0.0.0/8")
}
