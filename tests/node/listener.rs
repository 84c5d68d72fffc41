//! A witness goes on serving an honest log, in bounded memory, whatever other clients do. Every listener of the binary
//! is this one.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use onlooker_host::tls;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::log::Log;
use crate::support::{DEADLINE, Process, free_address, onlooker, write_certificate};

const STALLED: usize = 2000;
const MAX_MIB: u64 = 128;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

struct Witness {
    process: Process,
    address: SocketAddr,
    log: Log,
    tls: Option<Arc<ClientConfig>>,
    _dir: tempfile::TempDir,
}

impl Witness {
    fn start(has_tls: bool) -> Self {
        let limit = getrlimit(Resource::Nofile);
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: limit.maximum,
                ..limit
            },
        )
        .unwrap();
        let dir = tempfile::tempdir().unwrap();
        let address = free_address();
        let log = Log::new("honest", 3);
        let mut command = onlooker([
            "witness",
            "--name",
            "example.com/witness",
            "--log",
            &log.vkey(),
        ]);
        command
            .args(["--state", "state", "--listen", &address.to_string()])
            .current_dir(&dir);
        let tls = has_tls.then(|| {
            write_certificate(dir.path());
            command.args(["--tls-cert", "tls.pem", "--tls-key", "tls.key"]);
            let roots = tls::read_certificates(&dir.path().join("tls.pem")).unwrap();
            Arc::new(
                tls::client_builder(roots, rustls::DEFAULT_VERSIONS)
                    .unwrap()
                    .with_no_client_auth(),
            )
        });
        let witness = Self {
            process: Process::listening(&mut command, address),
            address,
            log,
            tls,
            _dir: dir,
        };
        witness.assert_cosigns_from(0);
        witness
    }

    fn session(&self) -> Option<ClientConnection> {
        self.tls
            .clone()
            .map(|config| ClientConnection::new(config, self.address.ip().into()).unwrap())
    }

    /// A connection that has sent `bytes`, after a handshake if there is a `session`.
    fn send(&self, session: Option<ClientConnection>, bytes: &[u8]) -> Box<dyn Read> {
        let mut socket = TcpStream::connect(self.address).unwrap();
        socket
            .set_write_timeout(Some(DEADLINE))
            .and(socket.set_read_timeout(Some(DEADLINE)))
            .unwrap();
        // The witness may hang up first.
        let Some(session) = session else {
            let _ = socket.write_all(bytes);
            return Box::new(socket);
        };
        let mut stream = StreamOwned::new(session, socket);
        let _ = stream.write_all(bytes).and_then(|()| stream.flush());
        Box::new(stream)
    }

    #[track_caller]
    fn assert_cosigns_from(&self, old: u64) {
        let body = self.log.submission(old);
        let mut status = [0; 12];
        let request = format!(
            "POST /add-checkpoint HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        self.send(self.session(), request.as_bytes())
            .read_exact(&mut status)
            .unwrap();
        assert_eq!(str::from_utf8(&status), Ok("HTTP/1.0 200"));
    }

    /// Opens `count` connections that send `start` and no more, with honest requests in between and after.
    fn stall(&self, count: usize, start: &[u8], shakes_hands: bool) -> Vec<Box<dyn Read>> {
        let open = |number| {
            let stream = self.send(shakes_hands.then(|| self.session()).flatten(), start);
            if (count - number) % 100 == 1 {
                self.assert_cosigns_from(3);
            }
            stream
        };
        (0..count).map(open).collect()
    }

    fn assert_fits(&self, place: &str) {
        let peak = self.process.peak_mib();
        println!("stalled {place}: {peak} MiB");
        assert!(peak <= MAX_MIB);
    }
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [
        &u32::try_from(payload.len()).unwrap().to_be_bytes()[1..],
        &[kind, flags],
        &stream.to_be_bytes(),
        payload,
    ]
    .concat()
}

/// The HEADERS frame of a request to `/index.html`, with `method` as its index in HPACK's static table.
fn http2_request(stream: u32, method: u8, flags: u8) -> Vec<u8> {
    frame(
        1,
        flags,
        stream,
        &[0x80 | method, 0x86, 0x85, 0x01, 1, b'a'],
    )
}

