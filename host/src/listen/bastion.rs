//! The backend's side of C2SP https-bastion: dial out with TLS 1.3, prove an Ed25519 key, and serve HTTP/2 on that
//! connection.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use hyper_util::rt::TokioTimer;
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, KeyPair, KeyUsagePurpose, PKCS_ED25519};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::{Host, Url};
use zeroize::Zeroizing;

use super::exchange::{Exchange, Routing};
use super::occupancy::Occupancy;
use crate::http::Handler;
use crate::time::Backoff;
use crate::{files, tls};

const PROTOCOL: &[u8] = b"bastion/0";
const DIAL_TIME_LIMIT: Duration = Duration::from_secs(10);
const PING_EVERY: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Every client of the bastion shares the one connection.
const MAX_STREAMS: u32 = 2048;

/// `HOST`, `HOST:PORT` or `https://HOST[:PORT]`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct BastionAddress {
    host: ServerName<'static>,
    port: u16,
    origin: String,
}

impl FromStr for BastionAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let url = Url::parse(&format!(
                "https://{}",
                text.trim().trim_start_matches("https://")
            ))
            .ok()?;
            let host = match url.host().filter(|_| url.path() == "/")? {
                Host::Domain(name) => name.to_owned().try_into().ok()?,
                Host::Ipv4(address) => IpAddr::from(address).into(),
                Host::Ipv6(address) => IpAddr::from(address).into(),
            };
            Some(Self {
                host,
                port: url.port_or_known_default()?,
                origin: url.origin().ascii_serialization(),
            })
        };
        parse().ok_or("expected a host and optionally a port, such as bastion.example.org:443")
    }
}

/// One spelling for each address: `https://HOST[:PORT]`.
impl fmt::Display for BastionAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.origin)
    }
}

pub(super) fn read_key(path: &Path) -> Result<KeyPair> {
    let key = KeyPair::try_from(&tls::read_private_key(path)?)
        .ok()
        .filter(|key| key.algorithm() == &PKCS_ED25519);
    key.with_context(|| format!("{} is not an Ed25519 key", path.display()))
}

pub(super) fn read_or_create_key(path: &Path) -> Result<KeyPair> {
    if !path.exists() {
        files::create_secret(
            path,
            Zeroizing::new(KeyPair::generate_for(&PKCS_ED25519)?.serialize_pem()).as_bytes(),
        )?;
    }
    read_key(path)
}

/// The key by which bastions know us, and the roots by which we know them.
#[derive(Clone)]
pub struct BastionClient {
    connector: TlsConnector,
    key_hash: String,
}

impl BastionClient {
    pub(super) fn new(key: &KeyPair, roots: Vec<CertificateDer<'static>>) -> Result<Self> {
        let mut certificate = CertificateParams::default();
        certificate.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        certificate.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let chain = vec![certificate.self_signed(key)?.into()];
        let mut config = tls::client_builder(roots, &[&rustls::version::TLS13])?
            .with_client_auth_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![PROTOCOL.into()];
        // The bastion must see the certificate on every connection.
        config.resumption = rustls::client::Resumption::disabled();
        let connector = TlsConnector::from(Arc::new(config));
        let key_hash = hex::encode(digest(&SHA256, key.public_key_raw()));
        tracing::info!("bastions must allow the key hash {key_hash}");
        Ok(Self {
            connector,
            key_hash,
        })
    }

    /// Nothing is dialled before [`Bastion::serve`].
    pub fn at(&self, address: BastionAddress) -> Bastion {
        Bastion {
            address,
            client: self.clone(),
        }
    }
}

/// One bastion to serve through.
pub struct Bastion {
    address: BastionAddress,
    client: BastionClient,
}

impl Bastion {
    /// Where clients reach us through it, without the last slash.
    pub fn url(&self) -> String {
        format!("{}/{}", self.address, self.client.key_hash)
    }

    /// Serves until `stop`, dialling again whenever the connection is lost.
    pub async fn serve(self, handler: Arc<impl Handler>, stop: CancellationToken) {
        let mut protocols = super::protocols(MAX_STREAMS).http2_only();
        protocols
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_EVERY);
        let routing = Arc::new(Routing {
            relayed: true,
            ..Routing::default()
        });
        let seat = Occupancy::new().seat();
        let requests = TaskTracker::new();
        let mut backoff = Backoff::new(Duration::from_millis(250), LONGEST_PAUSE);
        while let Some(dialled) = stop
            .run_until_cancelled(tokio::time::timeout(DIAL_TIME_LIMIT, self.dial()))
            .await
        {
            let failure = match dialled.context("no answer within 10 seconds").flatten() {
                Ok((stream, peer)) => {
                    tracing::info!("serving through the bastion at {}", self.url());
                    let since = Instant::now();
                    let exchange = Exchange {
                        handler: handler.clone(),
                        routing: routing.clone(),
                        peer,
                        seat: seat.clone(),
                        _running: requests.token(),
                    };
                    super::converse(stream, &protocols, exchange, stop.clone()).await;
                    if since.elapsed() > LONGEST_PAUSE {
                        backoff.reset();
                    }
                    anyhow::anyhow!("the connection was lost")
                }
                Err(error) => error,
            };
            if !stop.is_cancelled() {
                let pause = backoff.pause();
                tracing::warn!(
                    "bastion {}: {failure:#}; trying again in {pause:?}",
                    self.address.origin
                );
                stop.run_until_cancelled(tokio::time::sleep(pause)).await;
            }
        }
        requests.close();
        requests.wait().await;
    }

    async fn dial(&self) -> Result<(BufReader<TlsStream<TcpStream>>, IpAddr)> {
        let BastionAddress { host, port, .. } = &self.address;
        let stream = TcpStream::connect((&*host.to_str(), *port))
            .await
            .context("cannot connect")?;
        stream.set_nodelay(true)?;
        let peer = stream.peer_addr()?.ip();
        let stream = self
            .client
            .connector
            .connect(host.clone(), stream)
            .await
            .context("the TLS handshake failed")?;
        ensure!(
            stream.get_ref().1.alpn_protocol() == Some(PROTOCOL),
            "the server is not a bastion"
        );
        // In TLS 1.3 a client learns that its certificate was refused only when it reads.
        let refused = || {
            format!(
                "it hung up; does it allow the key hash {}?",
                self.client.key_hash
            )
        };
        let mut stream = BufReader::new(stream);
        ensure!(
            !stream.fill_buf().await.with_context(refused)?.is_empty(),
            refused()
        );
        Ok((stream, peer))
    }
}
