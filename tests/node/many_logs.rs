//! One node follows many small logs in little memory, and two hostile ones hold up none of the rest.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use onlooker_evidence::tracekit::sample;
use onlooker_host::http::{self, Request, StatusCode};
use onlooker_host::time;
use parking_lot::Mutex;

use crate::log::Log;
use crate::site::Site;
use crate::support::{Server, get};

/// Leaves each connection to `answer`, on a thread of its own.
fn serve_raw(answer: fn(TcpStream)) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|stream| drop(std::thread::spawn(move || answer(stream))))
    });
    address
}

fn hang(mut stream: TcpStream) {
    let _ = stream.read_to_end(&mut Vec::new());
}

fn never_end(mut stream: TcpStream) {
    let _ = stream
        .read(&mut [0; 4096])
        .and_then(|_| stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n"));
    while stream.write_all(&[b'x'; 65_536]).is_ok() {}
}

/// Gives the node's peak memory, in MiB.
fn follow(logs: usize, every: Duration) -> u64 {
    let site = Site::new();
    let mut tables = format!("[monitor-defaults]\nevery = {}\n", every.as_secs_f64());
    // Their names sort first, so they also start first.
    let hostile = [
        ("a-hanging", serve_raw(hang)),
        ("an-endless", serve_raw(never_end)),
    ];
    for (name, address) in hostile {
        let key = Log::new(name, 0).vkey();
        tables += &format!(
            "[monitor.{name}]\nkind = 'tlog-tiles'\nlog = 'http://{address}'\nlog-key = '{key}'\n"
        );
    }
    let tiled: Vec<_> = (hostile.len()..logs / 2)
        .map(|number| format!("log{number}"))
        .collect();
    tables.extend(tiled.iter().map(|name| site.add_log(name)));
    // The other half follow one Tracekit signer, each as if it were the only one.
    let signer = Arc::new(Mutex::new(
        sample::Log::new("example.com/signer", time::now()).unwrap(),
    ));
    let served = signer.clone();
    let key = signer.lock().vkey().clone();
    let server = Server::start(move |request: Request| {
        served
            .lock()
            .get(request.uri().path())
            .map_or_else(http::not_found, |body| http::text(StatusCode::OK, body))
    });
    let tracekit: Vec<_> = (logs / 2..logs)
        .map(|number| format!("signer{number}"))
        .collect();
    tables.extend(tracekit.iter().map(|name| {
        format!(
            "[monitor.{name}]\nlog = '{}'\nlog-key = '{key}'\n",
            server.url()
        )
    }));
    site.configure(&tables);

    let started = Instant::now();
    let mut node = site.start();
    println!("ready after {:.1?}", started.elapsed());
    for size in 3..6 {
        let grown = Instant::now();
        signer.lock().run("tenant", &format!("run-{size}"), 1);
        let records = signer.lock().size();
        let expected = tiled
            .iter()
            .map(|name| (name, size))
            .chain(tracekit.iter().map(|name| (name, records)));
        let mut waiting = expected.peekable();
        node.wait_until("every honest log's report", || {
            while waiting
                .next_if(|&(name, size)| site.checked_size(name) == Some(size))
                .is_some()
            {}
            waiting.peek().is_none()
        });
        println!(
            "size {size} reported after {:.1?}, at {} MiB",
            grown.elapsed(),
            node.peak_mib()
        );
        assert_eq!(
            [
                get(site.address, "/").status,
                get(site.address, "/metrics").status
            ],
            [200, 200]
        );
        tiled.iter().for_each(|name| site.grow(name));
    }
    assert_eq!(
        hostile.map(|(name, _)| site.checked_size(name)),
        [None, None]
    );
    let peak = node.peak_mib();
    node.terminate().expect_code(0);
    peak
}

#[test]
fn hostile_logs_hold_up_no_other() {
    follow(12, Duration::from_millis(200));
}

#[test]
#[ignore = "needs a release build and a minute"]
fn a_thousand_logs_fit_in_256_mib() {
    let peak = follow(1000, Duration::from_secs(10));
    assert!(peak <= 256, "{peak} MiB");
}
