//! Serving a [`Handler`] over HTTP/1.1 and HTTP/2, to clients that may be hostile.

mod bastion;
mod exchange;
mod forwarded;
mod metered;
mod occupancy;
mod options;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustix::io::Errno;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::bastion::{Bastion, BastionAddress, BastionClient};
use self::exchange::{Exchange, Routing};
use self::metered::Metered;
use self::occupancy::{Charge, Occupancy};
pub use self::options::{Endpoints, ListenOptions};
use crate::http::Handler;

const MAX_HEADER_BYTES: usize = 16 << 10;
const MAX_STREAMS: u32 = 128;
/// About what TLS adds to a connection, before any bytes are buffered.
const TLS_OVERHEAD: usize = 8 << 10;
/// How long requests under way get to finish when we stop.
const GRACE: Duration = Duration::from_secs(3);

/// Parses `HOST:PORT`, or `:PORT` for every IPv4 address. Fits clap's `value_parser`.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let text = if text.starts_with(':') {
        &format!("0.0.0.0{text}")
    } else {
        text
    };
    let expected = "expected an address of this machine and a port, such as 127.0.0.1:8080, [::]:8080 or :8080";
    text.to_socket_addrs()
        .ok()
        .and_then(|mut addresses| addresses.next())
        .ok_or_else(|| expected.into())
}

/// A bound port.
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    routing: Routing,
}

impl Listener {
    /// Listens for plain HTTP. [`ListenOptions`] adds TLS and the rest.
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let bind = || -> io::Result<Self> {
            let socket = if address.is_ipv4() {
                TcpSocket::new_v4()
            } else {
                TcpSocket::new_v6()
            }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let socket = socket.listen(4096)?;
            Ok(Self {
                address: socket.local_addr()?,
                socket,
                tls: None,
                routing: Routing::default(),
            })
        };
        bind().with_context(|| format!("cannot listen on {address}"))
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Where the handler's `/` is, without the last slash.
    pub fn url(&self) -> String {
        format!(
            "http{}://{}{}",
            if self.tls.is_some() { "s" } else { "" },
            self.address,
            self.routing.prefix
        )
    }

    /// Serves until `stop`, then lets the requests under way finish.
    pub async fn serve(self, handler: Arc<impl Handler>, stop: CancellationToken) {
        let routing = Arc::new(self.routing);
        let protocols = Arc::new(protocols(MAX_STREAMS));
        let occupancy = Occupancy::new();
        let tasks = TaskTracker::new();
        let mut sweeps = tokio::time::interval(Duration::from_secs(1));
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept() => accepted,
                _ = sweeps.tick() => {
                    occupancy.sweep();
                    continue;
                }
                () = stop.cancelled() => break,
            };
            let (stream, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    if matches!(
                        Errno::from_io_error(&error),
                        Some(Errno::MFILE | Errno::NFILE)
                    ) {
                        occupancy.close_stalest();
                    }
                    tracing::debug!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    continue;
                }
            };
            let tls = self.tls.clone();
            let protocols = protocols.clone();
            let stop = stop.child_token();
            occupancy.admit(|seat| {
                let exchange = Exchange {
                    handler: handler.clone(),
                    routing: routing.clone(),
                    peer: peer.ip(),
                    seat,
                    _running: tasks.token(),
                };
                tokio::spawn(async move { accept(stream, tls, &protocols, exchange, stop).await })
                    .abort_handle()
            });
            // Lets the connections that were closed to make room give up their descriptors.
            tokio::task::yield_now().await;
        }
        drop(self.socket);
        tasks.close();
        let _ = tokio::time::timeout(GRACE, tasks.wait()).await;
        occupancy.close_all();
        tasks.wait().await;
    }
}

type Protocols = auto::Builder<TokioExecutor>;

fn protocols(max_streams: u32) -> Protocols {
    let mut protocols = Protocols::new(TokioExecutor::new());
    // `Occupancy` does the timing, at no cost to each request.
    protocols
        .http1()
        .header_read_timeout(None)
        .half_close(true)
        .max_buf_size(MAX_HEADER_BYTES);
    protocols
        .http2()
        .max_header_list_size(MAX_HEADER_BYTES as u32)
        .max_concurrent_streams(max_streams);
    protocols
}

async fn accept<H: Handler>(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    protocols: &Protocols,
    exchange: Exchange<H>,
    stop: CancellationToken,
) {
    let _ = stream.set_nodelay(true);
    let stream = Metered {
        stream,
        seat: exchange.seat.clone(),
    };
    let Some(tls) = tls else {
        return converse(stream, protocols, exchange, stop).await;
    };
    let mut charge = Charge::new(exchange.seat.clone());
    charge.add(TLS_OVERHEAD);
    // Boxed, so that plain connections do not carry room for the TLS state.
    Box::pin(async {
        match stop.run_until_cancelled(tls.accept(stream)).await {
            Some(Ok(mut stream)) => {
                stream.get_mut().1.set_buffer_limit(Some(MAX_HEADER_BYTES));
                converse(stream, protocols, exchange, stop).await;
            }
            Some(Err(error)) => tracing::debug!("a TLS handshake failed: {error}"),
            None => {}
        }
    })
    .await;
}

/// Answers the requests of one connection.
async fn converse<H: Handler>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    protocols: &Protocols,
    exchange: Exchange<H>,
    stop: CancellationToken,
) {
    let exchange = Arc::new(exchange);
    let service = service_fn(move |request| exchange.clone().answer(request));
    let mut connection = pin!(protocols.serve_connection(TokioIo::new(stream), service));
    match stop.run_until_cancelled(connection.as_mut()).await {
        Some(Ok(())) => {}
        Some(Err(error)) => tracing::debug!("a connection ended: {error}"),
        None => {
            connection.as_mut().graceful_shutdown();
            let _ = tokio::time::timeout(GRACE, connection).await;
        }
    }
}
