//! The monitor's way to other machines. A test can put its own in place of HTTP.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use onlooker_host::client::{Client, FetchError};
use url::Url;

/// The body of a reply, a piece at a time.
pub type Body = BoxStream<'static, Result<Bytes, FetchError>>;

/// The answer to a POST. One that asks us to slow down is an error, and any other status is given here.
pub struct Reply {
    pub status: u16,
    pub body: Bytes,
}

pub trait Network: Send + Sync {
    /// The body of a 200 reply, of at most `limit` bytes.
    fn get<'a>(&'a self, url: &'a Url, limit: usize) -> BoxFuture<'a, Result<Body, FetchError>>;

    fn post<'a>(
        &'a self,
        url: &'a Url,
        text: String,
        limit: usize,
    ) -> BoxFuture<'a, Result<Reply, FetchError>>;
}

impl Network for Client {
    fn get<'a>(&'a self, url: &'a Url, limit: usize) -> BoxFuture<'a, Result<Body, FetchError>> {
        Box::pin(async move {
            let pieces = stream::try_unfold(self.stream(url, limit).await?, |mut download| async {
                Ok(download.chunk().await?.map(|piece| (piece, download)))
            });
            Ok(pieces.boxed())
        })
    }

    fn post<'a>(
        &'a self,
        url: &'a Url,
        text: String,
        limit: usize,
    ) -> BoxFuture<'a, Result<Reply, FetchError>> {
        Box::pin(async move {
            let (status, body) = Client::post(self, url, text, limit).await?;
            Ok(Reply {
                status: status.as_u16(),
                body,
            })
        })
    }
}

/// Chooses the network for each server, so that the log's token goes to the log alone.
pub enum Networks {
    Http(Client),
    Given(Arc<dyn Network>),
}

impl Networks {
    /// `token_variable` holds the token unless a flag gives one.
    pub fn for_log(&self, token_variable: Option<&str>) -> Result<Arc<dyn Network>> {
        Ok(match (self, token_variable) {
            (Self::Http(client), Some(name)) => Arc::new(client.or_token_from_env(name)?),
            (Self::Http(client), None) => Arc::new(client.clone()),
            (Self::Given(network), _) => network.clone(),
        })
    }

    pub fn for_others(&self) -> Arc<dyn Network> {
        match self {
            Self::Http(client) => Arc::new(client.anonymous()),
            Self::Given(network) => network.clone(),
        }
    }
}
