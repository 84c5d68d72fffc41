use onlooker_host::listen::Listener;
use tokio::io::AsyncWriteExt;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::*;

/// Sends `request`, then `filler` until the server has had enough, and gives all that came back.
async fn exchange(address: SocketAddr, request: &str, filler: &[u8]) -> String {
    let (mut reader, mut writer) = TcpStream::connect(address).await.unwrap().into_split();
    writer.write_all(request.as_bytes()).await.unwrap();
    let mut reply = Vec::new();
    let fill = async {
        let mut sent = 0;
        while !filler.is_empty() && writer.write_all(filler).await.is_ok() {
            sent += filler.len();
            assert!(sent < 64 << 20, "the server never stops reading");
        }
    };
    let _ = tokio::join!(reader.read_to_end(&mut reply), fill);
    String::from_utf8(reply).unwrap()
}

#[tokio::test]
async fn endless_bodies_and_headers_are_refused() {
    let address = serve(echo).await;
    let chunk = format!("1000\r\n{}\r\n", "x".repeat(0x1000));
    let chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
    for (request, filler, status) in [
        (
            "POST / HTTP/1.1\r\nContent-Length: 4611686018427387904\r\n\r\n",
            &[b'x'; 4096][..],
            "413",
        ),
        (chunked, chunk.as_bytes(), "413"),
        (&format!("{chunked}1;"), &[b'x'; 4096], "400"),
        (&format!("{chunked}0\r\nTrailer: "), &[b'x'; 4096], "400"),
        ("GET / HTTP/1.1\r\nX: ", &[b'x'; 4096], "431"),
        ("GET / HTTP/1.1\r\n", b"X: y\r\n", "431"),
    ] {
        let reply = exchange(address, request, filler).await;
        // A reset can overtake the reply.
        assert!(
            reply.is_empty() || reply.starts_with(&format!("HTTP/1.1 {status}")),
            "{request}: {reply}"
        );
    }
    let at_limit = client()
        .post(&url(address, "/"), vec![0; 256 << 10], 100)
        .await
        .unwrap();
    assert_eq!(at_limit.1, "HTTP/1.1 / 127.0.0.1 262144 -");
    let over_limit = exchange(
        address,
        "POST / HTTP/1.1\r\nContent-Length: 262145\r\n\r\n",
        b"",
    )
    .await;
    assert!(
        over_limit.ends_with("larger than the limit of 262144 bytes\n"),
        "{over_limit}"
    );
}

#[tokio::test]
#[ignore = "needs 76 seconds"]
async fn stalled_connections_are_closed() {
    let address = serve(echo).await;
    let (silent, in_head, in_body) = tokio::join!(
        exchange(address, "", b""),
        exchange(address, "GET / HTTP/1.1\r\nHost", b""),
        exchange(
            address,
            "POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nold",
            b""
        ),
    );
    assert_eq!([silent, in_head], ["", ""]);
    assert!(in_body.starts_with("HTTP/1.1 408"), "{in_body}");
}

#[tokio::test]
async fn a_prefix_is_stripped_and_nothing_is_served_outside_it() {
    let options = ListenOptions {
        path_prefix: Some("/witness".into()),
        ..ListenOptions::plain(ANY_PORT)
    };
    let address = serve_with(options, echo).await;
    assert_eq!(
        client()
            .get(&url(address, "/witness/a?b"), 100)
            .await
            .unwrap(),
        "HTTP/1.1 /a?b 127.0.0.1 0 -"
    );
    for (path, status) in [("/a", 404), ("/witnesses/a", 404), ("/witness", 308)] {
        assert_eq!(
            client()
                .get(&url(address, path), 100)
                .await
                .unwrap_err()
                .status()
                .unwrap(),
            status,
            "{path}"
        );
    }
}

#[tokio::test]
async fn head_gets_the_length_and_no_body() {
    let reply = exchange(serve(echo).await, "HEAD / HTTP/1.0\r\n\r\n", b"").await;
    assert!(
        reply.contains("content-length: 24\r\n") && reply.ends_with("\r\n\r\n"),
        "{reply}"
    );
}

#[tokio::test]
async fn a_client_that_has_finished_sending_still_gets_its_answer() {
    struct Slow;
    impl Handler for Slow {
        async fn handle(&self, request: Request) -> Response {
            tokio::time::sleep(Duration::from_millis(50)).await;
            echo(request)
        }
    }
    let mut stream = TcpStream::connect(serve(Slow).await).await.unwrap();
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
    stream.shutdown().await.unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    assert!(reply.starts_with("HTTP/1.0 200"), "{reply}");
}

#[tokio::test]
async fn a_reply_of_any_size_is_sent_whole() {
    let address = serve(|_| http::text(StatusCode::OK, vec![0; 40 << 20])).await;
    assert_eq!(
        client()
            .get(&url(address, "/"), usize::MAX)
            .await
            .unwrap()
            .len(),
        40 << 20
    );
}

#[tokio::test]
async fn stopping_lets_a_request_finish_and_frees_the_handler() {
    #[derive(Default)]
    struct Held {
        started: Notify,
        stop: CancellationToken,
    }
    impl Handler for Held {
        async fn handle(&self, request: Request) -> Response {
            self.started.notify_one();
            self.stop.cancelled().await;
            tokio::task::yield_now().await;
            echo(request)
        }
    }
    let listener = Listener::bind(ANY_PORT).await.unwrap();
    let handler = Arc::new(Held::default());
    let address = listener.local_addr();
    let _idle = TcpStream::connect(address).await.unwrap();
    let stop = async {
        handler.started.notified().await;
        handler.stop.cancel();
    };
    let request = exchange(address, "GET / HTTP/1.1\r\n\r\n", b"");
    let (reply, (), ()) = tokio::join!(
        request,
        stop,
        listener.serve(handler.clone(), handler.stop.clone())
    );
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    assert_eq!(Arc::strong_count(&handler), 1);
}
