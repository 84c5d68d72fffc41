//! One request: read it whole within the limits, find out who sent it, and hand it to the handler.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ::http::{HeaderMap, Uri, Version};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Incoming};
use ipnet::IpNet;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::forwarded;
use super::occupancy::{Charge, Seat};
use crate::http::{self, Bytes, Handler, Method, Peer, Request, Response, StatusCode, header};

const BODY_TIME_LIMIT: Duration = Duration::from_secs(30);
/// How much of a refused body is read and dropped, after the refusal is sent.
const LINGER_TIME: Duration = Duration::from_secs(2);
const LINGER_BYTES: usize = 16 << 20;
/// About what a request costs besides its headers and body.
const REQUEST_OVERHEAD: usize = 8 << 10;
/// A body up to this size, which any honest checkpoint fits, is never refused for want of room.
const SMALL_BODY: usize = 8 << 10;

/// What stands between the clients and the handler.
#[derive(Debug, Default)]
pub(super) struct Routing {
    /// Empty, or a path with a slash first and none last.
    pub prefix: String,
    pub trusted_proxies: Vec<IpNet>,
    /// The other end is a bastion, which names the client.
    pub relayed: bool,
}

impl Routing {
    fn client(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let is_trusted = |address: IpAddr| {
            self.trusted_proxies
                .iter()
                .any(|network| network.contains(&address))
        };
        let peer = peer.to_canonical();
        if !self.relayed && !is_trusted(peer) {
            return peer;
        }
        forwarded::client(
            peer,
            headers
                .get_all("x-forwarded-for")
                .into_iter()
                .map(|line| line.as_bytes()),
            is_trusted,
        )
    }

    fn strip_prefix(&self, uri: &Uri) -> Option<Uri> {
        uri.path_and_query()?
            .as_str()
            .strip_prefix(&self.prefix)
            .filter(|rest| rest.starts_with('/'))?
            .parse()
            .ok()
    }

    /// Sends the bare prefix on to `prefix/`, where a page's relative links work.
    fn outside(&self, uri: &Uri) -> Response {
        if uri.path() == self.prefix {
            http::redirect(&format!("{}/", self.prefix))
        } else {
            http::not_found()
        }
    }
}

/// What the requests of one connection share.
pub(super) struct Exchange<H> {
    pub handler: Arc<H>,
    pub routing: Arc<Routing>,
    pub peer: IpAddr,
    pub seat: Arc<Seat>,
    /// Lets the server wait until no request holds the handler: those of HTTP/2 run in tasks of their own.
    pub _running: TaskTrackerToken,
}

impl<H: Handler> Exchange<H> {
    pub async fn answer(
        self: Arc<Self>,
        request: ::http::Request<Incoming>,
    ) -> Result<::http::Response<Full<Bytes>>, Infallible> {
        let head_only = request.method() == Method::HEAD;
        // One HTTP/2 connection can leave many small replies untaken.
        let is_multiplexed = request.version() == Version::HTTP_2;
        let (mut head, mut body) = self.respond(request).await.into_parts();
        self.seat.answered(body.len());
        if head_only {
            head.headers.insert(
                header::CONTENT_LENGTH,
                std::mem::take(&mut body).len().into(),
            );
        } else if is_multiplexed || body.len() > REQUEST_OVERHEAD {
            let mut charge = Charge::new(self.seat.clone());
            // A body that the role keeps anyway, such as a large statement, takes no more memory for one more reader.
            let own_bytes = if body.is_unique() { body.len() } else { 0 };
            charge.add(REQUEST_OVERHEAD + own_bytes);
            body = Bytes::from_owner(Unsent {
                body,
                _charge: charge,
            });
        }
        Ok(::http::Response::from_parts(head, Full::new(body)))
    }

