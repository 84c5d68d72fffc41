//! The node's listener: one status page, one set of metrics, and each monitor under `/logs/<name>/`.

use askama::Template;
use onlooker_evidence::documents::node_index::{self, Index, Listed};
use onlooker_evidence::documents::report::utc;
use onlooker_host::http::{self, Handler, Request, Response, StatusCode};
use onlooker_host::text::{printable, shorten};
use onlooker_host::{ops, page, time};
use onlooker_monitor::status::http::{STATUS_PATH, uncached_json};
use onlooker_monitor::status::page::{Links, Overview};
use onlooker_witness::Witness;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::board::{self, Board, State};
use super::status::NodeStatus;

pub struct Routes(pub Board);

#[derive(Template)]
#[template(path = "node.html")]
struct Page<'a> {
    node: &'a NodeStatus,
    logs: Overview,
    witness: Option<&'a Witness>,
    witness_url: Option<String>,
    now: &'a str,
}

impl Page<'_> {
    fn title(&self) -> String {
        let parts = [
            (!self.node.forked().is_empty()).then(|| "fork proved".into()),
            self.node.is_degraded().then(|| "not ready".into()),
            (!self.node.logs.is_empty()).then(|| self.logs.summary()),
            Some("onlooker".into()),
        ];
        parts
            .into_iter()
            .flatten()
            .collect::<Vec<String>>()
            .join(" - ")
    }

    fn origin(origin: &str) -> String {
        printable(&shorten(origin, 200)).into_owned()
    }
}

impl Routes {
    fn state(&self) -> State {
        self.0.borrow().clone()
    }

    async fn page(&self, request: &Request) -> Response {
        let state = self.state();
        let node = NodeStatus::of_running(&state).await;
        let now = time::now();
        let witness = state.witness.as_deref();
        let page = Page {
            node: &node,
            logs: node.overview(now),
            witness,
            witness_url: witness.and_then(|witness| witness.address_for_visitor_of(request)),
            now: &utc(now),
        };
        page::respond_and_follow(&page.title(), &page, page.now)
    }

    fn registry(&self) -> Registry {
        let state = self.state();
        let mut registry = Registry::default();
        let node = registry.sub_registry_with_prefix("onlooker_node");
        node.register(
            "failed_roles",
            "Roles that should be running and are not",
            ConstGauge::new(state.failed.len() as u64),
        );
        node.register(
            "reload_failed",
            "1 if the last reload was refused",
            ConstGauge::new(u64::from(state.reload_failed)),
        );
        if let Some(witness) = state.witness {
            witness.register_metrics(&mut registry);
        }
        onlooker_monitor::status::metrics::register(&mut registry, move || {
            state.monitors.clone().into_iter().collect()
        });
        registry
    }

    /// Lets `verify` and `audit` find a log's monitor from the node's own URL.
    fn index(&self) -> Index {
        let logs = self.state().monitors.into_iter().map(|(name, monitor)| {
            let statement = monitor.statement();
            let origins = [&statement.origin]
                .into_iter()
                .chain(&statement.former_origins);
            Listed {
                path: format!("logs/{name}/"),
                origins: origins.cloned().collect(),
            }
        });
        Index {
            logs: logs.collect(),
        }
    }

    /// `rest` is what follows `/logs/`.
    async fn log(&self, rest: &str, request: &Request) -> Response {
        let (name, path) = rest
            .split_once('/')
            .map_or((rest, None), |(name, path)| (name, Some(path)));
        let monitor = self.0.borrow().monitors.get(name).cloned();
        let Some(monitor) = monitor else {
            if self
                .0
                .borrow()
                .failed
                .contains_key(&format!("monitor.{name}"))
            {
                return http::text(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "this monitor has stopped\n",
                );
            }
            return http::not_found();
        };
        let Some(path) = path else {
            return http::redirect(&format!("{name}/"));
        };
        let witness = self.0.borrow().witness.clone();
        let links = Links {
            overview: Some("../../".into()),
            witness: witness.map(|witness| {
                let url = witness.address_for_visitor_of(request);
                url.map_or("../../#witness".into(), |url| url + "/")
            }),
        };
        onlooker_monitor::status::http::respond(&monitor, request, path, links).await
    }
}

impl Handler for Routes {
    const MAX_BODY: usize = 0;

    async fn handle(&self, request: Request) -> Response {
        let path = request.uri().path().strip_prefix('/').unwrap_or_default();
        if let Some(rest) = path.strip_prefix("logs/") {
            return self.log(rest, &request).await;
        }
        let is_read = http::is_read(&request);
        match path {
            "" if is_read => Some(self.page(&request).await),
            node_index::FILE_NAME if is_read => Some(uncached_json(&self.index())),
            STATUS_PATH if is_read => {
                Some(uncached_json(&NodeStatus::of_running(&self.state()).await))
            }
            "metrics" => ops::route(&request, &self.registry(), true),
            _ => {
                let is_ready = path != "readyz" || board::is_ready(&self.0).await;
                ops::route(&request, &Registry::default(), is_ready)
            }
        }
        .unwrap_or_else(http::not_found)
    }
}
