//! The node's listener: one status page, one set of metrics, and each monitor under `/logs/<name>/`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use askama::Template;
use onlooker_evidence::documents::node_index::{self, Index, Listed};
use onlooker_host::http::{self, Handler, Request, Response};
use onlooker_host::{ops, page, time};
use onlooker_monitor::status::Live;
use onlooker_monitor::status::page::{Overview as Logs, Row};
use onlooker_witness::Witness;
use parking_lot::RwLock;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// What is running.
#[derive(Default)]
pub struct Overview(RwLock<View>);

#[derive(Default, Clone)]
pub struct View {
    pub witness: Option<Arc<Witness>>,
    pub monitors: BTreeMap<String, Arc<Live>>,
    /// The tables of the roles that should be running and are not.
    pub failed: BTreeSet<String>,
    pub has_started: bool,
    pub reload_failed: bool,
}

#[derive(Template)]
#[template(path = "node.html")]
struct Page<'a> {
    view: &'a View,
    witness_is_ready: bool,
    logs: Logs,
}

impl Overview {
    pub fn change<T>(&self, change: impl FnOnce(&mut View) -> T) {
        change(&mut self.0.write());
    }

    /// Whether every role is running. No finding, and no outage of a log, counts against that.
    pub async fn is_ready(&self) -> bool {
        let all_run = |view: &View| view.has_started && view.failed.is_empty();
        let all_run = all_run(&self.0.read());
        all_run && self.witness_is_ready().await
    }

    async fn witness_is_ready(&self) -> bool {
        let Some(witness) = self.0.read().witness.clone() else {
            return true;
        };
        witness.is_ready().await
    }

    async fn page(&self) -> Response {
        let witness_is_ready = self.witness_is_ready().await;
        let view = self.0.read().clone();
        let logs = Logs::new(
            view.monitors
                .iter()
                .map(|(name, monitor)| Row::new(name, &monitor.status(), time::now())),
        );
        page::respond(
            "onlooker",
            &Page {
                view: &view,
                witness_is_ready,
                logs,
            },
        )
    }

    fn registry(&self) -> Registry {
        let View {
            witness,
            monitors,
            failed,
            reload_failed,
            ..
        } = self.0.read().clone();
        let mut registry = Registry::default();
        let node = registry.sub_registry_with_prefix("onlooker_node");
        node.register(
            "failed_roles",
            "Roles that should be running and are not",
            ConstGauge::new(failed.len() as u64),
        );
        node.register(
            "reload_failed",
            "1 if the last reload was refused",
            ConstGauge::new(u64::from(reload_failed)),
        );
        if let Some(witness) = witness {
            witness.register_metrics(&mut registry);
        }
        onlooker_monitor::status::metrics::register(&mut registry, move || {
            monitors.clone().into_iter().collect()
        });
        registry
    }

    /// Lets `verify` and `audit` find a log's monitor from the node's own URL.
    fn index(&self) -> Response {
        let view = self.0.read();
        let logs = view.monitors.iter().map(|(name, monitor)| Listed {
            path: format!("logs/{name}/"),
            origins: vec![monitor.statement().origin.clone()],
        });
        let index = serde_json::json!(Index {
            logs: logs.collect()
        });
        http::reply(http::StatusCode::OK, "application/json", index.to_string())
    }

    /// `rest` is what follows `/logs/`.
    async fn log(&self, rest: &str, request: &Request) -> Response {
        let (name, path) = rest
            .split_once('/')
            .map_or((rest, None), |(name, path)| (name, Some(path)));
        let monitor = self.0.read().monitors.get(name).cloned();
        match (monitor, path) {
            (Some(monitor), Some(path)) => {
                onlooker_monitor::status::http::respond(&monitor, request, path).await
            }
            (Some(_), None) => http::redirect(&format!("{name}/")),
            (None, _) => http::not_found(),
        }
    }
}

impl Handler for Overview {
    const MAX_BODY: usize = 0;

    async fn handle(&self, request: Request) -> Response {
        let path = request.uri().path();
        if let Some(rest) = path.strip_prefix("/logs/") {
            return self.log(rest, &request).await;
        }
        match path {
            "/" if http::is_read(&request) => Some(self.page().await),
            _ if path.strip_prefix('/') == Some(node_index::FILE_NAME)
                && http::is_read(&request) =>
            {
                Some(self.index())
            }
            "/metrics" => ops::route(&request, &self.registry(), true),
            _ => ops::route(
                &request,
                &Registry::default(),
                path != "/readyz" || self.is_ready().await,
            ),
        }
        .unwrap_or_else(http::not_found)
    }
}