fn stall_in_requests(has_tls: bool) {
    let post = "POST /add-checkpoint HTTP/1.1\r\nContent-Length: 131072\r\n";
    let padding = format!("X: {}\r\n", "x".repeat(16_000));
    let streams = (1..256).step_by(2);
    let posts: Vec<u8> = streams
        .clone()
        .flat_map(|stream| http2_request(stream, 3, 4))
        .collect();
    let gets: Vec<u8> = streams
        .flat_map(|stream| http2_request(stream, 2, 5))
        .collect();
    let no_window = frame(4, 0, 0, &[0, 4, 0, 0, 0, 0]);
    let long_header = |stream| {
        frame(
            1,
            0,
            stream,
            &[[0, 1, b'x', 0x7f, 0x81, 0x7c].as_slice(), &[b'x'; 15_000]].concat(),
        )
    };
    let page = frame(1, 5, 1, &[0x82, 0x86, 0x84, 0x01, 1, b'a']);
    let long_get = frame(
        1,
        5,
        1,
        &[
            &http2_request(1, 2, 5)[9..],
            &[0, 1, b'x', 0x7f, 0x99, 0x74],
            &[b'x'; 15_000],
        ]
        .concat(),
    );
    for (connections, place, start) in [
        (STALLED, "before the first byte", Vec::new()),
        (
            STALLED,
            "in the headers",
            format!("{post}{padding}").into_bytes(),
        ),
        (
            STALLED,
            "in the body",
            format!("{post}{padding}\r\n{}", "x".repeat(131_071)).into_bytes(),
        ),
        (
            STALLED,
            "in HTTP/2 headers",
            [HTTP2_PREFACE, &long_header(1)].concat(),
        ),
        (
            STALLED,
            "after an answer",
            format!("GET / HTTP/1.1\r\n{padding}\r\n{post}{padding}").into_bytes(),
        ),
        (
            STALLED,
            "after an HTTP/2 answer",
            [HTTP2_PREFACE, &long_get, &long_header(3)].concat(),
        ),
        (
            STALLED,
            "after an HTTP/2 page",
            [HTTP2_PREFACE, &page, &long_header(3)].concat(),
        ),
        (
            STALLED / 3,
            "in 128 HTTP/2 bodies",
            [HTTP2_PREFACE, &posts].concat(),
        ),
        (
            STALLED / 3,
            "in 128 HTTP/2 replies",
            [HTTP2_PREFACE, &no_window, &gets].concat(),
        ),
    ] {
        let witness = Witness::start(has_tls);
        let _stalled = witness.stall(connections, &start, has_tls);
        witness.assert_fits(place);
    }
}

#[test]
fn stalled_connections_neither_shut_a_log_out_nor_fill_memory() {
    stall_in_requests(false);
}

#[test]
#[ignore = "needs a release build"]
fn nor_do_they_in_or_after_a_tls_handshake() {
    let mut hello = Vec::new();
    Witness::start(true)
        .session()
        .unwrap()
        .write_tls(&mut hello)
        .unwrap();
    let record = |start: &[u8]| {
        [
            &[22, 3, 1, 0x3e, 0x80],
            start,
            &vec![0; 16_000 - start.len()],
        ]
        .concat()
    };
    let longest_hello = [
        record(&[1, 0, 0xff, 0xff]),
        record(&[]),
        record(&[]),
        record(&[]),
    ]
    .concat();
    for (place, start) in [
        ("in the longest hello", longest_hello),
        ("after the hello", hello),
    ] {
        let witness = Witness::start(true);
        let _stalled = witness.stall(STALLED, &start, false);
        witness.assert_fits(place);
    }
    stall_in_requests(true);
}

#[test]
fn past_the_limit_the_stalest_connection_makes_way() {
    let witness = Witness::start(false);
    let mut stalled = witness.stall(2100, b"POST", false);
    assert_eq!(
        stalled[0].read(&mut [0]).map_err(|error| error.kind()),
        Ok(0)
    );
}

#[test]
fn a_log_is_served_when_descriptors_run_out() {
    let witness = Witness::start(false);
    let pid = Pid::from_raw(witness.process.id().try_into().unwrap());
    prlimit(
        pid,
        Resource::Nofile,
        Rlimit {
            current: Some(64),
            maximum: Some(64),
        },
    )
    .unwrap();
    let _stalled = witness.stall(500, b"POST", false);
    witness.process.terminate().expect_code(0);
}
