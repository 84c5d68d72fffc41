//! A witness goes on serving an honest log, in bounded memory, whatever other clients do. Every listener of the binary
//! is this one.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::log::Log;
use crate::support::{DEADLINE, Process, free_address, onlooker, post};

const STALLED: usize = 2000;
const MAX_MIB: u64 = 128;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

struct Witness {
    process: Process,
    address: SocketAddr,
    log: Log,
    _dir: tempfile::TempDir,
}

impl Witness {
    fn start() -> Self {
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
        let (dir, address, log) = (tempfile::tempdir().unwrap(), free_address(), Log::new("honest", 3));
        let mut command = onlooker(["witness", "--name", "example.com/witness", "--log", &log.vkey(), "--state"]);
        let process = Process::listening(command.arg(dir.path()).args(["--listen", &address.to_string()]), address);
        assert_eq!(post(address, "/add-checkpoint", log.submission(0)).status, 200);
        Self { process, address, log, _dir: dir }
    }

    #[track_caller]
    fn assert_cosigns(&self) {
        assert_eq!(post(self.address, "/add-checkpoint", self.log.submission(3)).status, 200);
    }

    /// Opens `count` connections that send `start` and no more, with honest requests in between.
    fn stall(&self, count: usize, start: &[u8]) -> Vec<TcpStream> {
        let open = |number| {
            let mut stream = TcpStream::connect(self.address).unwrap();
            stream.set_write_timeout(Some(DEADLINE)).unwrap();
            // The witness may hang up first.
            let _ = stream.write_all(start);
            if number % 100 == 99 {
                self.assert_cosigns();
            }
            stream
        };
        (0..count).map(open).collect()
    }
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&u32::try_from(payload.len()).unwrap().to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// The HEADERS frame of a request to `/index.html`, with `method` as its index in HPACK's static table.
fn http2_request(stream: u32, method: u8, flags: u8) -> Vec<u8> {
    frame(1, flags, stream, &[0x80 | method, 0x86, 0x85, 0x01, 1, b'a'])
}

#[test]
fn stalled_connections_neither_shut_a_log_out_nor_fill_memory() {
    let post = "POST /add-checkpoint HTTP/1.1\r\nContent-Length: 131072\r\n";
    let padding = format!("X: {}\r\n", "x".repeat(16_000));
    let streams = (1..256).step_by(2);
    let posts: Vec<u8> = streams.clone().flat_map(|stream| http2_request(stream, 3, 4)).collect();
    let gets: Vec<u8> = streams.flat_map(|stream| http2_request(stream, 2, 5)).collect();
    let no_window = frame(4, 0, 0, &[0, 4, 0, 0, 0, 0]);
    let long_header = frame(1, 0, 1, &[[0, 1, b'x', 0x7f, 0x81, 0x7c].as_slice(), &[b'x'; 15_000]].concat());
    for (connections, place, start) in [
        (STALLED, "before the first byte", Vec::new()),
        (STALLED, "in the headers", format!("{post}{padding}").into_bytes()),
        (STALLED, "in the body", format!("{post}{padding}\r\n{}", "x".repeat(131_071)).into_bytes()),
        (STALLED, "in HTTP/2 headers", [HTTP2_PREFACE, &long_header].concat()),
        (STALLED / 3, "in 128 HTTP/2 bodies", [HTTP2_PREFACE, &posts].concat()),
        (STALLED / 3, "in 128 HTTP/2 replies", [HTTP2_PREFACE, &no_window, &gets].concat()),
    ] {
        let witness = Witness::start();
        let _stalled = witness.stall(connections, &start);
        witness.assert_cosigns();
        let peak = witness.process.peak_mib();
        assert!(peak <= MAX_MIB, "stalled {place}: {peak} MiB");
    }
}

#[test]
fn past_the_limit_the_stalest_connection_makes_way() {
    let witness = Witness::start();
    let mut stalled = witness.stall(2100, b"POST");
    stalled[0].set_read_timeout(Some(DEADLINE)).unwrap();
    assert_eq!(stalled[0].read(&mut [0]).map_err(|error| error.kind()), Ok(0));
}

#[test]
fn a_log_is_served_when_descriptors_run_out() {
    let witness = Witness::start();
    let pid = Pid::from_raw(witness.process.id().try_into().unwrap());
    prlimit(pid, Resource::Nofile, Rlimit { current: Some(64), maximum: Some(64) }).unwrap();
    let _stalled = witness.stall(500, b"POST");
    witness.assert_cosigns();
    witness.process.terminate().expect_code(0);
}
