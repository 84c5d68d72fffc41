//! Serving through the bastions that logs have of their own. Such a bastion is that log's operator's, so only that log and
//! its registries can be reached through it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use onlooker_host::http::{self, Handler, Request, Response, StatusCode};
use onlooker_host::listen::{BastionAddress, BastionClient};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Witness;
use crate::log::{log_id, parent_of};
use crate::store::Fact;

const LOOK_EVERY: Duration = Duration::from_secs(5);

type Origins = HashSet<String>;

/// The witness, as it is seen through one log's bastion.
struct Gate {
    witness: Arc<Witness>,
    origins: Mutex<Origins>,
    hang_up: CancellationToken,
}

impl Handler for Gate {
    async fn handle(&self, request: Request) -> Response {
        let is_served = |origin: &str| {
            let origins = self.origins.lock();
            origins.contains(origin)
                || parent_of(origin).is_some_and(|parent| origins.contains(parent))
        };
        match self.witness.origin_asked_about(&request).await {
            Ok(Some(origin)) if is_served(&origin) => self.witness.handle(request).await,
            Ok(_) => http::text(
                StatusCode::FORBIDDEN,
                "through this bastion the witness serves only the logs that have it\n",
            ),
            Err(error) => self.witness.refuse(&error.into()),
        }
    }
}

struct Bastions {
    witness: Arc<Witness>,
    /// Made when the first bastion needs it, since that makes a key.
    client: Option<BastionClient>,
    gates: HashMap<BastionAddress, Arc<Gate>>,
    connections: TaskTracker,
    stop: CancellationToken,
}

/// Follows the store's bastions until `stop`, then lets the requests under way finish.
pub async fn serve(witness: Arc<Witness>, stop: CancellationToken) {
    let mut surveys = witness.survey.subscribe();
    let mut bastions = Bastions {
        witness,
        client: None,
        gates: HashMap::new(),
        connections: TaskTracker::new(),
        stop: stop.clone(),
    };
    let follow = async {
        loop {
            match bastions.wanted().await {
                Ok(wanted) => bastions.update(wanted),
                // An outage of the store has log lines of its own.
                Err(error) => tracing::debug!("cannot read the logs' bastions: {error:#}"),
            }
            tokio::select! {
                () = sleep(LOOK_EVERY) => {}
                _ = surveys.changed() => {}
            }
        }
    };
    stop.run_until_cancelled(follow).await;
    bastions.connections.close();
    bastions.connections.wait().await;
}

impl Bastions {
    fn update(&mut self, wanted: HashMap<BastionAddress, Origins>) {
        for (address, gate) in self
            .gates
            .extract_if(|address, _| !wanted.contains_key(address))
        {
            tracing::info!("leaving the bastion {address}, which no log has any more");
            gate.hang_up.cancel();
        }
        for (address, origins) in wanted {
            if let Some(gate) = self.gates.get(&address) {
                *gate.origins.lock() = origins;
            } else if let Err(error) = self.connect(address, origins) {
                tracing::warn!("cannot serve through a log's bastion: {error:#}");
            }
        }
    }

    async fn wanted(&self) -> Result<HashMap<BastionAddress, Origins>> {
        let witness = &self.witness;
        let mut origins: Origins = witness
            .store
            .facts(Fact::GivenBastion)
            .await?
            .into_iter()
            .collect();
        origins.extend(
            witness
                .survey()
                .iter()
                .flat_map(|survey| survey.with_bastions.clone()),
        );
        let mut wanted: HashMap<BastionAddress, Origins> = HashMap::new();
        for origin in origins {
            for address in witness
                .read(log_id(&origin))
                .await?
                .iter()
                .flat_map(|known| &known.log.bastions)
            {
                let address = address
                    .parse()
                    .map_err(|error| anyhow!("the bastion {address}: {error}"))?;
                wanted.entry(address).or_default().insert(origin.clone());
            }
        }
        // A bastion keeps one connection for each key, and one of `--bastion` serves every log already.
        wanted.retain(|address, _| !witness.options.listen.bastion.contains(address));
        Ok(wanted)
    }

    fn connect(&mut self, address: BastionAddress, origins: Origins) -> Result<()> {
        let options = &self.witness.options;
        let client = match &self.client {
            Some(client) => client,
            None => self.client.insert(
                options
                    .listen
                    .bastion_client(&options.identity.state.state)?,
            ),
        };
        let gate = Arc::new(Gate {
            witness: self.witness.clone(),
            origins: origins.into(),
            hang_up: self.stop.child_token(),
        });
        self.connections.spawn(
            client
                .at(address.clone())
                .serve(gate.clone(), gate.hang_up.clone()),
        );
        self.gates.insert(address, gate);
        Ok(())
    }
}
