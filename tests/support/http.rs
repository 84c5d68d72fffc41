//! A blocking client and a server for tests that are not async.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::Arc;

use onlooker_host::http::Handler;
use onlooker_host::listen::Listener;
use tokio::runtime::Runtime;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        headers
            .find(|(found, _)| found.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim())
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

#[track_caller]
pub fn get(address: SocketAddr, path: &str) -> Reply {
    request(address, "GET", path, &[], b"").unwrap()
}

#[track_caller]
pub fn post(address: SocketAddr, path: &str, body: impl AsRef<[u8]>) -> Reply {
    request(address, "POST", path, &[], body.as_ref()).unwrap()
}

/// One HTTP/1.0 exchange on its own connection. `headers` are whole lines.
pub fn request(
    address: SocketAddr,
    method: &str,
    path: &str,
    headers: &[&str],
    body: &[u8],
) -> io::Result<Reply> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(super::DEADLINE))?;
    let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    let head = format!(
        "{method} {path} HTTP/1.0\r\nHost: {address}\r\nContent-Length: {}\r\n{headers}\r\n",
        body.len()
    );
    // A server may refuse a request, and hang up, before it has all been sent.
    let sent = stream.write_all(&[head.as_bytes(), body].concat());
    let mut raw = Vec::new();
    let received = stream.read_to_end(&mut raw);
    let Some(end) = raw.windows(4).position(|window| window == b"\r\n\r\n") else {
        return Err(sent
            .and(received)
            .err()
            .unwrap_or(io::ErrorKind::UnexpectedEof.into()));
    };
    let head = String::from_utf8_lossy(&raw[..end]).into_owned();
    Ok(Reply {
        status: head[9..12].parse().unwrap(),
        head,
        body: raw.split_off(end + 4),
    })
}

/// Serves a handler, such as a closure from `Request` to `Response`, on loopback until dropped.
pub struct Server {
    pub address: SocketAddr,
    runtime: Option<Runtime>,
}

impl Server {
    pub fn start(handler: impl Handler) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime
            .block_on(Listener::bind((Ipv4Addr::LOCALHOST, 0).into()))
            .unwrap();
        let address = listener.local_addr();
        runtime.spawn(listener.serve(Arc::new(handler), Default::default()));
        Self {
            address,
            runtime: Some(runtime),
        }
    }

    /// Without a last slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Handlers that hang on purpose must not hang the test.
        self.runtime.take().unwrap().shutdown_background();
    }
}