    async fn respond(&self, request: ::http::Request<Incoming>) -> Response {
        let (mut head, mut body) = request.into_parts();
        if !self.routing.prefix.is_empty() {
            let Some(inner) = self.routing.strip_prefix(&head.uri) else {
                return self.routing.outside(&head.uri);
            };
            head.uri = inner;
        }
        let mut charge = Charge::new(self.seat.clone());
        let headers: usize = head
            .headers
            .iter()
            .map(|(name, value)| name.as_str().len() + value.len() + 100)
            .sum();
        charge.add(
            REQUEST_OVERHEAD
                + headers
                + head
                    .uri
                    .path_and_query()
                    .map_or(0, |path| path.as_str().len()),
        );
        let body = match tokio::time::timeout(
            BODY_TIME_LIMIT,
            read_body(&mut body, H::MAX_BODY, &mut charge),
        )
        .await
        {
            Ok(Ok(body)) => body,
            Ok(Err((status, cause))) => {
                if head.version < Version::HTTP_2 {
                    tokio::spawn(tokio::time::timeout(LINGER_TIME, discard(body)));
                }
                return http::text(status, cause);
            }
            Err(_) => {
                return http::text(
                    StatusCode::REQUEST_TIMEOUT,
                    "the body took more than 30 seconds\n",
                );
            }
        };
        head.extensions
            .insert(Peer(self.routing.client(self.peer, &head.headers)));
        // Boxed, so that a request that stalls in its body does not hold room for the handler's state.
        Box::pin(self.handler.handle(Request::from_parts(head, body))).await
    }
}

async fn read_body(
    body: &mut Incoming,
    limit: usize,
    charge: &mut Charge,
) -> Result<Bytes, (StatusCode, String)> {
    let too_large = || {
        (
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than the limit of {limit} bytes\n"),
        )
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    // Pieces are copied, since keeping one would keep the whole buffer that it was read into.
    let mut whole = Vec::new();
    while !body.is_end_stream()
        && let Some(frame) = body.frame().await
    {
        let frame = frame.map_err(|_| {
            (
                StatusCode::BAD_REQUEST,
                "the body is cut short or malformed\n".to_owned(),
            )
        })?;
        let Some(piece) = frame.data_ref() else {
            continue;
        };
        if piece.len() > limit.saturating_sub(whole.len()) {
            return Err(too_large());
        }
        let before = whole.capacity();
        whole.extend_from_slice(piece);
        if !charge.add(whole.capacity() - before) && whole.len() > SMALL_BODY {
            return Err((
                StatusCode::SERVICE_UNAVAILABLE,
                "too many large requests are under way\n".to_owned(),
            ));
        }
    }
    Ok(whole.into())
}

/// Closing on a proxy that is still sending would lose it our answer, and make it count this server as down.
async fn discard(body: Incoming) {
    let mut rest = Limited::new(body, LINGER_BYTES);
    while let Some(Ok(_)) = rest.frame().await {}
}

/// A reply that counts against its connection until the client has taken it.
struct Unsent {
    body: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_trusted_hops_name_the_client() {
        let routing = Routing {
            trusted_proxies: vec!["10.0.0.0/8".parse().unwrap()],
            ..Routing::default()
        };
        for (peer, lines, client) in [
            ("192.0.2.1", &["198.51.100.1"][..], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            (
                "::ffff:10.0.0.1",
                &["203.0.113.9, 198.51.100.1, 10.0.0.2"],
                "198.51.100.1",
            ),
            (
                "10.0.0.1",
                &["203.0.113.9", "198.51.100.1:443"],
                "198.51.100.1",
            ),
            (
                "10.0.0.1",
                &["203.0.113.9", "é, 2001:db8::1"],
                "2001:db8::1",
            ),
            ("10.0.0.1", &["203.0.113.9, unknown"], "10.0.0.1"),
        ] {
            let mut headers = HeaderMap::new();
            for line in lines {
                headers.append("x-forwarded-for", line.as_bytes().try_into().unwrap());
            }
            assert_eq!(
                routing.client(peer.parse().unwrap(), &headers).to_string(),
                client,
                "{lines:?}"
            );
        }
    }
}
