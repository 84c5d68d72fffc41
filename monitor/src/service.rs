//! A monitor together with its own listener, if it has one.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use onlooker_host::listen::Endpoints;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use crate::http::Routes;
use crate::{Monitor, Options};

pub struct Service {
    monitor: Arc<Monitor>,
    endpoints: Endpoints,
}

impl Service {
    pub async fn start(options: Options) -> Result<Self> {
        Self::bind(block_in_place(|| Monitor::open(options))?).await
    }

    pub async fn bind(monitor: Monitor) -> Result<Self> {
        let endpoints = monitor
            .options()
            .listen
            .bind(&monitor.options().state)
            .await?;
        Ok(Self {
            monitor: monitor.into(),
            endpoints,
        })
    }

    pub fn monitor(&self) -> &Arc<Monitor> {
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
            tokio::spawn(endpoints.serve(Arc::new(Routes::new(&monitor)), stop.clone()))
        });
        monitor.run(stop.clone()).await;
        if let Some(serving) = serving {
            let _ = serving.await;
        }
    }
}
