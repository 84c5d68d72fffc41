//! Sends the S3 library's requests through our own client, for its trust roots, its proxy, its limits, and its refusal to
//! follow a redirect.

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderValue, header};
use http_body_util::BodyExt;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use onlooker_evidence::documents::statement;
use onlooker_host::client::Client;

const MAX_CODE: usize = 64;

#[derive(Debug, Clone)]
pub(super) struct Transport(pub Client);

impl HttpConnector for Transport {
    fn connect(&self, _: &object_store::ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (mut head, body) = request.into_parts();
        // The URL gives the host, and a compressed reply would have another length and ETag than its object.
        head.headers.remove(header::HOST);
        head.headers.insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );
        let request = http::Request::from_parts(head, body.collect().await?.to_bytes());
        let response = self
            .0
            .exchange(request, statement::MAX_BYTES)
            .await
            .map_err(|error| {
                HttpError::new(
                    if error.is_transient() {
                        HttpErrorKind::Request
                    } else {
                        HttpErrorKind::Unknown
                    },
                    error,
                )
            })?;
        let succeeded = response.status().is_success();
        Ok(response.map(|body| if succeeded { body } else { error_code(&body) }.into()))
    }
}

/// All that is kept of an error's body, since AWS quotes the request there, session token and all.
fn error_code(body: &[u8]) -> Bytes {
    let after_tag =
        memchr::memmem::find(body, b"<Code>").and_then(|at| body.get(at + "<Code>".len()..));
    after_tag
        .unwrap_or_default()
        .iter()
        .copied()
        .take_while(u8::is_ascii_alphanumeric)
        .take(MAX_CODE)
        .collect()
}
