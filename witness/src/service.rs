//! Starting a witness, and the work that goes on beside its requests.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::join_all;
use onlooker_host::alert::Alerter;
use onlooker_host::client::Client;
use onlooker_host::files::DirLock;
use onlooker_host::listen::{Endpoints, Listener};
use onlooker_host::time;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::admin::TokenFile;
use crate::clock::Clock;
use crate::keys::FirstUse;
use crate::lists::List;
use crate::log::log_id;
use crate::metrics::Metrics;
use crate::ops::Ops;
use crate::refusals::Refusals;
use crate::refusals::handover::Handover;
use crate::store::{Damaged, Logs};
use crate::{Options, Witness, bastions, catalog};

/// A list that takes longer to download is left for after the start.
const FIRST_FETCH: Duration = Duration::from_secs(5);
const READY_WITHIN: Duration = Duration::from_secs(2);
const UPKEEP_EVERY: Duration = Duration::from_secs(60);

/// A witness that holds its state directory and its ports.
pub struct Service {
    witness: Arc<Witness>,
    endpoints: Endpoints,
    ops: Vec<(Listener, Arc<Ops>)>,
    client: Client,
    alerter: Alerter,
    /// How the first load of each list went.
    loaded: Vec<Result<()>>,
    handover: Handover,
    lock: DirLock,
}

pub async fn start(options: Options) -> Result<Service> {
    let (client, alerter) = options.clients()?;
    let held = options.identity.hold(FirstUse::NotDeclared).await?;
    let store = held.store.clone();
    let (keyring, lock) = held.activate().await?;
    let clock = Clock::open(&options.identity.state.state)?;
    let witness = Arc::new(Witness {
        refusals: Refusals::load(&options.identity.state.state),
        options,
        store,
        keyring,
        cache: Default::default(),
        clock,
        limits: Default::default(),
        known_refused: Default::default(),
        unknown_refused: Default::default(),
        warnings: Default::default(),
        forked: Default::default(),
        survey: watch::Sender::new(None),
        metrics: Metrics::new(),
        alerts_waiting: Default::default(),
        damage: watch::Sender::new(None),
        outage_logged: Default::default(),
        bastion_urls: Default::default(),
    });
    // Before the first scrape, or a restart would look like new evidence.
    witness
        .metrics
        .incidents
        .set(witness.store.count_incidents().await?.cast_signed());
    witness.pin_logs().await?;
    let loaded = witness.load_lists(&client).await?;

    let options = &witness.options;
    let dir = &options.identity.state.state;
    let handover = Handover::open(dir);
    let endpoints = options.listen.bind(dir).await?;
    let mut ops = Vec::new();
    if let Some(address) = options.metrics_listen {
        ops.push((
            Listener::bind(address).await?,
            Ops::new(witness.clone(), None),
        ));
    }
    if let Some(address) = options.admin_listen {
        let token = match &options.admin_token_file {
            Some(path) => TokenFile::open(path)?,
            None => TokenFile::open_or_create(&dir.join("admin.token"))?,
        };
        let listener = options.listen.bind_private(address).await?;
        tracing::info!("admin is at {}/logs", listener.url());
        ops.push((listener, Ops::new(witness.clone(), Some(token))));
    }
    witness
        .bastion_urls
        .get_or_init(|| endpoints.bastion_urls().collect());
    Ok(Service {
        witness,
        endpoints,
        ops,
        client,
        alerter,
        loaded,
        handover,
        lock,
    })
}

impl Service {
    pub fn witness(&self) -> &Arc<Witness> {
        &self.witness
    }

    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.endpoints.local_addr()
    }

    /// The URL of the port, then of each bastion, without the last slash.
    pub fn urls(&self) -> Vec<String> {
        self.endpoints.urls()
    }

    /// Serves until `stop`, or until the store can no longer be trusted. Then it gives up the state directory.
    pub async fn run(self, stop: CancellationToken) -> Result<()> {
        let Self {
            witness,
            endpoints,
            ops,
            client,
            alerter,
            loaded,
            handover,
            lock,
        } = self;
        for key in witness.verifier_keys() {
            tracing::info!("cosigning as {key}");
        }
        tracing::info!("listening on {}", endpoints.urls().join(" and "));

        let stop = stop.child_token();
        let ops = join_all(
            ops.into_iter()
                .map(|(listener, handler)| listener.serve(handler, stop.clone())),
        );
        let lists = witness.options.lists.iter().zip(loaded);
        let background = async {
            tokio::join!(
                join_all(lists.map(|(list, load)| witness.follow_list(list, &client, load))),
                witness.keep_up(&alerter),
                witness.keep_surveying(),
                witness.keep_listing_forks(),
                witness.warn_of_trouble(&alerter),
                handover.serve(&witness.refusals),
                alerter.run(&*witness, &witness.alerts_waiting, stop.clone()),
            )
        };
        let watch = async {
            let _stop_serving = stop.drop_guard_ref();
            let mut damage = witness.damage.subscribe();
            tokio::select! {
                _ = stop.run_until_cancelled(background) => Ok(()),
                error = witness.store.lost() => Err(error),
                Ok(damage) = damage.wait_for(Option::is_some) => Err(anyhow!("{}", damage.as_deref().unwrap_or_default())),
            }
        };
        let (outcome, ..) = tokio::join!(
            watch,
            endpoints.serve(witness.clone(), stop.clone()),
            bastions::serve(witness.clone(), stop.clone()),
            ops
        );
        handover.save(&witness.refusals);
        witness.alert_if_gone_back(&outcome, &alerter).await;
        drop((witness, lock));
        outcome
    }
}

