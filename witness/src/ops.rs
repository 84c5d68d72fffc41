//! The listeners that are not public: metrics and health, and with a token, admin.

use std::sync::Arc;

use onlooker_host::http::{self, Handler, Request, Response};
use onlooker_host::ops;
use prometheus_client::registry::Registry;

use crate::Witness;
use crate::admin::{self, TokenFile};

pub struct Ops {
    witness: Arc<Witness>,
    registry: Registry,
    admin: Option<TokenFile>,
}

impl Ops {
    pub fn new(witness: Arc<Witness>, admin: Option<TokenFile>) -> Arc<Self> {
        let mut registry = Registry::default();
        witness.register_metrics(&mut registry);
        Arc::new(Self {
            witness,
            registry,
            admin,
        })
    }
}

impl Handler for Ops {
    const MAX_BODY: usize = 16 << 10;

    async fn handle(&self, request: Request) -> Response {
        if request.uri().path() == "/metrics/logs" && http::is_read(&request) {
            return match self.witness.log_metrics().await {
                Ok(registry) => ops::metrics(&registry),
                Err(error) => self.witness.refuse(&error.into()),
            };
        }
        let is_ready = request.uri().path() != "/readyz" || self.witness.is_ready().await;
        match (ops::route(&request, &self.registry, is_ready), &self.admin) {
            (Some(response), _) => response,
            (None, Some(token)) => admin::handle(&self.witness, token, request).await,
            (None, None) => http::not_found(),
        }
    }
}
