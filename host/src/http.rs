//! What a role sees of HTTP: whole requests in, whole responses out.

use std::net::IpAddr;

pub use bytes::Bytes;
pub use http::{HeaderValue, Method, StatusCode, header};

pub type Request = http::Request<Bytes>;
pub type Response = http::Response<Bytes>;

/// The client's address, as an extension of every request. Behind a trusted proxy or a bastion it is the one that they
/// report.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Peer(pub IpAddr);

pub trait Handler: Send + Sync + 'static {
    /// A longer request body is refused with 413 before the handler sees it.
    const MAX_BODY: usize = 256 << 10;

    /// The future is dropped if the client hangs up. The listener leaves out the body of an answer to HEAD.
    fn handle(&self, request: Request) -> impl Future<Output = Response> + Send;
}

/// A plain function is a handler, for servers that never wait.
impl<F: Fn(Request) -> Response + Send + Sync + 'static> Handler for F {
    async fn handle(&self, request: Request) -> Response {
        self(request)
    }
}

pub fn reply(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        const { HeaderValue::from_static("nosniff") },
    );
    response
}

pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    reply(status, "text/plain; charset=utf-8", body)
}

/// `body` is JSON already.
pub fn json(status: StatusCode, body: impl Into<Bytes>) -> Response {
    reply(status, "application/json", body)
}

pub fn not_found() -> Response {
    text(StatusCode::NOT_FOUND, "not found\n")
}

pub fn redirect(location: &str) -> Response {
    let Ok(location) = location.try_into() else {
        return not_found();
    };
    let mut response = text(StatusCode::PERMANENT_REDIRECT, "");
    response.headers_mut().insert(header::LOCATION, location);
    response
}

/// `allowed` is a list such as `"GET, HEAD"`.
pub fn method_not_allowed(allowed: &'static str) -> Response {
    let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "method not allowed\n");
    response
        .headers_mut()
        .insert(header::ALLOW, HeaderValue::from_static(allowed));
    response
}

/// Whether the method is GET or HEAD.
pub fn is_read(request: &Request) -> bool {
    matches!(*request.method(), Method::GET | Method::HEAD)
}