impl Witness {
    /// Whether the store answers.
    pub async fn is_ready(&self) -> bool {
        matches!(
            timeout(READY_WITHIN, self.store.get([0; 32])).await,
            Ok(Ok(_))
        ) && self.check_sound().is_ok()
    }

    pub(crate) fn check_sound(&self) -> Result<()> {
        self.damage
            .borrow()
            .as_ref()
            .map_or(Ok(()), |damage| Err(anyhow!("{damage}")))
    }

    pub(crate) fn halt(&self, damage: &Damaged) {
        self.damage.send_replace(Some(format!(
            "in {}, {damage}",
            self.options.identity.state.state.display()
        )));
    }

    async fn pin_logs(&self) -> Result<()> {
        let pinned = &self.options.pinned_keys();
        // First the keys that their logs have, or another would replace one that came by registration.
        let mut ordered = Vec::new();
        for key in pinned {
            let known = self.read(log_id(key.name())).await?;
            ordered.push((known.is_none_or(|known| !known.log.keys.contains(key)), key));
        }
        ordered.sort_by_key(|&(is_new, _)| is_new);
        for (is_new, key) in ordered {
            let log = catalog::pin(&*self.store, key.name(), key).await?;
            if !log.keys.contains(key) {
                tracing::warn!(
                    "--log {key} is ignored: that key was removed. `onlooker witness logs add-key` restores it"
                );
            } else if is_new {
                catalog::registries::share_keys(&*self.store, &log).await?;
            }
            for other in log.keys.iter().filter(|other| !pinned.contains(other)) {
                tracing::warn!(
                    "{other} is still trusted, until `onlooker witness logs remove-key` removes it"
                );
            }
        }
        Ok(())
    }

    /// In the order given, since the first list to name an origin decides its key. A bad file is the operator's
    /// mistake, to be told of at once; a URL is tried again.
    async fn load_lists(&self, client: &Client) -> Result<Vec<Result<()>>> {
        let mut loaded = Vec::new();
        for list in &self.options.lists {
            let load = self.load_list(list, client);
            loaded.push(match list {
                List::File(_) => Ok(load.await?),
                List::Url(_) => timeout(FIRST_FETCH, load).await.unwrap_or_else(|_| {
                    Err(anyhow!("starting without the list {list}, which is slow"))
                }),
            });
        }
        Ok(loaded)
    }

    async fn keep_up(&self, alerter: &Alerter) {
        loop {
            match self.tidy().await {
                Ok(()) => alerter.heartbeat().await,
                Err(error) => tracing::error!("{error:#}"),
            }
            tokio::time::sleep(UPKEEP_EVERY.min(self.options.registration.registration_ttl)).await;
        }
    }

    async fn tidy(&self) -> Result<()> {
        let Self { store, metrics, .. } = self;
        let now = time::since_epoch();
        self.clock.prune(now);
        let registered = store.count(Logs::Registered).await?;
        let dropped = if registered > 0 {
            store.drop_expired(now.as_secs().cast_signed()).await?
        } else {
            0
        };
        self.limits.lock().await.prune(now);
        if dropped > 0 {
            tracing::info!("dropped {dropped} registrations that were never cosigned above size 0");
        }
        metrics
            .registered_logs
            .set(registered.saturating_sub(dropped).cast_signed());
        metrics
            .logs
            .set(store.count(Logs::All).await?.cast_signed());
        metrics
            .incidents
            .set(store.count_incidents().await?.cast_signed());
        Ok(())
    }
}
