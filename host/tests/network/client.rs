use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};

use flate2::{Compression, write::GzEncoder};
use onlooker_host::client::FetchError;
use tokio::io::AsyncWriteExt;

use super::*;

/// A server that sends `reply` and hangs up.
async fn canned(reply: impl Into<Vec<u8>>) -> Url {
    let reply = http::Bytes::from(reply.into());
    let answer = move |_, mut stream: TcpStream| {
        let reply = reply.clone();
        async move { stream.write_all(&reply).await }
    };
    url(serve_raw(answer).await, "/")
}

/// A server that sends `start`, then `piece` after each `pause`, for as long as anyone listens.
async fn endless(start: &'static str, piece: &'static [u8], pause: Duration) -> Url {
    let answer = move |_, mut stream: TcpStream| async move {
        stream.write_all(start.as_bytes()).await?;
        loop {
            stream.write_all(piece).await?;
            tokio::time::sleep(pause).await;
        }
    };
    url(serve_raw(answer).await, "/")
}

#[tokio::test]
async fn reads_from_a_server_that_closes_every_connection() {
    let client = client();
    let url = canned("HTTP/1.0 200 OK\r\n\r\ncheckpoint").await;
    for _ in 0..20 {
        assert_eq!(client.get(&url, 10).await.unwrap(), "checkpoint");
    }
    assert!(matches!(
        client.get(&url, 9).await,
        Err(FetchError::TooLarge(9))
    ));
}

#[tokio::test]
async fn a_reply_that_is_cut_short_is_an_error() {
    let url = canned("HTTP/1.0 200 OK\r\nContent-Length: 10\r\n\r\nshort").await;
    assert!(client().get(&url, 100).await.unwrap_err().is_transient());
}

#[tokio::test]
async fn gzip_is_decoded_only_up_to_the_limit() {
    let mut reply = GzEncoder::new(
        b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n".to_vec(),
        Compression::fast(),
    );
    reply.write_all(&vec![0; 2 << 20]).unwrap();
    let url = canned(reply.finish().unwrap()).await;
    assert_eq!(client().get(&url, 2 << 20).await.unwrap().len(), 2 << 20);
    assert!(matches!(
        client().get(&url, 1 << 20).await,
        Err(FetchError::TooLarge(_))
    ));
}

#[tokio::test]
async fn endless_replies_are_refused() {
    let body = endless("HTTP/1.0 200 OK\r\n\r\n", &[0; 65_536], Duration::ZERO).await;
    assert!(matches!(
        client().get(&body, 1 << 20).await,
        Err(FetchError::TooLarge(_))
    ));
    let head = endless("HTTP/1.0 200 OK\r\nX: ", &[b'x'; 65_536], Duration::ZERO).await;
    assert!(matches!(
        client().get(&head, 1 << 20).await,
        Err(FetchError::Network(_))
    ));
    let announced = canned("HTTP/1.0 200 OK\r\nContent-Length: 4611686018427387904\r\n\r\n").await;
    assert!(matches!(
        client().get(&announced, 1 << 20).await,
        Err(FetchError::TooLarge(_))
    ));
}

