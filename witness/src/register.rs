//! `register`, as Tracekit's signer calls it when a witness does not know one of its logs.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use onlooker_host::time::since_epoch;
use onlooker_tlog::{Hash, VerifierKey};

use crate::Witness;
use crate::catalog::{self, registries};
use crate::log::{Log, Source, log_id, parent_of};
use crate::quota::{Bucket, Rate};
use crate::refusal::Refusal;
use crate::request::Registration;
use crate::store::{LogId, Logs, Row, Store};

const MAX_NETWORKS: usize = 100_000;

/// A count is trusted until this process has used up this share of the room that was left under its cap.
const SHARE_OF_ROOM: u64 = 16;

/// What the limits on registration rest on.
#[derive(Default)]
pub struct Limits {
    /// What each source network has registered lately. Addresses are never stored.
    networks: HashMap<IpNet, Bucket>,
    /// For each sponsor's registries, and under `None` for all registered logs: how many more may come before the store is
    /// counted again, or `None` if the cap was reached.
    allowances: HashMap<Option<LogId>, Option<u64>>,
}

impl Witness {
    pub(crate) async fn register(&self, body: &[u8], client: IpAddr) -> Result<(), Refusal> {
        let Registration { origin, vkey, .. } = Registration::open(body)?;
        // One at a time, so that the caps hold.
        let mut limits = self.limits.lock().await;
        if let Some(known) = self.read(log_id(&origin)).await? {
            return same_key(&known.log, &vkey);
        }
        let (sponsor, parent) = match parent_of(&origin).map(log_id) {
            Some(parent) => (parent, self.read(parent).await?),
            None => (log_id(&origin), None),
        };
        let mut log = Log::new(origin, vec![vkey.clone()], Source::Registration);
        log.sponsor = Some(Hash(sponsor));
        self.admit(
            &mut log,
            &vkey,
            parent.as_ref().map(|known| &known.log),
            &mut limits,
            client,
        )
        .await?;
        if let Some(row) = self
            .store
            .insert(vec![Row::of(&log).map_err(anyhow::Error::from)?])
            .await?
            .first()
        {
            // Another replica, or a list, came first.
            return same_key(&row.open().map_err(anyhow::Error::from)?, &vkey);
        }
        tracing::info!(origin = ?log.origin, "registered a log");

        // A command that changed the parent meanwhile may have looked for its registries too early to find this one.
        if let Some(parent) = parent
            && let Some(changed) = self.read(sponsor).await?
            && (&changed.log.keys, changed.log.paused) != (&parent.log.keys, parent.log.paused)
        {
            let follow = |registry: &mut Log| {
                registry.set_paused(changed.log.paused);
                registries::take_keys(registry, &changed.log)
            };
            catalog::amend(&*self.store, &log.origin, follow).await?;
        }
        Ok(())
    }

    /// Sets the terms on which a new `log` is taken. `parent` is the known log whose registry it is.
    async fn admit(
        &self,
        log: &mut Log,
        key: &VerifierKey,
        parent: Option<&Log>,
        limits: &mut Limits,
        client: IpAddr,
    ) -> Result<(), Refusal> {
        if parent.is_some_and(|parent| !parent.has_public_key(key)) {
            return Err(Refusal::forbidden("a log's registries need that log's key"));
        }
        let options = &self.options.registration;
        let pinned = parent.filter(|parent| parent.source == Source::Operator);
        if pinned.is_none() && !options.open_registration {
            return Err(Refusal::UnknownLog);
        }
        match parent {
            None if key.is_named_after_another_key() => {
                return Err(Refusal::forbidden("the origin is named after another key"));
            }
            None => {}
            Some(parent) if parent.paused => return Err(Refusal::Paused),
            // All of them, as the log may be between two keys.
            Some(parent) => registries::take_keys(log, parent)?,
        }
        if let Some(sponsor) = log.sponsor.filter(|_| log.follows_parent()) {
            let own_row = u64::from(parent.is_some_and(|parent| parent.sponsor == Some(sponsor)));
            let cap = options.max_registries.saturating_add(own_row);
            if !limits.take_room(&*self.store, Some(sponsor.0), cap).await? {
                return Err(Refusal::forbidden(
                    "the log has as many registries as this witness takes",
                ));
            }
        }
        if let Some(pinned) = pinned {
            // The cap on all registered logs does not stop this registry, but counts it.
            limits.use_allowance(None);
            log.qpd = pinned.qpd;
            return Ok(());
        }
        let now = since_epoch();
        limits
            .charge(client, options.registrations_per_day, now)
            .map_err(Refusal::OverQuota)?;
        if !limits
            .take_room(&*self.store, None, options.max_registered)
            .await?
        {
            return Err(Refusal::forbidden(
                "this witness takes no more registrations",
            ));
        }
        log.qpd = Some(options.registered_qpd);
        log.expires = Some(
            now.saturating_add(options.registration_ttl)
                .as_secs()
                .try_into()
                .unwrap_or(i64::MAX),
        );
        Ok(())
    }
}

fn same_key(log: &Log, key: &VerifierKey) -> Result<(), Refusal> {
    if log.keys.contains(key) {
        Ok(())
    } else {
        Err(Refusal::OriginTaken)
    }
}

impl Limits {
    /// Whether one more log fits under `cap`. A count takes longer with each log, so the store is counted only when the
    /// allowance is spent, which near the cap is every time.
    async fn take_room(
        &mut self,
        store: &dyn Store,
        sponsor: Option<LogId>,
        cap: u64,
    ) -> anyhow::Result<bool> {
        if self.allowances.get(&sponsor) == Some(&None) {
            return Ok(false);
        }
        if self.use_allowance(sponsor) {
            return Ok(true);
        }
        let count = store
            .count(sponsor.map_or(Logs::Registered, Logs::SponsoredBy))
            .await?;
        let allowance = (count < cap).then(|| (cap - count) / SHARE_OF_ROOM);
        self.allowances.insert(sponsor, allowance);
        Ok(allowance.is_some())
    }

    fn use_allowance(&mut self, sponsor: Option<LogId>) -> bool {
        let Some(Some(left @ 1..)) = self.allowances.get_mut(&sponsor) else {
            return false;
        };
        *left -= 1;
        true
    }

    fn charge(&mut self, client: IpAddr, per_day: u32, now: Duration) -> Result<(), Duration> {
        let client = client.to_canonical();
        let network = IpNet::new_assert(client, if client.is_ipv4() { 24 } else { 48 }).trunc();
        let bucket = match self.networks.get(&network) {
            Some(&bucket) => bucket,
            None if self.networks.len() < MAX_NETWORKS => Bucket::default(),
            None => return Err(Duration::from_secs(60)),
        };
        self.networks.insert(
            network,
            bucket.charged(
                Rate {
                    per_day,
                    burst: per_day,
                },
                now,
            )?,
        );
        Ok(())
    }

    /// Forgets quiet networks, and the counts, which lapsed registrations and other replicas change.
    pub fn prune(&mut self, now: Duration) {
        self.networks.retain(|_, bucket| !bucket.is_drained(now));
        self.allowances.clear();
    }
}
