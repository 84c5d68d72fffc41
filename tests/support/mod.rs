//! What the black-box tests share. A test crate takes it with `#[path = "../support/mod.rs"] mod support;`.

#![allow(
    dead_code,
    unused_imports,
    reason = "each test crate uses its own part"
)]
#![allow(
    clippy::expect_used,
    clippy::panic,
    clippy::unwrap_used,
    reason = "this is test code"
)]

pub mod anchors;
pub mod browser;
pub mod disk;
pub mod guide;
pub mod http;
pub mod in_process;
pub mod issuer;
pub mod monitor;
pub mod postgres;
mod process;
pub mod server;
pub mod signer_store;
pub mod tutorial;
pub mod witness;
pub mod zip;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use self::http::{Reply, Server, get, post};
pub use self::process::{Finished, Process, onlooker, program, run};

pub const DEADLINE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value, or the deadline passes.
fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || started.elapsed() > DEADLINE {
            return found;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(probe) else {
        panic!("timed out waiting for {what}")
    };
    found
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// An address on 127.0.0.1 for a child to listen on, which stays this test's across the child's restarts.
///
/// The port is below those that the system hands out, and is reserved among test processes by holding the same UDP port.
pub fn free_address() -> SocketAddr {
    let first = 10_000 + u16::try_from(std::process::id() % 200).unwrap() * 100;
    let mut addresses = (first..32_000)
        .chain(10_000..first)
        .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let reserve = |address| {
        let reservation = std::net::UdpSocket::bind(address).ok()?;
        std::mem::forget(reservation);
        std::net::TcpStream::connect(address)
            .is_err()
            .then_some(address)
    };
    addresses.find_map(reserve).expect("no free port")
}

/// Expects `text` to hold each of `parts`.
#[track_caller]
pub fn expect_parts(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Writes `tls.pem`, a certificate for 127.0.0.1 that is its own root, and `tls.key`.
pub fn write_certificate(dir: &Path) {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(dir.join("tls.pem"), certified.cert.pem()).unwrap();
    std::fs::write(dir.join("tls.key"), certified.signing_key.serialize_pem()).unwrap();
}

/// Puts a copy of the folder `from` in place of `to`.
pub fn copy_folder(from: &Path, to: &Path) {
    let _ = std::fs::remove_dir_all(to);
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        let copy = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &copy);
        } else {
            std::fs::copy(entry.path(), copy).unwrap();
        }
    }
}

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A path in `../shared`, which only ignored tests may need.
#[track_caller]
pub fn shared(path: &str) -> PathBuf {
    let path = repository("../shared").join(path);
    assert!(path.exists(), "{} is missing", path.display());
    path
}
