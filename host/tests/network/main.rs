//! The client, the listener and alerts, against each other and against servers that misbehave on purpose.

#![cfg(test)]

mod alerts;
mod client;
mod listener;
mod tls;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use onlooker_host::client::{Client, ClientOptions, Url};
use onlooker_host::http::{self, Handler, Peer, Request, Response, StatusCode};
use onlooker_host::listen::ListenOptions;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};

const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

fn client() -> Client {
    Client::new(&ClientOptions::default()).unwrap()
}

/// The token outlives its file, as it does when a renewal fails.
fn client_with(token: &str, options: ClientOptions) -> anyhow::Result<Client> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, token)?;
    Client::new(&ClientOptions {
        token_file: Some(file.path().into()),
        ..options
    })
}

fn url(address: SocketAddr, path: &str) -> Url {
    format!("http://{address}{path}").parse().unwrap()
}

/// Answers with what the handler was given.
fn echo(request: Request) -> Response {
    let Peer(peer) = request.extensions().get().unwrap();
    let token = request
        .headers()
        .get("authorization")
        .map_or("-", |value| value.to_str().unwrap());
    let version = request.version();
    let path = request.uri().path_and_query().unwrap();
    let length = request.body().len();
    http::text(
        StatusCode::OK,
        format!("{version:?} {path} {peer} {length} {token}"),
    )
}

async fn serve_with(options: ListenOptions, handler: impl Handler) -> SocketAddr {
    let endpoints = options.bind("unused".as_ref()).await.unwrap();
    let address = endpoints.local_addr().unwrap();
    tokio::spawn(endpoints.serve(Arc::new(handler), Default::default()));
    address
}

async fn serve(handler: impl Handler) -> SocketAddr {
    serve_with(ListenOptions::plain(ANY_PORT), handler).await
}

/// A server that reads a request's head, then leaves the connection to `answer`.
async fn serve_raw<F>(answer: impl Fn(String, TcpStream) -> F + Send + 'static) -> SocketAddr
where
    F: Future<Output = std::io::Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind(ANY_PORT).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(stream.read_u8().await.unwrap().into());
            }
            tokio::spawn(answer(head, stream));
        }
    });
    address
}

async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let met = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), met)
        .await
        .expect(what);
}
