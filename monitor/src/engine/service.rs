//! A monitor together with its own listener, if it has one.

use std::net::SocketAddr;
use std::sync::Arc;

use onlooker_host::listen::Endpoints;
use tokio_util::sync::CancellationToken;

use super::Monitor;
use crate::status::http::Routes;

pub struct Service {
    monitor: Monitor,
    endpoints: Endpoints,
}

impl Service {
    pub(crate) fn new(monitor: Monitor, endpoints: Endpoints) -> Self {
        Self { monitor, endpoints }
    }

    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.endpoints.local_addr()
    }

    /// Polls and serves until `stop`.
    pub async fn run(self, stop: CancellationToken) {
        let Self { monitor, endpoints } = self;
        let urls = endpoints.urls();
        // A task of its own, as a poll blocks the one that it runs in.
        let serving = (!urls.is_empty()).then(|| {
            tracing::info!("listening on {}", urls.join(" and "));
            tokio::spawn(endpoints.serve(Arc::new(Routes::new(monitor.live())), stop.clone()))
        });
        monitor.run(stop.clone()).await;
        if let Some(serving) = serving {
            let _ = serving.await;
        }
    }
}
