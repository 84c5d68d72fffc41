//! `register`, as Tracekit's signer calls it when a witness does not know one of its logs.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use onlooker_host::time::since_epoch;
use onlooker_tlog::ed25519::SPKI_PREFIX;
use onlooker_tlog::{Hash, VerifierKey};

use crate::Witness;
use crate::catalog::{self, registries};
use crate::log::{Log, Source, log_id};
use crate::quota::{Bucket, Rate};
use crate::refusal::Refusal;
use crate::request::Registration;
use crate::store::{Logs, Row};

const MAX_NETWORKS: usize = 100_000;
const KEY_NAMED_PREFIX: &str = "tracekit.local/k";

/// What each source network has registered lately. Addresses are never stored.
#[derive(Default)]
pub struct Networks(HashMap<IpNet, Bucket>);

impl Witness {
    pub(crate) async fn register(&self, body: &[u8], client: IpAddr) -> Result<(), Refusal> {
        let Registration { origin, vkey, .. } = Registration::open(body)?;
        // One at a time, so that the caps hold.
        let mut networks = self.networks.lock().await;
        if let Some(known) = self.read(log_id(&origin)).await? {
            return same_key(&known.log, &vkey);
        }
        let (sponsor, parent) = match registries::parent_of(&origin).map(log_id) {
            Some(parent) => (parent, self.read(parent).await?),
            None => (log_id(&origin), None),
        };
        let mut log = Log::new(origin, vec![vkey.clone()], Source::Registration);
        log.sponsor = Some(Hash(sponsor));
        self.admit(
            &mut log,
            &vkey,
            parent.as_ref().map(|known| &known.log),
            &mut networks,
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
        networks: &mut Networks,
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
            None if !may_use_origin(&log.origin, key) => {
                return Err(Refusal::forbidden("the origin is named after another key"));
            }
            None => {}
            Some(parent) if parent.paused => return Err(Refusal::Paused),
            // All of them, as the log may be between two keys.
            Some(parent) => registries::take_keys(log, parent)?,
        }
        if let Some(sponsor) = log.sponsor.filter(|_| log.follows_parent()) {
            let own_row = u64::from(parent.is_some_and(|parent| parent.sponsor == Some(sponsor)));
            if self.store.count(Logs::SponsoredBy(sponsor.0)).await?
                >= options.max_registries.saturating_add(own_row)
            {
                return Err(Refusal::forbidden(
                    "the log has as many registries as this witness takes",
                ));
            }
        }
        if let Some(pinned) = pinned {
            log.qpd = pinned.qpd;
            return Ok(());
        }
        let now = since_epoch();
        networks
            .charge(client, options.registrations_per_day, now)
            .map_err(Refusal::OverQuota)?;
        if self.store.count(Logs::Registered).await? >= options.max_registered {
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

/// Tracekit's default origin is `tracekit.local/k<SHA-256 of the log key>`. That, and all below it, is the key's alone.
/// Its manual does not say which form of the key is hashed or how much is kept, and each form binds the key.
fn may_use_origin(origin: &str, key: &VerifierKey) -> bool {
    let named = origin
        .strip_prefix(KEY_NAMED_PREFIX)
        .and_then(|rest| rest.split('/').next());
    named
        .filter(|digits| digits.len() >= 32 && registries::is_hex(digits))
        .is_none_or(|digits| {
            [&[][..], SPKI_PREFIX].iter().any(|head| {
                Hash::of_parts(&[head, key.public()])
                    .to_hex()
                    .starts_with(digits)
            })
        })
}

impl Networks {
    fn charge(&mut self, client: IpAddr, per_day: u32, now: Duration) -> Result<(), Duration> {
        let client = client.to_canonical();
        let network = IpNet::new_assert(client, if client.is_ipv4() { 24 } else { 48 }).trunc();
        let bucket = match self.0.get(&network) {
            Some(&bucket) => bucket,
            None if self.0.len() < MAX_NETWORKS => Bucket::default(),
            None => return Err(Duration::from_secs(60)),
        };
        self.0.insert(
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

    pub fn prune(&mut self, now: Duration) {
        self.0.retain(|_, bucket| !bucket.is_drained(now));
    }
}
