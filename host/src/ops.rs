//! The routes that monitoring systems and orchestrators ask for.

use prometheus_client::registry::Registry;

use crate::http::{self, Request, Response, StatusCode};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Answers `/metrics`, `/healthz` and `/readyz`, and leaves other paths to the caller.
pub fn route(request: &Request, registry: &Registry, ready: bool) -> Option<Response> {
    Some(match request.uri().path() {
        "/metrics" | "/healthz" | "/readyz" if !http::is_read(request) => {
            http::method_not_allowed("GET, HEAD")
        }
        "/metrics" => metrics(registry),
        "/readyz" if !ready => http::text(StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        "/healthz" | "/readyz" => http::text(StatusCode::OK, "ok\n"),
        _ => return None,
    })
}

/// The answer to a scrape of `registry`.
pub fn metrics(registry: &Registry) -> Response {
    let mut text = String::new();
    match prometheus_client::encoding::text::encode(&mut text, registry) {
        Ok(()) => http::reply(StatusCode::OK, OPEN_METRICS, text),
        Err(_) => http::text(
            StatusCode::INTERNAL_SERVER_ERROR,
            "cannot encode the metrics\n",
        ),
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::metrics::{counter::Counter, family::Family};

    use super::*;

    fn get(path: &str, registry: &Registry) -> Option<Response> {
        route(
            &::http::Request::get(path).body(http::Bytes::new()).unwrap(),
            registry,
            false,
        )
    }

    #[test]
    fn a_process_that_is_not_ready_is_still_healthy() {
        let statuses = ["/healthz", "/readyz", "/"]
            .map(|path| Some(get(path, &Registry::default())?.status().as_u16()));
        assert_eq!(statuses, [Some(200), Some(503), None]);
    }

    #[test]
    fn a_label_cannot_add_a_series() {
        let polls = Family::<[(&str, &str); 1], Counter>::default();
        polls
            .get_or_create(&[("origin", "a\"} 1\nforged{b=\"\\")])
            .inc();
        let mut registry = Registry::default();
        registry.register("polls", "Polls", polls);
        let text =
            String::from_utf8(get("/metrics", &registry).unwrap().into_body().into()).unwrap();
        assert!(
            text.contains(r#"polls_total{origin="a\"} 1\nforged{b=\"\\"} 1"#),
            "{text}"
        );
    }
}