#[tokio::test]
async fn dripping_replies_are_refused() {
    let client = client().with_patience(Duration::from_millis(500));
    let pause = Duration::from_millis(20);
    let head = endless("HTTP/1.0 200 OK\r\nX: ", b"x", pause).await;
    assert!(matches!(
        client.get(&head, 1 << 20).await,
        Err(FetchError::Silent(_))
    ));
    let body = endless("HTTP/1.0 200 OK\r\n\r\n", b"x", pause).await;
    // On a busy machine even the head can be late.
    assert!(matches!(
        client.get(&body, 1 << 20).await,
        Err(FetchError::Slow | FetchError::Silent(_))
    ));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    static VISITS: AtomicUsize = AtomicUsize::new(0);
    let elsewhere = serve(|request| {
        VISITS.fetch_add(1, Ordering::SeqCst);
        echo(request)
    });
    let url = canned(format!(
        "HTTP/1.0 307 Go\r\nLocation: http://{}/\r\n\r\n",
        elsewhere.await
    ))
    .await;
    let client = client_with("secret", Default::default()).unwrap();
    let error = client.get(&url, 100).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "the server answered 307 Temporary Redirect, and redirects are not followed"
    );
    assert_eq!(client.post(&url, "", 100).await.unwrap().0, 307);
    assert_eq!(VISITS.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn retry_after_is_read_in_both_forms_and_capped() {
    for (value, seconds) in [
        ("7", Some(7)),
        ("Fri, 01 Jan 2100 00:00:00 GMT", Some(3600)),
        ("Fri, 01 Jan 2100 00:00:00 UTC", Some(3600)),
        ("soon", None),
    ] {
        let url = canned(format!(
            "HTTP/1.0 429 Their Words\r\nRetry-After: {value}\r\n\r\nbody"
        ))
        .await;
        let error = client().get(&url, 100).await.unwrap_err();
        assert_eq!(error.retry_after(), seconds.map(Duration::from_secs));
        assert!(error.is_transient());
        assert!(
            error
                .to_string()
                .starts_with("the server answered 429 Too Many Requests")
        );
    }
}

#[tokio::test]
async fn a_token_follows_its_file_and_is_never_shown() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff} first \r\n").unwrap();
    let client = Client::new(&ClientOptions {
        token_file: Some(file.path().into()),
        ..Default::default()
    })
    .unwrap();
    let url = url(serve(echo).await, "/");
    assert!(
        client
            .get(&url, 100)
            .await
            .unwrap()
            .ends_with(b" Bearer first")
    );
    assert!(
        client
            .anonymous()
            .get(&url, 100)
            .await
            .unwrap()
            .ends_with(b" -")
    );
    std::fs::write(&file, "second").unwrap();
    eventually("the new token", async || {
        client
            .get(&url, 100)
            .await
            .unwrap()
            .ends_with(b" Bearer second")
    })
    .await;
    assert!(!format!("{client:?}").contains("second"));
    assert!(
        !format!(
            "{:?}",
            client_with("second\nline", Default::default()).unwrap_err()
        )
        .contains("second")
    );
}

#[tokio::test]
async fn plain_http_goes_through_the_proxy_but_credentials_do_not() {
    let proxy = serve_raw(|head, mut stream| async move {
        stream
            .write_all(format!("HTTP/1.0 200 OK\r\n\r\n{head}").as_bytes())
            .await
    });
    let proxy = Some(format!("http://{}", proxy.await).into());
    let options = ClientOptions {
        proxy,
        ..Default::default()
    };
    let client = Client::new(&options).unwrap();
    let remote = "http://log.invalid/checkpoint".parse().unwrap();
    assert!(
        client
            .get(&remote, 1000)
            .await
            .unwrap()
            .starts_with(b"GET http://log.invalid/checkpoint ")
    );
    let server = serve(echo).await;
    let direct = client
        .direct()
        .get(
            &format!("http://0.0.0.0:{}/", server.port())
                .parse()
                .unwrap(),
            1000,
        )
        .await;
    assert_eq!(direct.unwrap(), "HTTP/1.1 / 127.0.0.1 0 -");

    let with_token = client_with("secret", options).unwrap();
    assert!(matches!(
        with_token.get(&remote, 1000).await,
        Err(FetchError::Insecure)
    ));
    let with_password = "http://user:secret@log.invalid/".parse().unwrap();
    assert!(matches!(
        client.get(&with_password, 1000).await,
        Err(FetchError::Insecure)
    ));
    let local = url(server, "/");
    assert_eq!(
        with_token.get(&local, 1000).await.unwrap(),
        "HTTP/1.1 / 127.0.0.1 0 Bearer secret"
    );
}

#[tokio::test]
async fn a_contact_goes_into_the_user_agent_and_a_429_without_one_suggests_it() {
    let answer = |head: String, mut stream: TcpStream| async move {
        let status = if head.contains(" (ops@monitor.example)\r\n") {
            200
        } else {
            429
        };
        stream
            .write_all(format!("HTTP/1.0 {status} X\r\n\r\n").as_bytes())
            .await
    };
    let url = url(serve_raw(answer).await, "/");
    let get_as = async |contact: Option<&str>| {
        let options = ClientOptions {
            contact: contact.map(String::from),
            ..ClientOptions::default()
        };
        let reply = Client::new(&options).unwrap().get(&url, 1).await;
        reply.map_err(|error| error.to_string())
    };
    get_as(Some("ops@monitor.example")).await.unwrap();
    assert!(get_as(None).await.unwrap_err().contains("--contact"));
    assert!(
        !get_as(Some("other"))
            .await
            .unwrap_err()
            .contains("--contact")
    );
}
