//! A reply's body, under a limit on its size and a floor on its rate.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use tokio::time::Instant;

use super::{FetchError, dates};

const MIN_BYTES_PER_SECOND: f64 = 8192.0;

#[derive(Debug)]
pub struct Download {
    response: reqwest::Response,
    limit: usize,
    received: usize,
    timeout: Duration,
    /// Waiting spends this and bytes earn it back, up to `timeout`. Time that the caller takes costs nothing.
    credit: Duration,
}

impl Download {
    pub(super) fn new(
        response: reqwest::Response,
        limit: usize,
        timeout: Duration,
    ) -> Result<Self, FetchError> {
        if response
            .content_length()
            .is_some_and(|length| length > limit as u64)
        {
            return Err(FetchError::TooLarge(limit));
        }
        Ok(Self {
            response,
            limit,
            received: 0,
            timeout,
            credit: timeout,
        })
    }

    /// When the reply was sent by the server's clock, if it says.
    pub fn server_time(&self) -> Option<SystemTime> {
        dates::server_time(self.response.headers())
    }

    /// The next piece of the decoded body, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, FetchError> {
        let started = Instant::now();
        let Some(chunk) = tokio::time::timeout(self.credit, self.response.chunk())
            .await
            .map_err(|_| FetchError::Slow)??
        else {
            return Ok(None);
        };
        self.received = self.received.saturating_add(chunk.len());
        if self.received > self.limit {
            return Err(FetchError::TooLarge(self.limit));
        }
        let earned = Duration::from_secs_f64(chunk.len() as f64 / MIN_BYTES_PER_SECOND);
        self.credit = self
            .credit
            .saturating_sub(started.elapsed())
            .saturating_add(earned)
            .min(self.timeout);
        Ok(Some(chunk))
    }

    /// The rest of the body.
    pub async fn collect(mut self) -> Result<Bytes, FetchError> {
        let announced = self
            .response
            .content_length()
            .and_then(|length| usize::try_from(length).ok());
        let mut body = Vec::with_capacity(announced.unwrap_or(0).min(1 << 20));
        while let Some(chunk) = self.chunk().await? {
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }
}
