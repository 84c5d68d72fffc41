//! Requests that a library has built and signed, sent with this client's connections and limits.

use std::time::Duration;

use bytes::Bytes;

use super::{Client, Download, FetchError, parse_url};

/// A body earns its request another second for each of these.
const UPLOAD_BYTES_PER_SECOND: usize = 64 << 10;

impl Client {
    /// Gives the reply whatever its status.
    pub async fn exchange(
        &self,
        request: http::Request<Bytes>,
        limit: usize,
    ) -> Result<http::Response<Bytes>, FetchError> {
        let (head, body) = request.into_parts();
        let url = parse_url(&head.uri.to_string()).map_err(FetchError::Setup)?;
        let upload = Duration::from_secs((body.len() / UPLOAD_BYTES_PER_SECOND) as u64);
        let request = self
            .request(head.method, &url)?
            .headers(head.headers)
            .body(body);
        let mut response = self
            .with_patience(self.timeout + upload)
            .send(request)
            .await?;
        let mut reply = http::Response::new(Bytes::new());
        *reply.status_mut() = response.status();
        *reply.headers_mut() = std::mem::take(response.headers_mut());
        *reply.body_mut() = Download::new(response, limit, self.timeout)?
            .collect()
            .await?;
        Ok(reply)
    }
}
