//! What a monitor serves. No answer waits for a poll, and none shows the operator's paths or addresses.

use std::sync::Arc;

use anyhow::Result;
use onlooker_evidence::documents::report::utc;
use onlooker_evidence::documents::{report, statement};
use onlooker_host::http::{
    self, Bytes, Handler, HeaderValue, Request, Response, StatusCode, header,
};
use onlooker_host::{ops, page};
use onlooker_tlog::encoding::decimal;
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;

use super::page::{Links, View};
use super::{Live, metrics, statement_reply};
use crate::publish::folder;
use crate::publish::reports::SizedError;

/// Requests read files and sign on this many threads, for all logs together, so that they cannot starve the polls.
static WORKERS: Semaphore = Semaphore::const_new(2);
/// Where the status is served as JSON, for `onlooker status URL`.
pub const STATUS_PATH: &str = "status";

/// The handler of `--listen`.
pub(crate) struct Routes {
    monitor: Arc<Live>,
    registry: Registry,
}

impl Routes {
    pub fn new(monitor: &Arc<Live>) -> Self {
        let mut registry = Registry::default();
        let only = vec![(monitor.statement().origin.clone(), monitor.clone())];
        metrics::register(&mut registry, move || only.clone());
        Self {
            monitor: monitor.clone(),
            registry,
        }
    }
}

impl Handler for Routes {
    const MAX_BODY: usize = 0;

    async fn handle(&self, request: Request) -> Response {
        // A finding or an outage is what readers most need to get, so a monitor that answers is ready.
        if let Some(response) = ops::route(&request, &self.registry, true) {
            return response;
        }
        let path = request.uri().path().strip_prefix('/').unwrap_or_default();
        respond(&self.monitor, &request, path, Links::default()).await
    }
}

/// Answers for one log. `path` is relative to its page, which is the empty path.
pub async fn respond(monitor: &Arc<Live>, request: &Request, path: &str, links: Links) -> Response {
    if !http::is_read(request) {
        return http::method_not_allowed("GET, HEAD");
    }
    if path.is_empty() {
        let now = monitor.clock.now();
        let view = View::for_page(&monitor.status(), now, links);
        return page::respond_and_follow(&view.title(), &view, &utc(now));
    }
    if path == STATUS_PATH {
        return uncached_json(&monitor.status().for_public());
    }
    let Some((content_type, caching)) = folder::headers(path) else {
        return http::not_found();
    };
    let found = if path == statement::FILE_NAME {
        statement(monitor, request, content_type).await
    } else {
        let content = content(monitor, path, request.uri().query().unwrap_or_default()).await;
        content.map(|body| http::reply(StatusCode::OK, content_type, body))
    };
    let (mut response, caching) = match found {
        Ok(response) => (response, caching),
        // What is missing now may be there after the next poll.
        Err(Refusal(status, cause)) => (http::text(status, format!("{cause}\n")), "no-store"),
    };
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, HeaderValue::from_static(caching));
    response
}

/// An answer that is true only for now.
pub fn uncached_json(value: &impl serde::Serialize) -> Response {
    let mut response = match serde_json::to_vec(value) {
        Ok(json) => http::json(StatusCode::OK, json),
        Err(_) => http::text(
            StatusCode::INTERNAL_SERVER_ERROR,
            "cannot encode the answer\n",
        ),
    };
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

struct Refusal(StatusCode, String);

impl Refusal {
    fn missing(cause: impl ToString) -> Self {
        Self(StatusCode::NOT_FOUND, cause.to_string())
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("cannot answer a request: {error:#}");
        Self(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the monitor cannot read its files".into(),
        )
    }
}

async fn statement(
    monitor: &Live,
    request: &Request,
    content_type: &'static str,
) -> Result<Response, Refusal> {
    let signed = monitor.signed();
    let encoded = work(move || statement_reply::encode(&signed)).await??;
    Ok(statement_reply::reply(request, content_type, encoded)?)
}

async fn content(monitor: &Arc<Live>, name: &str, query: &str) -> Result<Bytes, Refusal> {
    match name {
        report::FILE_NAME => match size_asked(query)? {
            Some(size) => sized_report(monitor.clone(), size).await,
            None => monitor
                .signed()
                .report_json
                .clone()
                .ok_or_else(|| Refusal::missing("no poll has finished yet")),
        },
        _ => {
            let public = monitor.public_folder.clone();
            let name = name.to_owned();
            let content = work(move || folder::read(&public, &name)).await??;
            content
                .map(Bytes::from)
                .ok_or_else(|| Refusal::missing("not found"))
        }
    }
}

/// Any other query is refused: to a mistyped one, the report of a larger tree would hide a split view.
fn size_asked(query: &str) -> Result<Option<u64>, Refusal> {
    let size = query.strip_prefix("size=").and_then(decimal);
    if size.is_none() && !query.is_empty() {
        return Err(Refusal(
            StatusCode::BAD_REQUEST,
            "the only query is size=N, with N in plain decimal".into(),
        ));
    }
    Ok(size)
}

async fn sized_report(monitor: Arc<Live>, size: u64) -> Result<Bytes, Refusal> {
    match work(move || monitor.sized_report(size)).await? {
        Ok(report) => Ok(report.into()),
        Err(SizedError::Failed(error)) => Err(error.into()),
        Err(refusal) => Err(Refusal::missing(refusal)),
    }
}

async fn work<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let worker = WORKERS.acquire().await?;
    // The job keeps its place even if the client hangs up.
    Ok(tokio::task::spawn_blocking(move || (job(), worker).0).await?)
}
