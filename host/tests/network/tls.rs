use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use rustls::server::WebPkiClientVerifier;
use tokio::io::AsyncWriteExt;

use super::*;

struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    dir: tempfile::TempDir,
}

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("ca.pem"), issuer.pem()).unwrap();
        Self { issuer, dir }
    }

    /// Writes a certificate and its key as Windows would save them.
    fn issue(&self, name: &str) -> (PathBuf, PathBuf) {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.into()])
            .unwrap()
            .signed_by(&key, &self.issuer)
            .unwrap();
        let write = |suffix, pem: String| {
            let path = self.dir.path().join(format!("{name}.{suffix}"));
            std::fs::write(&path, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
            path
        };
        (
            write("pem", certificate.pem()),
            write("key", key.serialize_pem()),
        )
    }

    fn listen(&self, name: &str) -> ListenOptions {
        let (chain, key) = self.issue(name);
        ListenOptions {
            tls_cert: Some(chain),
            tls_key: Some(key),
            ..ListenOptions::plain(ANY_PORT)
        }
    }

    fn trusted(&self) -> ClientOptions {
        ClientOptions {
            ca_file: Some(self.dir.path().join("ca.pem")),
            ..Default::default()
        }
    }
}

/// One request on a new connection.
async fn fetch(options: &ClientOptions, address: SocketAddr) -> Result<http::Bytes, String> {
    let url = format!("https://localhost:{}/", address.port())
        .parse()
        .unwrap();
    Client::new(options)
        .unwrap()
        .get(&url, 1000)
        .await
        .map_err(|error| error.to_string())
}

#[tokio::test]
async fn serves_http2_over_tls_and_picks_up_a_renewed_certificate() {
    let old = Authority::new();
    let new = Authority::new();
    let options = old.listen("localhost");
    let address = serve_with(options.clone(), echo).await;
    assert_eq!(
        fetch(&old.trusted(), address).await.unwrap(),
        "HTTP/2.0 / 127.0.0.1 0 -"
    );
    assert!(
        fetch(&new.trusted(), address)
            .await
            .unwrap_err()
            .contains("invalid peer certificate")
    );

    let (chain, key) = new.issue("localhost");
    std::fs::copy(chain, options.tls_cert.as_ref().unwrap()).unwrap();
    assert!(format!("{:#}", options.check().unwrap_err()).contains("cannot use the key"));
    // Long enough for the half-finished renewal to be seen, and passed over.
    let renewing = std::time::Instant::now();
    eventually("a reload", async || {
        let late = renewing.elapsed() > Duration::from_millis(1100);
        fetch(&old.trusted(), address).await.unwrap();
        late
    })
    .await;
    std::fs::copy(key, options.tls_key.unwrap()).unwrap();
    eventually("the new certificate", async || {
        fetch(&new.trusted(), address).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_certificate_for_another_name_is_refused() {
    let authority = Authority::new();
    let address = serve_with(authority.listen("other.invalid"), echo).await;
    assert!(
        fetch(&authority.trusted(), address)
            .await
            .unwrap_err()
            .contains("not valid for name")
    );
}

#[tokio::test]
async fn https_is_tunnelled_through_the_proxy() {
    let authority = Authority::new();
    let server = serve_with(authority.listen("log.invalid"), echo).await;
    let proxy = serve_raw(move |head, mut stream| async move {
        assert!(
            head.starts_with("CONNECT log.invalid:443 ") && !head.contains("secret"),
            "{head}"
        );
        assert!(head.contains("Basic dXNlcjpwYXNz"), "{head}");
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        tokio::io::copy_bidirectional(&mut stream, &mut TcpStream::connect(server).await?)
            .await
            .map(drop)
    });
    let proxy = Some(format!("http://user:pass@{}", proxy.await).into());
    let client = client_with(
        "secret",
        ClientOptions {
            proxy,
            ..authority.trusted()
        },
    )
    .unwrap();
    let reply = client
        .get(&"https://log.invalid/".parse().unwrap(), 100)
        .await
        .unwrap();
    assert_eq!(reply, "HTTP/2.0 / 127.0.0.1 0 Bearer secret");
}

#[tokio::test]
async fn presents_a_client_certificate() {
    let authority = Authority::new();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(authority.issuer.der().clone()).unwrap();
    let (chain, key) = authority.issue("localhost");
    let key =
        PrivateKeyDer::from_pem_slice(onlooker_host::files::read_text(&key).unwrap().as_bytes())
            .unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
                .build()
                .unwrap(),
        )
        .with_single_cert(onlooker_host::tls::read_certificates(&chain).unwrap(), key);
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind(ANY_PORT).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(mut stream) = acceptor.accept(stream).await {
                stream.read_u8().await.unwrap();
                stream
                    .write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 7\r\n\r\nwelcome")
                    .await
                    .unwrap();
                stream.shutdown().await.unwrap();
            }
        }
    });
    assert!(fetch(&authority.trusted(), address).await.is_err());
    let (chain, key) = authority.issue("monitor.invalid");
    let options = ClientOptions {
        client_cert: Some(chain),
        client_key: Some(key),
        ..authority.trusted()
    };
    assert_eq!(fetch(&options, address).await.unwrap(), "welcome");
}

#[test]
fn files_that_are_swapped_are_named_and_not_quoted() {
    let authority = Authority::new();
    let (chain, key) = authority.issue("localhost");
    let refusal = |options| format!("{:#}", Client::new(&options).unwrap_err());
    let no_roots = refusal(ClientOptions {
        ca_file: Some(key.clone()),
        ..Default::default()
    });
    assert_eq!(
        no_roots,
        format!("{} holds no PEM certificate", key.display())
    );
    let no_key = ClientOptions {
        client_cert: Some(chain.clone()),
        client_key: Some(chain.clone()),
        ..Default::default()
    };
    assert_eq!(
        refusal(no_key),
        format!("{} holds no unencrypted PEM private key", chain.display())
    );
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_as_its_own_root_for_its_name_and_dates() {
    // As `openssl req -x509` makes it.
    let ask = async |name: &str, last_year, is_trusted: bool| {
        let dir = tempfile::tempdir().unwrap();
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new([name.into()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let chain = dir.path().join("tls.pem");
        std::fs::write(&chain, params.self_signed(&key).unwrap().pem()).unwrap();
        std::fs::write(dir.path().join("tls.key"), key.serialize_pem()).unwrap();
        let listen = ListenOptions {
            tls_cert: Some(chain.clone()),
            tls_key: Some(dir.path().join("tls.key")),
            ..ListenOptions::plain(ANY_PORT)
        };
        let other = Authority::new();
        let mut options = other.trusted();
        if is_trusted {
            options.ca_file = Some(chain);
        }
        fetch(&options, serve_with(listen, echo).await).await
    };
    ask("localhost", 4000, true).await.unwrap();
    for (outcome, cause) in [
        (ask("localhost", 4000, false).await, "UnknownIssuer"),
        (ask("other.invalid", 4000, true).await, "not valid for name"),
        (ask("localhost", 2000, true).await, "expired"),
    ] {
        let error = outcome.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
