//! A log's web server, down to the socket, so that it can misbehave in any way. Like a signer's, it speaks HTTP/1.0.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;

use flate2::Compression;
use flate2::write::GzEncoder;
use onlooker_evidence::tracekit::sample::{Log, Tree};

/// What a server holds. Paths have no first slash.
pub trait Files: Clone + Send + Sync + 'static {
    fn file(&self, path: &str) -> Option<Vec<u8>>;
}

impl Files for Log {
    fn file(&self, path: &str) -> Option<Vec<u8>> {
        self.get(path)
    }
}

impl Files for Tree {
    fn file(&self, path: &str) -> Option<Vec<u8>> {
        self.get(path)
    }
}

impl Files for PathBuf {
    fn file(&self, path: &str) -> Option<Vec<u8>> {
        std::fs::read(self.join(path)).ok()
    }
}

/// Writes a whole reply.
pub struct Answer(Box<Writer>);
type Writer = dyn FnOnce(&mut TcpStream) -> io::Result<()>;

impl Answer {
    /// `head` is a status and any header lines, with no last line break.
    pub fn streamed(
        head: &str,
        body: impl FnOnce(&mut TcpStream) -> io::Result<()> + 'static,
    ) -> Self {
        let head = format!("HTTP/1.0 {head}\r\n\r\n");
        Self(Box::new(move |stream| {
            stream
                .write_all(head.as_bytes())
                .and_then(|()| body(stream))
        }))
    }

    pub fn with(head: &str, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self::streamed(
            &format!("{head}\r\nContent-Length: {}", body.len()),
            move |stream| stream.write_all(&body),
        )
    }

    pub fn body(body: impl Into<Vec<u8>>) -> Self {
        Self::with("200 OK", body)
    }

    pub fn gzipped(body: &[u8]) -> Self {
        Self::with("200 OK\r\nContent-Encoding: gzip", gzip(body))
    }

    pub fn status(code: u16) -> Self {
        Self::with(&format!("{code} Refused"), "")
    }

    /// Says nothing until the client hangs up.
    pub fn silence() -> Self {
        Self(Box::new(|stream| stream.read(&mut [0]).map(drop)))
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

type Route = Arc<dyn Fn(&str) -> Answer + Send + Sync>;

#[derive(Debug, Clone)]
pub struct Request {
    pub path: String,
    pub head: String,
    pub body: String,
}

/// It answers 404 until it is told otherwise, and lasts as long as the test's process.
#[derive(Clone)]
pub struct Host {
    pub url: String,
    route: Arc<Mutex<Route>>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Host {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let host = Self {
            url,
            route: Arc::new(Mutex::new(Arc::new(|_| Answer::status(404)))),
            requests: Arc::default(),
        };
        let serving = host.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let host = serving.clone();
                thread::spawn(move || host.exchange(stream));
            }
        });
        host
    }

    fn exchange(&self, mut stream: TcpStream) -> io::Result<()> {
        let (mut reader, mut head, mut body) =
            (BufReader::new(&stream), String::new(), String::new());
        while reader.read_line(&mut head)? > 2 {}
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        reader.take(length.unwrap_or(0)).read_to_string(&mut body)?;
        let path = head.split(' ').nth(1).ok_or(io::ErrorKind::UnexpectedEof)?[1..].to_owned();
        let route = self.route.lock().unwrap().clone();
        self.requests.lock().unwrap().push(Request {
            path: path.clone(),
            head,
            body,
        });
        stream.set_nodelay(true)?;
        route(&path).0(&mut stream)
    }

    pub fn answer(&self, route: impl Fn(&str) -> Answer + Send + Sync + 'static) {
        *self.route.lock().unwrap() = Arc::new(route);
    }

    pub fn serve(&self, files: &impl Files) {
        self.serve_but(files, |_| None);
    }

    /// Serves a copy of `files`, except where `instead` has an answer.
    pub fn serve_but(
        &self,
        files: &impl Files,
        instead: impl Fn(&str) -> Option<Answer> + Send + Sync + 'static,
    ) {
        let files = files.clone();
        self.answer(move |path| {
            instead(path)
                .or_else(|| files.file(path).map(Answer::body))
                .unwrap_or(Answer::status(404))
        });
    }

    /// Answers `status` for every path that begins with `prefix`.
    pub fn withhold(&self, files: &impl Files, prefix: &str, status: u16) {
        let prefix = prefix.to_owned();
        self.serve_but(files, move |path| {
            path.starts_with(&prefix).then(|| Answer::status(status))
        });
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}
